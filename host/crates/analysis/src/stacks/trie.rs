//! A trie of call paths, each with its counts.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A call path, known by its last frame and by the nodes that come before it.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable)]
pub struct PathNode {
    pub label: u32,
    /// 0 for a root, which stands for some threads.
    pub depth: u32,
    pub own: u64,
    pub calls: u64,
}

impl PathNode {
    #[inline]
    pub fn new(label: u32, depth: u32) -> Self {
        Self { label, depth, own: 0, calls: 0 }
    }

    /// Adds the counts of another node of the same path.
    #[inline]
    pub fn absorb(&mut self, other: Self) {
        self.own = self.own.saturating_add(other.own);
        self.calls += other.calls;
    }
}

/// The parent of a node that has none.
pub(super) const ROOT: u32 = u32::MAX;

/// The index has at least this many slots for each node, so that few keys collide.
const SLOTS_PER_NODE: usize = 4;
const VACANT: u32 = u32::MAX;

pub struct Trie {
    /// In the order that they were added, each with the index of its parent.
    pub nodes: Vec<(PathNode, u32)>,
    /// Node indices by parent and label, with linear probing. Each lookup waits for that of its
    /// parent, and this has one load fewer to wait for than a `HashTable` has.
    index: Vec<u32>,
}

impl Default for Trie {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Trie {
    pub fn with_capacity(nodes: usize) -> Self {
        let slots = (SLOTS_PER_NODE * nodes.max(1)).next_power_of_two();
        Self { nodes: Vec::with_capacity(nodes), index: vec![VACANT; slots] }
    }

    /// Adds a node to a trie that is never given to [`add`](Self::add). Returns its index.
    #[inline]
    pub fn push(&mut self, parent: u32, node: PathNode) -> u32 {
        self.nodes.push((node, parent));
        self.nodes.len() as u32 - 1
    }

    /// Adds a node, or its counts to the one with the same parent and label. Returns its index.
    #[inline(always)]
    pub fn add(&mut self, parent: u32, node: PathNode) -> u32 {
        let slot = self.slot_of(parent, node.label);
        let same = self.index[slot];
        match self.nodes.get_mut(same as usize) {
            Some((known, _)) => known.absorb(node),
            None => return self.insert(slot, parent, node),
        }
        same
    }

    /// The slot that has this node, or else the vacant one where it belongs.
    #[inline(always)]
    fn slot_of(&self, parent: u32, label: u32) -> usize {
        let mut slot = FxBuildHasher.hash_one((label, parent)) as usize & (self.index.len() - 1);
        while let Some((node, its_parent)) = self.nodes.get(self.index[slot] as usize)
            && (*its_parent, node.label) != (parent, label)
        {
            slot = (slot + 1) & (self.index.len() - 1);
        }
        slot
    }

    #[inline]
    fn insert(&mut self, slot: usize, parent: u32, node: PathNode) -> u32 {
        let new = self.push(parent, node);
        self.index[slot] = new;
        if SLOTS_PER_NODE * self.nodes.len() > self.index.len() {
            self.grow();
        }
        new
    }

    #[cold]
    fn grow(&mut self) {
        self.index = vec![VACANT; (SLOTS_PER_NODE * self.nodes.len()).next_power_of_two()];
        for (index, &(node, parent)) in (0..).zip(&self.nodes) {
            let slot = self.slot_of(parent, node.label);
            self.index[slot] = index;
        }
    }

    /// The nodes, each just before its descendants, with siblings in order of label.
    pub fn sorted(self) -> Vec<PathNode> {
        self.sorted_by(|label| label)
    }

    /// As [`sorted`](Self::sorted), in the order of the labels' keys.
    pub fn sorted_by<K: Ord>(self, key: impl Fn(u32) -> K) -> Vec<PathNode> {
        let Self { nodes, .. } = self;
        // The roots are the children of one more node, past the last.
        let parent = |index: usize| nodes.len().min(nodes[index].1 as usize);
        let mut sizes = vec![1_u32; nodes.len() + 1];
        (0..nodes.len()).rev().for_each(|index| sizes[parent(index)] += sizes[index]);

        // First each node's place is counted from its parent, and then from the start.
        let mut order =
            Vec::from_iter(nodes.iter().zip(0_u32..).map(|((it, _), at)| (it.label, at)));
        order.sort_unstable_by_key(|&(label, _)| key(label));
        let (mut places, mut filled) = (vec![0; sizes.len()], vec![1; sizes.len()]);
        for (_, index) in order {
            let (index, filled) = (index as usize, &mut filled[parent(index as usize)]);
            places[index] = *filled;
            *filled += sizes[index];
        }
        let mut sorted = Vec::from_iter(nodes.iter().map(|&(node, _)| node));
        for (index, &(node, _)) in nodes.iter().enumerate() {
            places[index] += places[parent(index)];
            sorted[places[index] as usize - 1] = node;
        }
        sorted
    }
}
