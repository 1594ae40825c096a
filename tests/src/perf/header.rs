//! What a perf.data says about its events and its machine.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::{Attr, PMU_TYPE, PerfData, Target};
use crate::bytes::Fields;

/// `HEADER_*` feature numbers.
pub mod feature {
    pub const BUILD_ID: u32 = 2;
    pub const HOSTNAME: u32 = 3;
    pub const OSRELEASE: u32 = 4;
    pub const VERSION: u32 = 5;
    pub const ARCH: u32 = 6;
    pub const NRCPUS: u32 = 7;
    pub const CPUID: u32 = 9;
    pub const CMDLINE: u32 = 11;
    pub const EVENT_DESC: u32 = 12;
    pub const NUMA_TOPOLOGY: u32 = 14;
    pub const PMU_MAPPINGS: u32 = 16;
    pub const AUXTRACE: u32 = 18;
}

/// Everything that must be known before the first record.
#[derive(Clone, Debug)]
pub struct Header {
    /// With no target, an event's ID is its index plus one.
    pub events: Vec<Attr>,
    pub pmus: Vec<(u32, String)>,
    pub cpus: u32,
    /// MIDR_EL1.
    pub cpuid: u64,
    /// The CPU list of each NUMA node, such as `0-3`. Empty means one node.
    pub nodes: Vec<String>,
    pub pipe: bool,
    pub per_thread: bool,
    /// Set by [`Header::recording`].
    pub target: Option<Target>,
    /// Sections that add to or replace those that the writer makes.
    pub features: BTreeMap<u32, Vec<u8>>,
    pub omitted_features: BTreeSet<u32>,
}

impl Header {
    /// The MIDR of the default machine, a Neoverse V2.
    pub const MIDR: u64 = 0x410f_d4f0;

    /// One CPU and these events.
    pub fn new(events: Vec<Attr>) -> Self {
        Self {
            events,
            pmus: Vec::new(),
            cpus: 1,
            cpuid: Self::MIDR,
            nodes: Vec::new(),
            pipe: false,
            per_thread: false,
            target: None,
            features: BTreeMap::new(),
            omitted_features: BTreeSet::new(),
        }
    }

    /// Event 0 traces on `pmu`, and event 1 tracks the sideband.
    pub fn aux(pmu: &str, config: u64) -> Self {
        Self::new(Vec::new()).pmu(pmu, config).event(Attr::tracking())
    }

    /// Adds a PMU with the next type number, and an event on it.
    #[must_use]
    pub fn pmu(mut self, name: &str, config: u64) -> Self {
        let kind = PMU_TYPE + self.pmus.len() as u32;
        self.pmus.push((kind, name.into()));
        self.event(Attr::new(&format!("{name}//"), kind, config))
    }

    #[must_use]
    pub fn event(mut self, attr: Attr) -> Self {
        self.events.push(attr);
        self
    }

    #[must_use]
    pub fn cpus(self, cpus: u32) -> Self {
        Self { cpus, ..self }
    }

    #[must_use]
    pub fn numa(self, cpu_lists: &[&str]) -> Self {
        Self { nodes: cpu_lists.iter().map(ToString::to_string).collect(), ..self }
    }

    /// Writes what `perf record -o -` does.
    #[must_use]
    pub fn pipe(self) -> Self {
        Self { pipe: true, ..self }
    }

    /// [`PerfData::trace`] makes buffers that belong to threads, not CPUs.
    #[must_use]
    pub fn per_thread(self) -> Self {
        Self { per_thread: true, ..self }
    }

    #[must_use]
    pub fn feature(mut self, number: u32, section: &[u8]) -> Self {
        self.features.insert(number, section.into());
        self
    }

    #[must_use]
    pub fn without_feature(mut self, number: u32) -> Self {
        self.omitted_features.insert(number);
        self
    }

    /// Starts the file.
    pub fn create(self, path: impl AsRef<Path>) -> io::Result<PerfData> {
        PerfData::create(self, path.as_ref())
    }

    /// The feature sections, with those that sum up the records.
    pub(super) fn sections(&self, of_records: Vec<(u32, Vec<u8>)>) -> BTreeMap<u32, Vec<u8>> {
        let mut sections = BTreeMap::from([
            (feature::HOSTNAME, string("emulated")),
            (feature::OSRELEASE, string("6.12.0")),
            (feature::ARCH, string("aarch64")),
            (feature::NRCPUS, Vec::new().u32(self.cpus).u32(self.cpus)),
            (feature::CPUID, string(&format!("{:#018x}", self.cpuid))),
            (feature::EVENT_DESC, self.event_descriptions()),
            (feature::NUMA_TOPOLOGY, self.topology()),
            (feature::PMU_MAPPINGS, self.pmu_mappings()),
        ]);
        if self.target.is_some() {
            let command = Vec::new().u32(2).bytes(&string("perf")).bytes(&string("record"));
            sections.extend([(feature::VERSION, string("7.3")), (feature::CMDLINE, command)]);
        }
        sections.extend(of_records);
        sections.extend(self.features.clone());
        sections.retain(|number, _| !self.omitted_features.contains(number));
        sections
    }

    pub(super) fn attr_size(&self) -> u32 {
        self.events.first().map_or(0, |attr| attr.size)
    }

    fn event_descriptions(&self) -> Vec<u8> {
        let start = Vec::new().u32(self.events.len() as u32).u32(self.attr_size());
        self.events.iter().enumerate().fold(start, |out, (event, attr)| {
            let ids = self.ids(event);
            out.bytes(&attr.encode()).u32(ids.len() as u32).bytes(&string(&attr.name)).words(&ids)
        })
    }

    fn topology(&self) -> Vec<u8> {
        const MEMORY_KIB: u64 = 16 << 20;
        let one_node = [format!("0-{}", self.cpus.saturating_sub(1))];
        let nodes = if self.nodes.is_empty() { &one_node[..] } else { &self.nodes };
        nodes.iter().zip(0..).fold(Vec::new().u32(nodes.len() as u32), |out, (cpus, node)| {
            out.u32(node).words(&[MEMORY_KIB, MEMORY_KIB / 2]).bytes(&string(cpus))
        })
    }

    fn pmu_mappings(&self) -> Vec<u8> {
        let start = Vec::new().u32(self.pmus.len() as u32);
        self.pmus.iter().fold(start, |out, (kind, name)| out.u32(*kind).bytes(&string(name)))
    }
}

fn string(text: &str) -> Vec<u8> {
    let padded = Vec::new().c_string(text, 64);
    Vec::new().u32(padded.len() as u32).bytes(&padded)
}
