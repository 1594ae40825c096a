//! Reads one column, stored or derived, from batches of rows.

use std::borrow::Cow;
use std::sync::Arc;

use hwtrace_capture::CaptureFile;
use hwtrace_plugin_api::{ColumnType, ContextId};
use hwtrace_program::machine::{Interner, Machine};

use super::derived::{Formula, PAGE};
use super::key::Key;
use super::pairs::{Pair, PairCache};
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
    Name(ValueNames),
    Number(fn(&mut Cells, &CaptureFile), &'a CaptureFile),
    Data(Box<DataNames<'a>>),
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
                Formula::Name(_, name) => {
                    let (names, by_value) = Default::default();
                    ReadMethod::Name(ValueNames { name, names, by_value })
                }
                Formula::Number(_, compute) => ReadMethod::Number(compute, capture),
                Formula::Data(name) => {
                    let (names, by_page, by_address) = Default::default();
                    ReadMethod::Data(DataNames { machine, name, names, by_page, by_address }.into())
                }
            },
        };
        Self { input: key.input(table).unwrap_or_default(), kind: key.kind(table), method }
    }

    /// `rows` must have what [`Key::input`] and [`Key::reads_contexts`] ask for.
    pub fn cells<'r>(&mut self, rows: &'r Rows) -> Cow<'r, Cells> {
        let input = || &rows.columns[self.input];
        Cow::Owned(match &mut self.method {
            ReadMethod::Stored(_) => return Cow::Borrowed(input()),
            &mut ReadMethod::Interval(length) => {
                let Cells { values, present } = input();
                let values = values.iter().map(|time| time - time % length).collect();
                Cells { values, present: present.clone() }
            }
            ReadMethod::Name(names) => {
                let Cells { values, present } = input();
                Cells { values: names.numbers(values), present: present.clone() }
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
            ReadMethod::Data(names) => {
                let Cells { values, present } = input();
                let code = |(&context, &address)| u64::from(names.number(context, address));
                let values = rows.contexts.iter().zip(values).map(code).collect();
                Cells { values, present: present.clone() }
            }
        })
    }

    /// The value that one of its cells stands for.
    pub fn value(&self, cell: u64) -> Value {
        match &self.method {
            ReadMethod::Stored(column) => column.value(cell),
            ReadMethod::Name(names) => {
                names.names.key(cell as u32).map_or(Value::Absent, Value::clone)
            }
            ReadMethod::Data(names) => {
                names.names.key(cell as u32).map_or(Value::Absent, Value::clone)
            }
            ReadMethod::Place(places) if self.kind == ColumnType::ENUM => {
                places.values(cell)[0].clone()
            }
            _ if self.kind == ColumnType::HEX => Value::Hex(cell),
            _ => Value::Unsigned(cell),
        }
    }
}

/// Numbers the names of a stored column's values.
#[derive(Clone)]
struct ValueNames {
    name: fn(u64) -> Value,
    names: Arc<Interner<Value>>,
    by_value: PairCache,
}

impl ValueNames {
    fn numbers(&mut self, values: &[u64]) -> Vec<u64> {
        let number =
            |pair: Pair| self.names.intern((self.name)(pair.cell().unwrap_or(0)), |_| ()).0;
        let mut numbers = Vec::new();
        self.by_value.extend(&mut numbers, 0, values, number);
        numbers
    }
}

/// Numbers the names of data addresses. A trace can have too many addresses to remember them all.
#[derive(Clone)]
struct DataNames<'a> {
    machine: &'a Machine,
    name: fn(&Machine, ContextId, u64) -> &str,
    names: Arc<Interner<Value>>,
    /// Most pages are heap or stack, with one name for every address.
    by_page: PairCache,
    by_address: PairCache,
}

impl DataNames<'_> {
    const MANY_NAMES: u32 = u32::MAX;

    #[inline]
    fn number(&mut self, context: ContextId, address: u64) -> u32 {
        let machine = self.machine;
        let name =
            |address| self.names.intern((self.name)(machine, context, address).into(), |_| ()).0;
        let page = address & !(PAGE - 1);
        let of_page = self.by_page.get_or(Pair::new(context.0, page, true), || {
            if machine.has_variables(context, page..=page + (PAGE - 1)) {
                Self::MANY_NAMES
            } else {
                name(page)
            }
        });
        match of_page {
            Self::MANY_NAMES => {
                self.by_address.get_or(Pair::new(context.0, address, true), || name(address))
            }
            number => number,
        }
    }
}
