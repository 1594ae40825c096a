//! The bins of one view from all threads, and the groups that they make up.
//!
//! A group's bins are all in one shard. So threads add to the shards at once, and in the end each
//! shard is sorted into groups apart from the others.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use hwtrace_engine::{Key, Tuning};
use hwtrace_plugin_api::ColumnType;
use hwtrace_program::lock;

use super::packed::PackedTally;
use super::tally::Tally;
use super::view_plan::ViewPlan;

const MAX_SHARDS: usize = 256;
/// A thread pays for its start only if it has about this many bins to work on.
const BINS_PER_THREAD: usize = 4096;

/// The bins of one group.
pub(super) type Group<'b> = &'b [&'b [u64]];

pub(super) struct Groups<'a> {
    pub plan: ViewPlan<'a>,
    shards: Vec<Mutex<Tally>>,
    /// Each thread starts at another shard, so that they do not queue for the same locks.
    next_start: AtomicUsize,
}

impl<'a> Groups<'a> {
    pub fn new(plan: ViewPlan<'a>, threads: usize) -> Self {
        let shards = 0..threads.saturating_mul(32).clamp(1, MAX_SHARDS);
        let shards = shards.map(|_| Mutex::new(plan.new_tally())).collect();
        Self { plan, shards, next_start: AtomicUsize::new(0) }
    }

    /// Moves one thread's bins here.
    pub fn take(&self, tally: &mut PackedTally) {
        let (ViewPlan { layout, table, .. }, shards) = (&self.plan, self.shards.len());
        let labelled = |key| match key {
            Key::Stored(column) => Some(&table.columns[column])
                .filter(|column| [ColumnType::ENUM, ColumnType::BOOL].contains(&column.kind)),
            Key::Derived(_) => None,
        };
        let labelled = Vec::from_iter(self.plan.cell_keys().map(labelled));
        let (mut by_shard, usual) = (vec![Vec::new(); shards], tally.len() / shards * 9 / 8);
        tally.drain(|bin| {
            // Cells with the same value must become equal, and so must absent ones.
            for (index, column) in labelled.iter().enumerate() {
                let canonical = |cell| column.map_or(cell, |column| column.canonical(cell));
                bin[layout.cell_word(index)] = layout.cell(bin, index).map_or(0, canonical);
            }
            let bins =
                &mut by_shard[(((layout.group_hash(bin) >> 32) * shards as u64) >> 32) as usize];
            if bins.is_empty() {
                bins.reserve(usual * bin.len());
            }
            bins.extend_from_slice(bin);
        });
        let start = self.next_start.fetch_add(shards / 2 + 1, Ordering::Relaxed);
        for shard in (start..start + shards).map(|shard| shard % shards) {
            if !by_shard[shard].is_empty() {
                lock(&self.shards[shard]).add_bins(&std::mem::take(&mut by_shard[shard]));
            }
        }
    }

    /// Moves the bins that the threads still have here, at the end of a decode.
    pub fn take_all(&self, tallies: Vec<PackedTally>, tuning: Tuning) {
        let tuning = for_bins(tuning, tallies.iter().map(PackedTally::len).sum());
        tuning.map(tallies, |mut tally| self.take(&mut tally));
    }

    fn for_shards(&self, tuning: Tuning) -> Tuning {
        for_bins(tuning, self.shards.iter().map(|shard| lock(shard).bins().len()).sum())
    }

    /// Bins that hold the same rows as all the groups do, but make up a single group.
    pub fn whole(&self, tuning: Tuning) -> Vec<Tally> {
        let add = |whole: &mut Tally, shard: &Mutex<Tally>| {
            let mut words = Vec::from_iter(lock(shard).bins().flatten().copied());
            words
                .chunks_exact_mut(whole.bin_len())
                .for_each(|bin| self.plan.layout.forget_group(bin));
            whole.add_bins(&words);
        };
        self.for_shards(tuning).fold(&self.shards, || self.plan.new_tally(), add)
    }

    /// Lends `read` all the groups, in no particular order, with the tuning that suits their size.
    pub fn read<T>(&self, tuning: Tuning, read: impl FnOnce(&[Group<'_>], Tuning) -> T) -> T {
        let (layout, tuning) = (&self.plan.layout, self.for_shards(tuning));
        let locked = Vec::from_iter(self.shards.iter().map(lock));
        let tallies = Vec::from_iter(locked.iter().map(|tally| &**tally));
        let sorted = tuning.map(tallies, |tally| {
            let mut bins = Vec::from_iter(tally.bins().map(|bin| (layout.group_hash(bin), bin)));
            let order = |a: &(u64, _), b: &(u64, _)| {
                a.0.cmp(&b.0).then_with(|| layout.compare_groups(a.1, b.1))
            };
            bins.sort_unstable_by(order);
            let lens = Vec::from_iter(bins.chunk_by(|a, b| order(a, b).is_eq()).map(<[_]>::len));
            (Vec::from_iter(bins.into_iter().map(|(_, bin)| bin)), lens)
        });
        let mut groups = Vec::with_capacity(sorted.iter().map(|(_, lens)| lens.len()).sum());
        for (bins, lens) in &sorted {
            groups.extend(lens.iter().scan(&bins[..], |rest, &len| rest.split_off(..len)));
        }
        read(&groups, tuning)
    }
}

fn for_bins(tuning: Tuning, bins: usize) -> Tuning {
    Tuning { threads: tuning.threads.min(bins / BINS_PER_THREAD).max(1), ..tuning }
}
