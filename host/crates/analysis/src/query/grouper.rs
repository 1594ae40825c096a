//! One thread's share of a [`Grouping`](super::Grouping): it puts each row in its group.

use hwtrace_engine::{Batch, Input, MemoryKey, PAGE, Place, Rows, Value, Worker, data_name};
use hwtrace_plugin_api::ContextId;
use hwtrace_program::machine::Machine;
use rustc_hash::FxHashMap;

use super::Classes;
use super::grouping::Plan;
use super::groups::{Groups, Level};
use super::numbering::Numbering;
use super::pairs::{Pair, Recent};

pub struct Grouper<'a> {
    input: &'a Input<'a>,
    plan: Plan<'a>,
    /// A thread has a context for each CPU, and a process many threads. They can share their sites.
    classes: Classes<'a>,
    /// The place of each class of context and code address.
    sites: FxHashMap<(u32, Option<u64>), u32>,
    recent_sites: Recent,
    data_names: DataNames,
    pub(super) groups: Groups,
}

impl<'a> Grouper<'a> {
    pub(super) fn new(input: &'a Input<'a>, plan: Plan<'a>) -> Self {
        let (sites, recent_sites, data_names) = Default::default();
        let classes = Classes::seeing_same_code(&input.machine, &Vec::from_iter(plan.place_keys()));
        Self { input, classes, sites, recent_sites, data_names, groups: Groups::new(&plan), plan }
    }

    fn group_by_place(&mut self, rows: &Rows) -> Vec<u32> {
        if self.plan.place_keys().next().is_none() {
            return vec![self.groups.places.number(Vec::new()); rows.len];
        }
        let code = self.plan.code_column().map(|column| &rows.columns[column]);
        let mut groups = Vec::with_capacity(rows.len);
        for run in rows.contexts.chunk_by(|a, b| a == b) {
            let (class, run) = (self.classes.of(run[0]).0, groups.len()..groups.len() + run.len());
            match code {
                Some(code) => {
                    let cells = code.values[run.clone()].iter().zip(&code.present[run]);
                    groups.extend(cells.map(|(&address, &present)| {
                        self.place(Pair::new(class, address, present))
                    }));
                }
                None => groups.resize(run.end, self.place(Pair::new(class, 0, false))),
            }
        }
        groups
    }

    #[inline]
    fn place(&mut self, site: Pair) -> u32 {
        self.recent_sites.get_or(site, || {
            *self.sites.entry((site.outer(), site.cell())).or_insert_with(|| {
                let place = Place::new(&self.input.machine, ContextId(site.outer()), site.cell());
                self.groups
                    .places
                    .number(self.plan.place_keys().map(|key| key.value(place)).collect())
            })
        })
    }

    fn add(&mut self, rows: &Rows) {
        let (input, mut groups) = (self.input, self.group_by_place(rows));
        for level in &mut self.groups.levels {
            match level.memory_key {
                None => split(level, rows, &mut groups, |_, value| Some(value)),
                Some(MemoryKey::DataSymbol) => split(level, rows, &mut groups, |row, address| {
                    let names = &mut self.groups.names;
                    Some(
                        self.data_names
                            .number(&input.machine, names, rows.contexts[row], address)
                            .into(),
                    )
                }),
                Some(MemoryKey::Node) => {
                    let topology =
                        input.capture.perf().map(|perf| &perf.features().memory_topology);
                    split(level, rows, &mut groups, |_, address| topology?.node_of(address));
                }
                Some(key) => split(level, rows, &mut groups, |_, value| Some(key.coarsen(value))),
            }
        }
        let count = self.groups.count();
        self.plan.meters.add(&mut self.groups.readings, rows, &groups, count);
    }
}

/// Splits each row's group by `key`, which gets the row and its value in the level's column.
#[inline(never)]
fn split(
    level: &mut Level,
    rows: &Rows,
    groups: &mut [u32],
    mut key: impl FnMut(usize, u64) -> Option<u64>,
) {
    let cells = &rows.columns[level.column];
    let cells = cells.values.iter().zip(&cells.present);
    for (row, (group, (&value, &present))) in groups.iter_mut().zip(cells).enumerate() {
        let key = key(row, value);
        *group = level.groups.number(Pair::new(*group, key.unwrap_or(0), present & key.is_some()));
    }
}

/// The numbers of recent data addresses' names. A trace can have too many to keep them all.
#[derive(Default)]
struct DataNames {
    /// Most pages are heap or stack, with one name for every address.
    by_page: Recent,
    by_address: Recent,
}

impl DataNames {
    const MANY_NAMES: u32 = u32::MAX;

    #[inline]
    fn number(
        &mut self,
        machine: &Machine,
        names: &mut Numbering<Value>,
        context: ContextId,
        address: u64,
    ) -> u32 {
        let mut name = |address| names.number(data_name(machine, context, address).into());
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

impl Worker for Grouper<'_> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        let Plan { filter, columns, .. } = &self.plan;
        let picked =
            (!filter.passes_all()).then(|| batch.rows.pick(&filter.evaluate(&batch.rows), columns));
        let rows = picked.as_ref().unwrap_or(&batch.rows);
        if rows.len > 0 {
            self.add(rows);
        }
    }
}
