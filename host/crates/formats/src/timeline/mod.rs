//! Calls and counters over time, for the Perfetto viewer.

mod calls;
mod counters;
mod perfetto;
mod query;
mod short_message;
mod threads;
mod tracks;

pub use query::timeline;
