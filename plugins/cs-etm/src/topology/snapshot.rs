//! The topology of a snapshot folder.

use hwtrace_plugin_api::{Chunk, NO_ID, Result};
use rustc_hash::FxHashMap;

use super::{ThreadIdSource, Timebase, Topology, TraceUnit};
use crate::config::{Armv7Config, Etm4Config, SoftwareProtocol, UnitConfig};
use crate::snapshot::{Device, Snapshot, SnapshotSource};

const UNKNOWN_IDS: &str = "trace IDs of no known source; give each source of the buffer a device \
    file, and check the register with its trace ID";

impl Topology {
    pub fn of_snapshot(snapshot: &Snapshot, chunks: &[Chunk<'_>]) -> Result<Self> {
        let mut topology = Self {
            notes: snapshot.notes.clone(),
            unknown_ids: Some(UNKNOWN_IDS),
            ..Self::default()
        };
        for sources in snapshot.sources.chunk_by(|a, b| a.buffer == b.buffer) {
            let (queue, buffer) = (sources[0].buffer, &snapshot.buffers[sources[0].buffer]);
            let index = chunks.iter().position(|chunk| chunk.queue as usize == queue);
            let framing =
                buffer.framing(index.map_or(&[], |index| chunks[index].data.as_slice()))?;
            if framing.is_none() && sources.len() > 1 {
                let (name, fix) = (&buffer.name, "give it one in [source_buffers]");
                return Err(
                    format!("the unformatted buffer {name} has several sources: {fix}").into()
                );
            }
            topology.add_buffer(chunks, index, framing);
            let mut owners = FxHashMap::default();
            for source in sources {
                let device = snapshot.device(source);
                let unit = topology.add_unit(trace_unit(device, source)?);
                let (id, name) = (topology.units[unit].trace_id, &device.name);
                let owner = *owners.entry(id).or_insert(name);
                if id != 0 && owner != name {
                    topology.notes.push(format!(
                        "{owner} and {name} both have the trace ID {id:#x}, so all its trace counts as {owner}'s"
                    ));
                }
                topology.add_source(unit);
            }
        }
        Ok(topology)
    }
}

fn trace_unit(device: &Device, source: &SnapshotSource) -> Result<TraceUnit> {
    let m_profile = source.core.is_some_and(|core| core.m_profile);
    let optional = |name| device.optional_register(name).map(Option::unwrap_or_default);
    let (config, trace_id) = if device.is_any(&["ETM4", "ETE"]) {
        let config = Etm4Config {
            configr: device.register("TRCCONFIGR")?,
            idr0: device.register("TRCIDR0")?,
            idr1: device.register("TRCIDR1")?,
            idr2: device.register("TRCIDR2")?,
            idr8: optional("TRCIDR8")?,
            devarch: optional("TRCDEVARCH")?,
            m_profile,
        };
        (UnitConfig::Etm4(config), device.register("TRCTRACEIDR")?)
    } else if device.is_any(&["ETM3", "PTM", "PFT"]) {
        let config = Armv7Config {
            etmcr: device.register("ETMCR")?,
            etmccer: device.register("ETMCCER")?,
            etmidr: device.register("ETMIDR")?,
            m_profile,
        };
        (UnitConfig::Armv7(config), device.register("ETMTRACEIDR")?)
    } else if device.is_any(&["STM"]) {
        (UnitConfig::Software(SoftwareProtocol::Stm), optional("STMTCSR")? >> 16)
    } else if device.is_any(&["ITM"]) {
        (UnitConfig::Software(SoftwareProtocol::Itm), optional("ITMTCR")? >> 16)
    } else {
        let reason = format!("{} trace is not decoded", device.model);
        (UnitConfig::Undecoded { name: device.model.clone(), reason }, 0)
    };
    Ok(TraceUnit {
        config,
        cpu: source.core.map_or(NO_ID, |core| core.cpu),
        trace_id: trace_id as u8 & 0x7f,
        threads: source
            .core
            .map_or(ThreadIdSource::Untraced, |core| ThreadIdSource::BySpace(core.threads)),
        timebase: Timebase::Ticks,
    })
}
