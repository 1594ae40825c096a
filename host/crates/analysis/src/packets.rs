//! Finds the packets whose records pass `--where`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Analysis, Batch, Input, Needs, OpenTrace, Order, Stream, Worker};
use hwtrace_plugin_api::{Position, Role};

/// A set of the packets of one trace. Clones share it.
#[derive(Clone)]
pub struct SelectedPackets<'a> {
    trace: &'a OpenTrace<'a>,
    needs: Needs,
    /// For each chunk that has any, a bit for each byte.
    starts: Arc<[OnceLock<Vec<AtomicU64>>]>,
}

impl<'a> SelectedPackets<'a> {
    /// It is empty until it has run as an analysis.
    pub fn new(input: &'a Input<'a>, index: usize) -> Result<Self> {
        let trace = &input.traces[index];
        let column = trace.schema.tables.first().and_then(|table| table.role(Role::PACKET));
        let column = column.ok_or_else(|| {
            let (name, advice) = (trace.name(), "leave out --where, or use `script` or `export`");
            Error::lacking(format!("a packet of the {name} trace is not a record; {advice}"))
        })?;
        let needs =
            Needs { columns: vec![column], ..Needs::new(index, Stream::Table(0), Order::Any) };
        Ok(Self { trace, needs, starts: trace.chunks.iter().map(|_| OnceLock::new()).collect() })
    }

    /// Whether a selected packet starts at `offset` of a chunk.
    #[inline]
    pub fn has(&self, chunk: usize, offset: u64) -> bool {
        let word = self.starts[chunk].get().and_then(|words| words.get((offset / 64) as usize));
        word.is_some_and(|word| word.load(Ordering::Relaxed) >> (offset % 64) & 1 == 1)
    }

    /// Ignores a position that is outside the trace.
    fn add(&self, Position { chunk, offset }: Position) -> Option<()> {
        let len = self.trace.chunks.get(chunk as usize)?.data.len().div_ceil(64);
        let words =
            self.starts[chunk as usize].get_or_init(|| (0..len).map(|_| 0.into()).collect());
        words.get((offset / 64) as usize)?.fetch_or(1 << (offset % 64), Ordering::Relaxed);
        Some(())
    }
}

impl<'a> Analysis<'a> for SelectedPackets<'a> {
    type Worker = Self;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Self {
        self.clone()
    }
}

impl Worker for SelectedPackets<'_> {
    type Prepared = ();

    fn process(&mut self, Batch { rows, .. }: &Batch) {
        let cells = &rows.columns[self.needs.columns[0]];
        (0..rows.len).for_each(|row| {
            _ = cells.get(row).and_then(Position::from_time).and_then(|it| self.add(it))
        });
    }
}
