//! The portions that have been cut and not yet consumed, and the bytes rendered from them.

use std::collections::VecDeque;

use crate::portion::{AnyPortion, Rendered};

/// The limit on the batches and the expected text of the portions, and again on their actual text.
const BUDGET: usize = 32 << 20;
/// A portion should render to about this much, which makes passing it between threads cheap.
const PORTION_TEXT: usize = 1 << 20;
const MAX_WEIGHT: usize = 1 << 16;
/// The weight of the first portions. A step can render to many kilobytes.
const FIRST_WEIGHT: usize = 1 << 9;

struct Entry {
    /// It is `None` while a thread works on it.
    portion: Option<AnyPortion>,
    is_ready: bool,
    rendered: VecDeque<Rendered>,
    /// Its share of the budget.
    expected_bytes: usize,
    text_bytes: usize,
}

/// What is next for the thread that works in order.
pub(super) enum Due {
    Write(Rendered),
    Consume(AnyPortion),
}

pub(super) struct Backlog {
    entries: VecDeque<Entry>,
    /// How many portions have left `entries`, and how many have been started. They leave and start
    /// in order.
    consumed: usize,
    started: usize,
    max_len: usize,
    expected_bytes: usize,
    unwritten_bytes: usize,
    /// The weight for the next portion.
    pub weight: usize,
}

impl Backlog {
    pub fn new(threads: usize, renders: bool) -> Self {
        Self {
            entries: VecDeque::new(),
            consumed: 0,
            started: 0,
            max_len: 2 * threads,
            expected_bytes: 0,
            unwritten_bytes: 0,
            weight: if renders { FIRST_WEIGHT } else { MAX_WEIGHT },
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.entries.len() < self.max_len && self.expected_bytes < BUDGET
    }

    pub fn push(&mut self, portion: AnyPortion) {
        let (weight, bytes) = (portion.weight, portion.bytes);
        let text = if self.weight < MAX_WEIGHT { weight * PORTION_TEXT / self.weight } else { 0 };
        self.expected_bytes += bytes + text;
        self.entries.push_back(Entry {
            portion: Some(portion),
            is_ready: false,
            rendered: VecDeque::new(),
            expected_bytes: bytes + text,
            text_bytes: 0,
        });
    }

    pub fn can_start(&self) -> bool {
        self.started < self.consumed + self.entries.len()
    }

    /// The next portion that no thread has worked on, and its number.
    pub fn start(&mut self) -> Option<(usize, AnyPortion)> {
        let portion = self.entries.get_mut(self.started - self.consumed)?.portion.take()?;
        self.started += 1;
        Some((self.started - 1, portion))
    }

    /// Takes the next part of a started portion's text.
    pub fn add(&mut self, number: usize, part: Rendered) {
        let entry = &mut self.entries[number - self.consumed];
        entry.text_bytes += part.bytes.len();
        self.unwritten_bytes += part.bytes.capacity();
        entry.rendered.push_back(part);
    }

    /// Whether a started portion may render more now. The first may whenever its text is written.
    pub fn has_room_for(&self, number: usize) -> bool {
        self.unwritten_bytes < BUDGET
            || number == self.consumed && self.entries[0].rendered.is_empty()
    }

    pub fn finish(&mut self, number: usize, portion: AnyPortion) {
        let entry = &mut self.entries[number - self.consumed];
        let fitting = (portion.weight * PORTION_TEXT).checked_div(entry.text_bytes);
        (entry.portion, entry.is_ready) = (Some(portion), true);
        self.weight = fitting.unwrap_or(MAX_WEIGHT).clamp(1, MAX_WEIGHT.min(2 * self.weight));
    }

    pub fn has_due(&self) -> bool {
        self.entries.front().is_some_and(|first| first.is_ready || !first.rendered.is_empty())
    }

    pub fn take_due(&mut self) -> Option<Due> {
        if let Some(part) = self.entries.front_mut()?.rendered.pop_front() {
            self.unwritten_bytes -= part.bytes.capacity();
            return Some(Due::Write(part));
        }
        let first = self.entries.pop_front_if(|first| first.is_ready)?;
        self.consumed += 1;
        self.expected_bytes -= first.expected_bytes;
        first.portion.map(Due::Consume)
    }
}
