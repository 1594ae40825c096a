//! Carries the open requests from one unit into the next.
//!
//! Only this part of matching runs on one thread at a time. Its cost follows the number of requests
//! that are open where two units meet, and not the number of TLPs.

use hwtrace_plugin_api::Unit;
use rustc_hash::FxHashMap;

use crate::matching::{MAX_OPEN, MatchRules, Slot, UnitMatcher};
use crate::relay::StreamState;
use crate::settings::MatchedRequests;
use crate::stream::EntryStream;
use crate::time::{Moment, TimeUnwrapper};
use crate::transaction::{Outcome, Transaction, TransactionId};

/// The state of matching between two units.
#[derive(Clone)]
pub struct OpenRequests {
    pub rules: MatchRules,
    clock: TimeUnwrapper,
    /// The sequence number of the last TLP whose time was ambiguous.
    last_ambiguous: u64,
    /// The latency of the slowest transaction so far.
    slowest: Option<u64>,
    open: FxHashMap<TransactionId, Transaction>,
    outstanding: u32,
    /// It has an entry for every requester that has made a request.
    outstanding_by_requester: FxHashMap<u32, u32>,
}

/// The transactions of one unit.
pub struct MatchedUnit {
    pub matcher: UnitMatcher,
    /// The matcher's slots that are open at the end of the unit, oldest first.
    open: Vec<usize>,
    inherited: Inherited,
}

/// The requests that were open at the start of a unit, and that its matcher did not know of.
#[derive(Default)]
struct Inherited {
    /// The last sequence number before the unit.
    start: u64,
    outstanding: u32,
    /// By the matcher's index for each requester.
    outstanding_by_requester: Vec<u32>,
    /// Those that end within the unit, in that order.
    ended: Vec<Transaction>,
    /// The sequence numbers of their completions, in order.
    claimed: Vec<u64>,
}

impl OpenRequests {
    pub fn new(rules: MatchRules, clock: TimeUnwrapper) -> Self {
        let (open, outstanding_by_requester) = Default::default();
        Self {
            rules,
            clock,
            last_ambiguous: 0,
            slowest: None,
            open,
            outstanding: 0,
            outstanding_by_requester,
        }
    }

    fn add(&mut self, request: Transaction) {
        let (id, traced) = (TransactionId::of(&request.first), request.outstanding.is_some());
        *self.outstanding_by_requester.entry(id.requester()).or_default() += u32::from(traced);
        self.outstanding += u32::from(traced);
        self.open.insert(id, request);
    }

    fn remove(&mut self, id: TransactionId) -> Option<Transaction> {
        let request = self.open.remove(&id)?;
        let traced = u32::from(request.outstanding.is_some());
        *self.outstanding_by_requester.entry(id.requester()).or_default() -= traced;
        self.outstanding -= traced;
        Some(request)
    }

    /// Removes the open requests whose IDs the unit uses.
    fn remove_used(&mut self, matcher: &UnitMatcher) -> Vec<Transaction> {
        let ids: Vec<_> = match self.open.len() <= matcher.uses.len() {
            true => self.open.keys().copied().filter(|id| matcher.uses.contains_key(id)).collect(),
            false => matcher.uses.keys().copied().collect(),
        };
        ids.into_iter().filter_map(|id| self.remove(id)).collect()
    }

    /// Matches a unit again, now with the open requests that it uses. Near the limit, whether a
    /// request is tracked at all depends on those.
    fn match_again(&mut self, stream: &EntryStream<'_>, unit: &Unit, part: &mut MatchedUnit) {
        let mut used = self.remove_used(&part.matcher);
        used.sort_unstable_by_key(|request| request.started.sequence);
        let mut matcher = UnitMatcher::new(self.rules, self.clock);
        matcher.last_ambiguous = self.last_ambiguous;
        matcher.resume(used, self.open.len());
        *part = MatchedUnit::new(matcher, stream, unit);
    }

    /// Gives `request` the unit's completions for it, and ends it if one is its last or its tag is
    /// used again.
    fn follow(&self, request: &mut Transaction, matcher: &UnitMatcher, claimed: &mut Vec<u64>) {
        let until = matcher.first_interruption.map_or(u64::MAX, |(at, _)| at.sequence);
        let mut next = Some(matcher.uses[&TransactionId::of(&request.first)].first);
        while let Some(slot) = next.map(|slot| &matcher.slots[slot as usize])
            && let Transaction { first, started: now, .. } = slot.transaction
            && now.sequence < until
        {
            let outcome = if first.kind.is_completion() {
                claimed.push(now.sequence);
                request.complete(&first, now)
            } else {
                Some(request.abandoned(Outcome::TagReused))
            };
            if let Some(outcome) = outcome {
                return self.end(request, outcome, now, matcher);
            }
            next = slot.next.map(u32::from);
        }
    }

    /// A request that the end of the trace cut off counts as unanswered only if it had waited
    /// twice as long as any other took.
    fn is_in_flight(&self, request: &Transaction) -> bool {
        (request.outcome, request.is_open) == (Outcome::StillOpen, false)
            && self.slowest.is_some_and(|slowest| request.elapsed() < slowest.saturating_mul(2))
    }

    fn end(&self, request: &mut Transaction, outcome: Outcome, now: Moment, matcher: &UnitMatcher) {
        request.end(outcome, now, self.last_ambiguous);
        request.is_time_ambiguous |= matcher.first_ambiguous <= now.sequence;
    }
}

impl StreamState for OpenRequests {
    type Part = MatchedUnit;

    fn next_part(&self, stream: &EntryStream<'_>, unit: &Unit) -> MatchedUnit {
        MatchedUnit::new(UnitMatcher::new(self.rules, self.clock), stream, unit)
    }

    fn join(&mut self, stream: &EntryStream<'_>, unit: &Unit, part: &mut MatchedUnit) {
        if self.open.len() + part.matcher.slots.len() > MAX_OPEN {
            self.match_again(stream, unit, part);
        }
        let MatchedUnit { matcher, open, inherited } = part;
        (inherited.start, inherited.outstanding) = (self.clock.now().sequence, self.outstanding);
        for requester in &mut matcher.requesters {
            let own = self.outstanding_by_requester.get(&requester.id).copied();
            inherited.outstanding_by_requester.push(own.unwrap_or(0));
            if own.is_some() {
                requester.first_request = 0;
            } else if requester.first_request != u64::MAX {
                self.outstanding_by_requester.insert(requester.id, 0);
            }
        }
        for mut request in self.remove_used(matcher) {
            self.follow(&mut request, matcher, &mut inherited.claimed);
            if request.is_open { self.add(request) } else { inherited.ended.push(request) }
        }
        if let Some((now, reason)) = matcher.first_interruption {
            for id in Vec::from_iter(self.open.keys().copied()) {
                let mut request = self.remove(id).expect("it is open");
                let outcome = request.abandoned(reason);
                self.end(&mut request, outcome, now, matcher);
                inherited.ended.push(request);
            }
        }
        let answered = inherited.ended.iter().filter_map(Transaction::latency);
        self.slowest = answered.chain(self.slowest).chain(matcher.slowest).max();
        if matcher.first_interruption.is_some() {
            let own = matcher.slots.iter_mut().map(|slot| &mut slot.transaction);
            own.chain(&mut inherited.ended).for_each(|it| it.is_in_flight = self.is_in_flight(it));
        }
        inherited.ended.sort_unstable_by_key(row_order);
        inherited.claimed.sort_unstable();

        let mut count_inherited = inherited.counter(&matcher.requester_indexes);
        for &slot in &*open {
            count_inherited(&mut matcher.slots[slot]);
            self.add(matcher.slots[slot].transaction);
        }
        self.clock = matcher.clock;
        self.last_ambiguous = self.last_ambiguous.max(matcher.last_ambiguous);
    }
}

/// Rows come in the order that they end. Those that one gap ends come oldest first.
fn row_order(row: &Transaction) -> (u64, u64) {
    (row.ended.sequence, row.started.sequence)
}

impl Inherited {
    /// A function that adds these requests to the outstanding counts of a slot. It must get slots
    /// in the order that they started, and returns whether later ones have anything to add.
    fn counter(&self, requester_indexes: &FxHashMap<u32, u32>) -> impl FnMut(&mut Slot) -> bool {
        let (mut all, mut own) = (self.outstanding, self.outstanding_by_requester.clone());
        let mut ended = self.ended.iter().filter(|it| it.outstanding.is_some()).peekable();
        move |Slot { transaction, requester, .. }| {
            let now = transaction.started.sequence;
            while let Some(gone) = ended.next_if(|it| it.ended.sequence <= now) {
                all -= 1;
                let id = TransactionId::of(&gone.first).requester();
                requester_indexes.get(&id).into_iter().for_each(|&it| own[it as usize] -= 1);
            }
            if let Some(counts) = transaction.outstanding.as_mut().filter(|_| now > self.start) {
                counts.all += all;
                counts.own += own[*requester as usize];
            }
            all > 0
        }
    }
}

impl MatchedUnit {
    pub fn new(mut matcher: UnitMatcher, stream: &EntryStream<'_>, unit: &Unit) -> Self {
        matcher.run(stream, unit);
        Self { open: matcher.open_slots(), matcher, inherited: Inherited::default() }
    }

    /// The transactions that end in the unit, in that order. The unit must have been joined.
    pub fn rows(&mut self) -> Vec<&Transaction> {
        let Self { matcher, inherited, .. } = self;
        let UnitMatcher { rules, slots, requesters, requester_indexes, ended, .. } = matcher;
        // `join` has counted for the open slots. This stops once no inherited request is left.
        let mut finished = slots.iter_mut().filter(|slot| !slot.transaction.is_open);
        finished.all(inherited.counter(requester_indexes));

        let lacks_request = |slot: &Slot| {
            let now = slot.transaction.started.sequence;
            // If only the host's requests are traced, a requester counts as the host once it has
            // been seen to make one.
            let is_traced = rules.matched != MatchedRequests::Host
                || requesters[slot.requester as usize].first_request < now;
            is_traced && inherited.claimed.binary_search(&now).is_err()
        };
        let mut earlier = inherited.ended.iter().peekable();
        let mut rows = Vec::with_capacity(ended.len() + earlier.len());
        for slot in ended.iter().map(|&slot| &slots[slot as usize]) {
            let row = &slot.transaction;
            while let Some(earlier) = earlier.next_if(|it| row_order(it) < row_order(row)) {
                rows.push(earlier);
            }
            if row.outcome != Outcome::NoRequest || lacks_request(slot) {
                rows.push(row);
            }
        }
        rows.extend(earlier);
        rows
    }
}
