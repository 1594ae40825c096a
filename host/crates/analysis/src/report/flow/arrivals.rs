//! The addresses that an instruction trace gives in code whose bytes nothing has kept.
//!
//! Such trace cannot be decoded. But it has the target of each indirect branch, and a JIT's perf map
//! may name those.

use hwtrace_engine::{
    Analysis, Batch, DerivedColumn, Input, ItemKind, Needs, Order, Place, Query, Stream, Value,
    Worker, add_by_key,
};
use hwtrace_plugin_api::{ContextId, ProblemKind};
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

use crate::summary::Section;

const TITLE: &str = "Addresses in JIT code that could not be decoded";
const KEYS: [DerivedColumn; 3] = [DerivedColumn::DSO, DerivedColumn::SYMBOL, DerivedColumn::IP];
const SHOWN_ROWS: usize = 10;

/// A table of how often flow arrived at each such address, if it did at any.
pub(super) fn arrivals<'a>(input: &'a Input<'a>, trace: usize) -> Query<'a, Option<Section>> {
    if !input.machine.mappings().any(Mapping::is_anonymous_code) {
        return Query::ready(None);
    }
    Query::of(Arrivals { input, trace, counts: FxHashMap::default() }).map(Arrivals::into_section)
}

#[derive(Clone)]
struct Arrivals<'a> {
    input: &'a Input<'a>,
    trace: usize,
    counts: FxHashMap<(ContextId, u64), u64>,
}

impl Arrivals<'_> {
    fn into_section(self) -> Option<Section> {
        let Input { machine, selection, tuning, .. } = self.input;
        let mut sums = FxHashMap::<_, u64>::default();
        for ((context, address), count) in self.counts {
            let place = Place::new(machine, context, Some(address));
            let is_wanted =
                |it| Mapping::is_anonymous_code(it) && selection.admits_code(Some(it), address);
            if place.mapping.is_some_and(is_wanted) {
                *sums.entry(KEYS.map(|key| key.value(place))).or_default() += count;
            }
        }
        let row =
            |(keys, count): ([Value; 3], u64)| keys.into_iter().chain([count.into()]).collect();
        let rows = Vec::from_iter(sums.into_iter().map(row));
        let section =
            Section::ranked(TITLE, KEYS.map(|key| key.name()), ["arrivals"], rows, tuning);
        (!section.rows.is_empty()).then_some(Section { limit: Some(SHOWN_ROWS), ..section })
    }
}

impl<'a> Analysis<'a> for Arrivals<'a> {
    type Worker = Self;

    fn needs(&self) -> Needs {
        Needs { shares_blocks: true, ..Needs::new(self.trace, Stream::Flow, Order::Any) }
    }

    fn worker(&self) -> Self {
        self.clone()
    }

    fn merge(&mut self, worker: Self) {
        add_by_key(&mut self.counts, worker.counts);
    }
}

impl Worker for Arrivals<'_> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        for (_, run) in batch.flow.runs().filter(|(_, run)| run.moment.selected) {
            if let ItemKind::Problem(problem) = run.kind
                && problem.kind == ProblemKind::NO_CODE
            {
                *self.counts.entry((run.moment.context, problem.address)).or_default() += 1;
            }
        }
    }
}
