//! Paths of labels, each with its counts.

use rustc_hash::FxHashMap;

/// The parent of a node that has none.
pub(super) const ROOT: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub parent: u32,
    pub label: u32,
    pub own: u64,
    pub calls: u64,
    /// The most weight that its path can have lost to a caller before this node was made.
    pub missed: u64,
    /// The node that was entered next, the last time that this one was entered and was left.
    pub followers: [u32; 2],
}

impl Node {
    pub fn new(parent: u32, label: u32, own: u64) -> Self {
        Self { parent, label, own, calls: 0, missed: 0, followers: [0; 2] }
    }

    /// Adds the counts of another node of the same path.
    pub fn absorb(&mut self, other: &Self) {
        self.own = self.own.saturating_add(other.own);
        self.calls += other.calls;
        self.missed = self.missed.min(other.missed);
    }
}

#[derive(Default)]
pub(super) struct Trie {
    /// In the order that they were added.
    pub nodes: Vec<Node>,
    children: FxHashMap<(u32, u32), u32>,
}

impl Trie {
    /// Adds a node that [`add`](Self::add) will not find until it is [linked](Self::link).
    pub fn push(&mut self, node: Node) -> u32 {
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    /// Adds a node, or its counts to the one with the same parent and label. Returns its place.
    pub fn add(&mut self, node: Node) -> u32 {
        let new = self.nodes.len() as u32;
        let place = *self.children.entry((node.parent, node.label)).or_insert(new);
        match self.nodes.get_mut(place as usize) {
            Some(known) => known.absorb(&node),
            None => self.nodes.push(node),
        }
        place
    }

    /// Gives a node that was only pushed its parent and label.
    pub fn link(&mut self, place: u32, parent: u32, label: u32) {
        let node = &mut self.nodes[place as usize];
        (node.parent, node.label) = (parent, label);
        self.children.insert((parent, label), place);
    }

    /// Empties the trie, which keeps the memory of its index.
    pub fn take_nodes(&mut self) -> Vec<Node> {
        self.children.clear();
        std::mem::take(&mut self.nodes)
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
