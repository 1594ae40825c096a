//! The second decode: which threads and instructions access the contended lines.

use std::sync::Arc;

use hwtrace_engine::{Analysis, Batch, Needs, Place, Worker};
use hwtrace_plugin_api::{ContextId, Role};
use hwtrace_program::isa::a64;
use hwtrace_program::machine::Machine;
use rustc_hash::FxHashMap;

use super::access::{AccessCounts, AccessReader, CacheLine};
use super::lines::ContendedLines;

/// One instruction of one thread, at one offset of a line.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AccessSite {
    pub line: CacheLine,
    /// The same line in the thread's own address space, which differs if processes share it.
    pub own_line: CacheLine,
    pub offset: u64,
    pub context: ContextId,
    pub code: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct AccessStats {
    pub counts: AccessCounts,
    /// The total latency of the hits.
    pub latency: u64,
    /// Whether it stored, or did an atomic operation.
    pub writes: bool,
}

impl AccessStats {
    pub fn add(&mut self, other: Self) {
        self.counts += other.counts;
        self.latency = self.latency.saturating_add(other.latency);
        self.writes |= other.writes;
    }
}

/// A [`AccessSite`] with its thread and code looked up, and the accesses that it made.
pub struct Accessor<'a> {
    pub site: AccessSite,
    pub stats: AccessStats,
    pub place: Place<'a>,
    /// How many bytes its instruction reads or writes, if the binary is there and says so.
    pub size: Option<u32>,
}

impl<'a> Accessor<'a> {
    pub fn new(machine: &'a Machine, site: AccessSite, stats: AccessStats) -> Self {
        let place = Place::new(machine, site.context, site.code);
        let size = || a64::access_size(place.mapping?.a64_word_at(site.code?)?);
        Self { site, stats, place, size: size() }
    }
}

const ROLES: [Role; 3] = [Role::CODE_ADDRESS, Role::LATENCY, Role::ATOMIC];

pub struct AccessorSearch<'a> {
    reader: AccessReader<'a>,
    pub lines: Arc<ContendedLines>,
    pub sites: FxHashMap<AccessSite, AccessStats>,
}

impl<'a> AccessorSearch<'a> {
    pub fn new(reader: AccessReader<'a>, lines: ContendedLines) -> Self {
        Self { reader, lines: lines.into(), sites: FxHashMap::default() }
    }
}

impl<'a> Analysis<'a> for AccessorSearch<'a> {
    type Worker = Self;

    fn needs(&self) -> Needs {
        self.reader.needs(&ROLES)
    }

    fn worker(&self) -> Self {
        Self { reader: self.reader, lines: self.lines.clone(), sites: FxHashMap::default() }
    }

    fn merge(&mut self, mut worker: Self) {
        if worker.sites.len() > self.sites.len() {
            std::mem::swap(&mut self.sites, &mut worker.sites);
        }
        for (site, stats) in worker.sites {
            self.sites.entry(site).or_default().add(stats);
        }
    }
}

impl Worker for AccessorSearch<'_> {
    type Prepared = ();

    fn process(&mut self, Batch { rows, .. }: &Batch) {
        let [code, latency, atomic] = ROLES.map(|role| self.reader.accesses.table.role(role));
        for (row, source) in
            self.reader.sources(rows).enumerate().filter(|(_, source)| source.0 != 0)
        {
            let Some(target) = self.reader.target(rows, row) else { continue };
            let Some(line) = self.lines.find(target) else { continue };
            let site = AccessSite {
                line,
                own_line: target.line,
                offset: target.offset,
                context: rows.contexts[row],
                code: rows.get(code, row),
            };
            let counts = AccessCounts::of(source);
            self.sites.entry(site).or_default().add(AccessStats {
                counts,
                latency: counts.hits * rows.get(latency, row).unwrap_or(0),
                writes: counts.stores > 0
                    || rows.get(atomic, row).is_some_and(|atomic| atomic != 0),
            });
        }
    }
}
