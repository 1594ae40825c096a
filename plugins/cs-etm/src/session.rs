//! A CoreSight trace as the host sees it: sources, units of work, and a decoder for them.

use std::ops::Range;
use std::rc::Rc;

use hwtrace_plugin_api::{
    Chunk, Decoder, Description, Host, NO_ID, NO_TIME, PacketWriter, Plan, Position, Problem,
    ProblemKind, Product, Request, Result, Session, Sink, Unit,
};

use crate::config::{SoftwareProtocol, UnitConfig};
use crate::decoders::flow_protocol;
use crate::describe::describe;
use crate::flow::{Graphs, Walker, WorkerState};
use crate::flow_decoder::FlowDecoder;
use crate::frames::{FIRST_RESERVED_ID, TraceIdSet};
use crate::lister::PacketLister;
use crate::listing::Listing;
use crate::snapshot::Space;
use crate::software::{RecordWriter, SoftwareLister, read_source};
use crate::stream::{Fragment, SourceStream, StreamReader, WindowCache, Windowing};
use crate::topology::{ThreadIdSource, Topology, TraceBuffer, TraceSource};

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

    /// The sources of `buffer` that give `product`, each with whether it is software trace.
    fn sources_for(
        &self,
        buffer: &TraceBuffer,
        product: Product,
    ) -> impl Iterator<Item = (u32, bool)> {
        let Topology { sources, units, .. } = &self.topology;
        let with_kind =
            |source| (source, units[sources[source as usize].unit].config.is_software());
        buffer.sources.clone().map(with_kind).filter(move |&(_, is_software)| {
            product == Product::PACKETS || is_software == (product == Product::RECORDS)
        })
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
            let mut cut = Vec::new();
            for (source, is_software) in self.sources_for(buffer, request.product) {
                if !is_software {
                    cut.push(source);
                } else if let Some(whole) = work_unit(buffer.parts(0..buffer.len()), self.chunks) {
                    plan.unit(&Unit { source, ..whole });
                }
            }
            let cut: Rc<[u32]> = cut.into();
            for window in 0..windowing.windows() {
                let Some(unit) = work_unit(windowing.parts(window), self.chunks) else { continue };
                time = time.max(self.chunks[unit.start.chunk as usize].time);
                windows.push((time, Unit { tag: window, ..unit }, Rc::clone(&cut)));
            }
        }
        // The work units of one window are planned together, so that the window stays in the cache
        // and is deformatted only once.
        windows.sort_by_key(|&(time, ..)| time);
        for (_, unit, sources) in windows {
            sources.iter().for_each(|&source| plan.unit(&Unit { source, ..unit }));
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
            Product::RECORDS => ProductState::Records,
            _ => return Err("a CoreSight trace has only flow, records and packets".into()),
        };
        Ok(Box::new(UnitDecoder {
            session: self,
            request,
            reader: StreamReader::default(),
            product,
        }))
    }
}

/// The work unit for some parts of a buffer. Its bounds must lie in one queue, so they stop at the
/// first chunk from another queue. The decoder goes by the tag alone, which is the unit's window.
fn work_unit(
    mut parts: impl Iterator<Item = (usize, Range<usize>)>,
    chunks: &[Chunk<'_>],
) -> Option<Unit> {
    let position =
        |chunk: usize, offset: usize| Position { chunk: chunk as u64, offset: offset as u64 };
    let (first, range) = parts.next()?;
    let (start, mut end) = (position(first, range.start), position(first, range.end));
    for (chunk, range) in parts {
        if chunks[chunk].queue != chunks[first].queue {
            break;
        }
        end = position(chunk, range.end);
    }
    Some(Unit { start, end, source: 0, tag: 0 })
}

/// The state that a decoding thread keeps for the product that the host asked for.
enum ProductState<'a> {
    Flow(WorkerState<'a>),
    Packets(PacketWriter),
    Records,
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
        let own_windows = match topology.units[source.unit].config {
            UnitConfig::Software(protocol) => {
                self.decode_software(protocol, stream, unit, sink);
                0..windowing.windows()
            }
            _ => {
                stream.fragments(unit.tag).for_each(|it| self.decode_fragment(source, &it, sink));
                unit.tag..unit.tag + 1
            }
        };
        let first = self.session.sources_for(buffer, self.request.product).next();
        if buffer.framing.is_some() && first.is_some_and(|(first, _)| first == unit.source) {
            own_windows.for_each(|window| report_unknown_ids(topology, stream, window, sink));
        }
        Ok(())
    }
}

impl<'a> UnitDecoder<'a> {
    /// Decodes all of an STM's or an ITM's `stream`. Only an import has one, so it is in one chunk.
    fn decode_software(
        &mut self,
        protocol: SoftwareProtocol,
        stream: SourceStream<'a>,
        unit: &Unit,
        sink: &mut Sink<'_>,
    ) {
        let (topology, chunk) = (&self.session.topology, unit.start.chunk as usize);
        let fragments = (0..stream.windowing.windows()).flat_map(move |it| stream.fragments(it));
        if let ProductState::Packets(writer) = &mut self.product {
            let listing = Listing::new(writer, sink, chunk, self.request.batch_len as usize);
            return read_source(protocol, fragments, &mut SoftwareLister::new(listing));
        }
        let tid = match topology.units[topology.sources[unit.source as usize].unit].threads {
            ThreadIdSource::BySpace(threads) => threads.tid(Space::El1Secure),
            _ => NO_ID,
        };
        read_source(protocol, fragments, &mut RecordWriter::new(&self.request, sink, chunk, tid));
    }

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
        if let UnitConfig::Undecoded { reason, .. } = &unit.config {
            return sink.problem(&undecoded(fragment, reason));
        }
        let Some(protocol) = flow_protocol(&unit.config) else { return };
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
            ProductState::Records => {}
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
    let reason = if let [only] = sources
        && let UnitConfig::Undecoded { reason, .. } = &topology.units[only.unit].config
    {
        reason
    } else {
        topology.unknown_ids.unwrap_or("trace IDs of no known source")
    };
    let unknown_ids =
        TraceIdSet(first.windows.summary(&first.windowing, window).stream_ids & !known);
    for stream_id in unknown_ids.filter(|&id| id < FIRST_RESERVED_ID) {
        for fragment in (SourceStream { stream_id, ..first }).fragments(window) {
            // A counted problem would be a gap in the first source's flow, which has none here.
            sink.problem(&Problem { count: 0, ..undecoded(&fragment, reason) });
        }
    }
}

fn undecoded<'r>(fragment: &Fragment<'_>, reason: &'r str) -> Problem<'r> {
    let (file_offset, bytes) = (fragment.file_offset(), fragment.bytes().len() as u64);
    let problem = Problem::new(ProblemKind::UNSUPPORTED, reason, file_offset, bytes);
    Problem { count: fragment.previous().is_none().into(), ..problem }
}
