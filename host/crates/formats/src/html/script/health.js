// How much of each trace decoded, and what to do about the rest.

/** @import { Trace } from "./data.js" */

import { card, folded, make, prose } from "./dom.js";
import { capitalised, counted, share, whole } from "./text.js";

/** Further causes are folded away. */
const SHOWN_LOSSES = 3;

/** @param {Trace} trace */
export function badge({ name, size, decoded, gaps }) {
  const state = decoded === null ? `incomplete: ${counted(gaps, "gap")}` : `${whole(decoded)}% decoded`;
  return make("p", { className: decoded === 100 ? "badge" : "badge lossy" }, make("b", {}, name), ` ${size}, ${state}`);
}

/**
 * @param {Trace} trace
 * @param {string[]} damage What the capture's file lacks.
 */
export function lossCard({ headline, losses }, damage) {
  const causes = losses.map(({ percent, count, cause, advice }) => {
    const size = percent === null ? "Unknown size" : share(percent, 100);
    const times = count === 1 ? "once" : `${whole(count)} times`;
    const action = advice ? [make("p", {}, "Advice: ", ...prose(advice), ".")] : [];
    return make("li", {}, make("b", {}, `${size}, ${times}: `), ...prose(cause), ".", ...action);
  });
  const rest = causes.splice(SHOWN_LOSSES);
  return card(
    "losses",
    capitalised(headline),
    [],
    make("p", {}, ...damage.map((it) => `${capitalised(it)}. `), "The numbers on this page leave out what is missing."),
    make("ul", {}, ...causes),
    ...(rest.length > 0 ? [folded(counted(rest.length, "more cause"), make("ul", {}, ...rest))] : []),
  );
}
