//! Stacks by name, with their weights: what a flame graph shows.

use std::sync::Arc;

use hwtrace_capture::Result;
use hwtrace_engine::Numbering;

use super::folding::{Detail, fold};
use super::list::PathList;
use super::pages::PageStore;
use crate::stacks::Function;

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
    /// Stacks that weigh less than this have been folded into their callers; 0 if none was.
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
    pub(super) fn new(
        list: PathList,
        store: &PageStore,
        names: &FrameNames,
        weight: Weight,
        detail: Detail,
    ) -> Result<Self> {
        let names = &names.0.items;
        let (trie, folded_below) = fold(list, store, detail, |label| &names[label as usize].0)?;
        let sorted = trie.sorted_by(|label| &names[label as usize]);
        let mut nodes = Vec::from_iter(sorted.into_iter().map(|node| {
            let ((name, dso), depth) = (names[node.label as usize].clone(), node.depth as usize);
            CallNode { name, dso, depth, own: node.own, total: 0, calls: node.calls }
        }));
        // By depth, the weight of the nodes whose parent is yet to come.
        let mut later = vec![0; nodes.len() + 1];
        for node in nodes.iter_mut().rev() {
            node.total = node.own.saturating_add(std::mem::take(&mut later[node.depth + 1]));
            later[node.depth] = node.total.saturating_add(later[node.depth]);
        }
        Ok(Self { weight, nodes, folded_below })
    }

    pub fn total(&self) -> u64 {
        self.nodes.iter().fold(0, |total, node| total.saturating_add(node.own))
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
