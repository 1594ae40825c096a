// The order of a table's rows.

/** @import { Cell, Column } from "./data.js" */

/** @typedef {"ascending" | "descending" | "other"} Direction As `aria-sort` has it. The last is by size, whatever the sign. */

const collate = new Intl.Collator("en", { numeric: true }).compare;

/**
 * The directions that clicks on a column's heading go through.
 * @param {Column} column
 * @returns {Direction[]}
 */
export function directions({ isKey, isSigned }) {
  if (isKey) return ["ascending", "descending"];
  return isSigned ? ["other", "descending", "ascending"] : ["descending", "ascending"];
}

/**
 * Absent values come last in any direction.
 * @param {Cell} a
 * @param {Cell} b
 * @param {Column} column
 * @param {Direction} direction
 */
export function compare(a, b, { kind }, direction) {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  if (direction === "other") return Math.abs(Number(b)) - Math.abs(Number(a));
  // Two numbers that are too large for JavaScript can round to the same, and then their digits decide.
  const order =
    kind === "text" ? collate(String(a), String(b)) : Number(a) - Number(b) || Number(a > b) - Number(a < b);
  return direction === "ascending" ? order : -order;
}

/**
 * The column that rows came ranked by, if any: a difference, a measure, or else a key such as the time.
 * @param {Column[]} columns
 * @param {Cell[][]} rows
 */
export function rankedBy(columns, rows) {
  const isSorted = (/** @type {Column} */ column) => {
    const [at, [direction]] = [columns.indexOf(column), directions(column)];
    const isInOrder = rows.every(
      (row, place) => !place || compare(rows[place - 1][at], row[at], column, direction) <= 0,
    );
    return isInOrder && (rows.length < 2 || rows[0][at] !== rows[rows.length - 1][at]);
  };
  const measures = columns.filter((it) => !it.isKey);
  return [...measures.filter((it) => it.isSigned), ...measures, ...columns].find(isSorted) ?? measures[0];
}
