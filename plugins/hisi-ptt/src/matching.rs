//! Matches the requests and completions within one unit, by requester and tag.
//!
//! This knows nothing of the requests that were open when the unit began. Their completions seem to
//! have no request, until [`open_requests`](crate::open_requests) claims them.

use std::iter::once_with;
use std::num::NonZeroU32;

use hwtrace_plugin_api::Unit;
use rustc_hash::FxHashMap;

use crate::settings::MatchedRequests;
use crate::stream::{EntryStream, StreamItem};
use crate::time::{Moment, TimeUnwrapper};
use crate::tlp::Tlp;
use crate::transaction::{Outcome, Outstanding, Transaction, TransactionId};

/// The most requests that can be open at once: every 10-bit tag of all 256 functions of a device.
pub const MAX_OPEN: usize = 256 * 1024;

/// Which TLPs a trace holds the other half of.
#[derive(Clone, Copy)]
pub struct MatchRules {
    pub matched: MatchedRequests,
    pub root_bus: u8,
}

impl MatchRules {
    /// Whether the trace would hold the completion of `request`. Entries do not record their
    /// direction, so a request counts as a device's if it is a memory request from outside the root
    /// bus.
    fn completion_is_traced(self, request: &Tlp) -> bool {
        let is_from_device = request.requester().is_some_and(|id| id >> 8 != self.root_bus.into());
        self.matched == MatchedRequests::Host || request.kind.is_memory() && is_from_device
    }
}

/// A transaction, with its links to others in the unit.
pub struct Slot {
    pub transaction: Transaction,
    /// An index into [`UnitMatcher::requesters`].
    pub requester: u32,
    /// For a completion with no request, the next slot that has the same transaction ID.
    pub next: Option<NonZeroU32>,
}

/// The first and the last slot that have one transaction ID.
#[derive(Clone, Copy)]
pub struct Uses {
    pub first: u32,
    last: u32,
    /// These two repeat what the last slot says, since it has mostly left the cache by
    /// the time that its ID comes again.
    requester: u32,
    has_completed: bool,
}

pub struct Requester {
    pub id: u32,
    outstanding: u32,
    /// The sequence number of its first tracked request.
    pub first_request: u64,
}

/// The end of a stretch of the unit, and the chunk that the rows which end in it belong to.
pub struct Boundary {
    pub item: StreamItem,
    pub chunk: usize,
    pub at: Moment,
}

pub struct UnitMatcher {
    pub rules: MatchRules,
    pub clock: TimeUnwrapper,
    /// The sequence numbers of the first and the last TLP whose time was ambiguous.
    pub first_ambiguous: u64,
    pub last_ambiguous: u64,
    /// The latency of the slowest transaction that has ended.
    pub slowest: Option<u64>,
    /// In the order that they started.
    pub slots: Vec<Slot>,
    pub uses: FxHashMap<TransactionId, Uses>,
    pub requesters: Vec<Requester>,
    pub requester_indexes: FxHashMap<u32, u32>,
    /// The slots that have ended, in that order.
    pub ended: Vec<u32>,
    pub boundaries: Vec<Boundary>,
    /// The first gap or end of the trace, and the outcome that it gives to all that are open.
    pub first_interruption: Option<(Moment, Outcome)>,
    /// No slot before this one is open.
    uninterrupted: usize,
    /// How many more requests may be opened.
    room: usize,
    outstanding: u32,
}

impl UnitMatcher {
    /// `clock` is that at the start of the unit.
    pub fn new(rules: MatchRules, clock: TimeUnwrapper) -> Self {
        Self {
            rules,
            clock,
            first_ambiguous: u64::MAX,
            last_ambiguous: 0,
            slowest: None,
            slots: Vec::new(),
            uses: FxHashMap::default(),
            requesters: Vec::new(),
            requester_indexes: FxHashMap::default(),
            ended: Vec::new(),
            boundaries: Vec::new(),
            first_interruption: None,
            uninterrupted: 0,
            room: MAX_OPEN,
            outstanding: 0,
        }
    }

    /// Starts with `open` requests, oldest first, and leaves room for a number of `others`.
    pub fn resume(&mut self, open: Vec<Transaction>, others: usize) {
        self.room -= open.len() + others;
        for transaction in open {
            let (requester, _) = self.use_id(TransactionId::of(&transaction.first));
            self.slots.push(Slot { transaction, requester, next: None });
            if transaction.outstanding.is_some() {
                self.count_outstanding(requester);
            }
        }
    }

    pub fn run(&mut self, stream: &EntryStream<'_>, unit: &Unit) {
        let bytes: usize = unit.pieces(stream.chunks).map(|(_, bytes)| bytes.len()).sum();
        // Most transactions take two entries or more, and a device uses up to 1,024 tags.
        let expected = bytes / stream.format.entry_bytes() / 2;
        self.slots.reserve(expected);
        self.ended.reserve(expected);
        self.uses.reserve(expected.min(2048));
        stream.walk(unit, usize::MAX, |item, span| {
            match item {
                StreamItem::Entries => stream.read_strips(span, |tlps| self.follow(tlps)),
                StreamItem::Gap(_) => self.interrupt(Outcome::TraceLost),
                StreamItem::End => self.interrupt(Outcome::StillOpen),
            }
            self.boundaries.push(Boundary { item, chunk: span.chunk, at: self.clock.now() });
        });
    }

    /// The slots that are still open, oldest first.
    pub fn open_slots(&self) -> Vec<usize> {
        let candidates = self.uninterrupted..self.slots.len();
        candidates.filter(|&slot| self.slots[slot].transaction.is_open).collect()
    }

    fn follow(&mut self, tlps: &[Tlp]) {
        let mut clock = self.clock;
        for tlp in tlps {
            if clock.advance(tlp).ambiguity.is_some() {
                self.last_ambiguous = clock.now().sequence;
                self.first_ambiguous = self.first_ambiguous.min(self.last_ambiguous);
            }
            if tlp.kind.is_completion() {
                self.complete(tlp, clock.now());
            } else if tlp.kind.is_non_posted() {
                self.request(tlp, clock.now());
            }
        }
        self.clock = clock;
    }

    /// Ends every open transaction, oldest first, because the trace stops.
    fn interrupt(&mut self, reason: Outcome) {
        self.clock.skip_gap();
        let now = self.clock.now();
        self.first_interruption.get_or_insert((now, reason));
        for slot in self.open_slots() {
            self.close(slot, self.slots[slot].transaction.abandoned(reason), now);
        }
        (self.uninterrupted, self.room) = (self.slots.len(), MAX_OPEN);
    }

    #[inline(always)]
    fn request(&mut self, request: &Tlp, now: Moment) {
        let (requester, earlier) = self.use_id(TransactionId::of(request));
        if let Some(earlier) = earlier {
            self.close(earlier, self.slots[earlier].transaction.abandoned(Outcome::TagReused), now);
        }
        if self.room == 0 {
            return self.add_ended(Transaction::new(request, now), requester, Outcome::TooMany);
        }
        self.room -= 1;
        let first = &mut self.requesters[requester as usize].first_request;
        *first = now.sequence.min(*first);
        let outstanding =
            self.rules.completion_is_traced(request).then(|| self.count_outstanding(requester));
        // This builds the slot in place. `push` would build it on the stack and copy it.
        self.slots.extend(once_with(|| {
            let transaction = Transaction { outstanding, ..Transaction::new(request, now) };
            Slot { transaction, requester, next: None }
        }));
    }

    #[inline(always)]
    fn complete(&mut self, completion: &Tlp, now: Moment) {
        let id = TransactionId::of(completion);
        if let Some(uses) = self.uses.get_mut(&id)
            && let slot = uses.last as usize
            && let request = &mut self.slots[slot].transaction
            && request.is_open
        {
            if let Some(outcome) = request.complete(completion, now) {
                uses.has_completed = true;
                self.slowest =
                    self.slowest.max(Some(now.ticks.wrapping_sub(request.started.ticks)));
                self.close(slot, outcome, now);
            }
            return;
        }
        let ((requester, _), mut unrequested) =
            (self.use_id(id), Transaction::new(completion, now));
        unrequested.complete(completion, now);
        self.add_ended(unrequested, requester, Outcome::NoRequest);
    }

    #[inline(never)]
    fn add_ended(&mut self, transaction: Transaction, requester: u32, outcome: Outcome) {
        self.slots.push(Slot { transaction, requester, next: None });
        self.end(self.slots.len() - 1, outcome, transaction.started);
    }

    /// Notes that the next slot has this ID. It returns the index of the requester, and the slot
    /// that has the ID now if that is open.
    #[inline(always)]
    fn use_id(&mut self, id: TransactionId) -> (u32, Option<usize>) {
        let slot = self.slots.len() as u32;
        let Some(uses) = self.uses.get_mut(&id) else { return (self.add_id(id, slot), None) };
        let last = std::mem::replace(&mut uses.last, slot) as usize;
        if std::mem::take(&mut uses.has_completed) {
            return (uses.requester, None);
        }
        self.slots[last].next = NonZeroU32::new(slot);
        (uses.requester, self.slots[last].transaction.is_open.then_some(last))
    }

    /// Notes the first use of an ID, and returns the index of its requester.
    #[inline(never)]
    fn add_id(&mut self, id: TransactionId, slot: u32) -> u32 {
        let requester = *self.requester_indexes.entry(id.requester()).or_insert_with_key(|&id| {
            self.requesters.push(Requester { id, outstanding: 0, first_request: u64::MAX });
            self.requesters.len() as u32 - 1
        });
        self.uses.insert(id, Uses { first: slot, last: slot, requester, has_completed: false });
        requester
    }

    #[inline]
    fn count_outstanding(&mut self, requester: u32) -> Outstanding {
        let own = &mut self.requesters[requester as usize].outstanding;
        *own += 1;
        self.outstanding += 1;
        Outstanding { all: self.outstanding, own: *own }
    }

    /// Ends a request that was tracked.
    #[inline(always)]
    fn close(&mut self, slot: usize, outcome: Outcome, now: Moment) {
        let Slot { transaction, requester, .. } = &self.slots[slot];
        let traced = u32::from(transaction.outstanding.is_some());
        self.requesters[*requester as usize].outstanding -= traced;
        self.outstanding -= traced;
        self.room += 1;
        self.end(slot, outcome, now);
    }

    #[inline(always)]
    fn end(&mut self, slot: usize, outcome: Outcome, now: Moment) {
        self.slots[slot].transaction.end(outcome, now, self.last_ambiguous);
        self.ended.push(slot as u32);
    }
}
