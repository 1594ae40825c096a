//! Works out which events and which `AUXTRACE_INFO` record make up each trace.
//!
//! Nothing in a capture links the two outright, and the host knows no PMU. But every info record
//! names its PMU's number near its start, and PMUs of a kind differ only in a numeric suffix.

use std::collections::{BTreeMap, BTreeSet};

use crate::AuxTrace;
use crate::perf::layout::FIRST_DYNAMIC_PMU;
use crate::perf::{Attr, PerfFile};

/// More traces than this are taken for damage, and share the first.
pub const MAX_TRACES: usize = 64;
/// How far into an info record its PMU's number is looked for.
const INFO_HEADER_SIZE: usize = 32;

/// An `AUXTRACE_INFO` record.
#[derive(Clone, PartialEq, Eq)]
pub struct Info {
    pub kind: u32,
    pub private: Vec<u8>,
}

impl Info {
    fn mentions(&self, attr: &Attr) -> bool {
        let header = &self.private[..self.private.len().min(INFO_HEADER_SIZE)];
        header.as_chunks().0.contains(&attr.pmu_type().to_le_bytes())
    }
}

/// The traces of a capture, as yet without their bytes.
pub struct Pmus {
    pub traces: Vec<AuxTrace>,
    trace_by_attr: BTreeMap<usize, usize>,
}

impl Pmus {
    /// `tracing` are the attrs that wrote records which only a tracing event writes.
    pub fn new(perf: &PerfFile, infos: Vec<Info>, tracing: &BTreeSet<usize>) -> Self {
        let families = families(perf, &infos, tracing);
        let mut pmus = Self { traces: Vec::new(), trace_by_attr: BTreeMap::new() };
        let pairs = pair(perf, families, infos).into_iter();
        for (family, info) in pairs.flat_map(|(family, info)| split(perf, family, info)) {
            pmus.trace_by_attr.extend(family.iter().map(|&attr| (attr, pmus.traces.len())));
            let attr_index = family.first().copied();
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

    /// The trace of an event. One that only samples a trace follows its tracing group leader.
    pub fn trace_of(&self, attr: usize) -> usize {
        self.trace_by_attr.range(..=attr).next_back().map_or(0, |(_, &trace)| trace)
    }
}

/// Attrs whose PMUs are of one kind.
type Family = Vec<usize>;

fn pmu_name(perf: &PerfFile, attr: usize) -> &str {
    perf.features().pmu_mappings.get(&perf.attrs()[attr].pmu_type()).map_or("", String::as_str)
}

fn families(perf: &PerfFile, infos: &[Info], tracing: &BTreeSet<usize>) -> Vec<Family> {
    let attrs = perf.attrs();
    let dynamic = || (0..attrs.len()).filter(|&attr| attrs[attr].pmu_type() >= FIRST_DYNAMIC_PMU);
    let mut members: BTreeSet<usize> = dynamic().filter(|attr| tracing.contains(attr)).collect();
    // A trace may have no such records, and then its info has to point out the event.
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
    let mut families: Vec<Family> = Vec::new();
    for attr in members {
        match families.iter().position(|family| kind(family[0]) == kind(attr)) {
            Some(known) => families[known].push(attr),
            None if families.len() < MAX_TRACES => families.push(vec![attr]),
            None => families[0].push(attr),
        }
    }
    families
}

/// A plugin sees one attr for each trace. So a PMU gets a trace of its own if it was configured
/// differently from the rest of its family, and their info does not cover it.
fn split(perf: &PerfFile, family: Family, info: Option<Info>) -> Vec<(Family, Option<Info>)> {
    let attrs = perf.attrs();
    let words = info.as_ref().map_or(&[][..], |info| info.private.as_chunks().0);
    let is_covered = |attr: usize| words.contains(&attrs[attr].pmu_type().to_le_bytes());
    let belong_together = |one: usize, other: usize| {
        attrs[one].fields.config == attrs[other].fields.config
            || attrs[one].pmu_type() == attrs[other].pmu_type()
            || is_covered(one) && is_covered(other)
    };
    let mut parts = vec![Family::new()];
    for attr in family {
        let fits = |part: &Family| part.first().is_none_or(|&first| belong_together(first, attr));
        match parts.iter().position(fits) {
            Some(known) => parts[known].push(attr),
            None if parts.len() < MAX_TRACES => parts.push(vec![attr]),
            None => parts[0].push(attr),
        }
    }
    parts.into_iter().map(|part| (part, info.clone())).collect()
}

/// Gives each info to a family. Another number in an info can equal a PMU's by chance, so the
/// infos with the fewest candidates choose first; all else being equal, order decides.
fn pair(
    perf: &PerfFile,
    families: Vec<Family>,
    mut infos: Vec<Info>,
) -> Vec<(Family, Option<Info>)> {
    let mut pairs: Vec<_> = families.into_iter().map(|family| (family, None)).collect();
    while !infos.is_empty() {
        let free = || (0..pairs.len()).filter(|&pair| pairs[pair].1.is_none());
        let candidates = |info: &Info| -> Vec<usize> {
            let is_mentioned = |&attr: &usize| info.mentions(&perf.attrs()[attr]);
            free().filter(|&pair| pairs[pair].0.iter().any(is_mentioned)).collect()
        };
        let surest = (infos.iter().map(candidates).enumerate())
            .filter(|(_, candidates)| !candidates.is_empty())
            .min_by_key(|(_, candidates)| candidates.len())
            .map(|(info, candidates)| (info, candidates[0]));
        match surest.or(free().next().map(|pair| (0, pair))) {
            Some((info, pair)) => pairs[pair].1 = Some(infos.remove(info)),
            None => pairs.push((Family::new(), Some(infos.remove(0)))),
        }
    }
    pairs
}
