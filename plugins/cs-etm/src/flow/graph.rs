//! The program as a graph, which all threads and all processes share.
//!
//! Each block is read once, then linked to its two successors. Every entry is a fact about the
//! code, so threads that race to write one write the same value, and readers need no lock.

use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use hwtrace_plugin_api::{BlockMap, Region, Step};
use rustc_hash::FxHashMap;

use super::link::{Edge, Link};
use super::node::Node;
use super::pages::RegionIndex;
use crate::isa::Waypoints;

const MIN_EDGES: usize = 1 << 13;

/// The settings of a trace unit that decide where blocks end and what edges do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GraphKind {
    pub waypoints: Waypoints,
    pub has_return_stack: bool,
}

/// A session's graphs. One lasts only while a decoder uses it, since the host may change the code
/// between one decode and the next.
#[derive(Default)]
pub struct Graphs(Mutex<FxHashMap<GraphKind, Weak<BlockGraph>>>);

impl Graphs {
    pub(super) fn get(&self, kind: GraphKind) -> Arc<BlockGraph> {
        let mut graphs = lock(&self.0);
        let slot = graphs.entry(kind).or_default();
        let graph = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&graph);
        graph
    }
}

#[derive(Default)]
pub(super) struct BlockGraph {
    /// Their addresses count from the start of their regions.
    pub nodes: BlockMap<Node>,
    /// The longest table so far.
    edges: Mutex<EdgeTable>,
    regions: Mutex<FxHashMap<u32, Arc<RegionIndex>>>,
}

impl BlockGraph {
    /// A table that has room for the edges of the block at `link`.
    pub fn edges_with(&self, link: Link, kind: GraphKind) -> EdgeTable {
        let (mut edges, needed) = (lock(&self.edges), link.0 as usize + 2);
        if edges.next.len() < needed {
            let len = needed.next_power_of_two().max(MIN_EDGES);
            let calls = if kind.has_return_stack { len / 2 } else { 0 };
            *edges =
                EdgeTable { next: grown(&edges.next, len), returns: grown(&edges.returns, calls) };
        }
        edges.clone()
    }

    pub fn index_of(&self, region: &Region<'_>) -> Arc<RegionIndex> {
        lock(&self.regions).entry(region.id).or_default().clone()
    }
}

/// A thread's handle on the edges. They are in one flat array, since following them is most of the
/// work of a decode. When that is full it is replaced by a longer copy. A thread goes on with the
/// old one until it meets a block beyond the end, and what it links meanwhile is linked again later.
#[derive(Clone, Default)]
pub(super) struct EdgeTable {
    /// An [`Edge`] for each step.
    next: Arc<[AtomicU32]>,
    /// With a return stack, the [`Link`] that each block's call returns to.
    returns: Arc<[AtomicU32]>,
}

impl EdgeTable {
    pub fn has(&self, link: Link) -> bool {
        (link.0 as usize) < self.next.len()
    }

    #[inline(always)]
    pub fn view(&self) -> Edges<'_> {
        Edges { next: &self.next, returns: &self.returns }
    }

    pub fn set(&self, step: Step, edge: Edge) {
        store(&self.next, step.0, edge.0);
    }

    pub fn set_return(&self, call: Link, link: Link) {
        store(&self.returns, call.0 / 2, link.0);
    }
}

/// An [`EdgeTable`] that fits in registers.
#[derive(Clone, Copy)]
pub(super) struct Edges<'e> {
    pub next: &'e [AtomicU32],
    returns: &'e [AtomicU32],
}

impl Edges<'_> {
    #[inline(always)]
    pub fn get(self, step: Step) -> Edge {
        Edge(load(self.next, step.0))
    }

    #[inline(always)]
    pub fn return_of(self, call: Link) -> Link {
        Link(load(self.returns, call.0 / 2))
    }
}

/// The load is relaxed, since an acquiring one is slow on Arm. A thread makes a fence before it
/// reads the node at a link, or passes the host a step.
#[inline(always)]
fn load(table: &[AtomicU32], index: u32) -> u32 {
    table.get(index as usize).map_or(Link::NONE.0, |entry| entry.load(Ordering::Relaxed))
}

/// The link may have come from a relaxed load, so the fence acquires its node for the next reader.
fn store(table: &[AtomicU32], index: u32, link: u32) {
    fence(Ordering::Acquire);
    table[index as usize].store(link, Ordering::Release);
}

fn grown(table: &[AtomicU32], len: usize) -> Arc<[AtomicU32]> {
    let old = |index: usize| table.get(index).map(|entry| entry.load(Ordering::Acquire));
    (0..len).map(|index| old(index).unwrap_or(Link::NONE.0).into()).collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
