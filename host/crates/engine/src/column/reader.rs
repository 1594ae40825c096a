//! Reads one column, stored or derived, from batches of rows.

use std::borrow::Cow;
use std::sync::Arc;

use hwtrace_capture::{CaptureFile, PciDevices};
use hwtrace_plugin_api::{BlockMap, ColumnType};
use hwtrace_program::code::DataAccess;
use hwtrace_program::machine::{Interner, Machine};

use super::data_names::DataNames;
use super::derived::Formula;
use super::key::Key;
use super::pairs::{Pair, PairCache};
use super::row_accesses::RowAccesses;
use super::row_places::RowPlaces;
use crate::batch::{Cells, Rows};
use crate::plugin::{Column, Table};
use crate::value::Value;

/// One thread's reader of a column. Other threads take clones.
///
/// Its cells are plain numbers, so no row costs a string. In a numeric column a cell is the value
/// itself. In a derived column of names it is a small code for the name, which the clones share.
#[derive(Clone)]
pub struct ColumnReader<'a> {
    /// The stored column that the cells come from. [`RowPlaces`] finds its own.
    input: usize,
    kind: ColumnType,
    method: ReadMethod<'a>,
}

/// A [`Formula`] with its caches.
#[derive(Clone)]
enum ReadMethod<'a> {
    Stored(&'a Column),
    Place(Box<RowPlaces<'a>>),
    Interval(u64),
    Name(ValueNames, fn(u64) -> Value),
    Pci(ValueNames, fn(&PciDevices, u64) -> Option<String>, &'a PciDevices),
    Number(fn(&mut Cells, &CaptureFile), &'a CaptureFile),
    Data(Box<DataNames<'a>>),
    Field(Box<RowAccesses<'a>>, FieldValues),
}

impl<'a> ColumnReader<'a> {
    pub fn new(key: Key, table: &'a Table, capture: &'a CaptureFile, machine: &'a Machine) -> Self {
        let method = match key {
            Key::Stored(column) => ReadMethod::Stored(&table.columns[column]),
            Key::Derived(column) => match column.formula {
                Formula::Place(..) => {
                    ReadMethod::Place(RowPlaces::new(machine, table, vec![column]).into())
                }
                Formula::Target(&column) => {
                    ReadMethod::Place(RowPlaces::of_targets(machine, table, column).into())
                }
                Formula::Interval(length) => ReadMethod::Interval(length),
                Formula::Name(_, name) => ReadMethod::Name(ValueNames::default(), name),
                Formula::Pci(_, name) => {
                    ReadMethod::Pci(ValueNames::default(), name, &capture.pci_devices)
                }
                Formula::Number(_, compute) => ReadMethod::Number(compute, capture),
                Formula::Field(value) => {
                    let (accesses, (names, cells)) =
                        (RowAccesses::new(machine, table), Default::default());
                    ReadMethod::Field(accesses.into(), FieldValues { value, names, cells })
                }
                Formula::Data(name) => ReadMethod::Data(DataNames::new(machine, name).into()),
            },
        };
        Self { input: key.input(table).unwrap_or_default(), kind: key.kind(table), method }
    }

    /// `rows` must have what [`Key::inputs`] and [`Key::reads_contexts`] ask for.
    pub fn cells<'r>(&mut self, rows: &'r Rows) -> Cow<'r, Cells> {
        let input = || &rows.columns[self.input];
        Cow::Owned(match &mut self.method {
            ReadMethod::Stored(_) => return Cow::Borrowed(input()),
            &mut ReadMethod::Interval(length) => {
                let Cells { values, present } = input();
                let values = values.iter().map(|time| time - time % length).collect();
                Cells { values, present: present.clone() }
            }
            ReadMethod::Name(names, name) => {
                let Cells { values, present } = input();
                Cells { values: names.numbers(values, *name), present: present.clone() }
            }
            ReadMethod::Pci(names, name, devices) => {
                let name =
                    |cell| name(devices, cell).map_or(Value::Absent, |it| it.as_str().into());
                let (values, nameless) =
                    (names.numbers(&input().values, name), names.number(Value::Absent));
                let present = input()
                    .present
                    .iter()
                    .zip(&values)
                    .map(|(&is, &it)| is && it != nameless.into());
                Cells { present: present.collect(), values }
            }
            ReadMethod::Place(places) => {
                let mut cells =
                    Cells { values: places.number_rows(rows), present: vec![true; rows.len] };
                if self.kind != ColumnType::ENUM {
                    for (cell, present) in cells.values.iter_mut().zip(&mut cells.present) {
                        let value = places.values(*cell)[0].as_u64();
                        (*cell, *present) = (value.unwrap_or(0), value.is_some());
                    }
                }
                cells
            }
            ReadMethod::Number(compute, capture) => {
                let mut cells = input().clone();
                compute(&mut cells, capture);
                cells
            }
            ReadMethod::Field(accesses, values) => {
                let numbers = accesses.number_rows(rows);
                values.cells(accesses, numbers)
            }
            ReadMethod::Data(names) => {
                let Cells { values, present } = input();
                Cells { values: names.numbers(&rows.contexts, values), present: present.clone() }
            }
        })
    }

    /// The cells of each of `readers`, which must always be read together. The columns of fields
    /// share one lookup of each access.
    pub fn cells_of_all<'r>(readers: &mut [Self], rows: &'r Rows) -> Vec<Cow<'r, Cells>> {
        let mut first: Option<(&RowAccesses<'a>, Cells)> = None;
        let mut all = Vec::with_capacity(readers.len());
        for reader in readers {
            all.push(match reader {
                Self { method: ReadMethod::Field(own, values), .. } => {
                    let (accesses, numbers) = first.get_or_insert_with(|| {
                        let numbers = own.number_rows(rows);
                        (&**own, numbers)
                    });
                    Cow::Owned(values.cells(accesses, numbers.clone()))
                }
                _ => reader.cells(rows),
            });
        }
        all
    }

    /// The value that one of its cells stands for.
    pub fn value(&self, cell: u64) -> Value {
        let named =
            |names: &Interner<Value>| names.key(cell as u32).map_or(Value::Absent, Value::clone);
        match &self.method {
            ReadMethod::Stored(column) => column.value(cell),
            ReadMethod::Name(values, _) | ReadMethod::Pci(values, ..) => named(&values.names),
            ReadMethod::Data(data) => named(&data.names),
            ReadMethod::Field(_, fields) if self.kind == ColumnType::ENUM => named(&fields.names),
            ReadMethod::Place(places) if self.kind == ColumnType::ENUM => {
                places.values(cell)[0].clone()
            }
            _ if self.kind == ColumnType::HEX => Value::Hex(cell),
            _ => Value::Unsigned(cell),
        }
    }
}

/// Numbers the names of a stored column's values.
#[derive(Clone, Default)]
struct ValueNames {
    names: Arc<Interner<Value>>,
    by_value: PairCache,
}

impl ValueNames {
    fn number(&self, name: Value) -> u32 {
        self.names.intern(name, |_| ()).0
    }

    fn numbers(&mut self, values: &[u64], name: impl Fn(u64) -> Value) -> Vec<u64> {
        let number = |pair: Pair| self.names.intern(name(pair.cell().unwrap_or(0)), |_| ()).0;
        let mut numbers = Vec::new();
        self.by_value.extend(&mut numbers, values, |value| Pair::new(0, value, true), number);
        numbers
    }
}

/// Makes a column of what the rows' accesses touch.
#[derive(Clone)]
struct FieldValues {
    value: fn(&DataAccess<'_>) -> Value,
    names: Arc<Interner<Value>>,
    /// The cell for each number of an access.
    cells: Arc<BlockMap<Option<u64>>>,
}

impl FieldValues {
    /// Replaces the numbers that `accesses` gave.
    fn cells(&self, accesses: &RowAccesses<'_>, mut cells: Cells) -> Cells {
        for (cell, present) in cells.values.iter_mut().zip(&mut cells.present).filter(|it| *it.1) {
            let found = *self.cells.get_or_init(*cell as u32, || {
                match (self.value)(&accesses.access(*cell)) {
                    name @ Value::Text(_) => Some(self.names.intern(name, |_| ()).0.into()),
                    other => other.as_u64(),
                }
            });
            (*cell, *present) = (found.unwrap_or(0), found.is_some());
        }
        cells
    }
}
