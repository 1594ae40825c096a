//! A CoreSight trace as the host sees it: sources, units of work, and a decoder for them.

use hwtrace_plugin_api::{
    Chunk, Decoder, Description, Host, NO_TIME, PacketWriter, Plan, Position, Problem, ProblemKind,
    Product, Request, Result, Session, Sink, Unit,
};

use crate::armv7::Armv7Decoder;
use crate::config::UnitConfig;
use crate::describe::describe;
use crate::etm4::Etm4Decoder;
use crate::flow::{Graphs, Walker, WorkerState};
use crate::flow_decoder::FlowDecoder;
use crate::frames::TraceIdSet;
use crate::lister::PacketLister;
use crate::listing::Listing;
use crate::protocol::Protocol;
use crate::stream::{Fragment, SourceStream, StreamReader, WindowCache, Windowing};
use crate::topology::{Topology, TraceSource};

/// Trace IDs from here on are reserved for triggers and flushes.
const FIRST_RESERVED_ID: u8 = 0x70;

pub struct CoreSightSession<'a> {
    topology: Topology,
    chunks: &'a [Chunk<'a>],
    windows: WindowCache,
    graphs: Graphs,
}

impl<'a> CoreSightSession<'a> {
    pub fn new(topology: Topology, chunks: &'a [Chunk<'a>]) -> Self {
        Self { topology, chunks, windows: WindowCache::default(), graphs: Graphs::default() }
    }
}

impl Session for CoreSightSession<'_> {
    fn describe(&self, description: &mut Description<'_>) {
        describe(&self.topology, description);
    }

    fn plan(&self, request: &Request<'_>, plan: &mut Plan<'_>) -> Result<()> {
        let mut windows = Vec::new();
        for buffer in &self.topology.buffers {
            let (windowing, mut time) =
                (Windowing::new(buffer, self.chunks, request.unit_bytes), NO_TIME);
            for unit in (0..windowing.windows()).filter_map(|window| work_unit(&windowing, window))
            {
                time = time.max(self.chunks[unit.start.chunk as usize].time);
                windows.push((time, unit, &buffer.sources));
            }
        }
        // The work units of one window are planned together, so that the window stays in the cache
        // and is deformatted only once.
        windows.sort_by_key(|&(time, ..)| time);
        for (_, unit, sources) in windows {
            sources.clone().for_each(|source| plan.unit(&Unit { source, ..unit }));
        }
        Ok(())
    }

    fn decoder<'a>(
        &'a self,
        request: Request<'a>,
        host: Host<'a>,
    ) -> Result<Box<dyn Decoder + 'a>> {
        let product = match request.product {
            Product::FLOW | Product::RELATIVE_FLOW => {
                ProductState::Flow(WorkerState::new(&request, host, &self.graphs))
            }
            Product::PACKETS => ProductState::Packets(PacketWriter::default()),
            _ => return Err("a CoreSight trace has instruction flow, not records".into()),
        };
        Ok(Box::new(UnitDecoder {
            session: self,
            request,
            reader: StreamReader::default(),
            product,
        }))
    }
}

/// The work unit for a window, which its tag identifies. Its bounds must lie in one queue, so they
/// stop at the window's first chunk from another queue. The decoder goes by the tag alone.
fn work_unit(windowing: &Windowing<'_>, window: u32) -> Option<Unit> {
    let position =
        |chunk: usize, offset: usize| Position { chunk: chunk as u64, offset: offset as u64 };
    let mut parts = windowing.parts(window);
    let (first, range) = parts.next()?;
    let (start, mut end) = (position(first, range.start), position(first, range.end));
    for (chunk, range) in parts {
        if windowing.chunks[chunk].queue != windowing.chunks[first].queue {
            break;
        }
        end = position(chunk, range.end);
    }
    Some(Unit { start, end, source: 0, tag: window })
}

/// The state that a decoding thread keeps for the product that the host asked for.
enum ProductState<'a> {
    Flow(WorkerState<'a>),
    Packets(PacketWriter),
}

struct UnitDecoder<'a> {
    session: &'a CoreSightSession<'a>,
    request: Request<'a>,
    reader: StreamReader,
    product: ProductState<'a>,
}

impl Decoder for UnitDecoder<'_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        let CoreSightSession { topology, chunks, windows, .. } = self.session;
        let source = &topology.sources[unit.source as usize];
        let buffer = &topology.buffers[source.buffer];
        let windowing = Windowing::new(buffer, chunks, self.request.unit_bytes);
        let stream = SourceStream { windows, windowing, stream_id: source.stream_id };
        for fragment in stream.fragments(unit.tag) {
            self.decode_fragment(source, &fragment, sink);
        }
        if buffer.framing.is_some() && unit.source == buffer.sources.start {
            report_unknown_ids(topology, stream, unit.tag, sink);
        }
        Ok(())
    }
}

impl<'a> UnitDecoder<'a> {
    fn decode_fragment(
        &mut self,
        source: &TraceSource,
        fragment: &Fragment<'a>,
        sink: &mut Sink<'_>,
    ) {
        let chunk = &self.session.chunks[fragment.chunk()];
        if chunk.time != NO_TIME && chunk.time < self.request.from {
            return;
        }
        let unit = self.session.topology.unit(source, chunk);
        let protocol: Box<dyn Protocol> = match &unit.config {
            UnitConfig::Etm4(config) => Box::new(Etm4Decoder::new(*config)),
            UnitConfig::Armv7(config) => Box::new(Armv7Decoder::new(*config)),
            UnitConfig::Undecoded { reason, .. } => {
                return report_undecoded(fragment, reason, sink);
            }
        };
        let zeros = protocol.sync_format().zeros;
        match &mut self.product {
            ProductState::Flow(worker) => {
                let walker = Walker::new(worker, sink, unit, chunk, fragment.chunk());
                self.reader.read(fragment, zeros, &mut FlowDecoder::new(protocol, walker, chunk));
            }
            ProductState::Packets(writer) => {
                let batch_len = self.request.batch_len as usize;
                let listing = Listing::new(writer, sink, fragment.chunk(), batch_len);
                self.reader.read(fragment, zeros, &mut PacketLister::new(protocol, listing));
            }
        }
    }
}

/// Reports the bytes in a window whose trace IDs belong to none of the buffer's sources.
fn report_unknown_ids(
    topology: &Topology,
    first: SourceStream<'_>,
    window: u32,
    sink: &mut Sink<'_>,
) {
    let sources = &first.windowing.buffer.sources;
    let sources = &topology.sources[sources.start as usize..sources.end as usize];
    let known = sources.iter().fold(0, |stream_ids, source| stream_ids | 1 << source.stream_id);
    // If the buffer's only source cannot be decoded either, its reason is the more useful one.
    let reason = match sources {
        [only] if let UnitConfig::Undecoded { reason, .. } = &topology.units[only.unit].config => {
            reason
        }
        _ => "trace IDs of no known source",
    };
    let unknown_ids =
        TraceIdSet(first.windows.summary(&first.windowing, window).stream_ids & !known);
    for stream_id in unknown_ids.filter(|&id| id < FIRST_RESERVED_ID) {
        for fragment in (SourceStream { stream_id, ..first }).fragments(window) {
            report_undecoded(&fragment, reason, sink);
        }
    }
}

fn report_undecoded(fragment: &Fragment<'_>, reason: &str, sink: &mut Sink<'_>) {
    let (file_offset, bytes) = (fragment.file_offset(), fragment.bytes().len() as u64);
    let problem = Problem::new(ProblemKind::UNSUPPORTED, reason, file_offset, bytes);
    sink.problem(&Problem { count: fragment.previous().is_none().into(), ..problem });
}
