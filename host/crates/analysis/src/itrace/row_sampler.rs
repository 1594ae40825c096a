//! Synthesises samples from a table of records, in order.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Needs, Order, Stream, Worker};

use super::filter::SampleFilter;
use super::row_converter::{Matches, RowConverter};
use super::{Render, SampleKind, SamplePlan, SampleSink};

/// How many rows are passed to [`Render::prefetch`] at a time.
const LOOK_AHEAD: usize = 128;

pub(super) struct RowSampler<'a, S> {
    filter: Rc<RefCell<SampleFilter<'a, S>>>,
    needs: Needs,
    converter: RowConverter,
    /// Whether every row is sampled, so that workers can render rows without knowing what came
    /// before.
    takes_every_row: bool,
    /// Whether the capture's own records are merged by time into these samples.
    merges_records: bool,
    /// For each source, the rows since its last sample.
    passed: Vec<u64>,
}

impl<'a, S: SampleSink> RowSampler<'a, S> {
    /// `None` if the plan makes no samples from this trace's rows.
    pub fn new(
        plan: &SamplePlan<'a>,
        trace: usize,
        merges_records: bool,
        filter: &Rc<RefCell<SampleFilter<'a, S>>>,
    ) -> Option<Self> {
        let event = plan.events.iter().find(|event| event.trace == trace)?;
        let SampleKind::Row { table, .. } = event.kind else { return None };
        let converter = RowConverter::new(plan, trace, plan.table(event)?, event.period);
        let order = if event.timed { Order::ByTime } else { Order::BySource };
        let needs = Needs::new(trace, Stream::Table(table), order);
        Some(Self {
            filter: Rc::clone(filter),
            needs: Needs {
                time: true,
                contexts: true,
                columns: converter.columns.clone(),
                ..needs
            },
            converter,
            takes_every_row: event.period == 1 && plan.itrace.skip == 0,
            merges_records,
            passed: vec![0; plan.input.traces[trace].schema.sources.len()],
        })
    }
}

impl<'a, S: SampleSink + 'a> Analysis<'a> for RowSampler<'a, S> {
    type Worker = RowPreparer<S::Renderer>;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Self::Worker {
        let renderer = self.takes_every_row.then(|| self.filter.borrow().sink.renderer()).flatten();
        RowPreparer { converter: self.converter.clone(), renderer, buffers: Vec::new() }
    }

    #[inline]
    fn in_order(
        &mut self,
        batch: &Batch,
        rows: Range<usize>,
        prepared: &PreparedRows,
    ) -> Result<()> {
        let filter = &mut *self.filter.borrow_mut();
        let interleaves = self.merges_records && filter.has_recorded();
        if let (PreparedRows::Rendered(rendered), false) = (prepared, interleaves) {
            filter.rendered(rendered.of(rows));
            return filter.sink.status();
        }
        for row in rows {
            while let Some(record) =
                interleaves.then(|| filter.due(batch.rows.times[row])).flatten()
            {
                filter.recorded(&record, &[], &[]);
            }
            match prepared {
                PreparedRows::Rendered(rendered) => filter.rendered(rendered.of(row..row + 1)),
                PreparedRows::Matched(matches) => {
                    let passed = &mut self.passed[batch.source];
                    *passed += 1;
                    if *passed == self.converter.period {
                        *passed = 0;
                        self.converter.samples(batch, row, matches, |sample| filter.sample(sample));
                    }
                }
            }
        }
        filter.sink.status()
    }
}

pub(super) enum PreparedRows {
    Matched(Matches),
    Rendered(Arc<Rendered>),
}

/// The bytes of a batch's samples.
#[derive(Clone, Default)]
pub(super) struct Rendered {
    bytes: Vec<u8>,
    /// The offset of each row's bytes, and then the total length.
    starts: Vec<usize>,
}

impl Rendered {
    #[inline]
    fn of(&self, rows: Range<usize>) -> &[u8] {
        &self.bytes[self.starts[rows.start]..self.starts[rows.end]]
    }
}

pub(super) struct RowPreparer<R> {
    converter: RowConverter,
    renderer: Option<R>,
    /// A buffer is reused once it has been written, since faulting in new pages costs more than
    /// rendering.
    buffers: Vec<Arc<Rendered>>,
}

impl<R: Render> Worker for RowPreparer<R> {
    type Prepared = PreparedRows;

    fn process(&mut self, batch: &Batch) -> PreparedRows {
        let matches = self.converter.matches(&batch.rows);
        let Some(renderer) = &mut self.renderer else { return PreparedRows::Matched(matches) };
        let free = self.buffers.iter().rposition(|buffer| Arc::strong_count(buffer) == 1);
        let mut buffer = free.map(|index| self.buffers.remove(index)).unwrap_or_default();
        let Rendered { bytes, starts } = Arc::make_mut(&mut buffer);
        bytes.clear();
        starts.clear();
        starts.push(0);
        for row in 0..batch.rows.len {
            if row % LOOK_AHEAD == 0 {
                renderer.prefetch(
                    self.converter.ips(&batch.rows, row..batch.rows.len.min(row + LOOK_AHEAD)),
                );
            }
            self.converter.samples(batch, row, &matches, |sample| renderer.render(bytes, sample));
            starts.push(bytes.len());
        }
        self.buffers.push(Arc::clone(&buffer));
        PreparedRows::Rendered(buffer)
    }
}
