//! The chosen columns of some rows, with the host's keys worked out as columns too.

use hwtrace_engine::plugin::Table;
use hwtrace_engine::{Cells, Key, Place, PlaceKey, Rows, Value};
use hwtrace_plugin_api::{ColumnType, ContextId, Role};
use hwtrace_program::machine::Machine;
use rustc_hash::FxHashMap;

use crate::query::Numbering;

/// A column of the output.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub kind: ColumnType,
}

pub struct Frame<'f> {
    pub len: usize,
    /// One for each [`Field`].
    pub columns: Vec<&'f Cells>,
    framer: &'f Framer<'f>,
}

impl Frame<'_> {
    /// The name of a raw value. For one [`Framer`], the same value always has the same name.
    pub fn name(&self, field: usize, raw: u64) -> Value {
        match self.framer.keys[field] {
            Key::Column(column) => self.framer.table.columns[column].value(raw),
            Key::Place(_) => self.framer.names.items[raw as usize].clone(),
        }
    }
}

pub struct Framer<'a> {
    machine: &'a Machine,
    pub table: &'a Table,
    keys: Vec<Key>,
    /// The raw values of the host's keys, for each place met so far.
    places: FxHashMap<(ContextId, Option<u64>), Vec<Option<u64>>>,
    names: Numbering<Value>,
    derived: Vec<Cells>,
}

/// A clone has met no rows.
impl Clone for Framer<'_> {
    fn clone(&self) -> Self {
        Self::new(self.machine, self.table, self.keys.clone())
    }
}

impl<'a> Framer<'a> {
    pub fn new(machine: &'a Machine, table: &'a Table, keys: Vec<Key>) -> Self {
        let (places, names, derived) = Default::default();
        Self { machine, table, keys, places, names, derived }
    }

    pub fn fields(&self) -> Vec<Field> {
        let kind = |key| match key {
            Key::Column(column) => self.table.columns[column].kind,
            Key::Place(PlaceKey::Pid | PlaceKey::Tid | PlaceKey::Cpu) => ColumnType::UNSIGNED,
            Key::Place(PlaceKey::Address | PlaceKey::DsoOffset) => ColumnType::HEX,
            Key::Place(_) => ColumnType::ENUM,
        };
        self.keys
            .iter()
            .map(|&key| Field { name: key.name(self.table).to_owned(), kind: kind(key) })
            .collect()
    }

    /// The table's columns that it reads.
    pub fn columns(&self) -> Vec<usize> {
        self.keys.iter().filter_map(Key::column).chain(self.code_column()).collect()
    }

    pub fn reads_places(&self) -> bool {
        self.keys.iter().any(|key| key.place().is_some())
    }

    /// The host's keys that depend on a row's address.
    pub fn code_keys(&self) -> impl Iterator<Item = PlaceKey> {
        self.keys.iter().filter_map(Key::place).filter(|key| key.reads_code())
    }

    pub fn reads_time(&self) -> bool {
        self.table.role(Role::TIME).is_some_and(|time| self.keys.contains(&Key::Column(time)))
    }

    fn code_column(&self) -> Option<usize> {
        self.code_keys().next().and(self.table.role(Role::CODE_ADDRESS))
    }

    pub fn frame<'f>(&'f mut self, rows: &'f Rows) -> Frame<'f> {
        if self.reads_places() {
            self.derive(rows);
        }
        let mut derived = self.derived.iter();
        let cells =
            |key: &Key| key.column().map(|column| &rows.columns[column]).or_else(|| derived.next());
        Frame { len: rows.len, columns: self.keys.iter().filter_map(cells).collect(), framer: self }
    }

    fn derive(&mut self, rows: &Rows) {
        let (code, keys) = (self.code_column(), self.keys.iter().filter_map(Key::place));
        self.derived = keys.clone().map(|_| Cells::default()).collect();
        let mut raw = |value: Value| match value {
            Value::Absent => None,
            Value::Unsigned(number) | Value::Hex(number) => Some(number),
            _ => Some(self.names.number(value).into()),
        };
        for (row, &context) in rows.contexts.iter().enumerate() {
            let address = rows.get(code, row);
            let values = self.places.entry((context, address)).or_insert_with(|| {
                let place = Place::new(self.machine, context, address);
                keys.clone().map(|key| raw(key.value(place))).collect()
            });
            self.derived.iter_mut().zip(values).for_each(|(cells, value)| cells.push(*value));
        }
    }
}
