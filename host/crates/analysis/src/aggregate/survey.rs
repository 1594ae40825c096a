//! How much each source holds, and over what time.

use std::ops::RangeInclusive;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, ItemKind, Needs, Order, Stream, UnitList, Worker};
use hwtrace_plugin_api::{EventKind, NO_TIME, Step, Unit};

use crate::flow::StepTable;

/// To find the time span, units of this size are decoded from each end of each source.
const END_BYTES: u64 = 256 << 10;

/// What one source decoded to, within the context and time filters.
#[derive(Clone, Default)]
pub struct SourceStats {
    /// Instructions, records or packets.
    pub items: u64,
    pub exceptions: u64,
    /// Instructions that the trace counts without giving their path.
    pub untraced: u64,
    pub span: Option<RangeInclusive<u64>>,
}

impl SourceStats {
    pub fn add(&mut self, other: &Self) {
        self.items += other.items;
        self.exceptions += other.exceptions;
        self.untraced = self.untraced.saturating_add(other.untraced);
        if let Some(span) = &other.span {
            self.cover(*span.start());
            self.cover(*span.end());
        }
    }

    fn cover(&mut self, time: u64) {
        if time != NO_TIME {
            let (first, last) = self.span.take().map_or((time, time), RangeInclusive::into_inner);
            self.span = Some(first.min(time)..=last.max(time));
        }
    }
}

/// Counts the items in each source of a trace, and finds their time span. It is its own worker.
pub struct Survey<'a> {
    input: &'a Input<'a>,
    trace: usize,
    /// What to count.
    pub stream: Stream,
    only: Option<UnitList>,
    pub sources: Vec<SourceStats>,
    /// How many of each step's instructions pass the code filters, plus one, since 0 means unknown.
    instructions: StepTable,
}

impl<'a> Survey<'a> {
    pub fn new(input: &'a Input<'a>, trace: usize) -> Self {
        let sources = vec![SourceStats::default(); input.traces[trace].schema.sources.len()];
        let stream = input.traces[trace].main_stream(0);
        Self { input, trace, stream, only: None, sources, instructions: StepTable::default() }
    }

    /// The first and last time in the traces. It decodes only the ends of each source, unless
    /// those have no timestamps.
    pub fn span(input: &'a Input<'a>) -> Result<RangeInclusive<u64>> {
        for ends_only in [true, false] {
            let mut surveys =
                Vec::from_iter((0..input.traces.len()).map(|it| Self::new(input, it)));
            if ends_only {
                surveys.iter_mut().try_for_each(Self::keep_to_ends)?;
            }
            hwtrace_engine::run(input, surveys.iter_mut().map(|survey| survey as _).collect())?;
            let mut whole = SourceStats::default();
            surveys.iter().for_each(|survey| whole.add(&survey.total()));
            if let Some(span) = whole.span {
                return Ok(span);
            }
        }
        Err(input.lacks_times())
    }

    fn keep_to_ends(&mut self) -> Result<()> {
        let all = hwtrace_engine::plan(self.input, &self.needs(), END_BYTES)?;
        // The last unit may be very short, so the one before it is decoded too.
        let ends = |own: &[Unit]| [&own[..1], &own[own.len().saturating_sub(2).max(1)..]].concat();
        let units = all.units.chunk_by(|a, b| a.source == b.source).flat_map(ends).collect();
        self.only = Some(UnitList { units, ..all });
        Ok(())
    }

    pub fn total(&self) -> SourceStats {
        let mut total = SourceStats::default();
        self.sources.iter().for_each(|source| total.add(source));
        total
    }
}

impl<'a> Analysis<'a> for Survey<'a> {
    type Worker = Self;

    fn needs(&self) -> Needs {
        Needs {
            time: true,
            shares_blocks: true,
            only: self.only.clone(),
            ..Needs::new(self.trace, self.stream, Order::Any)
        }
    }

    fn worker(&self) -> Self {
        Self {
            stream: self.stream,
            instructions: self.instructions.clone(),
            ..Self::new(self.input, self.trace)
        }
    }

    fn merge(&mut self, worker: Self) {
        self.sources.iter_mut().zip(&worker.sources).for_each(|(own, other)| own.add(other));
    }
}

impl Worker for Survey<'_> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        let (input, found) = (self.input, &mut self.sources[batch.source]);
        self.instructions.grow(input);
        let instructions = |&step: &Step| {
            let admitted = || if input.admits(step) { input.blocks[step].instructions } else { 0 };
            u64::from(
                self.instructions.get_or_init(step, || admitted().wrapping_add(1)).wrapping_sub(1),
            )
        };
        found.items += (batch.len() - batch.flow.len()) as u64;
        batch.rows.times.iter().for_each(|&time| found.cover(time));
        for (items, run) in batch.flow.runs().filter(|(_, run)| run.moment.selected) {
            items.for_each(|item| found.cover(batch.flow.time(item)));
            match run.kind {
                ItemKind::Steps(steps) => {
                    found.items += steps.iter().map(instructions).sum::<u64>()
                }
                ItemKind::Event(event) => match event.kind {
                    EventKind::SYSTEM_CALL | EventKind::INTERRUPT | EventKind::FAULT => {
                        found.exceptions += 1
                    }
                    EventKind::UNTRACED => {
                        found.untraced = found.untraced.saturating_add(event.value)
                    }
                    _ => {}
                },
                ItemKind::Problem(_) => {}
            }
        }
    }
}
