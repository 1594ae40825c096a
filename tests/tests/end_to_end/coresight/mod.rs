//! CoreSight traces decode to what ran.

mod patched_kernel;
mod random_traces;
mod real_programs;
pub mod scripts;
mod snapshots;
