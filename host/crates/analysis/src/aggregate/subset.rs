//! Feeds several analyses the same few rows, picked out once.

use hwtrace_engine::select::Filter;
use hwtrace_engine::{Analysis, Batch, Needs, Worker};

/// Unordered analyses of one table, which see only the rows that pass a filter.
pub struct Subset<A> {
    pub filter: Filter,
    /// Never empty.
    pub analyses: Vec<A>,
}

pub struct SubsetWorker<W> {
    filter: Filter,
    columns: Vec<usize>,
    workers: Vec<W>,
}

impl<'a, A: Analysis<'a>> Analysis<'a> for Subset<A> {
    type Worker = SubsetWorker<A::Worker>;

    fn needs(&self) -> Needs {
        let mut needs = self.analyses[0].needs();
        for analysis in &self.analyses[1..] {
            assert!(needs.absorb(&analysis.needs()), "a subset's analyses share one table");
        }
        needs.columns.extend(self.filter.columns());
        needs
    }

    fn worker(&self) -> Self::Worker {
        let workers = self.analyses.iter().map(A::worker).collect();
        SubsetWorker { filter: self.filter.clone(), columns: self.needs().columns, workers }
    }

    fn merge_all(&mut self, mut workers: Vec<Self::Worker>) {
        for analysis in self.analyses.iter_mut().rev() {
            analysis.merge_all(workers.iter_mut().filter_map(|it| it.workers.pop()).collect());
        }
    }
}

impl<W: Worker> Worker for SubsetWorker<W> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        let rows = batch.rows.pick(&self.filter.evaluate(&batch.rows), &self.columns);
        let picked = Batch { source: batch.source, rows, ..Batch::default() };
        for worker in &mut self.workers {
            worker.process(&picked);
        }
    }
}
