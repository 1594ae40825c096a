//! Takes a table's rows in order, and passes on their samples.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Needs, Order, Stream, Worker};

use super::outlet::Outlet;
use super::rows::{Matches, Recipe};
use super::{EventKind, Plan, Render, Sink};

/// How many rows a renderer hears of at once.
const LOOK_AHEAD: usize = 128;

pub(super) struct RowSampler<'a, S> {
    outlet: Rc<RefCell<Outlet<'a, S>>>,
    needs: Needs,
    recipe: Recipe,
    /// Whether every row gives its samples, whatever came before it.
    takes_every_row: bool,
    /// Whether the capture's own records go among these samples.
    leads: bool,
    /// For each source, the rows since its last sample.
    passed: Vec<u64>,
}

impl<'a, S: Sink> RowSampler<'a, S> {
    /// `None` if the plan makes no samples from this trace's rows.
    pub fn new(
        plan: &Plan<'a>,
        trace: usize,
        leads: bool,
        outlet: &Rc<RefCell<Outlet<'a, S>>>,
    ) -> Option<Self> {
        let event = plan.events.iter().find(|event| event.trace == trace)?;
        let EventKind::Row { table, .. } = event.kind else { return None };
        let recipe = Recipe::new(plan, trace, plan.table(event)?, event.period);
        let order = if event.timed { Order::ByTime } else { Order::BySource };
        let needs = Needs::new(trace, Stream::Table(table), order);
        Some(Self {
            outlet: Rc::clone(outlet),
            needs: Needs { time: true, contexts: true, columns: recipe.columns.clone(), ..needs },
            recipe,
            takes_every_row: event.period == 1 && plan.itrace.skip == 0,
            leads,
            passed: vec![0; plan.input.traces[trace].schema.sources.len()],
        })
    }
}

impl<'a, S: Sink + 'a> Analysis<'a> for RowSampler<'a, S> {
    type Worker = Preparer<S::Renderer>;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Self::Worker {
        let renderer = self.takes_every_row.then(|| self.outlet.borrow().sink.renderer()).flatten();
        Preparer { recipe: self.recipe.clone(), renderer, buffers: Vec::new() }
    }

    #[inline]
    fn in_order(&mut self, batch: &Batch, rows: Range<usize>, prepared: &Prepared) -> Result<()> {
        let outlet = &mut *self.outlet.borrow_mut();
        let interleaves = self.leads && outlet.has_recorded();
        if let (Prepared::Rendered(rendered), false) = (prepared, interleaves) {
            outlet.rendered(rendered.of(rows));
            return outlet.sink.status();
        }
        for row in rows {
            while let Some(record) =
                interleaves.then(|| outlet.due(batch.rows.times[row])).flatten()
            {
                outlet.recorded(&record, &[], &[]);
            }
            match prepared {
                Prepared::Rendered(rendered) => outlet.rendered(rendered.of(row..row + 1)),
                Prepared::Matched(matches) => {
                    let passed = &mut self.passed[batch.source];
                    *passed += 1;
                    if *passed == self.recipe.period {
                        *passed = 0;
                        self.recipe.samples(batch, row, matches, |sample| outlet.sample(sample));
                    }
                }
            }
        }
        outlet.sink.status()
    }
}

pub(super) enum Prepared {
    Matched(Matches),
    Rendered(Arc<Rendered>),
}

/// The bytes of a batch's samples.
#[derive(Clone, Default)]
pub(super) struct Rendered {
    bytes: Vec<u8>,
    /// Where each row's start, and where the last row's end.
    starts: Vec<usize>,
}

impl Rendered {
    #[inline]
    fn of(&self, rows: Range<usize>) -> &[u8] {
        &self.bytes[self.starts[rows.start]..self.starts[rows.end]]
    }
}

pub(super) struct Preparer<R> {
    recipe: Recipe,
    renderer: Option<R>,
    /// Each is used again once it has been written, since fresh pages cost more than their text.
    buffers: Vec<Arc<Rendered>>,
}

impl<R: Render> Worker for Preparer<R> {
    type Prepared = Prepared;

    fn process(&mut self, batch: &Batch) -> Prepared {
        let matches = self.recipe.matches(&batch.rows);
        let Some(renderer) = &mut self.renderer else { return Prepared::Matched(matches) };
        let free = self.buffers.iter().rposition(|buffer| Arc::strong_count(buffer) == 1);
        let mut buffer = free.map(|index| self.buffers.remove(index)).unwrap_or_default();
        let Rendered { bytes, starts } = Arc::make_mut(&mut buffer);
        bytes.clear();
        starts.clear();
        starts.push(0);
        for row in 0..batch.rows.len {
            if row % LOOK_AHEAD == 0 {
                renderer.expect(
                    self.recipe.ips(&batch.rows, row..batch.rows.len.min(row + LOOK_AHEAD)),
                );
            }
            self.recipe.samples(batch, row, &matches, |sample| renderer.render(bytes, sample));
            starts.push(bytes.len());
        }
        self.buffers.push(Arc::clone(&buffer));
        Prepared::Rendered(buffer)
    }
}
