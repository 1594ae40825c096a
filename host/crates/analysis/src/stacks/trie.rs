//! A trie of call paths, each with its counts.

use std::hash::BuildHasher;

use hashbrown::hash_table::{Entry, HashTable};
use rustc_hash::FxBuildHasher;

/// The parent of a node that has none.
pub(super) const ROOT: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub parent: u32,
    pub label: u32,
    pub own: u64,
    pub calls: u64,
    /// The most weight that its path can have lost to a caller before this node was made.
    pub max_error: u64,
    /// The node that was entered next, after this one was last entered and after it was last left.
    pub successors: [u32; 2],
}

impl Node {
    pub fn new(parent: u32, label: u32, own: u64) -> Self {
        Self { parent, label, own, calls: 0, max_error: 0, successors: [0; 2] }
    }

    /// Adds the counts of another node of the same path.
    pub fn absorb(&mut self, other: &Self) {
        self.own = self.own.saturating_add(other.own);
        self.calls += other.calls;
        self.max_error = self.max_error.min(other.max_error);
    }

    fn hash(&self) -> u64 {
        FxBuildHasher.hash_one((self.parent, self.label))
    }
}

#[derive(Default)]
pub(super) struct Trie {
    /// In the order that they were added.
    pub nodes: Vec<Node>,
    /// Node indices by parent and label. The keys stay in the nodes, to keep the table small.
    index: HashTable<u32>,
}

impl Trie {
    /// Adds a node that [`add`](Self::add) will not find until it is [linked](Self::link).
    pub fn push(&mut self, node: Node) -> u32 {
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    /// Adds a node, or its counts to the one with the same parent and label. Returns its index.
    pub fn add(&mut self, node: Node) -> u32 {
        let new = self.nodes.len() as u32;
        let place = self.absorb_or_index(&node, new);
        if place == new {
            self.nodes.push(node);
        }
        place
    }

    /// Adds a node's counts to the one with the same parent and label, and returns that one's
    /// index. If there is none, it returns `new`, where the caller must then put the node.
    #[inline]
    pub fn absorb_or_index(&mut self, node: &Node, new: u32) -> u32 {
        let at = |place: &u32| &self.nodes[*place as usize];
        let is_same =
            |place: &u32| (at(place).parent, at(place).label) == (node.parent, node.label);
        match self.index.entry(node.hash(), is_same, |place| at(place).hash()) {
            Entry::Vacant(entry) => *entry.insert(new).get(),
            Entry::Occupied(entry) => {
                self.nodes[*entry.get() as usize].absorb(node);
                *entry.get()
            }
        }
    }

    /// Gives a node that was only pushed its parent and label, which no other node may have.
    pub fn link(&mut self, place: u32, parent: u32, label: u32) {
        let node = Node { parent, label, ..self.nodes[place as usize] };
        self.nodes[place as usize] = node;
        self.absorb_or_index(&node, place);
    }

    /// Empties the index, so that the nodes can be moved.
    pub fn clear_index(&mut self) {
        self.index.clear();
    }

    /// Moves roots and linked nodes to the front, newest first, which puts every node after its
    /// parent. Returns each node's old index, which its children still refer to.
    pub fn put_parents_first(&mut self) -> Vec<u32> {
        self.clear_index();
        let places = 0..self.nodes.len() as u32;
        let (mut order, others): (Vec<_>, Vec<_>) =
            places.partition(|&place| self.nodes[place as usize].parent > place);
        order.reverse();
        let early = Vec::from_iter(order.iter().map(|&place| self.nodes[place as usize]));
        for (to, &from) in (early.len()..self.nodes.len()).zip(&others).rev() {
            self.nodes[to] = self.nodes[from as usize];
        }
        self.nodes[..early.len()].copy_from_slice(&early);
        order.extend(others);
        order
    }

    /// The weight of each node with its descendants, which must come after it.
    pub fn totals(&self) -> Vec<u64> {
        let mut totals = Vec::from_iter(self.nodes.iter().map(|node| node.own));
        for (place, node) in self.nodes.iter().enumerate().rev() {
            let total = totals[place];
            if let Some(parent) = totals.get_mut(node.parent as usize) {
                *parent = parent.saturating_add(total);
            }
        }
        totals
    }
}
