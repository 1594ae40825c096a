// Writes numbers and names for a reader.

import { make, prose } from "./dom.js";

export const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 2 }).format;
export const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const real = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }).format;

/**
 * A share that is not zero is never shown as zero.
 * @param {number} part
 * @param {number} total
 */
export function share(part, total) {
  const percent = (100 * part) / (total || 1);
  return percent > 0 && percent < 0.005 ? "<0.01%" : `${real(percent)}%`;
}

/**
 * @param {number} count
 * @param {string} noun In the singular.
 */
export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} text */
export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export const UNKNOWN = "[unknown]";
/** The name that a function with no symbol gets. */
export const UNNAMED = /^fn_0x/;

/** @type {[pattern: RegExp, sample: string, meaning: string][]} */
const STAND_INS = [
  [
    /^\[unknown]/,
    UNKNOWN,
    "has no name in the capture or its binaries. For code, give the traced binaries and their debug files with `--symfs`, or the kernel with `-k`.",
  ],
  [
    /^\[ambiguous]/,
    "[ambiguous]",
    "could be one of several threads or binaries. Record with timestamps to tell which.",
  ],
  [UNNAMED, "fn_0x…", "is a function of a stripped binary, named by its address. A debug file would give its name."],
  [/@plt$/, "…@plt", "is the stub through which a binary calls a function of another."],
];

/**
 * Explains those of `names` that hwtrace made up.
 * @param {string[]} names
 */
export function explainNames(names) {
  const used = STAND_INS.filter(([pattern]) => names.some((name) => pattern.test(name)));
  return used.map(([, sample, meaning]) => make("p", {}, make("code", {}, sample), " ", ...prose(meaning)));
}
