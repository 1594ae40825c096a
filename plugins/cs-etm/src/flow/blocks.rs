//! The program as a graph: each block is read once, then linked to its two successors.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use hwtrace_plugin_api::{Block, Branch, Host, Region, Residence, Step};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::link::Link;
use super::pc::Pc;
use super::returns::NO_RETURN;
use super::targets::TargetCache;
use crate::isa::{self, Scan, StopReason, Waypoints};

/// Past this many blocks the graph is cleared, so that a damaged trace cannot fill memory.
const MAX_BLOCKS: usize = 1 << 20;
const RECENT_REGIONS: usize = 16;

/// One outcome of a block's waypoint: the step to report, and the position that follows.
#[derive(Clone, Copy)]
pub struct Edge {
    pub step: Step,
    pub next: Link,
}

/// The details of a block. They are kept apart from its edges because the fast path never reads
/// them.
#[derive(Clone, Copy)]
pub struct Node {
    pub start: Pc,
    /// The target, if the block ends in a direct branch.
    pub target: Option<Pc>,
    pub block: Block,
    pub stop: StopReason,
}

impl Node {
    pub fn end(&self) -> Pc {
        Pc::new(self.block.end, self.block.isa)
    }
}

/// The blocks read so far. Processes that map the same region share its blocks.
pub struct BlockGraph<'a> {
    waypoints: Waypoints,
    /// Two for each node: not taken, then taken.
    pub edges: Vec<Edge>,
    /// The address that each edge pushes on the return stack, or [`NO_RETURN`].
    pub returns: Vec<Pc>,
    pub targets: TargetCache,
    nodes: Vec<Node>,
    /// Finds a node by its region and start address. Entries hold only a 32-bit hash of that key,
    /// so that the table stays in the CPU's cache.
    by_start: HashTable<(u32, Link)>,
    /// The host's ids for blocks that do not end at their first waypoint, and so are not nodes.
    irregular: FxHashMap<Block, u32>,
    regions: Vec<(u32, Region<'a>)>,
}

impl<'a> BlockGraph<'a> {
    pub fn new(waypoints: Waypoints) -> Self {
        Self {
            waypoints,
            edges: Vec::new(),
            returns: Vec::new(),
            targets: TargetCache::new(),
            nodes: Vec::new(),
            by_start: HashTable::new(),
            irregular: FxHashMap::default(),
            regions: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.nodes.len() + self.irregular.len() > MAX_BLOCKS
    }

    /// Empties the graph, which invalidates every [`Link`].
    pub fn clear(&mut self) {
        *self = Self::new(self.waypoints);
    }

    /// The block that starts at `link`, or whose indirect branch `link` comes after.
    pub fn node(&self, link: Link) -> &Node {
        &self.nodes[link.node()]
    }

    pub fn region(
        &mut self,
        host: &mut Host<'a>,
        residence: &Residence,
        address: u64,
    ) -> Region<'a> {
        let holds = |(space, region): &&(u32, Region<'a>)| {
            *space == residence.space && (region.start..=region.last).contains(&address)
        };
        if let Some(&(_, region)) = self.regions.iter().rfind(holds) {
            return region;
        }
        if self.regions.len() == RECENT_REGIONS {
            self.regions.remove(0);
        }
        let region = host.region(residence.context, address);
        self.regions.push((residence.space, region));
        region
    }

    /// Like [`Self::find`], with a cache, for addresses that the trace gives and is likely to
    /// repeat.
    pub fn find_target(&mut self, host: &mut Host<'a>, residence: &Residence, pc: Pc) -> Link {
        self.targets.view().get(pc, residence.space).unwrap_or_else(|| {
            let link = self.find(host, residence, pc);
            self.targets.insert(pc, residence.space, link);
            link
        })
    }

    /// The block that starts at `pc`.
    pub fn find(&mut self, host: &mut Host<'a>, residence: &Residence, pc: Pc) -> Link {
        let region = self.region(host, residence, pc.address());
        let hash = FxBuildHasher.hash_one((region.id, pc)) as u32;
        let is_wanted = |node: &Node| node.start == pc && node.block.region == region.id;
        let entry = self.by_start.entry(
            FxBuildHasher.hash_one(hash),
            |&(_, link)| is_wanted(&self.nodes[link.node()]),
            |&(hash, _)| FxBuildHasher.hash_one(hash),
        );
        let link = Link(self.edges.len() as u32);
        match entry {
            Entry::Occupied(known) => return known.get().1,
            Entry::Vacant(new) => new.insert((hash, link)),
        };
        self.read(host, &region, pc);
        link
    }

    /// Reads the block at `pc`, up to its first waypoint but no further than `len` bytes.
    pub fn scan(&self, region: &Region<'a>, pc: Pc, len: u64) -> Node {
        let code = code_from(region, pc.address());
        let code = &code[..len.min(code.len() as u64) as usize];
        node_of(region.id, pc, &isa::scan(code, pc.address(), pc.isa(), self.waypoints))
    }

    fn read(&mut self, host: &mut Host<'a>, region: &Region<'a>, pc: Pc) {
        let node = self.scan(region, pc, u64::MAX);
        let id = match node.stop {
            StopReason::Waypoint { .. } | StopReason::EndOfCode => host.define_block(&node.block),
            StopReason::InvalidOpcode | StopReason::NoCode => 0,
        };
        let pushed = if node.block.branch == Branch::CALL { node.end() } else { NO_RETURN };
        self.edges.extend(
            [false, true].map(|taken| Edge { step: Step::new(id, taken), next: Link::NONE }),
        );
        self.returns.extend([NO_RETURN, pushed]);
        self.nodes.push(node);
    }

    /// The host's id for a block that is not a node of the graph.
    pub fn define(&mut self, host: &mut Host<'a>, block: &Block) -> u32 {
        *self.irregular.entry(*block).or_insert_with(|| host.define_block(block))
    }
}

/// The bytes from `address` to the end of its region.
pub fn code_from<'a>(region: &Region<'a>, address: u64) -> &'a [u8] {
    let offset = usize::try_from(address.wrapping_sub(region.start)).ok();
    offset.and_then(|offset| region.code.as_slice().get(offset..)).unwrap_or_default()
}

fn node_of(region: u32, start: Pc, scan: &Scan) -> Node {
    let last = &scan.waypoint;
    let block = Block {
        start: start.address(),
        end: start.address().wrapping_add(scan.bytes),
        target: last.target.map_or(0, |target| target.address),
        region,
        instructions: scan.instructions,
        last_size: scan.last_size,
        isa: start.isa(),
        branch: last.branch,
        flags: last.block_flags(),
    };
    Node {
        start,
        target: last.target.map(|to| Pc::new(to.address, to.isa)),
        block,
        stop: scan.stop,
    }
}
