//! Decodes a trace on all cores, and feeds the batches to analyses.

mod analysis;
mod attribution;
mod batch;
mod blocks;
mod decode;
pub mod fit;
mod health;
mod input;
mod key;
mod memory_key;
mod monitor;
pub mod plugin;
mod query;
mod remarks;
pub mod select;
mod trace;
mod tuning;
mod value;

pub use analysis::{Analysis, AnyAnalysis, Needs, Order, Stream, UnitList, Worker};
pub use batch::{Batch, Cells, Flow, Item, ItemKind, PacketListing, Problem, Rows};
pub use blocks::{Blocks, PerBlock};
pub use decode::pass::{plan, run, visit};
pub use health::{Health, Loss, TraceHealth, kind_name};
pub use input::Input;
pub use key::{Key, Place, PlaceKey, UNKNOWN};
pub use memory_key::{MemoryKey, PAGE, data_name, mapping_name};
pub use monitor::{Advance, Monitor, Silent, Work};
pub use query::{Analyses, Query};
pub use remarks::Remarks;
pub use trace::OpenTrace;
pub use tuning::Tuning;
pub use value::Value;
