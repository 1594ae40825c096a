//! Keeps the last lines of each thread, for `--last`.

use std::collections::VecDeque;

use hwtrace_analysis::itrace::TraceSample;
use hwtrace_engine::{ContextClasses, DerivedColumn, Input};
use hwtrace_plugin_api::ContextId;
use rustc_hash::FxHashMap;

use super::line_head::LineHead;

pub(super) enum KeptLine {
    /// Nearly all lines are dropped again, so a sample that borrows nothing is rendered only at the end.
    Sample(TraceSample<'static>),
    /// A head, and the rest of the line.
    Text(LineHead, Box<[u8]>),
}

pub(super) struct LastLines<'a> {
    pub limit: usize,
    threads: ContextClasses<'a>,
    /// Indices into `lines`, by thread, and for the latest context.
    indices: FxHashMap<ContextId, usize>,
    latest: Option<(ContextId, usize)>,
    /// Each line with its number among all.
    lines: Vec<VecDeque<(u64, KeptLine)>>,
    count: u64,
}

impl<'a> LastLines<'a> {
    pub fn new(input: &'a Input<'a>, limit: usize) -> Self {
        let threads = ContextClasses::new(&input.machine, &[DerivedColumn::TID]);
        let (indices, latest, lines, count) = Default::default();
        Self { limit, threads, indices, latest, lines, count }
    }

    #[inline]
    pub fn keep(&mut self, context: ContextId, line: KeptLine) {
        let index = match self.latest {
            Some((latest, index)) if latest == context => index,
            _ => self.find_thread(context),
        };
        let lines = &mut self.lines[index];
        if lines.len() == self.limit {
            lines.pop_front();
        }
        lines.push_back((self.count, line));
        self.count += 1;
    }

    fn find_thread(&mut self, context: ContextId) -> usize {
        let index = *self.indices.entry(self.threads.of(context)).or_insert(self.lines.len());
        self.lines.resize_with(self.indices.len(), VecDeque::new);
        self.latest.insert((context, index)).1
    }

    /// The lines of all threads, in the order that they came.
    pub fn finish(self) -> impl Iterator<Item = KeptLine> {
        let mut lines = Vec::from_iter(self.lines.into_iter().flatten());
        lines.sort_by_key(|&(number, _)| number);
        lines.into_iter().map(|(_, line)| line)
    }
}
