//! Sums by call stack, on all threads.
//!
//! 1. The thread that decodes a batch cuts it into shortcuts, each a list of calls on an unknown
//!    stack ([`finder`](super::finder)).
//! 2. One thread follows what lies between the shortcuts ([`seams`](super::seams)), and so learns their stacks.
//!    It writes those down with the lists, unread, as [`pieces`], and packs them into jobs
//!    ([`aggregator`]).
//! 3. The decoding threads sum the pieces and merge the sums ([`jobs`]).

mod aggregator;
mod analysis;
mod jobs;
mod pieces;

pub use analysis::StackSums;
pub use jobs::Accumulator;
