//! The stacks of coroutines that are not running, indexed by their return addresses.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use super::StackFrame;

/// Past this many frames in all, the stacks that have waited longest are dropped as abandoned.
const MAX_FRAMES: usize = 1 << 22;
/// The limit on stacks with identical frames. A coroutine that has finished looks suspended for
/// ever, so these would pile up.
const MAX_IDENTICAL: usize = 1 << 20;
/// How many distinct stacks one search compares. A later return corrects a wrong choice.
const MAX_CANDIDATES: usize = 256;
/// The length of [`Suspended::recently_assumed`].
const MAX_RECENTLY_ASSUMED: usize = 256;

/// A process, and the return address of each frame, the innermost first.
type StackKey = (u32, Vec<u64>);

/// A stack that no thread is running on.
pub(super) struct Coroutine {
    pub frames: Vec<StackFrame>,
    /// Its [`Stack::id`](super::Stack::id) and [`assumed`](super::Stack::assumed), if it is certain
    /// which coroutine this is.
    pub identity: Option<(usize, usize)>,
    /// Its position in the order of suspension.
    pub sequence: u64,
}

/// Coroutines with the same frames, which a trace cannot tell apart.
struct IdenticalStacks {
    frames: Vec<StackFrame>,
    identity: Option<(usize, usize)>,
    /// The [`Coroutine::sequence`] of each, in ascending order.
    sequences: VecDeque<u64>,
}

#[derive(Default)]
pub(super) struct Suspended {
    groups: BTreeMap<StackKey, IdenticalStacks>,
    /// The total number of frames in `groups`.
    frames: usize,
    /// The latest stacks that were resumed without certainty, each with its process.
    recently_assumed: VecDeque<(u32, Vec<StackFrame>)>,
    last_sequence: u64,
    ids: usize,
    free_ids: Vec<usize>,
}

impl Suspended {
    /// An id that no other stack has, running or not.
    pub fn new_id(&mut self) -> usize {
        self.free_ids.pop().unwrap_or_else(|| {
            self.ids += 1;
            self.ids - 1
        })
    }

    pub fn next_sequence(&mut self) -> u64 {
        self.last_sequence += 1;
        self.last_sequence
    }

    pub fn put(&mut self, pid: u32, Coroutine { frames, identity, sequence }: Coroutine) {
        let key = (pid, return_addresses(&frames));
        if let Some(group) = self.groups.get_mut(&key) {
            let identities = [identity, group.identity.take()];
            self.free_ids.extend(identities.into_iter().flatten().map(|(id, _)| id));
            group.sequences.drain(..group.sequences.len().saturating_sub(MAX_IDENTICAL));
            return group
                .sequences
                .insert(group.sequences.partition_point(|&it| it < sequence), sequence);
        }
        if self.frames > MAX_FRAMES {
            self.drop_older_half();
        }
        self.frames += frames.len();
        self.groups.insert(key, IdenticalStacks { frames, identity, sequences: [sequence].into() });
    }

    /// Whether any coroutine would resume at `address`.
    pub fn has(&self, pid: u32, address: u64) -> bool {
        self.starting_with(pid, &[address]).next().is_some()
    }

    /// Removes a coroutine whose innermost return addresses are `addresses`. Most schedulers are
    /// round-robin, so if several match, it picks the one that has waited longest.
    pub fn take(&mut self, pid: u32, addresses: &[u64]) -> Option<Coroutine> {
        let key = longest_waiting(self.starting_with(pid, addresses))?;
        let is_only = self.starting_with(pid, addresses).nth(1).is_none();
        let taken = self.remove(key, is_only)?;
        if taken.identity.is_none() {
            self.recently_assumed.truncate(MAX_RECENTLY_ASSUMED - 1);
            self.recently_assumed.push_front((pid, taken.frames.clone()));
        }
        Some(taken)
    }

    /// The callers of a frame that returns to `address`, among the stacks recently resumed without
    /// certainty. The right stack may be missing from the suspended ones because another thread was
    /// wrongly given it.
    pub fn assumed_callers(&self, pid: u32, address: u64) -> Option<Vec<StackFrame>> {
        self.recently_assumed.iter().filter(|(process, _)| *process == pid).find_map(
            |(_, frames)| {
                let depth = frames.iter().rposition(|frame| frame.returns_to == address)?;
                Some(frames[..depth].to_vec())
            },
        )
    }

    /// Removes a coroutine that has `address` as the return address of any frame.
    pub fn take_containing(&mut self, pid: u32, address: u64) -> Option<Coroutine> {
        let containing = self.starting_with(pid, &[]).filter(|(key, _)| key.1.contains(&address));
        self.remove(longest_waiting(containing)?, false)
    }

    fn starting_with(
        &self,
        pid: u32,
        start: &[u64],
    ) -> impl Iterator<Item = (&StackKey, &IdenticalStacks)> {
        let groups = self.groups.range((pid, start.to_vec())..).take(MAX_CANDIDATES);
        groups.take_while(move |(key, _)| key.0 == pid && key.1.starts_with(start))
    }

    fn remove(&mut self, key: StackKey, is_certain: bool) -> Option<Coroutine> {
        let group = self.groups.get_mut(&key)?;
        let sequence = group.sequences.pop_front()?;
        if !group.sequences.is_empty() {
            return Some(Coroutine { frames: group.frames.clone(), identity: None, sequence });
        }
        let IdenticalStacks { frames, mut identity, .. } = self.groups.remove(&key)?;
        self.frames -= frames.len();
        self.free_ids.extend(identity.take_if(|_| !is_certain).map(|(id, _)| id));
        Some(Coroutine { frames, identity, sequence })
    }

    fn drop_older_half(&mut self) {
        let mut groups = Vec::from_iter(mem::take(&mut self.groups));
        groups.sort_by_key(|(_, group)| group.sequences.back().copied());
        self.groups.extend(groups.split_off(groups.len().div_ceil(2)));
        for (_, group) in groups {
            self.frames -= group.frames.len();
            self.free_ids.extend(group.identity.map(|(id, _)| id));
        }
    }
}

/// The innermost first.
pub(super) fn return_addresses(frames: &[StackFrame]) -> Vec<u64> {
    frames.iter().rev().map(|frame| frame.returns_to).collect()
}

fn longest_waiting<'s>(
    groups: impl Iterator<Item = (&'s StackKey, &'s IdenticalStacks)>,
) -> Option<StackKey> {
    groups.min_by_key(|(_, group)| group.sequences.front()).map(|(key, _)| key.clone())
}
