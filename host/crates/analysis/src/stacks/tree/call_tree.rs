//! Stacks by name, with their weights: what a flame graph shows.

use std::sync::Arc;

use hwtrace_capture::Result;
use hwtrace_plugin_api::ContextId;

use super::folding::{Detail, fold};
use super::list::PathList;
use super::pages::PageStore;
use crate::aggregate::SiteId;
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
        names: &[FrameName],
        weight: Weight,
        detail: Detail,
    ) -> Result<Self> {
        let (trie, folded_below) = fold(list, store, detail, |label| &names[label as usize].name)?;
        let sorted = trie.sorted_by(|it| (&names[it as usize].name, &names[it as usize].dso));
        let mut nodes = Vec::from_iter(sorted.into_iter().map(|node| {
            let FrameName { name, dso, .. } = names[node.label as usize].clone();
            let depth = node.depth as usize;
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

/// What a label of a path stands for. A function has one name wherever its binary was loaded.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FrameName {
    pub name: Arc<str>,
    pub dso: Option<Arc<str>>,
    pub key: FrameKey,
}

/// What keeps frames of one name apart in a report, which may have other sort keys too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FrameKey {
    None,
    /// A root, for this class of contexts.
    Threads(ContextId),
    /// A function that passes the code filters.
    Site(SiteId),
}

impl FrameName {
    pub(super) fn of_threads(comm: &Arc<str>, key: FrameKey) -> Self {
        Self { name: comm.clone(), dso: None, key }
    }

    pub(super) fn of_function(function: &Function<'_>, key: FrameKey) -> Self {
        Self { name: function.name().into(), dso: function.mapping.map(|it| it.name.clone()), key }
    }
}
