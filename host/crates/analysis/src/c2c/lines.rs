//! The first decode: which lines are contended.

use hwtrace_capture::PAGE;
use hwtrace_engine::{Analysis, Batch, Needs, Worker};
use hwtrace_plugin_api::DataSource;
use rustc_hash::{FxHashMap, FxHashSet};

use super::access::{AccessCounts, AccessReader, AccessTarget, CacheLine};

pub struct ContentionSearch<'a> {
    pub reader: AccessReader<'a>,
    /// The counts for the whole trace.
    pub counts: AccessCounts,
    /// Whether any load says what other caches had of its line.
    pub knows_snoops: bool,
    found: FxHashSet<(CacheLine, Option<u64>)>,
}

impl<'a> ContentionSearch<'a> {
    pub fn new(reader: AccessReader<'a>) -> Self {
        Self {
            reader,
            counts: AccessCounts::default(),
            knows_snoops: false,
            found: FxHashSet::default(),
        }
    }

    pub fn into_lines(self) -> ContendedLines {
        let mut found = Vec::from_iter(self.found);
        found.sort_unstable();
        let size = self.reader.line_size();
        let mut lines = ContendedLines { size, ..ContendedLines::default() };
        // An access can run on from the line before, so that line's accesses are gathered too.
        // Only within a page is that line its neighbour in physical memory too.
        let before = |&(line, physical_line): &(CacheLine, Option<u64>)| {
            let line = CacheLine { address: line.address.checked_sub(size)?, ..line };
            Some((line, physical_line.filter(|at| at % PAGE >= size).map(|at| at - size)))
        };
        for (line, physical_line) in found.iter().copied().chain(found.iter().filter_map(before)) {
            let known = lines.find(AccessTarget { line, physical_line, offset: 0 }).unwrap_or(line);
            lines.by_address.insert(line, known);
            if let Some(physical_line) = physical_line {
                lines.by_physical.entry(physical_line).or_insert(known);
            }
        }
        lines
    }
}

impl<'a> Analysis<'a> for ContentionSearch<'a> {
    type Worker = Self;

    fn needs(&self) -> Needs {
        self.reader.needs(&[])
    }

    fn worker(&self) -> Self {
        Self::new(self.reader)
    }

    fn merge(&mut self, worker: Self) {
        self.counts += worker.counts;
        self.knows_snoops |= worker.knows_snoops;
        self.found.extend(worker.found);
    }
}

impl Worker for ContentionSearch<'_> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        let counts = || self.reader.sources(&batch.rows).map(AccessCounts::of);
        let sum: AccessCounts = counts().sum();
        self.counts += sum;
        let knows_snoop =
            |it: DataSource| it.has(DataSource::LOAD) && !it.has(DataSource::SNOOP_UNKNOWN);
        self.knows_snoops = self.knows_snoops || self.reader.sources(&batch.rows).any(knows_snoop);
        if sum.hits > 0 {
            let hits = counts().enumerate().filter(|(_, counts)| counts.hits > 0);
            let targets = hits.filter_map(|(row, _)| self.reader.target(&batch.rows, row));
            self.found.extend(targets.map(|target| (target.line, target.physical_line)));
        }
    }
}

/// The contended lines, and those just before them. A line that several processes share is named
/// by its address in the first of them, by process id, that has a hit.
#[derive(Default)]
pub struct ContendedLines {
    pub size: u64,
    by_address: FxHashMap<CacheLine, CacheLine>,
    by_physical: FxHashMap<u64, CacheLine>,
}

impl ContendedLines {
    pub fn offset_of(&self, address: u64) -> u64 {
        address & (self.size - 1)
    }

    /// Looks a line up by its virtual address alone.
    pub fn at(&self, line: CacheLine) -> Option<CacheLine> {
        self.by_address.get(&line).copied()
    }

    #[inline]
    pub fn find(&self, target: AccessTarget) -> Option<CacheLine> {
        // Within one process, a physical line that turns up again is far more often reused than
        // mapped twice.
        let shared = || {
            self.by_physical.get(&target.physical_line?).filter(|line| line.pid != target.line.pid)
        };
        self.by_address.get(&target.line).or_else(shared).copied()
    }
}
