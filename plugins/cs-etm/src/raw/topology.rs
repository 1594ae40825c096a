//! Works out the framing of a raw buffer, and the sources in it.

use std::collections::BTreeMap;
use std::ops::Range;

use hwtrace_plugin_api::{Chunk, NO_ID, Result, Trace};

use super::firmware::Firmware;
use super::identify::{Identifier, Identity, without_padding};
use super::importer::RawBuffer;
use super::settings::RawSettings;
use crate::frames::{
    BoundaryIndex, DeformattedStream, FIRST_RESERVED_ID, FRAME_LEN, FSYNC, Frames, Framing, IDS,
};
use crate::snapshot::{BufferFormat, SpaceThreads};
use crate::software::writes_to_one_port;
use crate::topology::{OWN_STREAM, ThreadIdSource, Timebase, Topology, TraceUnit};

/// Each framing is tried on the first of these many bytes, and on the second if none fits those.
const FRAMING_SAMPLES: [usize; 2] = [32 << 10, 2 << 20];
/// A source is identified from this many of its bytes, which hold dozens of syncs at usual periods.
const SOURCE_SAMPLE: usize = 128 << 10;
/// The buffer is searched for trace IDs in blocks of this size.
const BLOCK_BYTES: usize = 256 << 10;

const UNRECOGNISED: &str = "the bytes show neither their framing nor their protocol: instruction \
    trace and STM need a sync packet, and ITM a run of sound packets. Check that the file is a trace \
    buffer, or say what it is with --plugin-option cs-etm.format=source_data|coresight, \
    cs-etm.protocol=etm3|ptm|etm4|ete|itm|stm and cs-etm.registers=NAME=VALUE,...";
const TEXT: &str = "the file is text; convert a dump in hexadecimal or base64 to the bytes that it \
    lists, as with `xxd -r`, `objcopy -I ihex -O binary` or `base64 -d`";
const UNRECOGNISED_ID: &str = "trace IDs whose bytes do not show their protocol; instruction trace \
    needs a sync packet, and --plugin-option cs-etm.protocol=ID=itm names an ITM";

/// The topology of `trace`, if it is a raw buffer.
pub fn raw_topology(trace: &Trace<'_>) -> Option<Result<Topology>> {
    RawBuffer::firmware_of(trace).map(|firmware| detect(trace, &firmware))
}

fn detect(trace: &Trace<'_>, firmware: &Firmware) -> Result<Topology> {
    let settings = RawSettings::read(trace)?;
    let identifier = Identifier { settings: &settings, firmware };
    let data = trace.chunks.first().map_or(&[][..], |chunk| chunk.data.as_slice());
    if settings.protocol_of(OWN_STREAM).is_none() && is_text(&data[..data.len().min(SOURCE_SAMPLE)])
    {
        return Err(TEXT.into());
    }
    // Much of a buffer may be memory that was never written. The last frame can end in zeros too.
    let data = &data[..data.len().min(without_padding(data).len() + 2 * FRAME_LEN)];
    let zeros = data.iter().take_while(|&&byte| byte == 0).count();
    let start = zeros.saturating_sub(2 * FRAME_LEN);
    let framing = best_framing(&identifier, data, start);
    let sources = identify_all(&identifier, samples(data, framing, start..data.len()));
    if sources.is_empty() {
        return Err(UNRECOGNISED.into());
    }
    let mut topology = assemble(&trace.chunks, framing, sources);
    topology.buffers[0].truncate(data.len() as u64);
    if let Some(Framing::Port | Framing::Dstream) = framing
        && let Some(len @ FRAME_LEN..) = memchr::memmem::find(&data[zeros..], &FSYNC)
    {
        topology.notes.push(format!("the {len} bytes before the first frame sync are not read"));
    }
    Ok(topology)
}

/// Whether `sample` is text, most of which would pass for an ITM's packets. On some ports, the headers
/// of an ITM's writes are characters too, so a sample that is all writes to one port does not count.
fn is_text(sample: &[u8]) -> bool {
    // A capture can start anywhere in a write, which has up to five bytes.
    sample.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
        && !(0..5).any(|start| writes_to_one_port(sample.get(start..).unwrap_or_default()))
}

/// The framing under which most of the bytes from `start` on are packets.
fn best_framing(identifier: &Identifier<'_>, data: &[u8], start: usize) -> Option<Framing> {
    // A serial port need send no frame sync, and its capture can start anywhere in a frame.
    let mut framings = match Framing::detect(&data[start - start % FRAME_LEN..]) {
        Framing::Port => vec![Some(Framing::Port), Some(Framing::Dstream)],
        _ => [Framing::Memory]
            .into_iter()
            .chain((1..FRAME_LEN as u8).map(Framing::From))
            .map(Some)
            .collect(),
    };
    match identifier.settings.format {
        Some(BufferFormat::SourceData) => return None,
        Some(BufferFormat::Dstream) => return Some(Framing::Dstream),
        Some(BufferFormat::CoreSight) => framings.retain(|&it| it != Some(Framing::Dstream)),
        None => framings.push(None),
    }
    let mut best = framings[0];
    for len in FRAMING_SAMPLES {
        let range = start..data.len().min(start + len);
        let explained = |framing| -> usize {
            let sources = identify_all(identifier, samples(data, framing, range.clone()));
            sources.iter().map(|(_, identity)| identity.explained).sum()
        };
        // Of equals, the earlier is the more usual.
        let scores = framings.iter().rev().map(|&framing| (framing, explained(framing)));
        let Some((framing, score)) = scores.max_by_key(|&(_, score)| score) else { break };
        best = framing;
        if score >= len / FRAME_LEN || range.end == data.len() {
            break;
        }
    }
    best
}

/// The first bytes of each stream that has any in `range`, by its trace ID.
fn samples(data: &[u8], framing: Option<Framing>, range: Range<usize>) -> BTreeMap<u8, Vec<u8>> {
    let Some(framing) = framing else {
        let sample = &data[range.start..range.end.min(range.start + SOURCE_SAMPLE)];
        return [(OWN_STREAM, sample.to_vec())].into();
    };
    // Most framings are wrong, and none should cost a pass over the rest of the buffer.
    let (data, index) = (&data[..data.len().min(range.end + BLOCK_BYTES)], BoundaryIndex::new());
    let (frames, mut samples) =
        (Frames::new(data, framing, &index), BTreeMap::<u8, Vec<u8>>::new());
    for start in range.clone().step_by(BLOCK_BYTES) {
        let block = start..range.end.min(start + BLOCK_BYTES);
        let has_room = |id: &u8| samples.get(id).is_none_or(|it| it.len() < SOURCE_SAMPLE);
        let ids = frames.ids(block.clone()).filter(|id| (1..FIRST_RESERVED_ID).contains(id));
        let wanted = Vec::from_iter(ids.filter(has_room));
        if wanted.is_empty() {
            continue;
        }
        let mut streams = vec![DeformattedStream::default(); IDS];
        frames.deformat(block, &mut streams, |_, _, _| {});
        for id in wanted {
            samples.entry(id).or_default().extend_from_slice(streams[usize::from(id)].bytes());
        }
    }
    samples
}

fn identify_all(
    identifier: &Identifier<'_>,
    samples: BTreeMap<u8, Vec<u8>>,
) -> Vec<(u8, Identity)> {
    let total: usize = samples.values().map(|sample| without_padding(sample).len()).sum();
    let identify = |(id, sample): (u8, Vec<u8>)| Some((id, identifier.identify(id, &sample)?));
    let mut sources = Vec::from_iter(samples.into_iter().filter_map(identify));
    let explained: usize = sources.iter().map(|(_, identity)| identity.explained).sum();
    sources.retain(|(_, identity)| !identity.is_doubtful || 2 * explained >= total);
    sources
}

fn assemble(
    chunks: &[Chunk<'_>],
    framing: Option<Framing>,
    sources: Vec<(u8, Identity)>,
) -> Topology {
    let mut topology = Topology::default();
    topology.unknown_ids = Some(UNRECOGNISED_ID);
    topology.add_buffer(chunks, 0..chunks.len(), framing);
    let is_core = |identity: &Identity| !identity.config.is_software();
    let (cores, mut cpus) = (sources.iter().filter(|(_, it)| is_core(it)).count(), 0..);
    for (trace_id, identity) in sources {
        let cpu = match is_core(&identity) {
            true => cpus.next(),
            false => (cores <= 1).then_some(0),
        };
        topology.cores.extend(identity.cores);
        let unit = topology.add_unit(TraceUnit {
            config: identity.config,
            cpu: cpu.unwrap_or(NO_ID),
            trace_id,
            threads: ThreadIdSource::BySpace(SpaceThreads::one(RawBuffer::thread_of(trace_id))),
            timebase: Timebase::Ticks,
        });
        topology.add_source(unit);
    }
    topology
}
