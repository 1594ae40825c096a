//! A whole table, as a stream of rows.

mod depths;
mod export;
mod flow_tables;
mod projection;

pub use export::{RowSink, TableOptions, table};
pub use projection::{Field, RowBatch};
