//! Joins two call trees by their stacks.

use std::collections::BTreeMap;
use std::sync::Arc;

use hwtrace_engine::item_at;
use hwtrace_program::code::source_name;

use crate::stacks::CallTree;

/// A function on a stack, with its own weight in the old run and in the new one.
pub struct ChangedStack<'t> {
    pub name: &'t str,
    /// The binary of the first frame that had the name.
    pub dso: Option<&'t Arc<str>>,
    /// 0 for an outermost function.
    pub depth: usize,
    pub own: [u64; 2],
    /// With those of its callees.
    pub total: [u64; 2],
    /// Whether `own` also has the weight of callees that are too light to be stacks of their own.
    pub is_folded: bool,
}

#[derive(Default)]
struct JoinedFrame<'t> {
    callees: BTreeMap<&'t str, usize>,
    dso: Option<&'t Arc<str>>,
    own: [u64; 2],
    total: [u64; 2],
}

/// The stacks of two runs. They start at functions, since the name of a thread often changes with
/// the name of its program.
pub struct StackDiff<'t> {
    /// The first is the root, which is no function.
    frames: Vec<JoinedFrame<'t>>,
}

impl<'t> StackDiff<'t> {
    pub fn new(old: &'t CallTree, new: &'t CallTree) -> Self {
        let mut frames = vec![JoinedFrame::default()];
        for (side, tree) in [old, new].into_iter().enumerate() {
            // By depth: the frame that a node went into, and the node's name.
            let mut path: Vec<(usize, &str)> = Vec::new();
            for node in &tree.nodes {
                path.truncate(node.depth);
                let name = source_name(&node.name);
                let (place, is_own_frame) = match path.last() {
                    None => (0, true),
                    // A part that the compiler split from its function is not a call.
                    Some(&(place, caller))
                        if caller != &*node.name && source_name(caller) == name =>
                    {
                        (place, false)
                    }
                    Some(&(caller, _)) => {
                        let next = frames.len();
                        (*frames[caller].callees.entry(name).or_insert(next), true)
                    }
                };
                let JoinedFrame { dso, own, total, .. } = item_at(&mut frames, place);
                *dso = dso.or(node.dso.as_ref());
                own[side] = own[side].saturating_add(node.own);
                total[side] = total[side].saturating_add(if is_own_frame { node.total } else { 0 });
                path.push((place, if node.depth == 0 { "" } else { &node.name }));
            }
        }
        Self { frames }
    }

    /// Each stack just before those that it leads to, and callees in order of name. One that weighs
    /// less than `least` in both runs is counted in its caller.
    pub fn stacks(&self, least: u64) -> Vec<ChangedStack<'t>> {
        let outermost = self.frames[0].callees.iter().rev();
        let mut pending = Vec::from_iter(outermost.map(|(&name, &place)| (name, 0, place)));
        let mut stacks = Vec::new();
        while let Some((name, depth, place)) = pending.pop() {
            let JoinedFrame { dso, mut own, total, .. } = self.frames[place];
            for (&callee, &place) in self.frames[place].callees.iter().rev() {
                match self.frames[place].total {
                    [old, new] if old.max(new) >= least => pending.push((callee, depth + 1, place)),
                    [old, new] => own = [own[0].saturating_add(old), own[1].saturating_add(new)],
                }
            }
            let is_folded = own != self.frames[place].own;
            stacks.push(ChangedStack { name, dso, depth, own, total, is_folded });
        }
        stacks
    }
}
