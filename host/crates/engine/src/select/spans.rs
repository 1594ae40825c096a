//! Picks single instructions out of a trace, which is how `--call` narrows it.
//!
//! An instruction is known by its unit, and by its position there. That holds on any thread and in any
//! order, as long as every decode uses the same units. An event has a position too, since a call may
//! begin or end at one, as when its first instruction takes a fault.

use std::collections::BTreeMap;
use std::ops::Range;

use hwtrace_plugin_api::{Block, Branch, Event, EventKind, Position, Step, Unit};
use hwtrace_program::machine::Machine;

use crate::analysis::UnitList;
use crate::blocks::Blocks;

/// Some of the instructions and events of one trace.
#[derive(Debug)]
pub struct FlowSpans {
    pub(crate) trace: usize,
    /// Those of the whole trace.
    pub units: UnitList,
    /// By a unit's source and start. Each list is in order.
    spans: BTreeMap<(u32, Position), Vec<Range<u64>>>,
}

impl FlowSpans {
    pub fn new(trace: usize, units: UnitList) -> Self {
        Self { trace, units, spans: BTreeMap::new() }
    }

    /// Whether an event takes up a position. A decoder may leave out those that only tell the time.
    pub fn counts(event: &Event) -> bool {
        event.kind != EventKind::CYCLES
    }

    /// Adds positions of `unit` that come after all those added for it so far.
    pub fn add(&mut self, unit: &Unit, positions: Range<u64>) {
        let spans = self.spans.entry((unit.source, unit.start)).or_default();
        match spans.last_mut().filter(|last| last.end == positions.start) {
            Some(last) => last.end = positions.end,
            None => spans.push(positions),
        }
    }

    /// Each source's units from its first span to its last, and one more, in which the last branch
    /// may arrive.
    pub(crate) fn needed_units(&self) -> UnitList {
        let has_spans = |unit: &Unit| self.spans.contains_key(&(unit.source, unit.start));
        let needed = |own: &[Unit]| {
            let (first, last) = (own.iter().position(has_spans)?, own.iter().rposition(has_spans)?);
            Some(own[first..own.len().min(last + 2)].to_vec())
        };
        let by_source = self.units.units.chunk_by(|a, b| a.source == b.source);
        UnitList { units: by_source.filter_map(needed).flatten().collect(), ..self.units }
    }

    pub(crate) fn cursor(&self, unit: &Unit) -> SpanCursor<'_> {
        let spans = self.spans.get(&(unit.source, unit.start)).map_or(&[][..], Vec::as_slice);
        SpanCursor { spans, position: 0, is_inside: spans.first().is_some_and(|it| it.start == 0) }
    }
}

/// A place in the flow of one unit.
#[derive(Clone, Copy)]
pub(crate) struct SpanCursor<'s> {
    /// Those that have not ended.
    spans: &'s [Range<u64>],
    position: u64,
    /// Whether the last position was in a span. What follows it and has no position then is too.
    pub is_inside: bool,
}

impl SpanCursor<'_> {
    pub fn pass(&mut self, event: &Event) {
        if FlowSpans::counts(event) {
            self.is_inside = self.spans.first().is_some_and(|span| span.start <= self.position);
            self.position += 1;
            let has_ended = self.spans.first().is_some_and(|span| span.end == self.position);
            self.spans = &self.spans[usize::from(has_ended)..];
        }
    }

    /// Gives `take` the next steps in parts, each with whether it is inside the spans. Where a span
    /// ends within a block, the block is replaced by two.
    pub fn split(
        &mut self,
        (machine, blocks): (&Machine, &Blocks),
        mut steps: &[Step],
        take: &mut dyn FnMut(&[Step], bool),
    ) {
        while let Some(&first) = steps.first() {
            let Some(span) = self.spans.first() else {
                self.is_inside = false;
                return take(steps, false);
            };
            self.is_inside = span.start <= self.position;
            let boundary = if self.is_inside { span.end } else { span.start };
            let fits = |step: &&Step| {
                let end = self.position + u64::from(blocks[**step].instructions);
                (end <= boundary).then(|| self.position = end).is_some()
            };
            let whole = steps.iter().take_while(fits).count();
            self.spans = &self.spans[usize::from(self.position == span.end)..];
            if whole == 0 {
                let [head, tail] = cut(machine, &blocks[first], (boundary - self.position) as u32);
                let halves = [(head, false), (tail, first.taken())];
                let halves =
                    halves.map(|(half, taken)| Step::new(blocks.define(&half, false), taken));
                self.split((machine, blocks), &halves, take);
            } else {
                take(&steps[..whole], self.is_inside);
            }
            steps = &steps[whole.max(1)..];
        }
    }
}

/// The first `count` instructions of `block`, and the rest.
fn cut(machine: &Machine, block: &Block, count: u32) -> [Block; 2] {
    let mut addresses = machine.instruction_addresses(block).skip(count as usize - 1);
    let [last, end] = [(); 2].map(|()| addresses.next().unwrap_or(block.last_address()));
    let (instructions, last_size, branch) = (count, (end - last) as u8, Branch::NONE);
    [
        Block { end, instructions, last_size, branch, target: 0, flags: 0, ..*block },
        Block { start: end, instructions: block.instructions - count, ..*block },
    ]
}
