//! Stacks by name, with their weights: what a flame graph shows.

use std::cmp::Reverse;
use std::iter::successors;
use std::sync::Arc;

use hwtrace_engine::Numbering;

use super::Function;
use super::trie::{ROOT, Trie};

/// No limit on size folds a stack that has at least one part in this many of the total weight.
pub const HEAVY_PARTS: u64 = 10_000;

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

/// Which stacks a [`CallTree`] has nodes for. The others are counted in their callers.
#[derive(Clone, Copy)]
pub enum Detail {
    All,
    /// Those that have at least one part in this many of the weight.
    OnePartIn(u64),
}

impl Detail {
    /// The stacks that are wide enough to be drawn in a flame graph.
    pub const HEAVY: Self = Self::OnePartIn(HEAVY_PARTS);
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
    /// The raw name from the capture, which must be escaped before it is shown.
    pub name: Arc<str>,
    pub dso: Option<Arc<str>>,
    /// 0 for a root.
    pub depth: usize,
    pub own: u64,
    /// Its own weight and that of its descendants.
    pub total: u64,
    pub calls: u64,
}

impl CallTree {
    /// The nodes of `trie` must come after their parents.
    pub(super) fn new(trie: &Trie, labels: &FrameNames, weight: Weight, detail: Detail) -> Self {
        let (all, totals) = (&trie.nodes, trie.totals());
        let least = match detail {
            Detail::All => 0,
            Detail::OnePartIn(parts) => {
                all.iter().fold(0, |sum, node| node.own.saturating_add(sum)) / parts
            }
        };
        let is_kept = |index: usize| totals[index] >= least || all[index].parent == ROOT;
        let label = |index: usize| &labels.0.items[all[index].label as usize];
        let weighty = || (0..all.len()).filter(|&index| totals[index] > 0);
        // Each node's children are a linked list. The roots are listed past the last node.
        let (mut first_child, mut next_sibling) =
            (vec![ROOT; all.len() + 1], vec![ROOT; all.len()]);
        for index in weighty() {
            let first = &mut first_child[all.len().min(all[index].parent as usize)];
            next_sibling[index] = std::mem::replace(first, index as u32);
        }
        let children = |parent: usize| {
            let link = |index: u32| (index != ROOT).then_some(index as usize);
            let next_sibling = &next_sibling;
            successors(link(first_child[parent]), move |&index| link(next_sibling[index]))
        };
        let visit_children = |waiting: &mut Vec<_>, parent: usize, depth: usize| {
            let start = waiting.len();
            waiting.extend(children(parent).filter(|&it| is_kept(it)).map(|it| (it, depth)));
            waiting[start..].sort_unstable_by_key(|&(index, _)| Reverse(label(index)));
        };
        let (mut nodes, mut waiting) = (Vec::new(), Vec::new());
        visit_children(&mut waiting, all.len(), 0);
        while let Some((index, depth)) = waiting.pop() {
            let ((name, dso), node) = (label(index).clone(), all[index]);
            let folded = children(index).filter(|&child| !is_kept(child));
            let own = folded.fold(node.own, |own, child| own.saturating_add(totals[child]));
            nodes.push(CallNode { name, dso, depth, own, total: totals[index], calls: node.calls });
            visit_children(&mut waiting, index, depth + 1);
        }
        let folded_below = if nodes.len() < weighty().count() { least } else { 0 };
        Self { weight, nodes, folded_below }
    }

    pub fn total(&self) -> u64 {
        self.nodes.iter().fold(0, |total, node| total.saturating_add(node.own))
    }

    /// The tree without the nodes whose total is under `least`. Their weight goes to the parent.
    fn without_less_than(&self, least: u64) -> Self {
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
    /// in `limit`. `size` gives the space that a frame takes in each stack that includes it.
    #[must_use]
    pub fn within(&self, limit: usize, size: impl Fn(&CallNode) -> usize) -> Self {
        // For a threshold in `empty_up_to + 1..=kept_up_to`, a node has a line in the file: it is
        // kept, and has weight of its own or from a folded child.
        struct FoldedLine {
            size: usize,
            kept_up_to: u64,
            empty_up_to: u64,
        }
        let (mut lines, mut path) = (Vec::<FoldedLine>::new(), Vec::<usize>::new());
        for node in &self.nodes {
            path.truncate(node.depth);
            let callers = path.last().map_or(0, |&parent| {
                lines[parent].empty_up_to = lines[parent].empty_up_to.min(node.total);
                lines[parent].size
            });
            path.push(lines.len());
            let empty_up_to = if node.own > 0 { 0 } else { u64::MAX };
            lines.push(FoldedLine {
                size: callers + size(node),
                kept_up_to: node.total,
                empty_up_to,
            });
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

type FrameName = (Arc<str>, Option<Arc<str>>);

/// Numbers names, so that a function is one label wherever its binary was loaded.
#[derive(Default)]
pub(super) struct FrameNames(Numbering<FrameName>);

impl FrameNames {
    pub fn plain(&mut self, name: &str) -> u32 {
        self.0.number((name.into(), None))
    }

    pub fn function(&mut self, function: &Function<'_>) -> u32 {
        self.0.number((function.name().into(), function.mapping.map(|it| it.name.clone())))
    }
}
