//! Follows a program through its code, for any protocol.
//!
//! A protocol's decoder turns packets into calls on a [`Walker`]. `walker` defines it, and `armv7`,
//! `batches`, `gaps`, `lifecycle`, `ranges` and `timestamps` each add a group of its methods.

mod armv7;
mod atoms;
mod batches;
mod blocks;
mod context;
mod cursor;
mod fast_path;
mod gaps;
mod graph;
mod lanes;
mod lifecycle;
mod link;
mod node;
mod output;
mod pages;
mod pc;
mod ranges;
mod read_ahead;
mod returns;
mod timestamps;
mod walker;

pub use armv7::BlockProgress;
pub use atoms::Atoms;
pub use context::{Context, Security};
pub use fast_path::FastPath;
pub use graph::Graphs;
pub use output::LossCause;
pub use pc::Pc;
pub use walker::{Walker, WorkerState};
