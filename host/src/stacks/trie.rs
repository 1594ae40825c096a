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
    /// The node that was entered next, the last time that this one was entered and was left.
    pub followers: [u32; 2],
}

impl Node {
    pub fn new(parent: u32, label: u32, own: u64) -> Self {
        Self { parent, label, own, calls: 0, followers: [0; 2] }
    }
}

#[derive(Default)]
pub(super) struct Trie {
    /// In the order that they were added.
    pub nodes: Vec<Node>,
    children: FxHashMap<(u32, u32), u32>,
}

impl Trie {
    pub fn find(&self, parent: u32, label: u32) -> Option<u32> {
        self.children.get(&(parent, label)).copied()
    }

    /// Finds or adds a child.
    pub fn child(&mut self, parent: u32, label: u32) -> u32 {
        *self.children.entry((parent, label)).or_insert_with(|| {
            self.nodes.push(Node::new(parent, label, 0));
            self.nodes.len() as u32 - 1
        })
    }

    /// Adds counts to a child, and returns it.
    pub fn add(&mut self, Node { parent, label, own, calls, .. }: Node) -> u32 {
        let child = self.child(parent, label);
        let node = &mut self.nodes[child as usize];
        (node.own, node.calls) = (node.own.saturating_add(own), node.calls + calls);
        child
    }

    /// Gives a node another parent and label.
    pub fn relink(&mut self, node: u32, parent: u32, label: u32) {
        let moved = &mut self.nodes[node as usize];
        self.children.remove(&(moved.parent, moved.label));
        (moved.parent, moved.label) = (parent, label);
        self.children.insert((parent, label), node);
    }
}
