//! Runs a decode.

mod collector;
mod losses;
pub(crate) mod pass;
mod progress;
mod row_contexts;
mod schedule;
mod thread;
