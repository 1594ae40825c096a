//! Reads one column, stored or derived, from batches of rows.

use std::borrow::Cow;

use hwtrace_capture::CaptureFile;
use hwtrace_plugin_api::{ColumnType, ContextId};
use hwtrace_program::machine::Machine;

use super::derived::{Formula, PAGE};
use super::key::Key;
use super::numbering::Numbering;
use super::pairs::{Pair, PairCache};
use super::row_places::RowPlaces;
use crate::batch::{Cells, Rows};
use crate::plugin::{Column, Table};
use crate::value::Value;

/// One thread's reader of a column.
///
/// Its cells are plain numbers, so no row costs a string. In a numeric column a cell is the value
/// itself. In a column of names it is a code, which only the same reader can turn into the name,
/// and two codes may have the same name.
pub struct ColumnReader<'a> {
    /// The stored column that the cells come from. [`RowPlaces`] finds its own.
    input: usize,
    kind: ColumnType,
    method: ReadMethod<'a>,
}

/// A [`Formula`] with its caches.
enum ReadMethod<'a> {
    Stored(&'a Column),
    Place(Box<RowPlaces<'a>>),
    Name(fn(u64) -> Value),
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
                Formula::Name(_, name) => ReadMethod::Name(name),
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
            ReadMethod::Stored(_) | ReadMethod::Name(_) => return Cow::Borrowed(input()),
            ReadMethod::Place(places) => {
                let numbers = places.number_rows(rows).into_iter();
                if self.kind == ColumnType::ENUM {
                    Cells {
                        values: numbers.map(u64::from).collect(),
                        present: vec![true; rows.len],
                    }
                } else {
                    let cell = |number| match places.values.items[number as usize][0] {
                        Value::Unsigned(value) | Value::Hex(value) => (value, true),
                        _ => (0, false),
                    };
                    let (values, present) = numbers.map(cell).unzip();
                    Cells { values, present }
                }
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
            ReadMethod::Name(name) => name(cell),
            ReadMethod::Data(names) => names.names.items[cell as usize].into(),
            ReadMethod::Place(places) if self.kind == ColumnType::ENUM => {
                places.values.items[cell as usize][0].clone()
            }
            _ if self.kind == ColumnType::HEX => Value::Hex(cell),
            _ => Value::Unsigned(cell),
        }
    }
}

/// Numbers the names of data addresses. A trace can have too many addresses to remember them all.
struct DataNames<'a> {
    machine: &'a Machine,
    name: fn(&Machine, ContextId, u64) -> &str,
    names: Numbering<&'a str>,
    /// Most pages are heap or stack, with one name for every address.
    by_page: PairCache,
    by_address: PairCache,
}

impl DataNames<'_> {
    const MANY_NAMES: u32 = u32::MAX;

    #[inline]
    fn number(&mut self, context: ContextId, address: u64) -> u32 {
        let machine = self.machine;
        let mut name = |address| self.names.number((self.name)(machine, context, address));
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
