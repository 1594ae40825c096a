//! Tells the host what the trace's sources are, what they offer, and how they were configured.

use std::collections::BTreeSet;

use hwtrace_plugin_api::{
    Description, NO_ID, OFFERS_CYCLES, OFFERS_FLOW, OFFERS_PACKETS, OFFERS_RELATIVE_FLOW,
    OFFERS_TIME, Source,
};

use crate::config::{SoftwareProtocol, UnitConfig};
use crate::software::describe_tables;
use crate::topology::{ThreadIdSource, Timebase, Topology, TraceUnit};

pub fn describe(topology: &Topology, description: &mut Description<'_>) {
    for source in &topology.sources {
        let unit = &topology.units[source.unit];
        let (cpu, trace_id) = match source.migrates {
            true => (NO_ID, NO_ID),
            false => (unit.cpu, unit.trace_id.into()),
        };
        description.source(&Source { name: unit.config.name().as_str().into(), cpu, trace_id });
    }
    let used = topology.sources.iter().map(|source| &topology.units[source.unit]);
    let (software, mut decoded): (Vec<_>, Vec<_>) =
        used.clone().partition(|unit| unit.config.is_software());
    if software.is_empty() || !decoded.is_empty() {
        description.offer(OFFERS_FLOW | OFFERS_RELATIVE_FLOW);
    }
    decoded.retain(|unit| !matches!(unit.config, UnitConfig::Undecoded { .. }));
    description.offer(decoded.iter().fold(OFFERS_PACKETS, |all, unit| all | offers(unit)));
    if !software.is_empty() {
        let itm = UnitConfig::Software(SoftwareProtocol::Itm);
        describe_tables(software.iter().any(|unit| unit.config == itm), description);
    }

    let mut fact = |name: &str, values: BTreeSet<String>| {
        if !values.is_empty() {
            description.fact(name.into(), Vec::from_iter(values).join("; ").as_str().into());
        }
    };
    let framings = topology.buffers.iter().map(|buffer| match buffer.framing {
        Some(_) => "formatter frames".to_owned(),
        None => "raw".to_owned(),
    });
    fact("protocol", used.map(|unit| unit.config.name()).collect());
    fact("read as for", topology.cores.iter().map(|&core| core.to_owned()).collect());
    fact("buffer format", framings.collect());
    fact("thread IDs", decoded.iter().map(|unit| threads(unit).to_owned()).collect());
    fact("timestamps", decoded.iter().map(|unit| timestamps(unit).to_owned()).collect());
    fact("options", decoded.iter().map(|unit| options(unit)).collect());
    for note in &topology.notes {
        description.note(note.as_str().into());
    }
}

fn offers(unit: &TraceUnit) -> u32 {
    let features = unit.config.features();
    let has_time = features.timestamps && !unit.timebase.is_foreign();
    (u32::from(has_time) * OFFERS_TIME) | (u32::from(features.cycle_counts) * OFFERS_CYCLES)
}

fn threads(unit: &TraceUnit) -> &'static str {
    match unit.threads {
        ThreadIdSource::Untraced => "not traced",
        ThreadIdSource::ContextId => "in CONTEXTIDR_EL1",
        ThreadIdSource::Vmid => "in CONTEXTIDR_EL2 (the kernel runs at EL2)",
        ThreadIdSource::BySpace(_) => "not traced; each address space is shown as a thread",
    }
}

fn timestamps(unit: &TraceUnit) -> &'static str {
    match unit.timebase {
        _ if !unit.config.features().timestamps => "off",
        Timebase::Perf(_) => "on, converted to perf's clock",
        Timebase::Foreign => "on, but not on perf's clock: the times of the AUX records are used",
        Timebase::Ticks => "on, in ticks",
    }
}

fn options(unit: &TraceUnit) -> String {
    let features = unit.config.features();
    let options = [
        (features.cycle_counts, "cycle counts"),
        (features.return_stack, "return stack"),
        (features.branch_broadcast, "branch broadcast"),
        (features.speculation, "speculation"),
    ];
    let on: Vec<_> = options.into_iter().filter_map(|(on, name)| on.then_some(name)).collect();
    if on.is_empty() { "none".to_owned() } else { on.join(", ") }
}
