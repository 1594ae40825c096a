//! Synthesises samples from a table of records, in order.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use hwtrace_capture::Result;
use hwtrace_engine::{
    Analysis, Batch, Needs, Order, Portion, RenderBuffer, Rendered, Stream, Worker,
};

use super::filter::SampleFilter;
use super::rendering::SampleRenderer;
use super::row_converter::{Matches, RowConverter};
use super::tails::TailFinder;
use super::{Render, SampleKind, SamplePlan, SampleSink};

/// How many rows are passed to [`Render::prefetch`] at a time.
const LOOK_AHEAD: usize = 128;

pub(super) struct RowSampler<'a, S> {
    filter: Rc<RefCell<SampleFilter<'a, S>>>,
    needs: Needs,
    converter: RowConverter,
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
        let (event, table) = plan.events.iter().find_map(|event| match event.kind {
            SampleKind::Row { table, .. } if event.trace == trace => Some((event, table)),
            _ => None,
        })?;
        let converter = RowConverter::new(plan, trace, plan.table(event)?, event.period);
        let order = if event.timed { Order::ByTime } else { Order::BySource };
        let needs = Needs::new(trace, Stream::Table(table), order);
        Some(Self {
            filter: Rc::clone(filter),
            needs: Needs {
                time: true,
                contexts: true,
                // With a longer period, which rows are sampled depends on those before.
                renders: event.period == 1 && filter.borrow().can_render(),
                columns: converter.columns.clone(),
                ..needs
            },
            converter,
            merges_records,
            passed: vec![0; plan.input.traces[trace].schema.sources.len()],
        })
    }
}

impl<'a, S: SampleSink + 'a> Analysis<'a> for RowSampler<'a, S> {
    type Worker = RowPreparer<'a, S::Renderer>;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Self::Worker {
        let renderer = || SampleRenderer::new(&self.filter.borrow(), self.merges_records);
        let renderer = self.needs.renders.then(renderer).flatten();
        let tails = TailFinder::new(&self.filter.borrow()).filter(|_| self.converter.period == 1);
        RowPreparer { converter: self.converter.clone(), renderer, tails }
    }

    #[inline]
    fn in_order(&mut self, batch: &Batch, rows: Range<usize>, matches: &Matches) -> Result<()> {
        let filter = &mut *self.filter.borrow_mut();
        for row in rows {
            if self.merges_records {
                filter.pass_due(batch.rows.times[row]);
            }
            let passed = &mut self.passed[batch.source];
            *passed += 1;
            if *passed == self.converter.period {
                *passed = 0;
                self.converter.samples(batch, row, matches, |sample| filter.sample(sample));
            }
        }
        filter.sink.status()
    }

    fn write(&mut self, part: &Rendered) -> Result<()> {
        self.filter.borrow_mut().write(part)
    }
}

pub(super) struct RowPreparer<'a, R> {
    converter: RowConverter,
    /// It is `None` if one thread makes all the samples.
    renderer: Option<SampleRenderer<'a, R>>,
    tails: Option<TailFinder<'a>>,
}

impl<R: Render> Worker for RowPreparer<'_, R> {
    type Prepared = Matches;

    fn process(&mut self, batch: &Batch) -> Matches {
        let mut matches = self.converter.matches(&batch.rows);
        if let Some(tails) = &mut self.tails {
            tails.drop_needless_rows(&self.converter, batch, &mut matches);
        }
        matches
    }

    fn bytes_of(matches: &Matches) -> usize {
        matches.iter().map(Vec::len).sum()
    }

    fn render(&mut self, portion: &Portion<'_, Matches>, out: &mut RenderBuffer<'_>) {
        let (converter, Some(renderer)) = (&self.converter, &mut self.renderer) else { return };
        let mut output = renderer.start(out);
        for (piece, rows) in portion.in_order() {
            let (batch, ref all, matches) = portion.pieces[piece];
            for row in rows {
                if (row - all.start) % LOOK_AHEAD == 0 {
                    let next = row..all.end.min(row + LOOK_AHEAD);
                    output.renderer().prefetch(converter.ips(&batch.rows, next));
                }
                output.reach(batch.rows.times[row]);
                converter.samples(batch, row, matches, |sample| output.render(sample));
            }
        }
    }
}
