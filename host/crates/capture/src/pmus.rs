//! Works out which events and which `AUXTRACE_INFO` record make up each trace.
//!
//! No field of a capture links the two, and the host has no knowledge of particular PMUs. But every
//! info record has its PMU's type number near its start, and the names of PMUs of one kind differ
//! only in a numeric suffix, as in `arm_spe_0` and `arm_spe_1`.

use std::collections::{BTreeMap, BTreeSet};

use crate::AuxTrace;
use crate::perf::layout::FIRST_DYNAMIC_PMU;
use crate::perf::{Attr, PerfFile};

/// A capture with more traces than this must be damaged. The surplus is merged into the first
/// trace.
pub(crate) const MAX_TRACES: usize = 64;
/// How far into an info record its PMU's number is looked for.
const INFO_HEADER_SIZE: usize = 32;

/// An `AUXTRACE_INFO` record.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct AuxtraceInfo {
    pub kind: u32,
    pub private: Vec<u8>,
}

impl AuxtraceInfo {
    fn mentions(&self, attr: &Attr) -> bool {
        let header = &self.private[..self.private.len().min(INFO_HEADER_SIZE)];
        header.as_chunks().0.contains(&attr.pmu_type().to_le_bytes())
    }
}

/// The traces of a capture, as yet without their bytes.
pub(crate) struct Pmus {
    pub traces: Vec<AuxTrace>,
    trace_by_attr: BTreeMap<usize, usize>,
}

impl Pmus {
    /// `tracing` holds the attrs that wrote an `AUX`, `ITRACE_START` or `AUX_OUTPUT_HW_ID` record.
    pub fn new(perf: &PerfFile, infos: Vec<AuxtraceInfo>, tracing: &BTreeSet<usize>) -> Self {
        let groups = groups(perf, &infos, tracing);
        let mut pmus = Self { traces: Vec::new(), trace_by_attr: BTreeMap::new() };
        let pairs = pair(perf, groups, infos).into_iter();
        for (group, info) in pairs.flat_map(|(group, info)| split(perf, group, info)) {
            pmus.trace_by_attr.extend(group.iter().map(|&attr| (attr, pmus.traces.len())));
            let attr_index = group.first().copied();
            pmus.traces.push(AuxTrace {
                pmu: attr_index.map_or("", |attr| pmu_name(perf, attr)).into(),
                info_type: info.as_ref().map(|info| info.kind),
                info: info.map(|info| info.private).unwrap_or_default(),
                attr_index,
                ..AuxTrace::default()
            });
        }
        if pmus.traces.is_empty() {
            pmus.traces.push(AuxTrace::default());
        }
        pmus
    }

    /// The trace of an event. An event that samples a trace, as with `--aux-sample`, belongs to the
    /// tracing event before it, which leads its group.
    pub fn trace_of(&self, attr: usize) -> usize {
        self.trace_by_attr.range(..=attr).next_back().map_or(0, |(_, &trace)| trace)
    }
}

/// The indexes of the attrs whose PMUs are of one kind.
type AttrGroup = Vec<usize>;

fn pmu_name(perf: &PerfFile, attr: usize) -> &str {
    perf.features().pmu_mappings.get(&perf.attrs()[attr].pmu_type()).map_or("", String::as_str)
}

fn groups(perf: &PerfFile, infos: &[AuxtraceInfo], tracing: &BTreeSet<usize>) -> Vec<AttrGroup> {
    let attrs = perf.attrs();
    let dynamic = || (0..attrs.len()).filter(|&attr| attrs[attr].pmu_type() >= FIRST_DYNAMIC_PMU);
    let mut members: BTreeSet<usize> = dynamic().filter(|attr| tracing.contains(attr)).collect();
    // If no attr wrote such records, the info record has to identify the event.
    for info in infos {
        if !members.iter().any(|&attr| info.mentions(&attrs[attr])) {
            members.extend(dynamic().find(|&attr| info.mentions(&attrs[attr])));
        }
    }
    if members.is_empty() {
        members.extend(dynamic().next());
    }

    // Without names, the number of info records is all that tells kinds apart.
    let kind = |attr: usize| match pmu_name(perf, attr) {
        "" if infos.len() > 1 => ("", attrs[attr].pmu_type()),
        name => (name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_'), 0),
    };
    let mut groups: Vec<AttrGroup> = Vec::new();
    for attr in members {
        match groups.iter().position(|group| kind(group[0]) == kind(attr)) {
            Some(known) => groups[known].push(attr),
            None if groups.len() < MAX_TRACES => groups.push(vec![attr]),
            None => groups[0].push(attr),
        }
    }
    groups
}

/// Splits a group into traces. A plugin sees only one attr for each trace, so a PMU gets a trace of
/// its own if its config differs from the group's and the info record does not list it.
fn split(
    perf: &PerfFile,
    group: AttrGroup,
    info: Option<AuxtraceInfo>,
) -> Vec<(AttrGroup, Option<AuxtraceInfo>)> {
    let attrs = perf.attrs();
    let words = info.as_ref().map_or(&[][..], |info| info.private.as_chunks().0);
    let is_covered = |attr: usize| words.contains(&attrs[attr].pmu_type().to_le_bytes());
    let belong_together = |one: usize, other: usize| {
        attrs[one].fields.config == attrs[other].fields.config
            || attrs[one].pmu_type() == attrs[other].pmu_type()
            || is_covered(one) && is_covered(other)
    };
    let mut parts = vec![AttrGroup::new()];
    for attr in group {
        let fits =
            |part: &AttrGroup| part.first().is_none_or(|&first| belong_together(first, attr));
        match parts.iter().position(fits) {
            Some(known) => parts[known].push(attr),
            None if parts.len() < MAX_TRACES => parts.push(vec![attr]),
            None => parts[0].push(attr),
        }
    }
    parts.into_iter().map(|part| (part, info.clone())).collect()
}

/// Pairs each info record with a group. Some other number in a record can equal a PMU's type by
/// chance, so the records that match the fewest groups are paired first. Ties go by file order.
fn pair(
    perf: &PerfFile,
    groups: Vec<AttrGroup>,
    mut infos: Vec<AuxtraceInfo>,
) -> Vec<(AttrGroup, Option<AuxtraceInfo>)> {
    let mut pairs: Vec<_> = groups.into_iter().map(|group| (group, None)).collect();
    while !infos.is_empty() {
        let free = || (0..pairs.len()).filter(|&pair| pairs[pair].1.is_none());
        let candidates = |info: &AuxtraceInfo| -> Vec<usize> {
            let is_mentioned = |&attr: &usize| info.mentions(&perf.attrs()[attr]);
            free().filter(|&pair| pairs[pair].0.iter().any(is_mentioned)).collect()
        };
        let surest = (infos.iter().map(candidates).enumerate())
            .filter(|(_, candidates)| !candidates.is_empty())
            .min_by_key(|(_, candidates)| candidates.len())
            .map(|(info, candidates)| (info, candidates[0]));
        match surest.or(free().next().map(|pair| (0, pair))) {
            Some((info, pair)) => pairs[pair].1 = Some(infos.remove(info)),
            None => pairs.push((AttrGroup::new(), Some(infos.remove(0)))),
        }
    }
    pairs
}
