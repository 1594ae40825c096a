//! Stacks by name, with their weights: what a flame graph shows.

use std::iter::successors;
use std::sync::Arc;

use super::Function;
use super::trie::{ROOT, Trie};
use crate::query::Numbering;

/// A stack with one part in this many of the weight is heavy: no limit on size folds it.
pub(super) const HEAVY_PARTS: u64 = 10_000;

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
    /// Stacks that weigh less than this may have been folded into their callers; 0 if none was.
    pub folded_below: u64,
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
        let (all, totals) = (&trie.nodes, trie.totals());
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
        Self { weight, nodes, folded_below: 0 }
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
        let folded_below = if nodes.len() < self.nodes.len() { least } else { 0 };
        Self { weight: self.weight, nodes, folded_below: folded_below.max(self.folded_below) }
    }

    /// Folds the lightest stacks into their callers, until a file that spells out each stack fits
    /// in `limit`. A frame takes up `size` in every stack that it is part of.
    #[must_use]
    pub fn within(&self, limit: usize, size: impl Fn(&CallNode) -> usize) -> Self {
        // A node has a line while it is kept, if it has weight of its own or a child is folded.
        struct Line {
            size: usize,
            kept_up_to: u64,
            empty_up_to: u64,
        }
        let (mut lines, mut path) = (Vec::<Line>::new(), Vec::<usize>::new());
        for node in &self.nodes {
            path.truncate(node.depth);
            let callers = path.last().map_or(0, |&parent| {
                lines[parent].empty_up_to = lines[parent].empty_up_to.min(node.total);
                lines[parent].size
            });
            path.push(lines.len());
            let empty_up_to = if node.own > 0 { 0 } else { u64::MAX };
            lines.push(Line { size: callers + size(node), kept_up_to: node.total, empty_up_to });
        }
        let is_too_large = |&least: &u64| {
            let written =
                lines.iter().filter(|it| it.empty_up_to < least && least <= it.kept_up_to);
            written.map(|line| line.size).sum::<usize>() > limit
        };
        let heavy = self.total() / HEAVY_PARTS;
        let steps = successors(Some(1), |least| Some(least + least / 8 + 1));
        let steps = Vec::from_iter(steps.take_while(|&least| least < heavy));
        self.without_less_than(*steps.get(steps.partition_point(is_too_large)).unwrap_or(&heavy))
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
