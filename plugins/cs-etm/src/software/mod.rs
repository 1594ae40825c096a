//! Software trace, which programs write to an STM or an ITM, and what a Cortex-M's DWT adds to it.
//!
//! An ITM need never send a sync, its time is a sum of all the deltas so far, and a line of text can
//! span any number of syncs. So a source is not cut into work units: one thread reads all of it.

mod itm;
mod lines;
mod lister;
mod parser;
mod reader;
mod record;
mod rows;
mod stm;
mod tables;

pub use itm::writes_to_one_port;
pub use lister::SoftwareLister;
pub use reader::{explained_bytes, read_source};
pub use rows::RecordWriter;
pub use tables::describe_tables;
