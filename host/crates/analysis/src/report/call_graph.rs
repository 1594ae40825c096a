//! The tree of a row's callers or callees.
//!
//! A row has frames in many stacks. Its tree starts with all of them, and each level groups the next
//! frames by function. Light groups go no further, so most stacks are left after a few levels.

use std::cmp::Reverse;

use hwtrace_engine::{Tuning, item_at};
use rustc_hash::FxHashMap;

use super::options::{CallGraphOptions, ReportOptions};
use crate::stacks::FrameName;
use crate::summary::GraphFrame;

const NO_CALLER: u32 = u32::MAX;
const DEFAULT_THRESHOLD: f64 = 0.5;

/// The last frame of one distinct stack.
struct StackNode {
    label: u32,
    caller: u32,
    /// The index after its last descendant.
    end: u32,
    /// With those of its descendants.
    total: u64,
}

/// The index of a node, and its instructions.
type Weighted = (u32, u64);

pub(super) struct GraphBuilder {
    threshold: f64,
    shows_callees: bool,
    /// Whether a row weighs all that runs below it, and not only its own instructions.
    is_inclusive: bool,
    nodes: Vec<StackNode>,
    /// The nodes that the latest one is inside, and itself.
    path: Vec<u32>,
    /// For each row, the nodes that its weight comes from, each with its own instructions.
    starts: Vec<Vec<Weighted>>,
}

impl GraphBuilder {
    pub fn new(
        CallGraphOptions { threshold, shows_callees }: CallGraphOptions,
        &ReportOptions { children, percent_limit, .. }: &ReportOptions,
    ) -> Self {
        let threshold = threshold.or(percent_limit).unwrap_or(DEFAULT_THRESHOLD);
        let (nodes, path, starts) = Default::default();
        let shows_callees = shows_callees.unwrap_or(children);
        Self { threshold, shows_callees, is_inclusive: children, nodes, path, starts }
    }

    /// Takes each frame just before its callees. It `is_outermost` if no caller is of the same row.
    pub fn add(&mut self, callers: usize, label: u32, own: u64, row: u32, is_outermost: bool) {
        self.leave_to(callers);
        let (index, caller) = (self.nodes.len() as u32, self.path.last().copied());
        self.nodes.push(StackNode {
            label,
            caller: caller.unwrap_or(NO_CALLER),
            end: 0,
            total: own,
        });
        self.path.push(index);
        let has_weight = if self.is_inclusive { is_outermost } else { own > 0 };
        item_at(&mut self.starts, row as usize).extend(has_weight.then_some((index, own)));
    }

    /// The tree of each of `rows`, as far as its branches have their share of the `whole`.
    pub fn finish(
        mut self,
        rows: &[Option<u32>],
        names: &[FrameName],
        whole: u64,
        tuning: &Tuning,
    ) -> Vec<Vec<GraphFrame>> {
        self.leave_to(0);
        let least = ((whole as f64 * self.threshold / 100.0).ceil() as u64).max(1);
        tuning.map(rows, |row| row.map(|row| self.tree(row, names, least)).unwrap_or_default())
    }

    fn leave_to(&mut self, depth: usize) {
        while self.path.len() > depth
            && let Some(index) = self.path.pop()
        {
            self.nodes[index as usize].end = self.nodes.len() as u32;
            if let Some(&caller) = self.path.last() {
                self.nodes[caller as usize].total += self.nodes[index as usize].total;
            }
        }
    }

    fn tree(&self, row: u32, names: &[FrameName], least: u64) -> Vec<GraphFrame> {
        let starts = self.starts[row as usize].iter().map(|&(index, own)| {
            (index, if self.is_inclusive { self.nodes[index as usize].total } else { own })
        });
        let (mut frames, mut waiting) = (Vec::new(), self.groups(starts, 0, names, least));
        while let Some((frame, members)) = waiting.pop() {
            let depth = frame.depth + 1;
            frames.push(frame);
            waiting.extend(match self.shows_callees {
                true => self.groups(
                    members.iter().flat_map(|it| self.callees(it.0)),
                    depth,
                    names,
                    least,
                ),
                false => self.groups(self.callers(members), depth, names, least),
            });
        }
        frames
    }

    fn callees(&self, index: u32) -> impl Iterator<Item = Weighted> {
        let inside = move |next: u32| (next < self.nodes[index as usize].end).then_some(next);
        std::iter::successors(inside(index + 1), move |&it| inside(self.nodes[it as usize].end))
            .map(|callee| (callee, self.nodes[callee as usize].total))
    }

    fn callers(&self, members: Vec<Weighted>) -> impl Iterator<Item = Weighted> {
        let callers =
            members.into_iter().map(|(it, weight)| (self.nodes[it as usize].caller, weight));
        callers.filter(|&(caller, _)| caller != NO_CALLER)
    }

    /// Groups `nodes` by function, and gives the groups that are heavy enough, the lightest first.
    fn groups(
        &self,
        nodes: impl Iterator<Item = Weighted>,
        depth: usize,
        names: &[FrameName],
        least: u64,
    ) -> Vec<(GraphFrame, Vec<Weighted>)> {
        let mut groups = FxHashMap::<u32, (u64, Vec<Weighted>)>::default();
        for node @ (index, weight) in nodes {
            let (sum, members) = groups.entry(self.nodes[index as usize].label).or_default();
            *sum += weight;
            members.push(node);
        }
        let mut heavy = Vec::from_iter(groups.into_iter().filter(|(_, (sum, _))| *sum >= least));
        heavy.sort_by_key(|&(label, (sum, _))| {
            let FrameName { name, dso, .. } = &names[label as usize];
            (sum, Reverse((name, dso)))
        });
        let frame = |label: u32, instructions| GraphFrame {
            depth,
            symbol: names[label as usize].name.clone(),
            instructions,
        };
        heavy.into_iter().map(|(label, (sum, members))| (frame(label, sum), members)).collect()
    }
}
