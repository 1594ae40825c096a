//! The stacks of coroutines that are not running, found by the addresses that they return to.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use super::Frame;

/// Past this many frames, the stacks that have waited longest are taken to be abandoned.
const MAX_FRAMES: usize = 1 << 22;
/// The same goes for this many with the same frames, which is how finished coroutines pile up.
const MAX_ALIKE: usize = 1 << 20;
/// How many kinds of stack one search compares. A wrong choice is put right at a later return.
const MAX_CANDIDATES: usize = 256;
/// How many of the stacks that were last handed out as guesses are remembered.
const MAX_GUESSED: usize = 256;

/// A process, and the return address of each frame, the innermost first.
type Key = (u32, Vec<u64>);

/// A stack that has left its thread.
pub(super) struct Coroutine {
    pub frames: Vec<Frame>,
    /// Its [`Stack::id`](super::Stack::id) and [`assumed`](super::Stack::assumed), if it is certain
    /// which coroutine this is.
    pub identity: Option<(usize, usize)>,
    /// Its place in the order of suspension.
    pub turn: u64,
}

/// Coroutines with the same frames, which nothing can tell apart.
struct Group {
    frames: Vec<Frame>,
    identity: Option<(usize, usize)>,
    turns: VecDeque<u64>,
}

#[derive(Default)]
pub(super) struct Suspended {
    groups: BTreeMap<Key, Group>,
    frames: usize,
    /// The latest guesses, each with its process.
    guessed: VecDeque<(u32, Vec<Frame>)>,
    turns: u64,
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

    pub fn next_turn(&mut self) -> u64 {
        self.turns += 1;
        self.turns
    }

    pub fn put(&mut self, pid: u32, Coroutine { frames, identity, turn }: Coroutine) {
        let key = (pid, return_addresses(&frames));
        if let Some(group) = self.groups.get_mut(&key) {
            let identities = [identity, group.identity.take()];
            self.free_ids.extend(identities.into_iter().flatten().map(|(id, _)| id));
            group.turns.drain(..group.turns.len().saturating_sub(MAX_ALIKE));
            return group.turns.insert(group.turns.partition_point(|&it| it < turn), turn);
        }
        if self.frames > MAX_FRAMES {
            self.drop_older_half();
        }
        self.frames += frames.len();
        self.groups.insert(key, Group { frames, identity, turns: [turn].into() });
    }

    /// Whether any coroutine goes on at `address`.
    pub fn has(&self, pid: u32, address: u64) -> bool {
        self.starting_with(pid, &[address]).next().is_some()
    }

    /// A coroutine whose first returns go to `addresses`. Most schedulers take turns, so of several
    /// it is the one that has waited longest.
    pub fn take(&mut self, pid: u32, addresses: &[u64]) -> Option<Coroutine> {
        let key = longest_waiting(self.starting_with(pid, addresses))?;
        let is_only = self.starting_with(pid, addresses).nth(1).is_none();
        let taken = self.remove(key, is_only)?;
        if taken.identity.is_none() {
            self.guessed.truncate(MAX_GUESSED - 1);
            self.guessed.push_front((pid, taken.frames.clone()));
        }
        Some(taken)
    }

    /// The callers of a frame that returns to `address`, in a stack that was lately a guess.
    /// Another thread may be running under them by mistake, so that they are not suspended.
    pub fn guessed_callers(&self, pid: u32, address: u64) -> Option<Vec<Frame>> {
        self.guessed.iter().filter(|(process, _)| *process == pid).find_map(|(_, frames)| {
            let depth = frames.iter().rposition(|frame| frame.returns_to == address)?;
            Some(frames[..depth].to_vec())
        })
    }

    /// A coroutine of which any frame returns to `address`.
    pub fn take_holding(&mut self, pid: u32, address: u64) -> Option<Coroutine> {
        let holding = self.starting_with(pid, &[]).filter(|(key, _)| key.1.contains(&address));
        self.remove(longest_waiting(holding)?, false)
    }

    fn starting_with(&self, pid: u32, start: &[u64]) -> impl Iterator<Item = (&Key, &Group)> {
        let groups = self.groups.range((pid, start.to_vec())..).take(MAX_CANDIDATES);
        groups.take_while(move |(key, _)| key.0 == pid && key.1.starts_with(start))
    }

    fn remove(&mut self, key: Key, is_certain: bool) -> Option<Coroutine> {
        let group = self.groups.get_mut(&key)?;
        let turn = group.turns.pop_front()?;
        if !group.turns.is_empty() {
            return Some(Coroutine { frames: group.frames.clone(), identity: None, turn });
        }
        let Group { frames, mut identity, .. } = self.groups.remove(&key)?;
        self.frames -= frames.len();
        self.free_ids.extend(identity.take_if(|_| !is_certain).map(|(id, _)| id));
        Some(Coroutine { frames, identity, turn })
    }

    fn drop_older_half(&mut self) {
        let mut groups = Vec::from_iter(mem::take(&mut self.groups));
        groups.sort_by_key(|(_, group)| group.turns.back().copied());
        self.groups.extend(groups.split_off(groups.len().div_ceil(2)));
        for (_, group) in groups {
            self.frames -= group.frames.len();
            self.free_ids.extend(group.identity.map(|(id, _)| id));
        }
    }
}

/// The innermost first.
pub(super) fn return_addresses(frames: &[Frame]) -> Vec<u64> {
    frames.iter().rev().map(|frame| frame.returns_to).collect()
}

fn longest_waiting<'s>(groups: impl Iterator<Item = (&'s Key, &'s Group)>) -> Option<Key> {
    groups.min_by_key(|(_, group)| group.turns.front()).map(|(key, _)| key.clone())
}
