//! Rejects a file with no build ID if the instruction flow shows it to be another build.
//!
//! Between the places where it is caught, wrong code decodes to plausible nonsense, so none of such
//! a file's counts can be trusted. Damaged trace contradicts the right file too, but not at the
//! same place each time. So a place counts against the file only if it fails more often than it
//! fits.

use std::collections::BTreeMap;

use hwtrace_capture::Result;
use hwtrace_plugin_api::Mode;
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

use super::segments::{self, FlowSegment, SegmentVerdict};
use crate::analysis::{Needs, Order, Stream};
use crate::decode;
use crate::input::Input;

const UNIT_BYTES: u64 = 64 << 10;
/// The right file may fail at one in this many of the addresses at which segments start in it.
const ENTRIES_PER_FAILURE: usize = 1000;
/// The same for the kernel, which also changes its code in ways that leave no record.
const KERNEL_ENTRIES_PER_FAILURE: usize = 20;

struct FileEvidence<'a> {
    mapping: &'a Mapping,
    /// For each offset in the file: the segments from there that failed, less those that fitted.
    balances: FxHashMap<u64, i64>,
}

impl FileEvidence<'_> {
    fn is_wrong_build(&self) -> bool {
        let is_kernel = self.mapping.mode == Mode::KERNEL;
        let allowance = if is_kernel { KERNEL_ENTRIES_PER_FAILURE } else { ENTRIES_PER_FAILURE };
        let failing = self.balances.values().filter(|&&balance| balance > 0).count();
        failing > self.balances.len() / allowance
    }
}

/// Decodes all instruction flow, and rejects each file with no build ID that does not fit it. No
/// code or symbol comes from such a file afterwards. `input` must have no filters.
pub fn reject_wrong_builds(input: &mut Input<'_>) -> Result<()> {
    for trace in 0..input.traces.len() {
        if input.traces[trace].has_flow() && input.machine.mappings().any(Mapping::is_unchecked) {
            for mapping in wrong_builds(input, trace)? {
                input.machine.reject(mapping, "its code does not fit the trace");
            }
        }
    }
    input.forget_decodes();
    Ok(())
}

/// The id of one mapping of each file that does not fit.
fn wrong_builds(input: &Input<'_>, trace: usize) -> Result<Vec<u32>> {
    // Nearly always everything fits, and a decode that only counts problems shows that quickest.
    let needs = Needs::new(trace, Stream::Flow, Order::Any);
    if !decode::visit(input, Needs { shares_blocks: true, ..needs.clone() }, |_| {})?
        .suspects_a_build()
    {
        return Ok(Vec::new());
    }
    let (machine, mut files) = (&input.machine, BTreeMap::new());
    let weigh = |segment: FlowSegment<'_>| {
        let start = segment.steps.first().map(|&step| &input.blocks[step]);
        let (mapping, address, weight) = match (start, segment.verdict) {
            (Some(start), SegmentVerdict::Contradicted(_)) => {
                (machine.mapping_of(start.region), start.start, 1)
            }
            (None, SegmentVerdict::Contradicted(at)) => {
                (machine.mapping_at(segment.context, at), at, 1)
            }
            (Some(start), SegmentVerdict::Fits) => {
                (machine.mapping_of(start.region), start.start, -1)
            }
            _ => return,
        };
        if let Some(mapping) = mapping.filter(|mapping| mapping.is_unchecked()) {
            let new = || FileEvidence { mapping, balances: FxHashMap::default() };
            let evidence = files.entry((mapping.file(), mapping.is_moved())).or_insert_with(new);
            *evidence.balances.entry(mapping.file_offset(address)).or_default() += weight;
        }
    };
    segments::follow(input, trace, decode::plan(input, &needs, UNIT_BYTES)?, weigh)?;
    Ok(files.values().filter(|it| it.is_wrong_build()).map(|it| it.mapping.id).collect())
}
