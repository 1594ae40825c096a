//! Decodes one work unit, by passing its bytes to the decoder of the product that was asked for.

use hwtrace_plugin_api::{
    Chunk, Decoder, Host, NO_ID, NO_TIME, PacketWriter, Problem, ProblemKind, Product, Request,
    Result, Sink, Unit,
};

use crate::config::{SoftwareProtocol, UnitConfig};
use crate::decoders::flow_protocol;
use crate::flow::{Graphs, Walker, WorkerState};
use crate::flow_decoder::FlowDecoder;
use crate::frames::{FIRST_RESERVED_ID, TraceIdSet};
use crate::lister::PacketLister;
use crate::listing::Listing;
use crate::snapshot::Space;
use crate::software::{RecordWriter, SoftwareLister, read_source};
use crate::stream::{Fragment, SourceStream, StreamReader, WindowCache, Windowing};
use crate::topology::{ThreadIdSource, Topology, TraceSource};

/// The state that a decoding thread keeps for the product that the host asked for.
pub enum ProductState<'a> {
    Flow(WorkerState<'a>),
    Packets(PacketWriter),
    Records,
}

impl<'a> ProductState<'a> {
    pub fn new(request: &Request<'_>, host: Host<'a>, graphs: &'a Graphs) -> Result<Self> {
        Ok(match request.product {
            Product::FLOW | Product::RELATIVE_FLOW => {
                Self::Flow(WorkerState::new(request, host, graphs))
            }
            Product::PACKETS => Self::Packets(PacketWriter::default()),
            Product::RECORDS => Self::Records,
            _ => return Err("a CoreSight trace has only flow, records and packets".into()),
        })
    }
}

pub struct UnitDecoder<'a> {
    pub topology: &'a Topology,
    pub chunks: &'a [Chunk<'a>],
    pub windows: &'a WindowCache,
    pub request: Request<'a>,
    pub reader: StreamReader,
    pub product: ProductState<'a>,
}

impl Decoder for UnitDecoder<'_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        let Self { topology, chunks, windows, .. } = *self;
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
        // Bytes of no source are reported once, by the buffer's first source.
        let first = topology.sources_for(buffer, self.request.product).next();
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
        let (topology, chunk) = (self.topology, unit.start.chunk as usize);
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
        let chunk = &self.chunks[fragment.chunk()];
        if chunk.time != NO_TIME && chunk.time < self.request.from {
            return;
        }
        let unit = self.topology.unit(source, chunk);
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
        topology.unknown_ids.unwrap_or(
            "trace IDs of no known source; record while nothing else writes to the same sink",
        )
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
