//! A CoreSight trace as the host sees it: sources, units of work, and a decoder for them.

use hwtrace_plugin_api::{
    Chunk, Decoder, Description, Host, NO_TIME, PacketWriter, Plan, Position, Problem, ProblemKind,
    Product, Request, Result, Session, Sink, Unit,
};

use crate::describe::describe;
use crate::flow::{Walker, Workspace};
use crate::follower::Follower;
use crate::frames::Ids;
use crate::listing::{Lister, Listing};
use crate::stream::{Grid, Lane, Piece, Reel, Windows};
use crate::topology::{Source, Topology};

/// Trace IDs from here on are reserved for triggers and flushes.
const FIRST_RESERVED_ID: u8 = 0x70;

pub struct CoreSight<'a> {
    topology: Topology,
    chunks: &'a [Chunk<'a>],
    windows: Windows,
}

impl<'a> CoreSight<'a> {
    pub fn new(topology: Topology, chunks: &'a [Chunk<'a>]) -> Self {
        Self { topology, chunks, windows: Windows::default() }
    }
}

impl Session for CoreSight<'_> {
    fn describe(&self, description: &mut Description<'_>) {
        describe(&self.topology, description);
    }

    fn plan(&self, request: &Request<'_>, plan: &mut Plan<'_>) -> Result<()> {
        let mut windows = Vec::new();
        for buffer in &self.topology.buffers {
            let (grid, mut time) = (Grid::new(buffer, self.chunks, request.unit_bytes), NO_TIME);
            for unit in (0..grid.windows()).filter_map(|window| unit_of(&grid, window)) {
                time = time.max(self.chunks[unit.start.chunk as usize].time);
                windows.push((time, unit, &buffer.sources));
            }
        }
        // A window's sources come together, so that it is deformatted once.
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
        let maker = match request.product {
            Product::FLOW => Maker::Flow(Workspace::new(&request, host)),
            Product::PACKETS => Maker::Packets(PacketWriter::default()),
            _ => return Err("a CoreSight trace has instruction flow, not records".into()),
        };
        Ok(Box::new(UnitDecoder { session: self, request, reel: Reel::default(), maker }))
    }
}

/// The tag names the window. The bounds cover it as far as its chunks are neighbours in a queue.
fn unit_of(grid: &Grid<'_>, window: u32) -> Option<Unit> {
    let position =
        |chunk: usize, offset: usize| Position { chunk: chunk as u64, offset: offset as u64 };
    let mut parts = grid.parts(window);
    let (first, range) = parts.next()?;
    let (start, mut end) = (position(first, range.start), position(first, range.end));
    for (chunk, range) in parts {
        if grid.chunks[chunk].queue != grid.chunks[first].queue {
            break;
        }
        end = position(chunk, range.end);
    }
    Some(Unit { start, end, source: 0, tag: window })
}

enum Maker<'a> {
    Flow(Workspace<'a>),
    Packets(PacketWriter),
}

struct UnitDecoder<'a> {
    session: &'a CoreSight<'a>,
    request: Request<'a>,
    reel: Reel,
    maker: Maker<'a>,
}

impl Decoder for UnitDecoder<'_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        let CoreSight { topology, chunks, windows } = self.session;
        let source = &topology.sources[unit.source as usize];
        let buffer = &topology.buffers[source.buffer];
        let grid = Grid::new(buffer, chunks, self.request.unit_bytes);
        let lane = Lane { windows, grid, lane: source.lane };
        for piece in lane.pieces(unit.tag) {
            self.play(source, &piece, sink);
        }
        if buffer.framing.is_some() && unit.source == buffer.sources.start {
            report_strays(topology, lane, unit.tag, sink);
        }
        Ok(())
    }
}

impl<'a> UnitDecoder<'a> {
    fn play(&mut self, source: &Source, piece: &Piece<'a>, sink: &mut Sink<'_>) {
        let chunk = &self.session.chunks[piece.chunk()];
        if chunk.time != NO_TIME && chunk.time < self.request.from {
            return;
        }
        let unit = self.session.topology.unit(source, chunk);
        let protocol = match unit.config.decoder() {
            Ok(protocol) => protocol,
            Err(reason) => return report_undecoded(piece, reason, sink),
        };
        let zeros = protocol.alignment().zeros;
        match &mut self.maker {
            Maker::Flow(workspace) => {
                let walker = Walker::new(workspace, sink, unit, chunk, piece.chunk());
                self.reel.play(piece, zeros, &mut Follower::new(protocol, walker, chunk));
            }
            Maker::Packets(writer) => {
                let batch_len = self.request.batch_len as usize;
                let listing = Listing::new(writer, sink, piece.chunk(), batch_len);
                self.reel.play(piece, zeros, &mut Lister::new(protocol, listing));
            }
        }
    }
}

/// Reports the bytes in a window of frames that belong to none of the buffer's sources.
fn report_strays(topology: &Topology, first: Lane<'_>, window: u32, sink: &mut Sink<'_>) {
    let sources = &first.grid.buffer.sources;
    let sources = &topology.sources[sources.start as usize..sources.end as usize];
    let known = sources.iter().fold(0, |lanes, source| lanes | 1 << source.lane);
    // Where no source decodes, that is what the user needs to hear.
    let reason = match sources {
        [only] if let Err(reason) = topology.units[only.unit].config.decoder() => reason,
        _ => "trace IDs of no known source",
    };
    let strays = Ids(first.windows.outline(&first.grid, window).lanes & !known);
    for lane in strays.filter(|&id| id < FIRST_RESERVED_ID) {
        for piece in (Lane { lane, ..first }).pieces(window) {
            report_undecoded(&piece, reason, sink);
        }
    }
}

fn report_undecoded(piece: &Piece<'_>, reason: &str, sink: &mut Sink<'_>) {
    let (file_offset, bytes) = (piece.file_offset(), piece.bytes().len() as u64);
    let problem = Problem::new(ProblemKind::UNSUPPORTED, reason, file_offset, bytes);
    sink.problem(&Problem { count: piece.previous().is_none().into(), ..problem });
}
