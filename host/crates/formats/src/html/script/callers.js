// The dialog with a function's callers and callees.

/** @import { Cell, Column, Table } from "./data.js" */
/** @import { Fn, Profile } from "./profile.js" */
/** @import { Opener } from "./table.js" */

import { definition, make } from "./dom.js";
import { TableView } from "./table.js";
import { capitalised, whole } from "./text.js";

/** How many other functions of the same name are offered. */
const NAMESAKES = 8;

/**
 * @param {string} title
 * @param {string} help
 * @param {Partial<Column>} rest
 * @returns {Column}
 */
function ownColumn(title, help, rest = {}) {
  return { name: "", title, help, unit: null, kind: "count", ...rest };
}

export class CallersDialog {
  dialog = make("dialog", { onclick: (event) => event.target === this.dialog && this.dialog.close() });

  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
  }

  /**
   * Links the rows of a table that has functions.
   * @param {Table} table
   * @returns {Opener}
   */
  opener({ columns }) {
    const [symbol, dso] = ["symbol", "dso"].map((name) => columns.findIndex((column) => column.name === name));
    return (cells) => {
      const [fn] = symbol < 0 ? [] : this.profile.named(cells[symbol], cells[dso]);
      return fn && (() => this.open(fn));
    };
  }

  /**
   * @param {Fn} fn
   * @param {Fn[]} history The functions that led here, the latest last.
   */
  open(fn, history = []) {
    const { dialog, profile } = this;
    const visit = (/** @type {Fn} */ next) => () => this.open(next, [...history, fn]);
    const goBack = () => this.open(history[history.length - 1], history.slice(0, -1));
    const kind = fn.isThread ? "Thread" : `Function${fn.dso ? ` in ${fn.dso}` : ""}, over all threads`;
    const title = make("h2", { className: "name", tabIndex: -1 }, make("small", {}, kind), fn.label);
    const header = make(
      "header",
      {},
      title,
      make("button", { hidden: history.length === 0, onclick: goBack }, "Back"),
      make("button", { onclick: () => dialog.close() }, "Close"),
    );
    const counts = make(
      "dl",
      { className: "pairs" },
      definition(["In its own code"], profile.amount(fn.own)),
      definition(["With its callees"], profile.amount(fn.total)),
      definition(["Calls"], fn.calls.map(whole).reverse().join(" → ")),
    );
    const others = profile.named(fn.symbol, undefined).filter((other) => other !== fn);
    const links = others.slice(0, NAMESAKES).map((other) => {
      return make("button", { className: "link", onclick: visit(other) }, other.dso ?? "no known binary");
    });
    if (links.length > 0) counts.append(definition(["The same name in"], ...links));
    const sides = /** @type {const} */ (["callers", "callees"]).map((side) => this.table(fn, side, visit));
    dialog.replaceChildren(make("div", { className: "sheet" }, header, counts, ...sides));
    dialog.ariaLabel = `Callers and callees of ${fn.label}`;
    if (!dialog.isConnected) document.body.append(dialog);
    if (!dialog.open) dialog.showModal();
    title.focus();
  }

  /**
   * @param {Fn} fn
   * @param {"callers" | "callees"} side
   * @param {(next: Fn) => () => void} visit
   */
  table(fn, side, visit) {
    const { isDiff, unit } = this.profile.data;
    const [weight, isCallers] = [capitalised(unit), side === "callers"];
    const what = isCallers ? "this function, when that one called it" : "that function, when this one called it";
    const help = `Those of ${what}, with its callees. With recursion, rows overlap.`;
    const columns = [
      ownColumn("Function", "", { name: "symbol", kind: "text", isKey: true }),
      ...(isDiff
        ? [
            ownColumn(`${weight}, old`, help),
            ownColumn(`${weight}, new`, help),
            ownColumn("Difference", "The new value less the old", { isSigned: true }),
            ownColumn("Calls, old", ""),
            ownColumn("Calls, new", ""),
          ]
        : [
            ownColumn("Binary", "", { name: "dso", kind: "text", isKey: true }),
            ownColumn(weight, help),
            ownColumn("Calls", "Calls, tail calls and starts as a handler"),
          ]),
    ];
    const size = (/** @type {number[]} */ [now, old = 0]) => Math.abs(now - old);
    const neighbours = this.profile.neighbours(fn, side).sort((a, b) => size(b.total) - size(a.total));
    /** @type {Map<Cell[], Fn>} */
    const rows = new Map();
    for (const { fn, total, calls } of neighbours) {
      const [now, old] = total;
      const measures = isDiff ? [old, now, now - old, calls[1], calls[0]] : [now, calls[0]];
      rows.set([fn.label, ...(isDiff ? [] : [fn.isThread ? "(a thread)" : fn.dso]), ...measures], fn);
    }
    const table = { title: capitalised(side), columns, rows: [...rows.keys()], omitted: 0 };
    const opener = (/** @type {Cell[]} */ cells) => visit(rows.get(cells) ?? fn);
    return new TableView({ ...table, whole: isDiff ? null : fn.total[0] }, opener).element;
  }
}
