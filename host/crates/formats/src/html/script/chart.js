// A bar chart. Pointing at a bar, tapping it or reaching it with the arrow keys gives its numbers.

/** @import { Chart } from "./data.js" */

import { card, make, onKeys } from "./dom.js";
import { short, whole } from "./text.js";

/** @param {Chart} chart */
export function chartCard({ title, caption, xTitle, yTitle, sums, bars, ticks }) {
  // The last bar may cover less time. Drawn narrower and not lower, its sum does not look like a drop.
  const heights = bars.map(({ value, width }) => (sums ? value / width : value));
  const highest = Math.max(...heights) || 1;
  // The scale's middle is a whole number.
  const step = Math.max(10 ** Math.floor(Math.log10(highest / 2)), 2);
  const top = Math.ceil(highest / step) * step;
  const readout = make("p", { className: "hint", role: "status" }, caption);
  let selected = -1;

  /** @param {number} place It is -1 for no bar. */
  function select(place) {
    selected = place;
    for (const [at, column] of columns.entries()) column.classList.toggle("cursor", at === place);
    readout.textContent = place < 0 ? caption : `From ${bars[place].range}. ${yTitle}: ${whole(bars[place].value)}.`;
  }

  const columns = bars.map(({ value, width }, at) => {
    const column = make("div", { onpointerenter: () => select(at), onclick: () => select(at) });
    column.style.setProperty("--height", value > 0 ? `max(1px, ${(100 * heights[at]) / top}%)` : "0px");
    column.style.flexGrow = String(width);
    return column;
  });
  const labels = ticks.map(([place, label]) => {
    const tick = make("span", {}, typeof label === "number" ? short(label) : label);
    tick.style.left = `${100 * place}%`;
    return tick;
  });
  const ariaLabel = `${yTitle} by ${xTitle}. The arrow keys go through the bars.`;
  const plot = make("div", { className: "bars", tabIndex: 0, role: "application", ariaLabel }, ...columns, ...labels);
  plot.onblur = () => select(-1);
  plot.onpointerleave = ({ pointerType }) => pointerType === "mouse" && select(-1);
  onKeys(plot, {
    ArrowLeft: () => select(Math.max(selected - 1, 0)),
    ArrowRight: () => select(Math.min(selected + 1, bars.length - 1)),
  });
  const scale = make("div", { className: "scale" }, ...[top, top / 2, 0].map((at) => make("span", {}, short(at))));
  const [x, y] = [make("p", { className: "x-title" }, xTitle), make("p", { className: "y-title" }, yTitle)];
  return card("chart", title, [], make("div", { className: "plot" }, y, scale, plot, x), readout);
}
