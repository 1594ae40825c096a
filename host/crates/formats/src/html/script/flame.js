// The flame graph of a report, of a diff and of an SVG file.

/** @import { CallersDialog } from "./callers.js" */
/** @import { Frame, Profile } from "./profile.js" */
/** @import { Search } from "./search.js" */

import { card, make, onKeys, onPrint } from "./dom.js";
import { Matches } from "./matches.js";
import { sumRuns } from "./profile.js";
import { counted, explainNames } from "./text.js";

/** @typedef {{frame: Frame, left: number, width: number}} Box A frame's place, in percent of the graph's width. */

/** How many levels are shown until the reader asks for all, and how many of those are callers of the zoomed frame. */
const SHOWN_LEVELS = 22;
const SHOWN_CALLERS = 3;
const MIN_PERCENT = 0.1;
/** A search also draws the thinner boxes that lead to its matches, unless there are more than this. */
const MAX_THIN_BOXES = 3000;
const MIN_LABEL_PIXELS = 26;

export class FlameGraph {
  // The graph is one stop for the Tab key. It outlives its boxes, so zooming does not drop the focus.
  canvas = make("div", { className: "frames", tabIndex: 0, role: "application" });
  found = make("p", { className: "found", role: "status" });
  readout = make("p", { className: "readout", role: "status" });
  footer = make("footer");
  standIns = make("div", { className: "hint" });
  zoomOut = make("button", { onclick: () => this.zoom(this.profile.root) }, "Zoom out");
  levels = make("button", { className: "levels", onclick: () => this.unfold(!this.isUnfolded) });
  /** @type {Box[][]} */
  rows = [];
  /** @type {Map<Frame, HTMLElement>} */
  elements = new Map();
  /** @type {Matches | null} */
  matches = null;
  /** Which run gives the widths. */
  run = 0;

  /**
   * @param {Profile} profile
   * @param {Search} search
   * @param {CallersDialog | null} dialog
   * @param {boolean} isUnfolded Whether all levels are shown from the start.
   */
  constructor(profile, search, dialog, isUnfolded) {
    this.profile = profile;
    this.isUnfolded = isUnfolded;
    this.zoomed = profile.root;
    /** The frame that the keys move from. The readout is about it, unless the pointer is on another. */
    this.cursor = profile.root;
    this.described = profile.root;
    const showCallers = () => this.cursor.fn && dialog?.open(this.cursor.fn);
    this.callers = make("button", { hidden: !dialog, onclick: showCallers }, "Callers and callees");
    this.element = this.layOut();

    search.listeners.push((matches) => {
      this.matches = matches && new Matches(profile, matches);
      this.found.replaceChildren(...(this.matches?.summary(dialog && ((fn) => dialog.open(fn))) ?? []));
      this.draw();
    });
    onKeys(this.canvas, {
      ArrowUp: () => this.moveTo(this.cursor.parent),
      ArrowDown: () => this.moveTo(this.widestCallee()),
      ArrowLeft: () => this.moveTo(this.beside(-1)),
      ArrowRight: () => this.moveTo(this.beside(1)),
      Enter: () => this.zoom(this.cursor),
      c: showCallers,
      C: showCallers,
    });
    addEventListener("keydown", ({ key, target }) => {
      // Escape first closes the dialog, or empties the search box.
      const isTaken = dialog?.dialog.open || (target === search.box && search.box.value !== "");
      if (key === "Escape" && !isTaken && this.zoomed !== profile.root) this.zoom(profile.root);
    });
    let wasUnfolded = isUnfolded;
    onPrint(this.element, (isPrinting) => {
      if (isPrinting) wasUnfolded = this.isUnfolded;
      this.unfold(isPrinting || wasUnfolded);
    });
    this.canvas.onpointerleave = () => this.describe(this.cursor);
    this.draw();
  }

  layOut() {
    const { title, unit, hasCalls, isDiff } = this.profile.data;
    const shape = hasCalls
      ? `Each box is a function, below its caller. Its width is its ${unit} with those of its callees.`
      : `Each box is a function, below its thread. Its width is its ${unit}.`;
    const colours = isDiff
      ? " It is red where the function's own code does more than before, and blue where less."
      : "";
    const pointer = " Click or tap a box to zoom in.";
    const keys = ` The arrow keys move, Enter zooms in and Escape zooms out.${hasCalls ? " C shows callers." : ""}`;
    this.canvas.ariaLabel = `${title}.${keys}`;
    const how = [make("span", { className: "screen" }, pointer), make("span", { className: "screen keys" }, keys)];
    const swap = make("button", { hidden: !isDiff, ariaPressed: "false" }, "Widths of the old run");
    swap.onclick = () => {
      this.run = 1 - this.run;
      swap.ariaPressed = String(this.run === 1);
      this.zoom(this.profile.root);
    };
    this.footer.append(this.readout, this.zoomOut, this.levels, this.callers);
    return card(
      "flame",
      title,
      [swap],
      make("p", { className: "hint" }, shape, colours, ...how),
      this.found,
      make("div", {}, this.canvas, this.footer),
      this.standIns,
    );
  }

  /** The boxes of each level: the zoomed frame's callers, itself, and all that is wide enough below it. */
  place() {
    /** @type {Box[][]} */
    const rows = [];
    for (let frame = this.zoomed.parent; frame; frame = frame.parent) rows.push([{ frame, left: 0, width: 100 }]);
    const callers = rows.reverse().length;
    const scale = 100 / this.zoomed.total[this.run];
    const leading = this.matches && this.matches.below.size <= MAX_THIN_BOXES ? this.matches.below : null;
    let row = [{ frame: this.zoomed, left: 0, width: 100 }];
    while (row.length > 0) {
      rows.push(row);
      row = row.flatMap(({ frame, left }) => {
        let end = left;
        const boxes = frame.children.map((frame) => {
          const width = frame.total[this.run] * scale;
          end += width;
          return { frame, left: end - width, width };
        });
        return boxes.filter(({ frame, width }) => width >= MIN_PERCENT || (width > 0 && leading?.has(frame)));
      });
    }
    return { rows, callers };
  }

  draw() {
    const { rows, callers } = this.place();
    const firstMatch = rows.findIndex((row) => row.some(({ frame }) => this.matches?.functions.has(frame.fn)));
    const from = Math.max(callers - SHOWN_CALLERS, 0);
    const some = rows.slice(from, Math.max(from + SHOWN_LEVELS, firstMatch + SHOWN_CALLERS));
    const shown = this.isUnfolded ? rows : some;
    this.rows = rows;
    this.elements.clear();
    const level = (/** @type {Box[]} */ row) =>
      make("div", {}, ...row.map((box) => this.box(box, rows.indexOf(row) < callers)));
    this.canvas.replaceChildren(...shown.map(level));
    this.levels.hidden = some.length === rows.length;
    this.levels.textContent = this.isUnfolded ? "Show fewer levels" : `Show all ${counted(rows.length, "level")}`;
    this.zoomOut.ariaDisabled = String(this.zoomed === this.profile.root);
    this.standIns.replaceChildren(...explainNames([...this.elements.keys()].map(({ fn }) => fn?.symbol ?? "")));
    this.select(this.elements.has(this.cursor) ? this.cursor : this.zoomed);
  }

  /**
   * @param {Box} box
   * @param {boolean} isCaller Whether it is above the zoomed frame.
   */
  box({ frame, left, width }, isCaller) {
    const hasRoom = (width / 100) * innerWidth >= MIN_LABEL_PIXELS;
    const element = make("div", { onclick: () => this.zoom(frame) }, hasRoom ? (frame.fn?.label ?? "all") : "");
    // A box that a zoom puts under a still pointer must not take the readout from the chosen one.
    element.onpointermove = () => frame !== this.described && this.describe(frame);
    const isMatch = this.matches?.functions.has(frame.fn) ?? false;
    element.classList.toggle("match", isMatch);
    element.classList.toggle(
      "faint",
      !frame.fn || (this.matches ? !isMatch && !this.matches.below.has(frame) : isCaller),
    );
    element.style.setProperty("--colour", frame.colour);
    Object.assign(element.style, { left: `${left}%`, width: `${width}%` });
    this.elements.set(frame, element);
    return element;
  }

  /** @param {Frame} frame */
  describe(frame) {
    const [{ profile }, { fn, total, children }] = [this, frame];
    this.described = frame;
    if (fn) this.footer.classList.add("in-use");
    const below = sumRuns(children.map((child) => child.total));
    const own = profile.amount(total.map((weight, run) => weight - (below[run] ?? 0)));
    const place = fn?.isThread ? " (a thread)" : fn?.dso && fn.label === fn.symbol ? ` in ${fn.dso}` : "";
    // The weight of the lightest callees is counted in their caller, so the page cannot call all of it the frame's own.
    const rest = profile.data.isFolded ? "itself and in callees too small to draw" : "itself";
    const parts = fn && !fn.isThread && profile.data.hasCalls ? ` with its callees; ${own} in ${rest}` : "";
    this.readout.replaceChildren(make("b", {}, fn?.label ?? "all"), `${place}: ${profile.amount(total)}${parts}`);
  }

  /** @param {Frame} frame */
  select(frame) {
    this.elements.get(this.cursor)?.classList.remove("cursor");
    this.elements.get(frame)?.classList.add("cursor");
    this.cursor = frame;
    this.callers.ariaDisabled = String(!frame.fn);
    this.describe(frame);
  }

  /** @param {Frame} frame */
  zoom(frame) {
    this.zoomed = frame;
    this.cursor = frame;
    this.draw();
    this.elements.get(frame)?.scrollIntoView({ block: "nearest" });
  }

  /** @param {boolean} isUnfolded */
  unfold(isUnfolded) {
    this.isUnfolded = isUnfolded;
    this.draw();
  }

  /** @param {Frame | null | undefined} frame */
  moveTo(frame) {
    if (!frame) return;
    if (!this.elements.has(frame)) this.unfold(true);
    this.select(frame);
    this.elements.get(frame)?.scrollIntoView({ block: "nearest" });
  }

  widestCallee() {
    const callees = this.rows.flat().filter(({ frame }) => frame.parent === this.cursor);
    return callees.sort((a, b) => b.width - a.width)[0]?.frame;
  }

  /** @param {number} step */
  beside(step) {
    const isCursor = (/** @type {Box} */ { frame }) => frame === this.cursor;
    const row = this.rows.find((row) => row.some(isCursor)) ?? [];
    return row[row.findIndex(isCursor) + step]?.frame;
  }
}
