//! The program as a graph: each block is read once, then linked to its two successors.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use hwtrace_plugin_api::{Block, Branch, Host, Region, Residence, Step};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Pc;
use super::returns::NO_RETURN;
use super::targets::Targets;
use crate::isa::{self, End, Instruction, Scan, Waypoints};

/// Past this many blocks the graph starts afresh, so that random addresses cannot fill memory.
const MAX_BLOCKS: usize = 1 << 20;
const RECENT_REGIONS: usize = 16;

/// Where a walk stands. Before a block, it is the index of the block's first [`Edge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link(u32);

const AFTER_INDIRECT: u32 = 1 << 30;

impl Link {
    /// Outside the graph. As an edge's end, it leaves the edge to the [`Walker`](super::Walker).
    pub const NONE: Link = Link(1 << 31);

    /// Past this block's indirect branch, whose target is yet to come.
    pub fn after_indirect(self) -> Link {
        Link(self.0 | AFTER_INDIRECT)
    }

    #[inline(always)]
    pub fn awaits_target(self) -> bool {
        self.0 & AFTER_INDIRECT != 0
    }

    pub fn is_block(self) -> bool {
        self.0 < AFTER_INDIRECT
    }

    #[inline(always)]
    pub fn edge(self, taken: bool) -> usize {
        self.0 as usize + usize::from(taken)
    }

    fn node(self) -> usize {
        (self.0 & !AFTER_INDIRECT) as usize / 2
    }
}

/// One way out of a block.
#[derive(Clone, Copy)]
pub struct Edge {
    pub step: Step,
    pub next: Link,
}

/// What ends a [`Node`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// A waypoint, which takes an atom.
    Waypoint { may_fall_through: bool },
    /// The region ends; the next may go on.
    Region,
    /// An opcode that no program runs.
    Invalid,
    /// The host has no instruction at the start.
    NoCode,
}

/// What the walk needs of a block only when it leaves the edges.
#[derive(Clone, Copy)]
pub struct Node {
    pub start: Pc,
    /// Of a direct branch.
    pub target: Option<Pc>,
    pub block: Block,
    pub exit: Exit,
}

impl Node {
    pub fn end(&self) -> Pc {
        Pc::new(self.block.end, self.block.isa)
    }
}

/// The blocks met so far. Processes that map the same region share them.
pub struct Blocks<'a> {
    waypoints: Waypoints,
    /// Two for each node: not taken, then taken.
    pub edges: Vec<Edge>,
    /// What each edge pushes on the return stack.
    pub returns: Vec<Pc>,
    pub targets: Targets,
    nodes: Vec<Node>,
    /// Each node, with the hash of its region and start. Whole keys would not stay in the cache.
    by_start: HashTable<(u32, Link)>,
    /// The ids of blocks that do not end at their first waypoint.
    irregular: FxHashMap<Block, u32>,
    regions: Vec<(u32, Region<'a>)>,
}

impl<'a> Blocks<'a> {
    pub fn new(waypoints: Waypoints) -> Self {
        Self {
            waypoints,
            edges: Vec::new(),
            returns: Vec::new(),
            targets: Targets::new(),
            nodes: Vec::new(),
            by_start: HashTable::new(),
            irregular: FxHashMap::default(),
            regions: Vec::new(),
        }
    }

    pub fn is_overgrown(&self) -> bool {
        self.nodes.len() + self.irregular.len() > MAX_BLOCKS
    }

    /// Makes every [`Link`] void.
    pub fn clear(&mut self) {
        *self = Self::new(self.waypoints);
    }

    /// The block that `link` stands before, or whose indirect branch it stands after.
    pub fn node(&self, link: Link) -> &Node {
        &self.nodes[link.node()]
    }

    pub fn region(&mut self, host: &mut Host<'a>, home: &Residence, address: u64) -> Region<'a> {
        let holds = |(space, region): &&(u32, Region<'a>)| {
            *space == home.space && (region.start..=region.last).contains(&address)
        };
        if let Some(&(_, region)) = self.regions.iter().rfind(holds) {
            return region;
        }
        if self.regions.len() == RECENT_REGIONS {
            self.regions.remove(0);
        }
        let region = host.region(home.context, address);
        self.regions.push((home.space, region));
        region
    }

    /// The block at an address that the trace gave, and is likely to give again.
    pub fn find_target(&mut self, host: &mut Host<'a>, home: &Residence, pc: Pc) -> Link {
        self.targets.view().get(pc, home.space).unwrap_or_else(|| {
            let link = self.find(host, home, pc);
            self.targets.insert(pc, home.space, link);
            link
        })
    }

    /// The block that starts at `pc`.
    pub fn find(&mut self, host: &mut Host<'a>, home: &Residence, pc: Pc) -> Link {
        let region = self.region(host, home, pc.address());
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

    /// The first waypoint or other exit from `pc`, within `len` bytes.
    pub fn scan(&self, region: &Region<'a>, pc: Pc, len: u64) -> Node {
        let code = code_from(region, pc.address());
        let code = &code[..len.min(code.len() as u64) as usize];
        node_of(region.id, pc, &isa::scan(code, pc.address(), pc.isa(), self.waypoints))
    }

    fn read(&mut self, host: &mut Host<'a>, region: &Region<'a>, pc: Pc) {
        let node = self.scan(region, pc, u64::MAX);
        let id = match node.exit {
            Exit::Waypoint { .. } | Exit::Region => host.define_block(&node.block),
            Exit::Invalid | Exit::NoCode => 0,
        };
        let pushed = if node.block.branch == Branch::CALL { node.end() } else { NO_RETURN };
        self.edges.extend(
            [false, true].map(|taken| Edge { step: Step::new(id, taken), next: Link::NONE }),
        );
        self.returns.extend([NO_RETURN, pushed]);
        self.nodes.push(node);
    }

    /// The id of a block that is no node.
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
    let (exit, last) = match scan.end {
        End::Waypoint(last) => {
            // Some trace units mark a branch to the next instruction as not taken.
            let next = start.address().wrapping_add(scan.bytes);
            let stays =
                last.branch == Branch::NONE || last.target.is_some_and(|to| to.address == next);
            (Exit::Waypoint { may_fall_through: scan.may_fall_through || stays }, last)
        }
        End::Invalid => (Exit::Invalid, Instruction::default()),
        End::OutOfCode if scan.instructions == 0 => (Exit::NoCode, Instruction::default()),
        End::OutOfCode => (Exit::Region, Instruction::default()),
    };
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
    Node { start, target: last.target.map(|to| Pc::new(to.address, to.isa)), block, exit }
}
