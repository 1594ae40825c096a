//! Decodes a trace on all cores, and feeds the batches to analyses.

mod analysis;
mod batch;
mod blocks;
mod collector;
mod health;
mod input;
mod lane;
mod losses;
mod pass;
mod placement;
mod progress;
mod row_contexts;
mod schedule;

pub use analysis::*;
pub use batch::*;
pub use blocks::{Blocks, PerBlock};
pub use health::{Health, Loss, TraceHealth, kind_name};
pub use input::{Input, OpenTrace, Tuning};
pub use pass::{plan, run, visit};
pub use placement::{Placed, Placement};
