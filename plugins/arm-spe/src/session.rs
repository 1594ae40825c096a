//! One SPE trace: what it says about itself, and how it splits.

use hwtrace_plugin_api::{
    AUX_OVERWRITE, Decoder, Description, Host, NO_ID, OFFERS_PACKETS, Plan, Request, Result,
    Session, Source, Trace, Unit, queues,
};

use crate::clocks::ChunkClocks;
use crate::cpu::{CpuKind, Cpus};
use crate::decoder::SpeDecoder;
use crate::info::SpeInfo;
use crate::tables;

/// The event's one-bit terms, with their places in `config`.
const SWITCHES: [(&str, u32); 9] = [
    ("ts_enable", 0),
    ("pa_enable", 1),
    ("pct_enable", 2),
    ("jitter", 16),
    ("branch_filter", 32),
    ("load_filter", 33),
    ("store_filter", 34),
    ("simd_filter", 39),
    ("float_filter", 41),
];
/// The terms in `config1`, `config2` and `config3`.
const FILTERS: [&str; 3] = ["event_filter", "min_latency", "inv_event_filter"];

pub struct SpeSession<'a> {
    trace: &'a Trace<'a>,
    version: Option<u64>,
    cpus: Cpus,
    clocks: ChunkClocks,
}

impl<'a> SpeSession<'a> {
    pub fn open(trace: &'a Trace<'a>) -> Result<Self> {
        let info = SpeInfo::parse(&trace.info_words())?;
        Ok(Self {
            trace,
            version: info.version,
            cpus: Cpus::new(trace, &info)?,
            clocks: ChunkClocks::new(trace),
        })
    }

    /// The terms that the trace was recorded with.
    fn terms(&self) -> Option<String> {
        let config = self.trace.config(0)?;
        let switches = SWITCHES.iter().filter(|(_, bit)| config >> bit & 1 == 1);
        let filters = (1..).zip(FILTERS).filter_map(|(number, name)| {
            let value = self.trace.config(number).filter(|&value| value != 0)?;
            Some(format!("{name}={value:#x}"))
        });
        let terms: Vec<_> = switches.map(|(name, _)| name.to_string()).chain(filters).collect();
        (!terms.is_empty()).then(|| terms.join(", "))
    }
}

fn describe_cpus(kind: &CpuKind, midr: u64) -> String {
    let name = kind.model.name.as_deref().unwrap_or("an unknown model");
    match kind.count {
        0 => format!("{name} (MIDR {midr:#x})"),
        count => format!("{count} of {name} (MIDR {midr:#x})"),
    }
}

impl Session for SpeSession<'_> {
    fn describe(&self, description: &mut Description<'_>) {
        let chunks = self.trace.chunks.as_slice();
        for queue in queues(chunks) {
            let cpu = chunks[queue.start].cpu;
            description.source(&Source { name: "SPE".into(), cpu, trace_id: NO_ID });
        }
        description.offer(OFFERS_PACKETS);
        tables::describe(&self.cpus, description);

        let mut fact =
            |name: &str, value: String| description.fact(name.into(), value.as_str().into());
        if let Some(version) = self.version {
            fact("info version", version.to_string());
        }
        if let Some(terms) = self.terms() {
            fact("recorded with", terms);
        }
        if self.clocks.are_estimated() {
            fact(
                "timestamps",
                "converted to the clock of -k, using the times of the AUX records".into(),
            );
        }
        for (kind, midr) in self.cpus.kinds().iter().filter_map(|kind| Some((kind, kind.midr?))) {
            fact("CPUs", describe_cpus(kind, midr));
        }
        if chunks.iter().any(|chunk| chunk.flags & AUX_OVERWRITE != 0) {
            let note = "Snapshots hold only the last records before each was taken, which is \
                        normal. Record without -S to keep them all.";
            description.note(note.into());
        }
        if chunks.iter().any(|chunk| self.cpus.kind_of(chunk).model.sources.is_empty()) {
            let note = "The CPU's model is unknown, so data sources are raw codes and memory levels \
                        come from events. The arm-spe options `midr` and `models` name them.";
            description.note(note.into());
        }
    }

    fn plan(&self, request: &Request<'_>, plan: &mut Plan<'_>) -> Result<()> {
        let chunks = self.trace.chunks.as_slice();
        for (source, queue) in (0..).zip(queues(chunks)) {
            Unit::split(chunks, queue, source, request.unit_bytes)
                .iter()
                .for_each(|unit| plan.unit(unit));
        }
        Ok(())
    }

    fn decoder<'a>(&'a self, request: Request<'a>, _: Host<'a>) -> Result<Box<dyn Decoder + 'a>> {
        Ok(Box::new(SpeDecoder::new(self.trace, &self.cpus, &self.clocks, &request)?))
    }
}
