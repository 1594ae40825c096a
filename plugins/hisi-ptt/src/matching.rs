//! Matches requests with their completions, by requester and tag.

use rustc_hash::FxHashMap;

use crate::checkpoints::StreamState;
use crate::names::SUCCESSFUL;
use crate::settings::MatchedRequests;
use crate::time::TimeUnwrapper;
use crate::tlp::Tlp;

/// The most requests that can be open at once: every 10-bit tag of all 256 functions of a device.
const MAX_OPEN: usize = 256 * 1024;

labelled! {
    /// How a transaction ended.
    pub enum Outcome {
        Completed = "completed",
        /// A completion with an unsuccessful status ended it.
        Failed = "failed",
        /// The requester gave up on it, and used its tag again.
        TagReused = "tag_reused",
        StillOpen = "still_open",
        /// Its completion may be in trace that was lost.
        TraceLost = "trace_lost",
        /// The capture's direction leaves out its completion.
        NotTraced = "not_traced",
        /// `MAX_OPEN` other requests were already open, so this one was not tracked.
        TooMany = "too_many",
        /// A completion that no traced request was waiting for.
        NoRequest = "no_request",
    }
}

/// A request and its completions.
#[derive(Clone, Copy)]
pub struct Transaction {
    /// The request; or for [`Outcome::NoRequest`], the completion.
    pub first: Tlp,
    pub outcome: Outcome,
    pub started: u64,
    /// Ticks from the request to whatever ended it.
    pub elapsed: u64,
    /// Whether the time of any TLP in between was ambiguous.
    pub is_time_ambiguous: bool,
    /// How many requests were open once this one was sent. `None` if its completion is not traced.
    pub outstanding: Option<Outstanding>,
    pub completions: Option<Completions>,
    /// The request's sequence number among the stream's TLPs.
    sequence: u64,
}

#[derive(Clone, Copy)]
pub struct Outstanding {
    pub all: u32,
    /// The open requests of the same requester.
    pub own: u32,
}

/// A summary of the completions that a request has had so far.
#[derive(Clone, Copy)]
pub struct Completions {
    pub first_latency: u64,
    pub count: u32,
    pub payload_bytes: u32,
    pub completer: u16,
    pub status: u8,
}

#[derive(Clone)]
pub struct TransactionMatcher {
    matched: MatchedRequests,
    root_bus: u8,
    clock: TimeUnwrapper,
    sequence: u64,
    /// The sequence number of the last TLP whose time was ambiguous.
    last_ambiguous: u64,
    /// A transaction stays in its slot until the batch ends, since it is large and slow to move.
    slots: Vec<Transaction>,
    /// The open transactions, by requester and tag.
    open: FxHashMap<u32, SlotIndex>,
    ended: Vec<SlotIndex>,
    free: Vec<SlotIndex>,
    outstanding: u32,
    outstanding_by_requester: FxHashMap<Option<u32>, u32>,
}

type SlotIndex = usize;

impl TransactionMatcher {
    pub fn new(matched: MatchedRequests, root_bus: u8, clock: TimeUnwrapper) -> Self {
        Self {
            matched,
            root_bus,
            clock,
            sequence: 0,
            last_ambiguous: 0,
            slots: Vec::new(),
            open: FxHashMap::default(),
            ended: Vec::new(),
            free: Vec::new(),
            outstanding: 0,
            outstanding_by_requester: FxHashMap::default(),
        }
    }

    /// Follows `tlps`, and passes on each transaction that they end.
    pub fn follow(&mut self, tlps: &[Tlp], ended: impl FnMut(Transaction)) {
        for tlp in tlps {
            self.sequence += 1;
            if self.clock.advance(tlp).ambiguity.is_some() {
                self.last_ambiguous = self.sequence;
            }
            let (Some(requester), Some(tag)) = (tlp.requester(), tlp.tag()) else { continue };
            let key = requester << 10 | tag;
            if tlp.kind.is_completion() {
                self.complete(key, tlp);
            } else if tlp.kind.is_non_posted() {
                self.request(key, tlp);
            }
        }
        self.release(ended);
    }

    /// Ends every open transaction, oldest first, because the trace stops.
    pub fn interrupt(&mut self, outcome: Outcome, ended: impl FnMut(Transaction)) {
        let mut open: Vec<_> = self.open.drain().map(|(_, slot)| slot).collect();
        open.sort_unstable_by_key(|&slot| self.slots[slot].sequence);
        for slot in open {
            self.abandon(slot, outcome);
        }
        self.release(ended);
        self.clock.skip_gap();
    }

    fn release(&mut self, ended: impl FnMut(Transaction)) {
        self.ended.iter().map(|&slot| self.slots[slot]).for_each(ended);
        self.free.append(&mut self.ended);
    }

    fn request(&mut self, key: u32, tlp: &Tlp) {
        let slot = self.begin(tlp);
        if self.open.len() == MAX_OPEN && !self.open.contains_key(&key) {
            return self.end(slot, Outcome::TooMany);
        }
        if let Some(earlier) = self.open.insert(key, slot) {
            self.abandon(earlier, Outcome::TagReused);
        }
        if self.completion_is_traced(tlp) {
            let own = self.outstanding_by_requester.entry(tlp.requester()).or_default();
            *own += 1;
            self.outstanding += 1;
            self.slots[slot].outstanding = Some(Outstanding { all: self.outstanding, own: *own });
        }
    }

    fn complete(&mut self, key: u32, completion: &Tlp) {
        let now = self.clock.now();
        let Some(&slot) = self.open.get(&key) else {
            if self.request_is_traced(completion) {
                let stray = self.begin(completion);
                self.slots[stray].add(completion, now);
                self.end(stray, Outcome::NoRequest);
            }
            return;
        };
        let transaction = &mut self.slots[slot];
        transaction.add(completion, now);
        let outcome = if completion.status() != Some(SUCCESSFUL) {
            Outcome::Failed
        } else if transaction.first.kind.is_memory_read() && more_follow(completion) {
            return;
        } else {
            Outcome::Completed
        };
        self.open.remove(&key);
        self.end(slot, outcome);
    }

    /// Whether the trace would hold the request for `completion`. If only the host's requests are
    /// traced, a requester counts as the host once it has been seen to make one.
    fn request_is_traced(&self, completion: &Tlp) -> bool {
        self.matched != MatchedRequests::Host
            || self.outstanding_by_requester.contains_key(&completion.requester())
    }

    /// Whether the trace would hold the completion of `request`. Entries do not record their
    /// direction, so a request counts as a device's if it is a memory request from outside the root
    /// bus.
    fn completion_is_traced(&self, request: &Tlp) -> bool {
        let is_from_device = request.requester().is_some_and(|id| id >> 8 != self.root_bus.into());
        self.matched == MatchedRequests::Host || request.kind.is_memory() && is_from_device
    }

    #[inline]
    fn begin(&mut self, first: &Tlp) -> SlotIndex {
        let transaction = Transaction {
            first: *first,
            outcome: Outcome::StillOpen,
            started: self.clock.now(),
            elapsed: 0,
            is_time_ambiguous: false,
            outstanding: None,
            completions: None,
            sequence: self.sequence,
        };
        let Some(slot) = self.free.pop() else {
            self.slots.push(transaction);
            return self.slots.len() - 1;
        };
        self.slots[slot] = transaction;
        slot
    }

    fn abandon(&mut self, slot: SlotIndex, outcome: Outcome) {
        let traced = self.slots[slot].outstanding.is_some();
        self.end(slot, if traced { outcome } else { Outcome::NotTraced });
    }

    #[inline]
    fn end(&mut self, slot: SlotIndex, outcome: Outcome) {
        let transaction = &mut self.slots[slot];
        if transaction.outstanding.is_some()
            && let Some(own) = self.outstanding_by_requester.get_mut(&transaction.first.requester())
        {
            *own -= 1;
            self.outstanding -= 1;
        }
        transaction.outcome = outcome;
        transaction.elapsed = self.clock.now().wrapping_sub(transaction.started);
        transaction.is_time_ambiguous = self.last_ambiguous > transaction.sequence;
        self.ended.push(slot);
    }
}

impl Transaction {
    fn add(&mut self, completion: &Tlp, now: u64) {
        let completions = self.completions.get_or_insert(Completions {
            first_latency: now.wrapping_sub(self.started),
            count: 0,
            payload_bytes: 0,
            completer: completion.completer().unwrap_or(0) as u16,
            status: 0,
        });
        let bytes = completion.payload_bytes().unwrap_or(0);
        completions.count = completions.count.saturating_add(1);
        completions.payload_bytes = completions.payload_bytes.saturating_add(bytes);
        completions.status = completion.status().unwrap_or(0) as u8;
    }
}

/// Whether a successful completion of a memory read leaves bytes for another.
fn more_follow(completion: &Tlp) -> bool {
    let (Some(size), Some(due), Some(address)) =
        (completion.payload_size(), completion.byte_count(), completion.lower_address())
    else {
        return false;
    };
    // A PCI-X bridge may count only its first completion's own bytes, and says so with BCM.
    due > size - address % 4 || completion.byte_count_modified() == Some(true)
}

impl StreamState for TransactionMatcher {
    fn skip(&mut self, tlps: &[Tlp]) {
        self.follow(tlps, drop);
    }

    fn skip_gap(&mut self) {
        self.interrupt(Outcome::TraceLost, drop);
    }
}
