//! Decodes a hardware trace on all cores, through a plugin, and feeds the result to analyses.
//!
//! A plugin opens a trace ([`OpenTrace`]) and cuts it into units that decode independently. [`run`]
//! spreads the units over threads, checks all that the plugin returns, and gives it to each
//! [`Analysis`] as a [`Batch`] at a time. A [`Query`] pairs analyses with the answer that they lead
//! to, and [`Health`] says what did not decode.
//!
//! **Invariant:** the engine knows no PMU, and never prints or ends the process. No result depends
//! on [`Tuning`]: not on the number of threads, nor on the size of units or batches.
//!
//! # An analysis that counts taken branches
//!
//! ```
//! use std::ops::Range;
//!
//! use hwtrace_capture::Result;
//! use hwtrace_engine::{Analysis, Batch, Input, ItemKind, Needs, Order, Query, Stream};
//!
//! struct TakenBranches(usize);
//!
//! impl Analysis<'_> for TakenBranches {
//!     type Worker = ();
//!
//!     fn needs(&self) -> Needs {
//!         Needs::new(0, Stream::Flow, Order::BySource)
//!     }
//!
//!     fn worker(&self) {}
//!
//!     fn in_order(&mut self, batch: &Batch, items: Range<usize>, _: &()) -> Result<()> {
//!         for item in batch.flow.items(items) {
//!             if let ItemKind::Steps(steps) = item.kind {
//!                 self.0 += steps.iter().filter(|step| step.taken()).count();
//!             }
//!         }
//!         Ok(())
//!     }
//! }
//!
//! // The `hwtrace-api` crate makes an `Input` from a capture and the plugins.
//! fn answer<'a, T: 'a>(input: &'a Input<'a>, mut query: Query<'a, T>) -> Result<T> {
//!     let health = hwtrace_engine::run(input, query.analyses())?;
//!     query.finish(&health)
//! }
//!
//! // Queries combine before anything is decoded, so that they can share one decode.
//! let count = Query::of(TakenBranches(0)).map(|taken| taken.0);
//! let mut both = count.and(Query::ready("an answer that needs no decode"));
//! assert_eq!(both.analyses().len(), 1);
//! ```

mod analysis;
mod attribution;
mod batch;
mod blocks;
mod collections;
mod column;
mod decode;
pub mod fit;
mod flow;
mod health;
mod input;
mod locator;
mod monitor;
pub mod plugin;
mod portion;
mod query;
mod remarks;
pub mod select;
mod shared_cache;
mod slides;
mod trace;
mod tuning;
mod value;

pub use analysis::{Analysis, AnyAnalysis, Needs, Order, Stream, UnitList, Worker};
pub use batch::{Batch, Cells, PacketListing, Rows};
pub use blocks::Blocks;
pub use collections::{Numbering, add_by_key, item_at};
pub use column::{
    CACHE_LINE, ColumnReader, ContextClasses, DerivedColumn, Key, Place, RowAccesses, RowPlaces,
    UNKNOWN, access_by, mapping_name,
};
pub use decode::{plan, run};
pub use flow::{Flow, Item, ItemKind, Moment, Problem};
pub use health::{Health, Loss, TraceHealth, kind_name};
pub use input::Input;
pub use monitor::{Advance, Monitor, Silent, Work};
pub use portion::{Portion, RenderBuffer, Rendered};
pub use query::{Analyses, Query};
pub use remarks::Remarks;
pub use shared_cache::SharedCache;
pub use slides::Slides;
pub use trace::OpenTrace;
pub use tuning::Tuning;
pub use value::Value;
