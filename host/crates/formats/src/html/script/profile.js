// The functions of a profile, their calls to each other, and the tree of its stacks.

/** @import { ProfileData, Runs } from "./data.js" */

import { share, UNKNOWN, whole } from "./text.js";

/**
 * @typedef {object} Fn A function, or the threads of one name. Its counts are exact.
 * @property {string} symbol
 * @property {string | null} dso
 * @property {boolean} isThread
 * @property {string} label
 * @property {Runs} own
 * @property {Runs} total With its callees. Recursion counts once.
 * @property {Runs} calls
 *
 * @typedef {{fn: Fn, total: Runs, calls: Runs}} Neighbour A caller or a callee, and what passed between the two.
 * @typedef {{fn: Fn | null, colour: string, total: Runs, parent: Frame | null, children: Frame[]}} Frame
 */

/**
 * Takes one count out of those that come together for each run.
 * @param {number[]} counts
 * @param {number} place
 * @param {number} perRun
 */
function ofRuns(counts, place, perRun) {
  return counts.filter((_, at) => at % perRun === place);
}

/** @param {Runs[]} values */
export function sumRuns(values) {
  return values.reduce((sum, runs) => runs.map((value, run) => value + (sum[run] ?? 0)), []);
}

export class Profile {
  /** @param {ProfileData} data */
  constructor(data) {
    this.data = data;
    /** @type {Fn[]} */
    this.functions = data.functions.map(([symbol, dso, isThread, ...counts]) => {
      const [own, total, calls] = [0, 1, 2].map((place) => ofRuns(counts, place, 3));
      const label = symbol === UNKNOWN && dso ? `${symbol} in ${dso}` : symbol;
      return { symbol, dso, isThread: Boolean(isThread), label, own, total, calls };
    });
    this.bySymbol = Map.groupBy(this.functions, (fn) => (fn.isThread ? null : fn.symbol));

    /** @type {Frame} */
    this.root = { fn: null, colour: "", total: [], parent: null, children: [] };
    const path = [this.root];
    /** Each comes just before its callees. */
    this.frames = data.frames.map(([depth, fn, colour, ...total]) => {
      const parent = path[depth];
      /** @type {Frame} */
      const frame = { fn: this.functions[fn], colour: data.colours[colour], total, parent, children: [] };
      parent.children.push(frame);
      path[depth + 1] = frame;
      return frame;
    });
    this.root.total = sumRuns(this.root.children.map((frame) => frame.total));
  }

  /**
   * The functions that a table's row may stand for, the heaviest first.
   * @param {unknown} symbol
   * @param {unknown} dso It is undefined if the table has no such column.
   */
  named(symbol, dso) {
    const isMeant = (/** @type {Fn} */ fn) => dso === undefined || fn.dso === null || fn.dso === dso;
    return (this.bySymbol.get(String(symbol)) ?? []).filter(isMeant).sort((a, b) => b.total[0] - a.total[0]);
  }

  /**
   * @param {Fn} fn
   * @param {"callers" | "callees"} side
   * @returns {Neighbour[]}
   */
  neighbours(fn, side) {
    const [index, near] = [this.functions.indexOf(fn), side === "callers" ? 1 : 0];
    const edges = this.data.edges.filter((edge) => edge[near] === index);
    return edges.map(([caller, callee, ...counts]) => ({
      fn: this.functions[near ? caller : callee],
      total: ofRuns(counts, 0, 2),
      calls: ofRuns(counts, 1, 2),
    }));
  }

  /**
   * A weight with its share of the whole, or in a diff with its change.
   * @param {Runs} weight
   */
  amount([now, old]) {
    const { isDiff } = this.data;
    const unit = now === 1 ? this.data.unit.replace(/(?<=ch|ss)es$|s$/, "") : this.data.unit;
    if (!isDiff) return `${whole(now)} ${unit} (${share(now, this.root.total[0])})`;
    return `${whole(old)} → ${whole(now)} ${unit} (${now === old ? "no change" : (now > old ? "+" : "") + whole(now - old)})`;
  }
}
