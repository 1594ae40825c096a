//! Stacks by name, with their weights: what a flame graph shows.

use std::sync::Arc;

use super::Function;
use super::trie::{ROOT, Trie};
use crate::query::Numbering;

/// What a [`CallTree`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    Instructions,
    Records,
    /// In the unit of the plugin's latency column.
    Latency,
}

impl Weight {
    pub fn name(self) -> &'static str {
        match self {
            Self::Instructions => "instructions",
            Self::Records => "records",
            Self::Latency => "latency",
        }
    }
}

#[derive(Debug)]
pub struct CallTree {
    pub weight: Weight,
    /// Each node comes just before its descendants, and siblings are in order of name. The roots
    /// are the names of threads. Every total is above 0.
    pub nodes: Vec<CallNode>,
}

#[derive(Clone, Debug)]
pub struct CallNode {
    /// As the capture has it, so not yet safe to show.
    pub name: Arc<str>,
    pub dso: Option<Arc<str>>,
    /// 0 for a root.
    pub depth: usize,
    pub own: u64,
    /// With its descendants.
    pub total: u64,
    pub calls: u64,
}

impl CallTree {
    /// The nodes of `trie` must come after their parents.
    pub(super) fn new(trie: &Trie, labels: &Labels, weight: Weight) -> Self {
        let all = &trie.nodes;
        let mut totals: Vec<_> = all.iter().map(|node| node.own).collect();
        for (index, node) in all.iter().enumerate().rev().filter(|(_, node)| node.parent != ROOT) {
            let parent = node.parent as usize;
            totals[parent] = totals[parent].saturating_add(totals[index]);
        }
        let label = |index: usize| &labels.0.items[all[index].label as usize];
        let mut by_parent: Vec<_> = (0..all.len()).filter(|&index| totals[index] > 0).collect();
        by_parent.sort_unstable_by_key(|&index| (all[index].parent, label(index)));
        let children = |parent: u32, depth: usize| {
            let start = by_parent.partition_point(|&index| all[index].parent < parent);
            let len = by_parent[start..].iter().take_while(|&&it| all[it].parent == parent).count();
            by_parent[start..start + len].iter().rev().map(move |&index| (index, depth))
        };
        let (mut nodes, mut waiting) = (Vec::new(), Vec::from_iter(children(ROOT, 0)));
        while let Some((index, depth)) = waiting.pop() {
            let ((name, dso), node) = (label(index).clone(), all[index]);
            let (own, calls, total) = (node.own, node.calls, totals[index]);
            nodes.push(CallNode { name, dso, depth, own, total, calls });
            waiting.extend(children(index as u32, depth + 1));
        }
        Self { weight, nodes }
    }

    pub fn total(&self) -> u64 {
        self.nodes.iter().fold(0, |total, node| total.saturating_add(node.own))
    }

    /// The tree without the nodes whose total is under `least`. Their weight goes to the parent.
    #[must_use]
    pub fn without_less_than(&self, least: u64) -> Self {
        let (mut nodes, mut path) = (Vec::<CallNode>::new(), Vec::<usize>::new());
        for node in &self.nodes {
            path.truncate(node.depth);
            match path.last() {
                Some(&parent) if node.total < least => {
                    nodes[parent].own = nodes[parent].own.saturating_add(node.own);
                }
                _ => {
                    path.push(nodes.len());
                    nodes.push(node.clone());
                }
            }
        }
        Self { weight: self.weight, nodes }
    }
}

type Label = (Arc<str>, Option<Arc<str>>);

/// Numbers names, so that a function is one label wherever its binary was loaded.
#[derive(Default)]
pub(super) struct Labels(Numbering<Label>);

impl Labels {
    pub fn plain(&mut self, name: &str) -> u32 {
        self.0.number((name.into(), None))
    }

    pub fn function(&mut self, function: &Function<'_>) -> u32 {
        self.0.number((function.name().into(), function.mapping.map(|it| it.name.clone())))
    }
}
