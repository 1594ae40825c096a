// A table that sorts, follows the search, and keeps only one page of its rows in the document.

/** @import { Cell, Column, Table } from "./data.js" */
/** @import { Direction } from "./order.js" */
/** @import { Search } from "./search.js" */

import { card, definition, folded, make, onKeys, onPrint, prose } from "./dom.js";
import { compare, directions, rankedBy } from "./order.js";
import { counted, explainNames, real, share, whole } from "./text.js";

/** @typedef {(cells: Cell[]) => (() => void) | undefined} Opener What a click on a row's function does. */

const PAGE_ROWS = 15;
const PRINTED_ROWS = 1000;
const PRINTED_MINOR_ROWS = 50;
/** A table with more columns than this gets the page's whole width. */
const NARROW_COLUMNS = 5;
/** A longer name may be broken across lines. */
const LONG_NAME = 32;

/**
 * @param {Cell | bigint} cell
 * @param {Column} column
 */
function cellText(cell, { kind, isSigned }) {
  if (cell === null || kind === "id" || kind === "text") return String(cell ?? "–");
  const sign = isSigned && Number(cell) > 0 ? "+" : "";
  if (kind === "count") return sign + whole(typeof cell === "number" ? cell : BigInt(cell));
  return sign + real(Number(cell)) + (kind === "percent" ? "%" : "");
}

/** @param {Column} column */
function headingText({ title, unit }) {
  return unit ? `${title} (${unit})` : title;
}

export class TableView {
  body = make("tbody");
  sums = make("tfoot");
  status = make("p", { role: "status" });
  standIns = make("div", { className: "hint" });
  previous = make("button", { onclick: () => this.turn(-1) }, "Previous");
  next = make("button", { onclick: () => this.turn(1) }, "Next");
  /** @type {HTMLButtonElement[]} */
  links = [];
  first = 0;
  pageLength = PAGE_ROWS;

  /**
   * @param {Table} table
   * @param {Opener} [opener]
   * @param {Search} [search]
   */
  constructor(table, opener, search) {
    this.table = table;
    this.opener = opener;
    const measure = table.columns.findIndex((column) => !column.isKey);
    /** What is shown, each with the place of its cell in a row. A share is drawn from its count, and so sorts exactly. */
    this.columns = table.columns.map((column, at) => ({ ...column, at }));
    const ranked = rankedBy(this.columns, table.rows);
    if (table.whole !== null) {
      const { title, addsUp } = table.columns[measure];
      const help = `“${title}” as a part of all ${whole(table.whole)}`;
      this.columns.unshift({ name: "", title: "Share", help, unit: null, kind: "share", addsUp, at: measure });
    }
    const keys = this.columns.filter((column) => column.isKey);
    /** The key that names a row. */
    this.subject = keys.find((column) => column.name === "symbol") ?? keys[0];
    this.all = table.rows.map((cells) => ({ cells, names: "" }));
    this.found = this.all;
    this.headings = this.columns.map((column) => {
      const button = make("button", { onclick: () => this.sort(column) }, headingText(column));
      const ariaSort = column === ranked ? directions(column)[0] : null;
      return make("th", { className: column.kind, scope: "col", title: column.help, ariaSort }, button);
    });
    this.element = this.layOut();

    search?.listeners.push((matches) => {
      for (const row of this.all)
        row.names ||= keys
          .map(({ at }) => row.cells[at])
          .join(" ")
          .toLowerCase();
      this.found = matches ? this.all.filter(({ names }) => matches(names)) : this.all;
      this.first = 0;
      this.sums.replaceChildren(...(matches && this.found.length > 1 ? this.sumRow() : []));
      this.show();
    });
    onPrint(this.element, (isPrinting) => {
      this.pageLength = isPrinting ? (table.isMinor ? PRINTED_MINOR_ROWS : PRINTED_ROWS) : PAGE_ROWS;
      this.first = 0;
      this.show();
    });
    onKeys(this.body, { ArrowUp: () => this.step(-1), ArrowDown: () => this.step(1) });
    this.show();
  }

  layOut() {
    const { title, rows, omitted } = this.table;
    if (rows.length + omitted === 0) return card("table wide", title, [make("p", {}, "None")]);
    const grid = make("table", {}, make("thead", {}, make("tr", {}, ...this.headings)), this.body, this.sums);
    const meaning = (/** @type {Column} */ it) =>
      definition([headingText(it)], ...prose(it.help), " ", ...(it.name ? [make("code", {}, it.name)] : []));
    const pager = rows.length > PAGE_ROWS ? [this.previous, this.next] : [];
    const hasLinks = rows.slice(0, PAGE_ROWS).some((cells) => this.opener?.(cells));
    return card(
      this.columns.length > NARROW_COLUMNS ? "table wide" : "table",
      title,
      hasLinks ? [make("p", { className: "hint screen" }, "Select a function for its callers and callees.")] : [],
      make("div", { className: "scroll" }, grid),
      make("footer", {}, this.status, ...pager),
      this.standIns,
      folded("What the columns mean", make("dl", { className: "pairs" }, ...this.columns.map(meaning))),
    );
  }

  /**
   * @param {typeof this.columns[0]} column
   * @param {Cell | bigint} value
   */
  cell(column, value) {
    const total = this.table.whole ?? 0;
    const text = column.kind === "share" ? share(Number(value), total) : cellText(value, column);
    const cell = make("td", { className: column.kind }, text);
    cell.dataset.title = headingText(column);
    cell.classList.toggle("subject", column === this.subject);
    cell.classList.toggle("long", text.length > LONG_NAME);
    if (column.kind === "share") cell.style.setProperty("--share", `${(100 * Number(value)) / total}%`);
    if (column.isSigned && Number(value)) cell.classList.add(Number(value) > 0 ? "grew" : "shrank");
    return cell;
  }

  /** @param {Cell[]} cells */
  row(cells) {
    const open = this.opener?.(cells);
    const made = this.columns.map((column) => {
      const cell = this.cell(column, cells[column.at]);
      if (open && column === this.subject) {
        // The rows are one stop for the Tab key, and the arrow keys go through them.
        const link = make("button", { className: "link", tabIndex: this.links.length ? -1 : 0, onclick: open });
        link.append(...cell.childNodes);
        cell.append(link);
        this.links.push(link);
      }
      return cell;
    });
    return make("tr", {}, ...made);
  }

  /** The sums of the rows that match, in the columns where a sum means anything. */
  sumRow() {
    const adds = (/** @type {Column} */ { addsUp, kind }) => addsUp && (kind === "count" || kind === "share");
    const cells = this.columns.map((column) => {
      if (column === this.subject)
        return this.cell({ ...column, kind: "text" }, `Sum of ${whole(this.found.length)} matches`);
      const sum = () => this.found.reduce((sum, { cells }) => sum + BigInt(cells[column.at] ?? 0), 0n);
      return adds(column) ? this.cell(column, sum()) : make("td");
    });
    cells[this.columns.indexOf(this.subject)]?.classList.add("subject");
    return this.columns.some(adds) ? [make("tr", {}, ...cells)] : [];
  }

  show() {
    const { first, found } = this;
    const page = found.slice(first, first + this.pageLength).map(({ cells }) => cells);
    this.links = [];
    this.body.replaceChildren(...page.map((cells) => this.row(cells)));
    this.standIns.replaceChildren(...explainNames(page.flat().map(String)));
    // A button that is truly disabled would drop the keyboard's focus.
    this.previous.ariaDisabled = String(first === 0);
    this.next.ariaDisabled = String(first + page.length >= found.length);
    const part = `${whole(first + 1)}–${whole(first + page.length)} of ${whole(found.length)}`;
    const range = page.length < found.length ? part : counted(found.length, "row");
    const rest = this.table.omitted > 0 ? ` (${whole(this.table.omitted)} lesser rows are not in this file)` : "";
    this.status.textContent = (page.length > 0 ? range : "Nothing matches") + rest;
  }

  /** @param {number} pages */
  turn(pages) {
    const first = this.first + pages * PAGE_ROWS;
    if (first < 0 || first >= this.found.length) return false;
    this.first = first;
    this.show();
    return true;
  }

  /**
   * Moves the focus to the next or the previous row, which may be on another page.
   * @param {number} rows
   */
  step(rows) {
    const from = this.links.findIndex((link) => link.matches(":focus"));
    const link = this.links[from + rows] ?? (this.turn(rows) ? this.links.at(rows > 0 ? 0 : -1) : undefined);
    if (!link) return;
    for (const other of this.links) other.tabIndex = other === link ? 0 : -1;
    link.focus();
  }

  /** @param {typeof this.columns[0]} column */
  sort(column) {
    const [heading, choices] = [this.headings[this.columns.indexOf(column)], directions(column)];
    const direction = choices[(choices.indexOf(/** @type {Direction} */ (heading.ariaSort)) + 1) % choices.length];
    for (const other of this.headings) other.ariaSort = other === heading ? direction : null;
    for (const rows of new Set([this.all, this.found])) {
      rows.sort((a, b) => compare(a.cells[column.at], b.cells[column.at], column, direction));
    }
    this.first = 0;
    this.show();
  }
}
