// Draws the report from the JSON in the page. Names only ever become text nodes.

/**
 * @typedef {string | number | boolean | null} Cell
 * @typedef {"text" | "id" | "count" | "real" | "percent" | "share"} Kind
 * @typedef {{title: string, columns: {name: string, kind: Kind}[], rows: Cell[][], omitted: number}} Table
 * @typedef {[depth: number, total: number, name: string, dso: string | null]} Frame
 * @typedef {{title: string, unit: string, nodes: Frame[]}} Flame Each frame is just before its callees.
 * @typedef {{value: number, width: number, range: string, label: string | null}} Bar
 * @typedef {{title: string, caption: string, sums: boolean, bars: Bar[]}} Chart
 * @typedef {{title: string, rows: [string, string][]}} Facts
 * @typedef {object} Page
 * @property {string} title
 * @property {string} version
 * @property {[string, string][]} totals
 * @property {{name: string, size: string, decoded: number | null, gaps: number}[]} traces
 * @property {{reason: string, count: number, percent: number | null}[]} problems
 * @property {string[]} notes
 * @property {Flame[]} flames
 * @property {Chart[]} charts
 * @property {Table[]} tables
 * @property {Facts[]} facts
 * @property {Table[]} sources
 */

const PAGE_ROWS = 15;
const NARROW_COLUMNS = 5;
const LONG_NAME = 32;
const FRAME_HEIGHT = 22;
const MIN_FRAME_PERCENT = 0.1;

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 2 }).format;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const real = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }).format;
const collate = new Intl.Collator("en", { numeric: true }).compare;

/** @param {string} name */
const words = (name) => name.replaceAll("_", " ");

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} className
 * @param {string} title
 * @param {Node[]} tools What goes beside the title.
 * @param {Node[]} content
 */
function card(className, title, tools, ...content) {
  return make("section", { className }, make("header", {}, make("h2", {}, title), ...tools), ...content);
}

/** @param {(matches: (lowerCase: string) => boolean, isSet: boolean) => void} onSearch */
function searchBox(onSearch) {
  const box = make("input", { type: "search", placeholder: "Search", ariaLabel: "Search" });
  box.oninput = () => {
    const terms = box.value.toLowerCase().match(/\S+/g) ?? [];
    onSearch((text) => terms.every((term) => text.includes(term)), terms.length > 0);
  };
  return box;
}

/**
 * @param {Cell} cell
 * @param {Kind} kind
 */
function cellText(cell, kind) {
  if (typeof cell !== "number" || kind === "id" || kind === "text") return String(cell ?? "–");
  return kind === "count" ? whole(cell) : real(cell) + (kind === "real" ? "" : "%");
}

/**
 * Absent values come last in either direction. Numbers too large for JSON are strings.
 * @param {Cell} a
 * @param {Cell} b
 * @param {Kind} kind
 * @param {number} direction
 */
function compare(a, b, kind, direction) {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  if (kind === "text") return direction * collate(String(a), String(b));
  return direction * (Number(a) - Number(b) || Number(a > b) - Number(a < b));
}

/**
 * Only one page of rows is in the document, however many there are.
 * @param {Table} table
 */
function tableCard({ title, columns, rows, omitted }) {
  if (rows.length + omitted === 0) return card("table wide", title, [make("p", {}, "None")]);
  const isName = columns.map(({ kind }) => kind === "text" || kind === "id");
  const all = rows.map((cells) => ({
    cells,
    names: cells
      .filter((_, at) => isName[at])
      .join(" ")
      .toLowerCase(),
  }));
  const body = make("tbody");
  const status = make("p", { role: "status" });
  const previous = make("button", { onclick: () => show(first - PAGE_ROWS) }, "Previous");
  const next = make("button", { onclick: () => show(first + PAGE_ROWS) }, "Next");
  let matches = (/** @type {string} */ _) => true;
  let first = 0;

  /** @param {Cell[]} cells */
  function row(cells) {
    const made = columns.map(({ kind }, at) => {
      const cell = make("td", { className: kind }, cellText(cells[at], kind));
      cell.classList.toggle("long", String(cells[at]).length > LONG_NAME);
      if (kind === "share") cell.style.setProperty("--share", `${cells[at]}%`);
      return cell;
    });
    return make("tr", {}, ...made);
  }

  /** @param {number} start */
  function show(start) {
    const found = all.filter(({ names }) => matches(names));
    const page = found.slice(start, start + PAGE_ROWS);
    first = start;
    body.replaceChildren(...page.map(({ cells }) => row(cells)));
    previous.disabled = start === 0;
    next.disabled = start + PAGE_ROWS >= found.length;
    const range = `${whole(start + 1)}–${whole(start + page.length)} of ${whole(found.length)}`;
    const rest = omitted > 0 ? ` (${whole(omitted)} lesser rows are not in this file)` : "";
    status.textContent = (page.length > 0 ? range : "Nothing matches") + rest;
  }

  const headings = columns.map(({ name, kind }, at) => {
    const heading = make("th", { className: kind, scope: "col" }, make("button", {}, words(name)));
    heading.onclick = () => {
      const rises = heading.ariaSort ? heading.ariaSort === "descending" : isName[at];
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = rises ? "ascending" : "descending";
      all.sort((a, b) => compare(a.cells[at], b.cells[at], kind, rises ? 1 : -1));
      show(0);
    };
    return heading;
  });
  const search = searchBox((test) => {
    matches = test;
    show(0);
  });
  show(0);
  const grid = make("table", {}, make("thead", {}, make("tr", {}, ...headings)), body);
  const pager = make("footer", { hidden: rows.length <= PAGE_ROWS && omitted === 0 }, status, previous, next);
  const className = columns.length > NARROW_COLUMNS ? "table wide" : "table";
  return card(className, title, [search], make("div", { className: "scroll" }, grid), pager);
}

/**
 * A function keeps its colour wherever it is called from.
 * @param {string} name
 */
function hue(name) {
  return 8 + [...name].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 47, 0);
}

/** @param {Flame} flame */
function flameCard({ title, unit, nodes }) {
  const starts = [0];
  const frames = nodes.map(([depth, total, name, dso]) => {
    const start = starts[depth];
    starts[depth] += total;
    starts[depth + 1] = start;
    return { depth: depth + 1, start, total, name, label: dso ? `${name} (${dso})` : name };
  });
  const root = { depth: 0, start: 0, total: starts[0], name: "all", label: "all" };
  const canvas = make("div", { className: "frames" });
  const status = make("p", { role: "status" });
  const amount = (/** @type {number} */ total) => `${whole(total)} ${unit}, ${real((100 * total) / root.total)}%`;
  let focus = root;
  /** @type {Set<typeof root> | null} */
  let found = null;

  function summarise() {
    let [sum, end] = [0, 0];
    for (const { start, total } of found ?? []) {
      if (start >= end) [sum, end] = [sum + total, start + total];
    }
    status.textContent = found ? `Matches: ${amount(sum)}` : `Width is ${unit}. Click a frame to zoom.`;
  }

  /** @param {typeof root} target */
  function zoom(target) {
    focus = target;
    const percent = (/** @type {number} */ at) => Math.min(Math.max((at - focus.start) / focus.total, 0), 1) * 100;
    let deepest = 0;
    canvas.replaceChildren();
    for (const frame of [root, ...frames]) {
      const [left, right] = [percent(frame.start), percent(frame.start + frame.total)];
      if (right - left < MIN_FRAME_PERCENT) continue;
      const text = `${frame.label}: ${amount(frame.total)}`;
      const box = make("button", { title: text, onclick: () => zoom(frame) }, right - left > 2 ? frame.name : "");
      box.onpointerenter = () => status.replaceChildren(text);
      box.classList.toggle("faint", found ? !found.has(frame) : frame === root || frame.depth < focus.depth);
      box.style.setProperty("--hue", String(hue(frame.name)));
      Object.assign(box.style, { left: `${left}%`, width: `${right - left}%`, top: `${frame.depth * FRAME_HEIGHT}px` });
      canvas.append(box);
      deepest = Math.max(deepest, frame.depth);
    }
    canvas.style.height = `${(deepest + 1) * FRAME_HEIGHT}px`;
    summarise();
  }

  const search = searchBox((matches, isSet) => {
    found = isSet ? new Set(frames.filter(({ label }) => matches(label.toLowerCase()))) : null;
    zoom(focus);
  });
  canvas.onpointerleave = summarise;
  zoom(root);
  return card("flame", title, [search], make("div", { className: "scroll" }, canvas), make("footer", {}, status));
}

/** @param {Chart} chart */
function chartCard({ title, caption, sums, bars }) {
  // The last bar may cover less time. Drawn narrower and not lower, its sum does not look like a drop.
  const heights = bars.map(({ value, width }) => (sums ? value / width : value));
  const highest = Math.max(...heights) || 1;
  const step = 10 ** Math.floor(Math.log10(highest)) / 2.5;
  const top = Math.ceil(highest / step) * step;
  const columns = bars.map(({ value, width, range, label }, at) => {
    const column = make("div", { title: `${range}: ${whole(value)}` }, make("span", {}, label ?? ""));
    column.style.setProperty("--height", value > 0 ? `max(1px, ${(100 * heights[at]) / top}%)` : "0px");
    column.style.flexGrow = String(width);
    return column;
  });
  const scale = make("div", { className: "scale" }, ...[top, top / 2, 0].map((at) => make("span", {}, short(at))));
  const plot = make("div", { className: "bars", role: "img", ariaLabel: caption }, ...columns);
  return card("chart", title, [], make("p", {}, words(caption)), make("div", { className: "plot" }, scale, plot));
}

/** @param {[string, string][]} pairs */
function definitions(pairs) {
  return pairs.map(([name, value]) => make("div", {}, make("dt", {}, words(name)), make("dd", {}, value)));
}

/** @param {Page} report */
function healthCards({ problems, notes }) {
  const causes = problems.map(({ reason, count, percent }) => {
    const times = count === 1 ? "once" : `${whole(count)} times`;
    const size = percent === null ? "Unknown size:" : `${real(percent)}%`;
    return make("li", {}, make("b", {}, `${size} `), `${reason} (${times})`);
  });
  const remarks = notes.map((note) => make("li", {}, note));
  /** @type {[string, string, HTMLElement[]][]} */
  const lists = [
    ["problems", "Trace that did not decode", causes],
    ["notes", "Notes", remarks],
  ];
  return lists
    .filter(([, , items]) => items.length > 0)
    .map(([className, title, items]) => card(className, title, [], make("ul", { className: "scroll" }, ...items)));
}

/** @param {Page} report */
function draw(report) {
  const badges = report.traces.map(({ name, size, decoded, gaps }) => {
    const className = decoded === 100 ? "badge" : "badge lossy";
    const missing = `${gaps === 1 ? "a gap" : `${whole(gaps)} gaps`} of unknown size`;
    const state = decoded === null ? `with ${missing}` : `${whole(decoded)}% decoded`;
    return make("p", { className }, make("b", {}, name), ` ${size}, ${state}`);
  });
  const facts = report.facts.map(({ title, rows }) => card("facts", title, [], make("dl", {}, ...definitions(rows))));
  document.title = `${report.title} – hwtrace`;
  document.body.append(
    make("header", {}, make("h1", {}, make("small", {}, "hwtrace report"), report.title), ...badges),
    make(
      "main",
      {},
      make("dl", { className: "totals" }, ...definitions(report.totals)),
      ...healthCards(report),
      make("div", { className: "grid" }, ...report.charts.map(chartCard)),
      ...report.flames.map(flameCard),
      make("div", { className: "grid" }, ...report.tables.map(tableCard)),
      make("div", { className: "grid" }, ...facts, ...report.sources.map(tableCard)),
    ),
    make("footer", {}, make("p", {}, `Made by hwtrace ${report.version}`)),
  );
}

draw(JSON.parse(document.getElementById("data")?.textContent ?? ""));
