//! Evaluates the columns that describe a thread or its code, once for each distinct place.

use hwtrace_plugin_api::{ContextId, Role};
use hwtrace_program::machine::Machine;
use rustc_hash::FxHashMap;

use super::classes::ContextClasses;
use super::derived::DerivedColumn;
use super::numbering::Numbering;
use super::pairs::{Pair, PairCache};
use super::place::Place;
use crate::batch::Rows;
use crate::plugin::Table;
use crate::value::Value;

/// Gives two rows the same number if they agree in some columns of their [`Place`].
pub struct RowPlaces<'a> {
    machine: &'a Machine,
    columns: Vec<DerivedColumn>,
    /// The table's code addresses, if any of `columns` depends on them.
    code: Option<usize>,
    /// A process has a context for each thread and CPU, and one symbol lookup can serve them all.
    classes: ContextClasses<'a>,
    /// The number for each class of contexts and code address.
    numbers: FxHashMap<(u32, Option<u64>), u32>,
    cache: PairCache,
    /// The values of `columns` that each number stands for.
    pub values: Numbering<Vec<Value>>,
}

impl<'a> RowPlaces<'a> {
    pub fn new(machine: &'a Machine, table: &Table, columns: Vec<DerivedColumn>) -> Self {
        let reads_code = columns.iter().any(|column| column.reads_code());
        let code = table.role(Role::CODE_ADDRESS).filter(|_| reads_code);
        let classes = ContextClasses::sharing_code(machine, &columns);
        let (numbers, cache, values) = Default::default();
        Self { machine, columns, code, classes, numbers, cache, values }
    }

    /// Returns each row's number.
    pub fn number_rows(&mut self, rows: &Rows) -> Vec<u32> {
        if self.columns.is_empty() {
            return vec![self.values.number(Vec::new()); rows.len];
        }
        let code = self.code.map(|column| &rows.columns[column]);
        let mut numbers = Vec::with_capacity(rows.len);
        for run in rows.contexts.chunk_by(|a, b| a == b) {
            let (class, run) =
                (self.classes.of(run[0]).0, numbers.len()..numbers.len() + run.len());
            match code {
                Some(code) => {
                    let cells = code.values[run.clone()].iter().zip(&code.present[run]);
                    numbers.extend(cells.map(|(&address, &present)| {
                        self.number(Pair::new(class, address, present))
                    }));
                }
                None => numbers.resize(run.end, self.number(Pair::new(class, 0, false))),
            }
        }
        numbers
    }

    #[inline]
    fn number(&mut self, site: Pair) -> u32 {
        self.cache.get_or(site, || {
            *self.numbers.entry((site.outer(), site.cell())).or_insert_with(|| {
                let place = Place::new(self.machine, ContextId(site.outer()), site.cell());
                self.values.number(self.columns.iter().map(|it| it.value(place)).collect())
            })
        })
    }
}
