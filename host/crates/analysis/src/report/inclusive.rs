//! Sums by group over a tree of call paths. A group counts once however many frames it has on a stack.

use std::hash::Hash;

use hwtrace_capture::Result;
use hwtrace_engine::{Numbering, item_at};
use rustc_hash::FxHashMap;

use crate::stacks::NamedPaths;

#[derive(Clone, Copy, Debug, Default)]
pub struct GroupCounts {
    /// The instructions that ran while the group had a frame on the stack.
    pub total: u64,
    pub own: u64,
    pub calls: u64,
}

impl GroupCounts {
    pub fn add(&mut self, other: Self) {
        self.total += other.total;
        self.own = self.own.saturating_add(other.own);
        self.calls += other.calls;
    }
}

/// The labels that decide the group of a frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FrameLabels {
    /// That of its stack's root.
    pub threads: u32,
    /// `None` for an outermost frame, and wherever callers make no difference.
    pub caller: Option<u32>,
    pub label: u32,
}

/// A frame that has been counted.
pub(super) struct CountedFrame {
    /// How many frames it is inside.
    pub callers: usize,
    pub label: u32,
    pub own: u64,
    /// The index of its group.
    pub group: u32,
    /// Whether none of its callers is of that group.
    pub is_outermost: bool,
}

/// The key and the sums of each group of frames. `key` is asked once for each distinct set of
/// labels, and `visit` sees each frame just before its callees.
pub(super) fn count_groups<K: Clone + Eq + Hash>(
    paths: &NamedPaths,
    by_caller: bool,
    mut key: impl FnMut(FrameLabels) -> K,
    mut visit: impl FnMut(CountedFrame),
) -> Result<Vec<(K, GroupCounts)>> {
    let (mut groups, mut known) = (Numbering::default(), FxHashMap::default());
    let (mut counter, mut threads, mut path) = (InclusiveCounter::default(), 0, Vec::new());
    paths.for_each(|node| {
        let (label, own) = (node.label, node.own);
        let Some(callers) = (node.depth as usize).checked_sub(1) else { return threads = label };
        path.truncate(callers);
        let labels =
            FrameLabels { threads, caller: path.last().copied().filter(|_| by_caller), label };
        path.push(label);
        let group = *known.entry(labels).or_insert_with(|| groups.number(key(labels)));
        let is_outermost = counter.add(callers, group as usize, own, node.calls);
        visit(CountedFrame { callers, label, own, group, is_outermost });
    })?;
    Ok(groups.items.into_iter().zip(counter.finish()).collect())
}

/// Takes the nodes of a tree, each just before its descendants.
#[derive(Default)]
pub(super) struct InclusiveCounter {
    instructions: u64,
    /// For each group, its sums, and how many frames on the stack belong to it.
    groups: Vec<(GroupCounts, u32)>,
    /// For each frame, its group, and `instructions` when it was entered.
    path: Vec<(usize, u64)>,
}

impl InclusiveCounter {
    /// Adds a node below `callers` frames. Returns whether none of those is of its group.
    #[inline]
    pub fn add(&mut self, callers: usize, group: usize, own: u64, calls: u64) -> bool {
        self.leave_to(callers);
        let (sums, frames) = item_at(&mut self.groups, group);
        *frames += 1;
        sums.add(GroupCounts { total: 0, own, calls });
        self.path.push((group, self.instructions));
        self.instructions = self.instructions.saturating_add(own);
        *frames == 1
    }

    /// The sums of each group.
    pub fn finish(mut self) -> Vec<GroupCounts> {
        self.leave_to(0);
        self.groups.into_iter().map(|(sums, _)| sums).collect()
    }

    #[inline]
    fn leave_to(&mut self, depth: usize) {
        while self.path.len() > depth
            && let Some((group, since)) = self.path.pop()
        {
            let (sums, frames) = &mut self.groups[group];
            *frames -= 1;
            sums.total += (self.instructions - since) * u64::from(*frames == 0);
        }
    }
}
