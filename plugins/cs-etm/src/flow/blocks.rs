//! One thread's access to the block graph: it reads code into the graph, and gives its blocks their
//! run-time addresses.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use hwtrace_plugin_api::{Block, Branch, Host, Region, Residence, Step};
use rustc_hash::FxHashMap;

use super::graph::{BlockGraph, EdgeTable, GraphKind, Graphs};
use super::link::{Edge, Link};
use super::node::Node;
use super::pages::{PageCache, RegionIndex};
use super::pc::Pc;

const RECENT_REGIONS: usize = 16;
/// Past this many entries a thread empties a map, so that its memory does not follow the trace.
const MAX_CACHED: usize = 1 << 12;

/// A block in one address space, which gives it a run-time address.
#[derive(Clone, Copy)]
pub struct PlacedLink {
    pub link: Link,
    pub space: u32,
}

impl PlacedLink {
    pub const NONE: Self = Self { link: Link::NONE, space: 0 };
}

pub struct BlockReader<'a> {
    pub kind: GraphKind,
    /// Whether the host wants the addresses of blocks relative to their regions.
    is_relative: bool,
    graph: Arc<BlockGraph>,
    pub(super) edges: EdgeTable,
    pub(super) pages: PageCache,
    recent: Vec<(u32, Region<'a>, Arc<RegionIndex>)>,
    /// Where each address space has each region, for every link that this thread may hold.
    starts: FxHashMap<(u32, u32), u64>,
    /// The host's ids for blocks that do not end at their first waypoint, and so are not nodes.
    irregular: FxHashMap<Block, u32>,
}

impl<'a> BlockReader<'a> {
    pub fn new(graphs: &Graphs, kind: GraphKind, is_relative: bool) -> Self {
        let (edges, recent, starts, irregular) = Default::default();
        let (graph, pages) = (graphs.get(kind), PageCache::new());
        Self { kind, is_relative, graph, edges, pages, recent, starts, irregular }
    }

    /// Forgets old address spaces if there are many. The caller must hold no [`Link`].
    pub fn limit_memory(&mut self) {
        if self.starts.len() > MAX_CACHED {
            self.starts.clear();
            self.recent.clear();
            self.pages = PageCache::new();
        }
    }

    /// The block at a link, with its run-time addresses.
    pub fn node(&self, PlacedLink { link, space }: PlacedLink) -> Node {
        fence(Ordering::Acquire);
        let node = self.graph.nodes.get(link.0 / 2).expect("a link is stored after its node");
        node.moved_by(self.starts[&(space, node.block.region)])
    }

    pub fn region(&mut self, host: &mut Host<'a>, at: &Residence, address: u64) -> Region<'a> {
        let place = self.recent_place(host, at, address);
        self.recent[place].1
    }

    fn recent_place(&mut self, host: &mut Host<'a>, at: &Residence, address: u64) -> usize {
        let holds = |(space, region, _): &(u32, Region<'a>, _)| {
            *space == at.space && (region.start..=region.last).contains(&address)
        };
        self.recent.iter().rposition(holds).unwrap_or_else(|| {
            if self.recent.len() == RECENT_REGIONS {
                self.recent.remove(0);
            }
            let region = host.region(at.context, address);
            self.starts.insert((at.space, region.id), region.start);
            self.recent.push((at.space, region, self.graph.index_of(&region)));
            self.recent.len() - 1
        })
    }

    /// The block that starts at `pc`; [`Link::NONE`] if the code there cannot run.
    #[inline(always)]
    pub fn find(&mut self, host: &mut Host<'a>, at: &Residence, pc: Pc) -> Link {
        match self.pages.get(pc, at.space) {
            Link::NONE => self.find_uncached(host, at, pc),
            link => link,
        }
    }

    #[cold]
    fn find_uncached(&mut self, host: &mut Host<'a>, at: &Residence, pc: Pc) -> Link {
        let place = self.recent_place(host, at, pc.address());
        let (_, region, index) = &self.recent[place];
        if region.code.is_empty() {
            return Link::NONE;
        }
        let page = index.page(region, pc);
        self.pages.insert(pc, at.space, page);
        if page.get(pc) == Link::NONE {
            let node = Node::scan(region, pc, u64::MAX, self.kind.waypoints);
            if !node.can_run() {
                return Link::NONE;
            }
            let relative = node.moved_by(region.start.wrapping_neg());
            let id =
                host.define_block(if self.is_relative { &relative.block } else { &node.block });
            let new = || Node { link: Link::of(Step::new(id, false)), ..relative };
            page.set(pc, self.graph.nodes.get_or_init(id, new).link);
        }
        page.get(pc)
    }

    /// Reads the block at `pc`, up to its first waypoint but no further than `len` bytes.
    pub fn scan(&mut self, host: &mut Host<'a>, at: &Residence, pc: Pc, len: u64) -> Node {
        Node::scan(&self.region(host, at, pc.address()), pc, len, self.kind.waypoints)
    }

    /// Works out where `step` leads, and links the edge if it leads there in every process. The
    /// result has no link if the block cannot take that atom, or its successor cannot run.
    #[cold]
    pub fn link(&mut self, host: &mut Host<'a>, at: &Residence, step: Step) -> Edge {
        let node = self.node(PlacedLink { link: Link::of(step), space: at.space });
        if !node.takes_atom(step.taken()) {
            return Edge::UNLINKED;
        }
        let pushes =
            self.kind.has_return_stack && step.taken() && node.block.branch == Branch::CALL;
        let successor = node.successor(step.taken());
        let next = successor.map_or(Link::INDIRECT, |pc| self.find(host, at, pc));
        let edge = Edge::new(next, pushes);
        if successor.is_none_or(|pc| next != Link::NONE && self.is_beside(host, at, &node, pc)) {
            self.edges_with(node.link).set(step, edge);
        }
        edge
    }

    /// Where the call at the end of a block returns to. It also links that, for the next time.
    pub fn return_address(&mut self, host: &mut Host<'a>, at: &Residence, call: PlacedLink) -> Pc {
        let node = self.node(call);
        if call.space == at.space && self.is_beside(host, at, &node, node.end()) {
            let link = self.find(host, at, node.end());
            self.edges_with(call.link).set_return(call.link, link);
        }
        node.end()
    }

    /// Whether `pc` is in the region of `node`. Processes that share a region may have different
    /// code outside it.
    fn is_beside(&mut self, host: &mut Host<'a>, at: &Residence, node: &Node, pc: Pc) -> bool {
        self.region(host, at, pc.address()).id == node.block.region
    }

    /// The edges, with room for those of the block at `link`.
    pub(super) fn edges_with(&mut self, link: Link) -> &EdgeTable {
        if !self.edges.has(link) {
            self.edges = self.graph.edges_with(link, self.kind);
        }
        &self.edges
    }

    /// The host's id for a block that is not a node of the graph.
    pub fn define(&mut self, host: &mut Host<'a>, at: &Residence, block: &Block) -> u32 {
        let origin = if self.is_relative { self.starts[&(at.space, block.region)] } else { 0 };
        let block = block.moved_by(origin.wrapping_neg());
        if self.irregular.len() == MAX_CACHED {
            self.irregular.clear();
        }
        *self.irregular.entry(block).or_insert_with(|| host.define_block(&block))
    }
}
