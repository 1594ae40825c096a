//! Turns what a parser finds into the rows of one table, and into problems.

use hwtrace_plugin_api::{ColumnType, Problem, Request, RowWriter, Sink};

use super::lines::{MAX_PAUSE, OpenLines, RecentRecords};
use super::parser::SoftwareSink;
use super::reader::SourceSink;
use super::record::Record;
use super::tables::{SoftwareTable, TABLES};
use crate::flow::LossCause;
use crate::stream::OffsetMap;

/// Records are passed on once there are this many, except for the last [`MAX_PAUSE`].
const MAX_RECENT: usize = 5 * MAX_PAUSE;

pub struct RecordWriter<'w, 's> {
    sink: &'w mut Sink<'s>,
    writer: RowWriter<'w>,
    table: &'static SoftwareTable,
    batch_len: usize,
    chunk: usize,
    tid: u32,
    offsets: OffsetMap<'w>,
    recent: RecentRecords,
    /// `None` if no text is wanted.
    lines: Option<OpenLines>,
    /// The number of the first record that waits for a local timestamp.
    undated: usize,
    loss: Option<Problem<'static>>,
    follows_loss: bool,
}

impl<'w, 's> RecordWriter<'w, 's> {
    /// A writer for a source in `chunk`, whose core's code is that of the thread `tid`.
    pub fn new(request: &Request<'w>, sink: &'w mut Sink<'s>, chunk: usize, tid: u32) -> Self {
        let table = &TABLES[request.table as usize];
        let is_text = |&column: &u32| table.fields[column as usize].column.kind == ColumnType::TEXT;
        let wants_text = table.selects_by_text || request.columns.iter().any(is_text);
        Self {
            sink,
            writer: RowWriter::new(request),
            table,
            batch_len: request.batch_len.max(1) as usize,
            chunk,
            tid,
            offsets: OffsetMap::default(),
            recent: RecentRecords::default(),
            lines: wants_text.then(OpenLines::default),
            undated: 0,
            loss: None,
            follows_loss: false,
        }
    }

    fn close_lines_before(&mut self, number: usize) {
        if let Some(lines) = &mut self.lines {
            lines.close_before(number, &mut self.recent);
        }
    }

    /// Passes the oldest `count` records to the host.
    fn pass_on(&mut self, count: usize) {
        self.close_lines_before(self.recent.passed + count);
        let Self { sink, writer, table, chunk, tid, recent, .. } = self;
        let mut write = |records: &[Record]| {
            for batch in records.chunks(self.batch_len) {
                writer.write(sink, *chunk, batch.len(), |column, cells| {
                    (table.fields[column].fill)(cells, batch, *tid);
                });
            }
        };
        let oldest = recent.records.drain(..count);
        match table.selects {
            Some(selects) => write(&Vec::from_iter(oldest.filter(selects))),
            None => write(oldest.as_slice()),
        }
        recent.passed += count;
    }

    fn end_loss(&mut self) {
        if let Some(problem) = self.loss.take() {
            self.sink.problem(&problem);
        }
    }
}

impl SoftwareSink for RecordWriter<'_, '_> {
    #[inline(always)]
    fn record(&mut self, mut record: Record) {
        record.follows_loss = std::mem::take(&mut self.follows_loss);
        self.recent.records.push(record);
        if let Some(lines) = &mut self.lines {
            lines.follow(&mut self.recent);
        }
        if self.recent.records.len() == MAX_RECENT {
            self.pass_on(MAX_RECENT - MAX_PAUSE);
        }
    }

    #[inline]
    fn date(&mut self, ticks: u64) {
        let end = self.recent.end();
        let count = (end - std::mem::replace(&mut self.undated, end)).min(MAX_PAUSE);
        self.recent.records.iter_mut().rev().take(count).for_each(|it| it.ticks = Some(ticks));
    }

    fn lose(&mut self, position: u64, cause: LossCause) {
        self.end_loss();
        self.close_lines_before(self.recent.end());
        let file_offset = self.offsets.file_offset(position);
        self.loss = Some(Problem::new(cause.kind, cause.detail, file_offset, 0));
        self.follows_loss = true;
        // The timestamp of the last records may be among what was lost.
        self.undated = self.recent.end();
    }

    fn skip(&mut self, _: u64, _: u8) {
        self.loss.iter_mut().for_each(|loss| loss.bytes += 1);
    }

    fn finish(&mut self) {
        self.end_loss();
        self.pass_on(self.recent.records.len());
    }
}

impl<'w> SourceSink<'w> for RecordWriter<'w, '_> {
    fn offsets(&mut self) -> &mut OffsetMap<'w> {
        &mut self.offsets
    }
}
