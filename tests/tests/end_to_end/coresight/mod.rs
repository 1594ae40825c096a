//! CoreSight traces decode to what ran.

mod firmware;
mod patched_kernel;
mod random_traces;
mod real_programs;
pub mod scripts;
mod snapshots;
mod software;
