//! A whole table, as a stream of rows.

mod depths;
mod export;
mod flow_tables;
mod part;
mod plan;
mod projection;

pub use export::{RowSink, table};
pub use part::Part;
pub use plan::{TableOptions, fields};
pub use projection::{Field, RowBatch};
