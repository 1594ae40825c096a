//! A CoreSight trace as the host sees it: its sources, and how it splits into work units.

use std::ops::Range;
use std::rc::Rc;

use hwtrace_plugin_api::{
    Chunk, Decoder, Description, Host, NO_TIME, Plan, Position, Request, Result, Session, Unit,
};

use crate::describe::describe;
use crate::flow::Graphs;
use crate::stream::{StreamReader, WindowCache, Windowing};
use crate::topology::Topology;
use crate::unit_decoder::{ProductState, UnitDecoder};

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
            let mut cut = Vec::new();
            for (source, is_software) in self.topology.sources_for(buffer, request.product) {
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
        let Self { topology, chunks, windows, graphs } = self;
        let product = ProductState::new(&request, host, graphs)?;
        Ok(Box::new(UnitDecoder {
            topology,
            chunks,
            windows,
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
