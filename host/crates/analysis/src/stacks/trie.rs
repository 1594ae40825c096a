//! A trie of call paths, each with its counts.

use std::hash::BuildHasher;

use hashbrown::HashTable;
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

#[derive(Default)]
pub struct Trie {
    /// In the order that they were added, each with the index of its parent.
    pub nodes: Vec<(PathNode, u32)>,
    /// Node indices by parent and label. The keys stay in the nodes, to keep the table small.
    index: HashTable<u32>,
}

impl Trie {
    pub fn with_capacity(nodes: usize) -> Self {
        Self { nodes: Vec::with_capacity(nodes), index: HashTable::with_capacity(nodes) }
    }

    /// Adds a node that [`add`](Self::add) will not find. Returns its index.
    #[inline]
    pub fn push(&mut self, parent: u32, node: PathNode) -> u32 {
        self.nodes.push((node, parent));
        self.nodes.len() as u32 - 1
    }

    /// Adds a node, or its counts to the one with the same parent and label. Returns its index.
    #[inline(always)]
    pub fn add(&mut self, parent: u32, node: PathNode) -> u32 {
        let Self { nodes, index } = self;
        let key =
            |(node, parent): &(PathNode, u32)| u64::from(*parent) << 32 | u64::from(node.label);
        let wanted = key(&(node, parent));
        let hash = FxBuildHasher.hash_one(wanted);
        if let Some(&same) = index.find(hash, |&it| key(&nodes[it as usize]) == wanted) {
            nodes[same as usize].0.absorb(node);
            return same;
        }
        index.insert_unique(hash, nodes.len() as u32, |&it| {
            FxBuildHasher.hash_one(key(&nodes[it as usize]))
        });
        self.push(parent, node)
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
