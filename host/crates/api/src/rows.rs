//! A table's rows, for a caller's own code.

use hwtrace_analysis::table::{Field, RowBatch, RowSink};
use hwtrace_capture::Result;
use hwtrace_engine::{Cells, Value};
use hwtrace_plugin_api::ColumnType;
use rustc_hash::FxHashMap;

/// Consecutive rows of a table, by column. There is at least one row.
pub struct TableRows {
    pub len: usize,
    pub columns: Vec<TableColumn>,
}

pub struct TableColumn {
    pub field: Field,
    cells: Cells,
    /// What each raw value stands for, unless the column holds plain numbers.
    names: FxHashMap<u64, Value>,
}

impl TableColumn {
    /// Each row's cell as a number. That is the value itself in a column of numbers or addresses.
    /// In one of names it is a code, which holds only within these rows.
    pub fn numbers(&self) -> impl Iterator<Item = Option<u64>> {
        (0..self.cells.values.len()).map(|row| self.cells.get(row))
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        let value = |raw| plain(self.field.kind, raw).unwrap_or_else(|| self.names[&raw].clone());
        self.numbers().map(move |cell| cell.map_or(Value::Absent, value))
    }
}

fn plain(kind: ColumnType, raw: u64) -> Option<Value> {
    match kind {
        ColumnType::UNSIGNED => Some(Value::Unsigned(raw)),
        ColumnType::HEX => Some(Value::Hex(raw)),
        ColumnType::SIGNED => Some(Value::Signed(raw.cast_signed())),
        _ => None,
    }
}

/// Gives rows to a caller's closure.
pub(crate) struct Sink<F> {
    pub fields: Vec<Field>,
    pub take: F,
}

impl<F: FnMut(&TableRows) -> Result<()>> RowSink for Sink<F> {
    type Encoder = Vec<Field>;
    type Encoded = TableRows;

    fn encoder(&self) -> Vec<Field> {
        self.fields.clone()
    }

    fn encode(fields: &mut Vec<Field>, batch: &RowBatch<'_>) -> TableRows {
        let column = |(index, field): (usize, &Field)| {
            let (cells, mut names) = (Cells::clone(&batch.columns[index]), FxHashMap::default());
            if plain(field.kind, 0).is_none() {
                for raw in (0..batch.len).filter_map(|row| cells.get(row)) {
                    names.entry(raw).or_insert_with(|| batch.name(index, raw));
                }
            }
            TableColumn { field: field.clone(), cells, names }
        };
        TableRows { len: batch.len, columns: fields.iter().enumerate().map(column).collect() }
    }

    fn bytes_of(rows: &TableRows) -> usize {
        rows.len * rows.columns.len() * (size_of::<u64>() + size_of::<bool>())
    }

    fn write(&mut self, rows: &TableRows) -> Result<()> {
        if rows.len == 0 { Ok(()) } else { (self.take)(rows) }
    }
}
