//! The tree of functions from which each compiler's profile is written.

use std::collections::BTreeMap;
use std::sync::Arc;

use hwtrace_program::code::SourceOffset;

use super::Dialect;
use crate::counts::PairRow;

/// The node that stands for no function, and whose callees are the outermost ones.
pub(super) const ROOT: usize = 0;

pub struct SourceProfile {
    pub dialect: Dialect,
    /// Each comes after its caller.
    pub(super) nodes: Vec<ProfileNode>,
}

/// A function on its own, or at one place that calls it.
#[derive(Default)]
pub struct ProfileNode {
    /// The linkage name, if it has one.
    pub name: Arc<str>,
    /// Where its caller calls it.
    pub site: SourceOffset,
    /// With pseudo-probes, the compiler's checksum of its control flow.
    pub checksum: Option<u64>,
    /// How often it was called.
    pub head: u64,
    /// Its weight, by which LLVM tells whether it is hot.
    pub total: u64,
    pub lines: BTreeMap<SourceOffset, LineProfile>,
    /// In a profile with contexts, the ranges that ran in it and the calls that it made.
    pub ranges: Vec<PairRow>,
    pub calls: Vec<PairRow>,
    pub(super) caller: usize,
    pub(super) is_inlined: bool,
    callees: BTreeMap<(SourceOffset, Arc<str>), usize>,
}

impl ProfileNode {
    pub fn callee_count(&self) -> usize {
        self.callees.len()
    }
}

#[derive(Default)]
pub struct LineProfile {
    pub count: u64,
    /// How often it called each function.
    pub targets: BTreeMap<Arc<str>, u64>,
}

impl SourceProfile {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self { dialect, nodes: vec![ProfileNode::default()] }
    }

    /// What comes before all functions. Its calls are those from other binaries.
    pub fn root(&self) -> &ProfileNode {
        &self.nodes[ROOT]
    }

    /// Each function just before its callees, with its depth, which is 0 for the outermost.
    pub fn walk(&self) -> impl Iterator<Item = (usize, &ProfileNode)> {
        let mut open = vec![self.root().callees.values()];
        std::iter::from_fn(move || {
            loop {
                if let Some(&index) = open.last_mut()?.next() {
                    open.push(self.nodes[index].callees.values());
                    return Some((open.len() - 2, &self.nodes[index]));
                }
                open.pop();
            }
        })
    }

    /// The node of `name` where `caller` calls it at `site`, which is added if it is new.
    pub(super) fn callee(
        &mut self,
        (caller, site): (usize, SourceOffset),
        name: &Arc<str>,
    ) -> usize {
        let new = self.nodes.len();
        let index = *self.nodes[caller].callees.entry((site, name.clone())).or_insert(new);
        if index == new {
            self.nodes.push(ProfileNode { name: name.clone(), site, caller, ..Default::default() });
        }
        index
    }
}
