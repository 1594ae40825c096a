//! The second decode: which threads and instructions access the contended lines.

use std::hash::BuildHasher;
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex};

use hwtrace_capture::Result;
use hwtrace_engine::select::{RowFilter, Selection};
use hwtrace_engine::{Analysis, Batch, Input, Needs, Tuning, Worker};
use hwtrace_plugin_api::{ContextId, NO_ADDRESS, Role};
use hwtrace_program::isa::a64;
use hwtrace_program::lock;
use hwtrace_program::machine::Machine;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::access::{AccessKind, AccessReader, CacheLine};
use super::lines::ContendedLines;

/// The lines are dealt into this many shards, which threads fill and read independently.
const SHARDS: usize = 256;
/// A thread hands its sites on to the shards once it has this many.
const OWN_SITES: usize = 3000;
const ROLES: [Role; 3] = [Role::CODE_ADDRESS, Role::LATENCY, Role::ATOMIC];

/// One instruction of one thread, making one kind of access at one offset of a line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccessSite {
    pub line: CacheLine,
    /// In the thread's own address space, which differs from the line's if processes share it.
    pub address: u64,
    /// `NO_ADDRESS` if the record has none.
    code: u64,
    context: u32,
    pub kind: AccessKind,
    /// How many bytes the instruction reads or writes, if the binary is there and says so.
    pub size: Option<NonZeroU16>,
}

impl AccessSite {
    pub fn context(&self) -> ContextId {
        ContextId(self.context)
    }

    pub fn code(&self) -> Option<u64> {
        (self.code != NO_ADDRESS).then_some(self.code)
    }

    fn read_size(&self, machine: &Machine) -> Option<NonZeroU16> {
        let word = machine.mapping_at(self.context(), self.code()?)?.a64_word_at(self.code)?;
        u16::try_from(a64::access_size(word)?).ok()?.try_into().ok()
    }
}

/// A site, and the accesses that it made.
#[derive(Clone, Copy)]
pub struct Accessor {
    pub site: AccessSite,
    pub records: u64,
    /// The total latency, if they are hits.
    pub latency: u64,
}

impl Accessor {
    pub fn hits(&self) -> u64 {
        self.site.kind.counts(self.records).hits
    }
}

fn shard_of(line: CacheLine) -> usize {
    FxBuildHasher.hash_one(line) as usize % SHARDS
}

/// Sorts `accessors` by site, and adds up those that have the same.
fn compact(accessors: &mut Vec<Accessor>) {
    accessors.sort_by_key(|accessor| accessor.site);
    accessors.dedup_by(|next, kept| {
        let is_same = next.site == kept.site;
        if is_same {
            kept.records += next.records;
            kept.latency = kept.latency.saturating_add(next.latency);
        }
        is_same
    });
}

/// All the accessors of the contended lines. Each shard is sorted by line.
pub struct Accessors {
    pub lines: Arc<ContendedLines>,
    shards: Vec<Vec<Accessor>>,
}

impl Accessors {
    pub fn filled_shards(&self) -> Vec<&[Accessor]> {
        self.shards.iter().map(Vec::as_slice).filter(|shard| !shard.is_empty()).collect()
    }

    pub fn of(&self, line: CacheLine) -> &[Accessor] {
        let shard = &self.shards[shard_of(line)];
        let from = &shard[shard.partition_point(|it| it.site.line < line)..];
        &from[..from.partition_point(|it| it.site.line == line)]
    }
}

#[derive(Clone)]
pub struct AccessorSearch<'a> {
    reader: AccessReader<'a>,
    selection: &'a Selection,
    filter: Option<RowFilter<'a>>,
    tuning: Tuning,
    lines: Arc<ContendedLines>,
    shards: Arc<[Mutex<Vec<Accessor>>; SHARDS]>,
    /// The records and the latency of each site that this thread has not yet handed on.
    own: FxHashMap<AccessSite, (u64, u64)>,
}

impl<'a> AccessorSearch<'a> {
    pub fn new(
        input: &'a Input<'a>,
        reader: AccessReader<'a>,
        lines: ContendedLines,
    ) -> Result<Self> {
        let Input { selection, capture, machine, .. } = input;
        let shards = Arc::new([const { Mutex::new(Vec::new()) }; SHARDS]);
        Ok(Self {
            reader,
            selection,
            filter: RowFilter::new(selection, capture, machine, reader.accesses.table)?,
            tuning: input.tuning,
            lines: lines.into(),
            shards,
            own: FxHashMap::default(),
        })
    }

    pub fn finish(self, machine: &Machine) -> Accessors {
        let mut shards =
            Vec::from_iter(self.shards.iter().map(|it| std::mem::take(&mut *lock(it))));
        self.tuning.map(Vec::from_iter(shards.iter_mut().filter(|it| !it.is_empty())), |shard| {
            compact(shard);
            shard.iter_mut().for_each(|it| it.site.size = it.site.read_size(machine));
        });
        Accessors { lines: self.lines, shards }
    }

    fn hand_on(&mut self) {
        for (site, (records, latency)) in self.own.drain() {
            let mut shard = lock(&self.shards[shard_of(site.line)]);
            // Memory must follow the distinct sites, and not the length of the trace.
            if shard.len() == shard.capacity() {
                compact(&mut shard);
                let room = shard.len().max(OWN_SITES / 4);
                shard.reserve_exact(room);
            }
            shard.push(Accessor { site, records, latency });
        }
    }
}

impl<'a> Analysis<'a> for AccessorSearch<'a> {
    type Worker = Self;

    fn needs(&self) -> Needs {
        Needs { history: true, ..self.reader.needs(&ROLES) }
    }

    fn worker(&self) -> Self {
        self.clone()
    }

    fn merge_all(&mut self, mut workers: Vec<Self>) {
        workers.retain(|worker| !worker.own.is_empty());
        self.tuning.map(workers, |mut worker| worker.hand_on());
    }
}

impl Worker for AccessorSearch<'_> {
    type Prepared = ();

    fn process(&mut self, Batch { rows, .. }: &Batch) {
        let reader = self.reader;
        let [code, latency, atomic] = ROLES.map(|role| reader.accesses.table.role(role));
        let passes = self.filter.as_mut().map(|filter| filter.evaluate(rows));
        let selection = self.selection;
        let is_in_time = |row| !selection.filters_time() || selection.admits_time(rows.times[row]);
        for (row, source) in reader.sources(rows).enumerate().filter(|(_, source)| source.0 != 0) {
            let Some(target) = reader.target(rows, row) else { continue };
            let Some(line) = self.lines.find(target) else { continue };
            let kind = AccessKind::of(source, rows.get(atomic, row).is_some_and(|it| it != 0));
            let kind = match passes.as_ref().is_none_or(|passes| passes[row]) {
                true => kind,
                false if kind.writes() && is_in_time(row) => kind.without_hit(),
                false => continue,
            };
            let site = AccessSite {
                line,
                address: target.line.address + target.offset,
                code: rows.get(code, row).unwrap_or(NO_ADDRESS),
                context: rows.contexts[row].0,
                kind,
                size: None,
            };
            let (records, total) = self.own.entry(site).or_default();
            *records += 1;
            *total =
                total.saturating_add(kind.counts(1).hits * rows.get(latency, row).unwrap_or(0));
            if self.own.len() == OWN_SITES {
                self.hand_on();
            }
        }
    }
}
