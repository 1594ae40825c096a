//! Follows a program through its code, for any protocol.
//!
//! A protocol's decoder turns packets into calls on a [`Walker`]. `walker` defines it, and `armv7`,
//! `gaps`, `lifecycle`, `ranges` and `timestamps` each add a group of its methods.

mod armv7;
mod blocks;
mod context;
mod fast_path;
mod gaps;
mod lifecycle;
mod link;
mod output;
mod pc;
mod ranges;
mod returns;
mod targets;
mod timestamps;
mod walker;

pub use armv7::BlockProgress;
pub use context::{Context, Security};
pub use fast_path::{Atoms, FastPath};
pub use output::LossCause;
pub use pc::Pc;
pub use walker::{Walker, WorkerState};
