//! Counts the accesses to each field.

use std::ops::AddAssign;
use std::sync::Arc;

use hwtrace_engine::select::Filter;
use hwtrace_engine::{
    Analysis, Batch, Input, Needs, Order, RowAccesses, Stream, Value, Worker, add_by_key,
};
use hwtrace_plugin_api::{DataSource, Role, SAMPLE_L1D_MISS};
use hwtrace_program::code::DataField;
use rustc_hash::FxHashMap;

use crate::accesses::Accesses;

#[derive(Clone, Copy, Default)]
pub struct FieldCounts {
    pub latency: u64,
    pub records: u64,
    loads: u64,
    stores: u64,
    misses: u64,
}

impl FieldCounts {
    pub const NAMES: [&str; 6] =
        ["latency", "records", "loads", "stores", "misses", "mean_latency"];

    /// `has_miss_event` decides for an access whose source has no level, as most stores' have not.
    fn of(source: DataSource, latency: u64, has_miss_event: bool) -> Self {
        let is_far_hit = source.has(DataSource::HIT) && !source.has(DataSource::L1);
        let is_miss = is_far_hit
            || source.has(DataSource::MISS)
            || source.has(DataSource::PEER)
            || has_miss_event && source.has(DataSource::NO_LEVEL);
        let [loads, stores] = [DataSource::LOAD, DataSource::STORE].map(|it| source.has(it).into());
        Self { latency, records: 1, loads, stores, misses: is_miss.into() }
    }

    /// One for each of the [`NAMES`](Self::NAMES).
    pub fn values(self) -> [Value; 6] {
        let Self { latency, records, loads, stores, misses } = self;
        let mean =
            if records > 0 { Value::real(latency as f64 / records as f64) } else { Value::Absent };
        [latency.into(), records.into(), loads.into(), stores.into(), misses.into(), mean]
    }
}

impl AddAssign for FieldCounts {
    fn add_assign(&mut self, other: Self) {
        self.latency = self.latency.saturating_add(other.latency);
        self.records += other.records;
        self.loads += other.loads;
        self.stores += other.stores;
        self.misses += other.misses;
    }
}

#[derive(Clone)]
pub struct FieldCounter<'a> {
    accesses: Accesses<'a>,
    reader: RowAccesses<'a>,
    /// The rows of which the plugin makes [`SAMPLE_L1D_MISS`].
    miss_events: Option<Arc<Filter>>,
    /// By the reader's numbers. `None` is for the accesses that have no address.
    counts: FxHashMap<Option<u64>, FieldCounts>,
}

impl<'a> FieldCounter<'a> {
    pub fn new(input: &'a Input<'a>, accesses: Accesses<'a>) -> Self {
        let reader = RowAccesses::new(&input.machine, accesses.table);
        let sample = accesses.table.samples.iter().find(|sample| sample.name == SAMPLE_L1D_MISS);
        let miss_events =
            sample.and_then(|it| Filter::parse(&it.filter, accesses.table).ok()).map(Arc::new);
        Self { accesses, reader, miss_events, counts: FxHashMap::default() }
    }

    /// Every access is in one of these, in no particular order.
    pub fn counts(&self) -> impl Iterator<Item = (Option<DataField<'a>>, FieldCounts)> {
        let field = |number: &Option<u64>| self.reader.access((*number)?).field;
        self.counts.iter().map(move |(number, &counts)| (field(number), counts))
    }
}

impl<'a> Analysis<'a> for FieldCounter<'a> {
    type Worker = Self;

    fn needs(&self) -> Needs {
        let Accesses { trace, index, table, source } = self.accesses;
        let roles = RowAccesses::ROLES.into_iter().chain([Role::LATENCY]);
        let columns = roles.filter_map(|role| table.role(role)).chain([source]);
        let columns = columns.chain(self.miss_events.iter().flat_map(|it| it.columns())).collect();
        Needs { columns, contexts: true, ..Needs::new(trace, Stream::Table(index), Order::Any) }
    }

    fn worker(&self) -> Self {
        self.clone()
    }

    fn merge(&mut self, worker: Self) {
        add_by_key(&mut self.counts, worker.counts);
    }
}

impl Worker for FieldCounter<'_> {
    type Prepared = ();

    fn process(&mut self, Batch { rows, .. }: &Batch) {
        let (numbers, latency) =
            (self.reader.number_rows(rows), self.accesses.table.role(Role::LATENCY));
        let misses = self.miss_events.as_ref().map(|filter| filter.evaluate(rows));
        for row in 0..rows.len {
            if let Some(source) = rows.columns[self.accesses.source].get(row) {
                let has_miss_event = misses.as_ref().is_some_and(|misses| misses[row]);
                let counts = FieldCounts::of(
                    DataSource(source),
                    rows.get(latency, row).unwrap_or(0),
                    has_miss_event,
                );
                *self.counts.entry(numbers.get(row)).or_default() += counts;
            }
        }
    }
}
