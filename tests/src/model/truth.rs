//! What really ran, counted from the steps and never from the encoded bytes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Pmu;
use crate::perf::Mapping;
use crate::programs::{Exception, Step};
use crate::spe::{Operation, Record, event};
use crate::{Ranges, coresight};

/// The right answers for a recording, summed over its processes.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Truth {
    pub instructions: u64,
    pub taken_branches: u64,
    pub system_calls: u64,
    /// By base name, as a report's `dso`.
    pub files: BTreeMap<String, Counts>,
    /// How often a call instruction went to each function, by its mangled name and every alias.
    pub calls: BTreeMap<String, u64>,
    /// In order of file and address. Two overlap where a branch leads into the middle of one.
    pub blocks: Vec<BlockTruth>,
    pub spe: SpeTruth,
    /// In order of time on each CPU, if [`Recorder::keep_ranges`](super::Recorder) is set.
    #[serde(skip)]
    pub ranges: Vec<Range>,
    /// The last range goes on into the next step.
    #[serde(skip)]
    range_is_open: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub instructions: u64,
    pub taken_branches: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct BlockTruth {
    /// The base name.
    pub file: String,
    /// As linked, not as loaded.
    pub address: u64,
    pub instructions: u64,
    pub runs: u64,
    /// How many of the runs ended in a taken branch.
    pub taken: u64,
}

/// The totals of an SPE report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SpeTruth {
    pub records: u64,
    pub loads: u64,
    pub stores: u64,
    pub branches: u64,
    pub l1d_misses: u64,
}

/// Instructions up to a waypoint or an exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub cpu: u32,
    pub tid: u32,
    pub start: u64,
    /// How the range ends.
    pub last: Step,
}

impl Truth {
    /// Asserts that `report --format json --sort dso` of an instruction trace is right.
    #[track_caller]
    pub fn assert_report(&self, report: &Value) {
        let counts = |value| Counts::deserialize(value).expect("instructions and taken branches");
        let Self { instructions, taken_branches, .. } = *self;
        assert_eq!(counts(&report["totals"]), Counts { instructions, taken_branches });
        let rows = report["rows"].as_array().expect("a list of rows").iter();
        let files = rows.map(|row| (row["dso"].as_str().unwrap_or_default().into(), counts(row)));
        assert_eq!(BTreeMap::from_iter(files), self.files);
        assert_eq!(report["problems"], Value::Array(Vec::new()));
    }

    /// The kept ranges, as a decoder of `setup`'s trace should find them.
    pub fn ranges_by_trace_id(&self, setup: &coresight::Setup) -> Ranges {
        self.ranges.iter().map(|it| (setup.trace_id(it.cpu), it.start, it.last.end)).collect()
    }

    /// Joins the entries that different processes made for the same block.
    pub(super) fn merge_blocks(&mut self) {
        self.blocks.sort();
        self.blocks.dedup_by(|next, kept| {
            let same = (&next.file, next.address, next.instructions)
                == (&kept.file, kept.address, kept.instructions);
            if same {
                kept.runs += next.runs;
                kept.taken += next.taken;
            }
            same
        });
    }

    pub(super) fn extend_ranges(&mut self, pmu: &Pmu, cpu: u32, tid: u32, step: &Step) {
        match self.ranges.last_mut().filter(|_| self.range_is_open) {
            Some(range) => range.last = *step,
            None => self.ranges.push(Range { cpu, tid, start: step.start, last: *step }),
        }
        let is_waypoint = match pmu {
            Pmu::CoreSight(setup) => setup.is_waypoint(step.ending),
            Pmu::Spe(_) => step.ending.is_branch(),
        };
        self.range_is_open = !is_waypoint && step.exception.is_none();
    }
}

impl SpeTruth {
    pub(super) fn count(&mut self, record: &Record) {
        self.records += 1;
        self.l1d_misses += u64::from(record.events & event::L1D_REFILL != 0);
        match record.operation {
            Operation::Memory(subclass) if subclass & 1 == 0 => self.loads += 1,
            Operation::Memory(_) => self.stores += 1,
            Operation::Branch(_) => self.branches += 1,
            Operation::Other(_) => {}
        }
    }
}

/// The counts of one process, by the addresses that it ran at.
#[derive(Default)]
pub(super) struct Tally {
    pub mappings: Vec<Mapping>,
    /// Runs and taken branches, by start and end.
    blocks: FxHashMap<(u64, u64), (u64, u64)>,
    calls: FxHashMap<u64, u64>,
    system_calls: u64,
}

impl Tally {
    pub fn count(&mut self, step: &Step) {
        let (runs, taken) = self.blocks.entry((step.start, step.end)).or_default();
        *runs += 1;
        *taken += u64::from(step.taken());
        self.system_calls += u64::from(step.exception == Some(Exception::SystemCall));
        if step.ending.is_call() {
            *self.calls.entry(step.next).or_default() += 1;
        }
    }

    pub fn add_to(&self, truth: &mut Truth, symfs: &Path) -> Result<()> {
        truth.system_calls += self.system_calls;
        for mapping in &self.mappings {
            let content = fs::read(symfs.join(mapping.path.trim_start_matches('/')))?;
            let elf = object::File::parse(&*content)?;
            let bias = load_bias(&elf, mapping).context("a mapping holds no code of its file")?;
            self.add_blocks(truth, mapping, bias);
            self.add_calls(truth, &elf, bias);
        }
        Ok(())
    }

    fn add_blocks(&self, truth: &mut Truth, mapping: &Mapping, bias: u64) {
        let file = mapping.path.rsplit('/').next().unwrap_or_default();
        let blocks = self.blocks.iter().filter(|((start, _), _)| mapping.contains(*start));
        for (&(start, end), &(runs, taken)) in blocks {
            let (address, instructions) = (start.wrapping_sub(bias), (end - start) / 4);
            truth.blocks.push(BlockTruth { file: file.into(), address, instructions, runs, taken });
            let counts = truth.files.entry(file.into()).or_default();
            counts.instructions += instructions * runs;
            counts.taken_branches += taken;
            truth.instructions += instructions * runs;
            truth.taken_branches += taken;
        }
    }

    fn add_calls(&self, truth: &mut Truth, elf: &object::File<'_>, bias: u64) {
        let symbols =
            if elf.symbol_table().is_some() { elf.symbols() } else { elf.dynamic_symbols() };
        for symbol in symbols.filter(|it| it.kind() == SymbolKind::Text && it.is_definition()) {
            if let (Some(calls), Ok(name)) =
                (self.calls.get(&symbol.address().wrapping_add(bias)), symbol.name())
            {
                *truth.calls.entry(name.into()).or_default() += calls;
            }
        }
    }
}

/// What was added to the linked addresses of the code in `mapping`.
fn load_bias(elf: &object::File<'_>, mapping: &Mapping) -> Option<u64> {
    let code = elf.segments().find(|segment| {
        let (offset, size) = segment.file_range();
        let overlaps =
            offset < mapping.file_offset + mapping.size && mapping.file_offset < offset + size;
        overlaps && segment.permissions().executable()
    })?;
    let file_start = mapping.start.wrapping_sub(mapping.file_offset);
    Some(file_start.wrapping_add(code.file_range().0).wrapping_sub(code.address()))
}
