//! A request and its completions.

use crate::names::SUCCESSFUL;
use crate::time::Moment;
use crate::tlp::Tlp;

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
        /// So many other requests were already open that this one was not tracked.
        TooMany = "too_many",
        /// A completion that no traced request was waiting for.
        NoRequest = "no_request",
    }
}

#[derive(Clone, Copy)]
pub struct Transaction {
    /// The request; or for [`Outcome::NoRequest`], the completion.
    pub first: Tlp,
    pub started: Moment,
    /// When a TLP or a gap ended it. It equals `started` while the transaction is open.
    pub ended: Moment,
    pub is_open: bool,
    pub outcome: Outcome,
    /// Whether the trace ended so soon after it that its answer may still have come.
    pub is_in_flight: bool,
    /// Whether the time of any TLP in between was ambiguous.
    pub is_time_ambiguous: bool,
    /// How many requests were open once this one was sent. `None` if its completion is not traced.
    pub outstanding: Option<Outstanding>,
    pub completions: Option<Completions>,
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

/// PCIe's transaction ID, which is the requester and the tag.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TransactionId(u32);

impl TransactionId {
    /// `tlp` must be a non-posted request or a completion, which always have both parts.
    #[inline]
    pub fn of(tlp: &Tlp) -> Self {
        Self(tlp.requester().unwrap_or(0) << 10 | tlp.tag().unwrap_or(0))
    }

    pub fn requester(self) -> u32 {
        self.0 >> 10
    }
}

impl Transaction {
    #[inline]
    pub fn new(first: &Tlp, now: Moment) -> Self {
        Self {
            first: *first,
            started: now,
            ended: now,
            is_open: true,
            outcome: Outcome::StillOpen,
            is_in_flight: false,
            is_time_ambiguous: false,
            outstanding: None,
            completions: None,
        }
    }

    /// Ticks from the request to whatever ended it.
    pub fn elapsed(&self) -> u64 {
        self.ended.ticks.wrapping_sub(self.started.ticks)
    }

    /// Ticks to its last completion, if that came.
    #[inline]
    pub fn latency(&self) -> Option<u64> {
        matches!(self.outcome, Outcome::Completed | Outcome::Failed).then_some(self.elapsed())
    }

    /// Adds a completion, and returns the outcome if no more are due.
    #[inline]
    pub fn complete(&mut self, completion: &Tlp, now: Moment) -> Option<Outcome> {
        let completions = self.completions.get_or_insert(Completions {
            first_latency: now.ticks.wrapping_sub(self.started.ticks),
            count: 0,
            payload_bytes: 0,
            completer: completion.completer().unwrap_or(0) as u16,
            status: 0,
        });
        let bytes = completion.payload_bytes().unwrap_or(0);
        completions.count = completions.count.saturating_add(1);
        completions.payload_bytes = completions.payload_bytes.saturating_add(bytes);
        completions.status = completion.status().unwrap_or(0) as u8;
        if completion.status() != Some(SUCCESSFUL) {
            return Some(Outcome::Failed);
        }
        let goes_on = self.first.kind.is_memory_read() && more_follow(completion);
        (!goes_on).then_some(Outcome::Completed)
    }

    /// The outcome of giving up on it for `reason`, which means nothing if no answer is traced.
    pub fn abandoned(&self, reason: Outcome) -> Outcome {
        if self.outstanding.is_some() { reason } else { Outcome::NotTraced }
    }

    /// `last_ambiguous` is the sequence number of the last TLP whose time was ambiguous.
    #[inline]
    pub fn end(&mut self, outcome: Outcome, now: Moment, last_ambiguous: u64) {
        (self.is_open, self.outcome, self.ended) = (false, outcome, now);
        self.is_time_ambiguous = last_ambiguous > self.started.sequence;
    }
}

/// Whether a successful completion of a memory read leaves bytes for another.
#[inline]
fn more_follow(completion: &Tlp) -> bool {
    let (Some(size), Some(due), Some(address)) =
        (completion.payload_size(), completion.byte_count(), completion.lower_address())
    else {
        return false;
    };
    // A PCI-X bridge may count only its first completion's own bytes, and says so with BCM.
    due > size - address % 4 || completion.byte_count_modified() == Some(true)
}
