// The JSON that a page holds. The Rust files in the folder above write it.

export type Cell = string | number | boolean | null;

export interface Term {
  /** As `--sort` has it. It is empty for a column that only the page has. */
  name: string;
  title: string;
  help: string;
  unit: string | null;
}

export interface Column extends Term {
  kind: "text" | "id" | "count" | "real" | "percent" | "share";
  isKey?: boolean;
  addsUp?: boolean;
  /** Whether it is a difference, which is shown with its sign and ranked by its size. */
  isSigned?: boolean;
}

export interface Table {
  title: string;
  columns: Column[];
  /** A count that is too large for a JavaScript number is a string. */
  rows: Cell[][];
  /** How many rows are not in the file. */
  omitted: number;
  /** The total that the first measure's shares are of, if it has shares. */
  whole: number | null;
  isMinor?: boolean;
}

/** One number for a report. A diff has the new run's, and then the old run's. */
export type Runs = number[];

export interface ProfileData {
  title: string;
  unit: string;
  /** Whether it has real stacks, which sampled records do not. */
  hasCalls: boolean;
  isDiff: boolean;
  /** Whether light stacks are left out of `frames`. The functions and edges have them all. */
  isFolded: boolean;
  /** The counts are own weight, total weight and calls, for each run. */
  functions: [symbol: string, dso: string | null, isThread: number, ...counts: number[]][];
  /** The counts are total weight and calls, for each run. */
  edges: [caller: number, callee: number, ...counts: number[]][];
  /** Each frame comes just before its callees. */
  frames: [depth: number, fn: number, colour: number, ...totals: Runs][];
  colours: string[];
}

export interface Chart {
  title: string;
  caption: string;
  xTitle: string;
  yTitle: string;
  /** Whether values are sums, and so drawn as areas rather than heights. */
  sums: boolean;
  bars: { value: number; width: number; range: string }[];
  /** The labels of the horizontal axis, each with its place from 0 to 1. */
  ticks: [place: number, label: string | number][];
}

export interface Trace {
  name: string;
  size: string;
  decoded: number | null;
  gaps: number;
  headline: string;
  losses: { percent: number | null; count: number; cause: string; advice: string }[];
}

export interface Page {
  command: string;
  title: string;
  version: string;
  totals: (Term & { value: string })[];
  traces: Trace[];
  damage: string[];
  notes: string[];
  profiles: ProfileData[];
  charts: Chart[];
  tables: Table[];
  facts: { title: string; rows: [string, string][] }[];
  sources: Table[];
}
