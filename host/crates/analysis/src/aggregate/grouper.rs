//! One thread's share of a grouping, which puts each row in its bin.

use std::sync::Arc;

use hwtrace_engine::{Batch, ColumnReader, RowPlaces, Rows, Worker};

use super::groups::Groups;
use super::packed::{BinColumn, PackedTally};

/// The threads' tables have this many slots between them. A full one empties into the [`Groups`].
const SLOTS_OF_ALL_THREADS: usize = 1 << 19;
const MAX_SLOTS: usize = 1 << 18;

#[derive(Clone)]
pub struct Grouper<'a> {
    pub(super) groups: Arc<Groups<'a>>,
    pub(super) places: Option<RowPlaces<'a>>,
    /// One for each of the plan's cell keys.
    pub(super) readers: Vec<ColumnReader<'a>>,
    pub(super) tally: PackedTally,
}

impl<'a> Grouper<'a> {
    pub(super) fn new(
        groups: Groups<'a>,
        places: Option<RowPlaces<'a>>,
        readers: Vec<ColumnReader<'a>>,
        threads: usize,
    ) -> Self {
        let slots = (SLOTS_OF_ALL_THREADS / threads.max(1).next_power_of_two()).min(MAX_SLOTS);
        let plan = &groups.plan;
        let tally = PackedTally::new(plan.layout.key_len(), plan.measures.reductions(), slots);
        Self { groups: Arc::new(groups), places, readers, tally }
    }

    /// Adds the rows for which `keep` is set, with keys as the plan's layout has them.
    fn add(&mut self, rows: &Rows, keep: &[bool]) {
        let measures = &self.groups.plan.measures;
        let cells = ColumnReader::cells_of_all(&mut self.readers, rows);
        let passes = Vec::from_iter(measures.filters.iter().map(|it| it.evaluate(rows)));
        let flags = Vec::from_iter(passes.iter().chain(cells.iter().map(|cells| &cells.present)));
        let flags = Vec::from_iter(flags.chunks(8).map(gather));
        let places = self.places.as_mut().map(|places| places.number_rows(rows));

        let stored = |column: usize| &rows.columns[column].values;
        let words = (places.iter().chain(cells.iter().map(|cells| &cells.values)))
            .chain(measures.histograms.iter().copied().map(stored))
            .chain(measures.totals.iter().map(|&(column, _)| stored(column)));
        let columns =
            flags.iter().map(|it| BinColumn::Bytes(it)).chain(words.map(|it| BinColumn::Words(it)));
        self.tally.add(&Vec::from_iter(columns), keep, &|tally| self.groups.take(tally));
    }
}

impl Worker for Grouper<'_> {
    type Prepared = ();

    fn process(&mut self, Batch { rows, .. }: &Batch) {
        let plan = &self.groups.plan;
        let passes = plan.filter.evaluate(rows);
        if !passes.iter().fold(false, |any, passes| any | passes) {
            return;
        }
        // Naming a row's code or data can read a file, so rows that are left out must not be named.
        if !plan.filter.passes_all() && plan.keys.iter().any(|key| key.reads_contexts()) {
            let picked = rows.pick(&passes, &plan.columns);
            return self.add(&picked, &vec![true; picked.len]);
        }
        self.add(rows, &passes);
    }
}

/// Makes a byte for each row from up to eight flags.
fn gather(flags: &[&Vec<bool>]) -> Vec<u8> {
    let mut bytes = vec![0; flags[0].len()];
    for flag in flags.iter().rev() {
        bytes.iter_mut().zip(*flag).for_each(|(byte, &set)| *byte = *byte << 1 | u8::from(set));
    }
    bytes
}
