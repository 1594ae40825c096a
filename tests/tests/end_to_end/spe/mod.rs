//! Arm SPE records decode to what was sampled.

mod against_perf;
mod records;
