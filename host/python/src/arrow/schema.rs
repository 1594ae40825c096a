//! A table's columns, and its rows as batches of those.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, Fields};
use hwtrace_api::plugin_api::ColumnType;
use hwtrace_api::{Cells, RowBatch, Value};
use rustc_hash::FxHashMap;

use super::arrays::{array, data_type, with_nulls};

/// A clone of the array itself would allocate for each of its columns.
pub type SharedBatch = Arc<ArrayData>;

pub struct Column {
    pub name: String,
    /// `None` if it is not known, because no row has a value.
    pub kind: Option<ColumnType>,
    pub unit: Option<&'static str>,
    pub help: String,
}

impl From<hwtrace_api::Field> for Column {
    fn from(hwtrace_api::Field { name, kind, unit, help }: hwtrace_api::Field) -> Self {
        Self { name, kind: Some(kind), unit, help }
    }
}

impl Column {
    fn field(&self) -> Field {
        let metadata = [
            ("unit", self.unit),
            ("description", Some(self.help.as_str()).filter(|help| !help.is_empty())),
            ("format", (self.kind == Some(ColumnType::HEX)).then_some("hex")),
        ];
        let metadata = metadata.into_iter().filter_map(|(key, it)| Some((key.into(), it?.into())));
        let metadata: HashMap<String, String> = metadata.collect();
        Field::new(&self.name, data_type(self.kind), true).with_metadata(metadata)
    }
}

#[derive(Clone)]
pub struct Schema {
    columns: Arc<[Column]>,
    fields: Fields,
}

impl Schema {
    pub fn new(columns: Vec<Column>) -> Self {
        Self { fields: columns.iter().map(Column::field).collect(), columns: columns.into() }
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter()
    }

    /// Arrow's C interface passes a batch as one array of structs.
    pub(super) fn data_type(&self) -> DataType {
        DataType::Struct(self.fields.clone())
    }

    fn batch(
        &self,
        len: usize,
        column: impl FnMut((usize, &DataType)) -> ArrayData,
    ) -> SharedBatch {
        let columns = self.fields.iter().map(|it| it.data_type()).enumerate().map(column).collect();
        let batch = ArrayData::builder(self.data_type()).len(len).child_data(columns).build();
        batch.expect("the columns fit the schema").into()
    }

    /// A batch of `len` rows, from the `values` of each column.
    pub fn batch_of<'v, I>(&self, len: usize, values: impl Fn(usize) -> I) -> SharedBatch
    where
        I: Iterator<Item = &'v Value>,
    {
        self.batch(len, |(column, data_type)| {
            let (mut cells, mut names, mut codes) =
                (Cells::default(), Vec::new(), FxHashMap::default());
            for value in values(column) {
                cells.push(match self.columns[column].kind {
                    _ if *value == Value::Absent => None,
                    Some(ColumnType::TEXT) => Some(*codes.entry(value).or_insert_with(|| {
                        names.push(value);
                        names.len() as u64 - 1
                    })),
                    kind => kind.and_then(|kind| value.as_cell(kind)),
                });
            }
            array(data_type, &cells, |code| names[code as usize].to_string())
        })
    }
}

/// Makes batches on one decoding thread.
pub struct Encoder {
    schema: Schema,
    /// For each column, the last array whose rows all had one cell, and that cell.
    ///
    /// Most of a wide table is columns that are absent, or that have one value wherever they are
    /// present. Later batches share the array, since faulting in new memory for them would cost
    /// more than the decode.
    uniform: Vec<Option<(Option<u64>, ArrayData)>>,
}

impl Encoder {
    pub fn new(schema: Schema) -> Self {
        Self { uniform: vec![None; schema.columns.len()], schema }
    }

    /// `rows` must not be empty.
    pub fn encode(&mut self, rows: &RowBatch<'_>) -> SharedBatch {
        self.schema.batch(rows.len, |(column, data_type)| {
            let cells = &*rows.columns[column];
            let name = |cell| rows.name(column, cell).to_string();
            let cell = cells.present.contains(&true).then_some(cells.values[0]);
            if cell.is_some() && !is_uniform(&cells.values) {
                return array(data_type, cells, name);
            }
            let known = &mut self.uniform[column];
            known.take_if(|(known, array)| *known != cell || array.len() < rows.len);
            let (_, shared) = known.get_or_insert_with(|| {
                let present = vec![cell.is_some(); rows.len];
                (cell, array(data_type, &Cells { values: cells.values.clone(), present }, name))
            });
            let shared = shared.slice(0, rows.len);
            if is_uniform(&cells.present) { shared } else { with_nulls(shared, &cells.present) }
        })
    }
}

/// Comparing the slice with itself, one place on, is a single `memcmp`.
fn is_uniform<T: PartialEq>(items: &[T]) -> bool {
    items[1..] == items[..items.len() - 1]
}
