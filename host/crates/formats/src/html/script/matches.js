// What a search finds in a profile.

/** @import { Fn, Frame, Profile } from "./profile.js" */

import { make } from "./dom.js";
import { sumRuns } from "./profile.js";
import { counted, UNKNOWN, UNNAMED } from "./text.js";

/** How many of the matching functions are named. */
const NAMED_MATCHES = 5;

export class Matches {
  /**
   * @param {Profile} profile
   * @param {(lowerCase: string) => boolean} matches
   */
  constructor(profile, matches) {
    this.profile = profile;
    // Other profiles call a binary's nameless code by the binary's name in brackets, so that finds it too.
    const text = (/** @type {Fn} */ { symbol, dso }) =>
      symbol === UNKNOWN || UNNAMED.test(symbol) ? `${symbol} [${dso ?? ""}]` : `${symbol} ${dso ?? ""}`;
    /** @type {Set<Fn | null>} */
    this.functions = new Set(profile.functions.filter((fn) => matches(text(fn).toLowerCase())));
    /** For each frame that is a match or leads to one, the weight of the outermost matches in it. */
    this.below = /** @type {Map<Frame | null, number[]>} */ (new Map());
    for (const frame of profile.frames.toReversed()) {
      const weight = this.functions.has(frame.fn) && !frame.fn?.isThread ? frame.total : this.below.get(frame);
      if (weight)
        this.below.set(frame, weight).set(frame.parent, sumRuns([this.below.get(frame.parent) ?? [], weight]));
    }
  }

  /**
   * The sums of all that matches, however little of it is drawn.
   * @param {((fn: Fn) => void) | null} open Shows a function's callers and callees.
   * @returns {(Node | string)[]}
   */
  summary(open) {
    const { profile } = this;
    const found = profile.functions.filter((fn) => this.functions.has(fn) && !fn.isThread);
    if (found.length === 0) return ["No function matches."];
    const own = sumRuns(found.map((fn) => fn.own));
    let text = `Matches in ${counted(found.length, "function")}: ${profile.amount(own)}`;
    if (!open) return [`${text}.`];

    // Functions that call each other share weight. Only the stacks tell how much, and the lightest may be left out.
    const bounds = [own, this.below.get(profile.root) ?? own, ...found.map((fn) => fn.total)];
    const total = own.map((_, run) => bounds.reduce((most, runs) => Math.max(most, runs[run]), 0));
    const isExact = found.length === 1 || !profile.data.isFolded;
    text += " in their own code";
    // A lower bound must add something, and the difference of two would mean nothing.
    if (isExact || (!profile.data.isDiff && total[0] > own[0]))
      text += `, and ${isExact ? "" : "at least "}${profile.amount(total)} with their callees`;
    const heaviest = found.sort((a, b) => Math.max(...b.total) - Math.max(...a.total)).slice(0, NAMED_MATCHES);
    return [
      `${text}. `,
      ...heaviest.map((fn) => make("button", { className: "link", onclick: () => open(fn) }, fn.label)),
    ];
  }
}
