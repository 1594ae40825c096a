//! Finds the files that no build ID vouches for, and that the trace shows to be another build.
//!
//! Wrong code decodes to plausible nonsense between the places where it shows, so none of such a
//! file's counts can be trusted. Damaged trace contradicts the right file too, but not at the same
//! place each time.

use std::collections::BTreeMap;

use hwtrace_capture::Result;
use hwtrace_plugin_api::Mode;
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

use super::segments::{self, Segment, SegmentVerdict};
use crate::analysis::{Needs, Order, Stream};
use crate::decode::pass;
use crate::input::Input;

const UNIT_BYTES: u64 = 64 << 10;
/// A file may fail at one in this many of the places where the trace enters it.
const PLACES_PER_FAILURE: usize = 1000;
/// The same for the kernel, which also changes its code in ways that leave no record.
const KERNEL_PLACES_PER_FAILURE: usize = 20;

/// How many more of the segments from each offset in a file failed than did not.
struct Evidence<'a> {
    mapping: &'a Mapping,
    balances: FxHashMap<u64, i64>,
}

impl Evidence<'_> {
    fn condemns(&self) -> bool {
        let is_kernel = self.mapping.mode == Mode::KERNEL;
        let allowance = if is_kernel { KERNEL_PLACES_PER_FAILURE } else { PLACES_PER_FAILURE };
        let failing = self.balances.values().filter(|&&balance| balance > 0).count();
        failing > self.balances.len() / allowance
    }
}

/// From now on, no code or name comes from such a file. `input` must have no filters.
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

/// The id of one mapping of each.
fn wrong_builds(input: &Input<'_>, trace: usize) -> Result<Vec<u32>> {
    // Nearly always all fits, and a decode that only counts problems is the quickest way to know.
    let needs = Needs::new(trace, Stream::Flow, Order::Any);
    if !pass::visit(input, needs.clone(), |_| {})?.suspects_a_build() {
        return Ok(Vec::new());
    }
    let (machine, mut files) = (&input.machine, BTreeMap::new());
    let weigh = |segment: Segment<'_>| {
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
            let new = || Evidence { mapping, balances: FxHashMap::default() };
            let evidence = files.entry(mapping.file()).or_insert_with(new);
            *evidence.balances.entry(mapping.file_offset(address)).or_default() += weight;
        }
    };
    segments::follow(input, trace, pass::plan(input, &needs, UNIT_BYTES)?, weigh)?;
    Ok(files.values().filter(|it| it.condemns()).map(|it| it.mapping.id).collect())
}
