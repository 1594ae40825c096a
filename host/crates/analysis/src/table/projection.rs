//! Picks the columns that the user asked for from batches of rows.

use std::borrow::Cow;

use hwtrace_engine::plugin::Table;
use hwtrace_engine::{Cells, ColumnReader, Input, Key, Rows, Value};
use hwtrace_plugin_api::ColumnType;

/// A column of the output.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub kind: ColumnType,
    /// What it counts, in the plural.
    pub unit: Option<&'static str>,
    pub help: String,
}

/// Consecutive rows of the output, stored by column.
pub struct RowBatch<'b> {
    pub len: usize,
    /// One for each [`Field`].
    pub columns: Vec<Cow<'b, Cells>>,
    name: Box<dyn Fn(usize, u64) -> Value + 'b>,
}

impl RowBatch<'_> {
    /// The value that a raw cell stands for. It is the same in all the batches that one encoder
    /// gets, so the encoder may cache it.
    pub fn name(&self, field: usize, raw: u64) -> Value {
        (self.name)(field, raw)
    }
}

/// One thread's readers for the chosen columns.
pub(super) struct Projection<'a>(Vec<ColumnReader<'a>>);

impl<'a> Projection<'a> {
    pub fn new(input: &'a Input<'a>, table: &'a Table, keys: &[Key]) -> Self {
        let reader = |&key| ColumnReader::new(key, table, input.capture, &input.machine);
        Self(keys.iter().map(reader).collect())
    }

    pub fn apply<'b>(&'b mut self, rows: &'b Rows) -> RowBatch<'b> {
        let columns = ColumnReader::cells_of_all(&mut self.0, rows);
        RowBatch { len: rows.len, columns, name: Box::new(|field, raw| self.0[field].value(raw)) }
    }
}
