//! Which kind of CPU wrote each chunk.

use std::collections::{BTreeMap, BTreeSet};

use hwtrace_plugin_api::{Chunk, Label, NO_ID, Result, Trace, bad_option};

use crate::event;
use crate::info::SpeInfo;
use crate::models::{Model, Models};

/// In the `data_source` column, named sources have values from here up, so that they do not collide
/// with raw codes.
const FIRST_NAMED_SOURCE: u64 = 1 << 32;

/// A group of CPUs with the same MIDR and capabilities, whose records decode in the same way.
#[derive(Default)]
pub struct CpuKind {
    pub midr: Option<u64>,
    pub model: Model,
    /// Whether it reports the event for snooped data.
    pub reports_snoops: bool,
    pub count: usize,
    /// The `data_source` column's value for each code, up to the highest that has a name.
    source_values: Vec<u64>,
}

impl CpuKind {
    /// The `data_source` column's value for `code`: a labelled value if it has a name, or else the
    /// code.
    #[inline]
    pub fn source_value(&self, code: u64) -> u64 {
        self.source_values.get(code as usize).map_or(code, |&value| value)
    }
}

pub struct Cpus {
    kinds: Vec<CpuKind>,
    kind_of_cpu: BTreeMap<u64, usize>,
    /// The kind that is assumed for a chunk whose CPU is not known.
    fallback: usize,
    source_names: Vec<String>,
}

impl Cpus {
    pub fn new(trace: &Trace<'_>, info: &SpeInfo) -> Result<Self> {
        let models = Models::load(trace.option("models").map(|path| path.text()).as_deref())?;
        let chosen = trace.option("midr").map(|text| {
            parse_midr(&text.text())
                .ok_or_else(|| bad_option(format!("midr is `{text}`, not a hex number")))
        });
        let chosen = chosen.transpose()?;
        let mut cpus = Self {
            kinds: Vec::new(),
            kind_of_cpu: BTreeMap::new(),
            fallback: 0,
            source_names: Vec::new(),
        };
        for cpu in &info.cpus {
            let midr = Some(chosen.unwrap_or(cpu.midr));
            let kind = cpus.intern(&models, midr, cpu.events & event::SNOOPED != 0);
            cpus.kinds[kind].count += 1;
            cpus.kind_of_cpu.insert(cpu.cpu, kind);
        }
        if cpus.kinds.len() != 1 {
            // perf's CPUID header names only one CPU, so it is not used if the CPUs are known to
            // differ.
            let recorded = parse_midr(&trace.cpu_id.text()).filter(|_| info.cpus.is_empty());
            cpus.fallback = cpus.intern(&models, chosen.or(recorded), false);
        }
        Ok(cpus)
    }

    fn intern(&mut self, models: &Models, midr: Option<u64>, reports_snoops: bool) -> usize {
        let same = |kind: &CpuKind| (kind.midr, kind.reports_snoops) == (midr, reports_snoops);
        if let Some(known) = self.kinds.iter().position(same) {
            return known;
        }
        let model = midr.map(|midr| models.find(midr)).unwrap_or_default();
        let mut source_values = Vec::new();
        for (&code, source) in &model.sources {
            let name = self.source_names.iter().position(|name| *name == source.name);
            let name = name.unwrap_or_else(|| {
                self.source_names.push(source.name.clone());
                self.source_names.len() - 1
            });
            source_values.extend(source_values.len() as u64..code.into());
            source_values.push(FIRST_NAMED_SOURCE + name as u64);
        }
        self.kinds.push(CpuKind { midr, model, reports_snoops, count: 0, source_values });
        self.kinds.len() - 1
    }

    pub fn kinds(&self) -> &[CpuKind] {
        &self.kinds
    }

    pub fn kind_of(&self, chunk: &Chunk<'_>) -> &CpuKind {
        let kind = cpu_of(chunk).and_then(|cpu| self.kind_of_cpu.get(&cpu));
        &self.kinds[kind.map_or(self.fallback, |&kind| kind)]
    }

    pub fn source_labels(&self) -> Vec<Label<'_>> {
        (FIRST_NAMED_SOURCE..)
            .zip(&self.source_names)
            .map(|(value, name)| Label::new(value, name))
            .collect()
    }

    /// The architected events, and those on whose names all the CPUs agree.
    pub fn event_labels(&self) -> Vec<Label<'_>> {
        let known = || self.kinds.iter().filter(|kind| kind.midr.is_some());
        let own = known().flat_map(|kind| &kind.model.events);
        let agreed =
            own.filter(|(bit, name)| known().all(|kind| kind.model.events.get(bit) == Some(name)));
        let names: BTreeSet<_> =
            agreed.map(|(&bit, name)| (bit, name.as_str())).chain(event::NAMES).collect();
        names.into_iter().map(|(bit, name)| Label::new(bit.into(), name)).collect()
    }
}

/// The kernel closes a chunk whenever its thread leaves the CPU, so one CPU wrote all of it.
pub fn cpu_of(chunk: &Chunk<'_>) -> Option<u64> {
    [chunk.cpu, chunk.closing_cpu].into_iter().find(|&cpu| cpu != NO_ID).map(u64::from)
}

fn parse_midr(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}
