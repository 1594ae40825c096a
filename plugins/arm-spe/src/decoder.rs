//! Decoding units to rows or to a listing.

use std::cell::OnceCell;
use std::ops::{Range, RangeInclusive};

use hwtrace_plugin_api::{
    AUX_COLLISION, AUX_OVERWRITE, AUX_PARTIAL, AUX_TRUNCATED, Chunk, Clock, Decoder, Problem,
    ProblemKind, Product, Request, Result, RowWriter, Sink, Trace, Unit,
};

use crate::batch::{RecordBatch, blocks_of};
use crate::clocks::ChunkClocks;
use crate::columns::ColumnDefinition;
use crate::cpu::{CpuKind, Cpus, cpu_of};
use crate::layout::Field;
use crate::listing::SpeLister;
use crate::record::perf_time;
use crate::scan::{RecordRef, Scanner, SkippedBytes};
use crate::split::Splitter;
use crate::tables::{self, ClassTable};

const MAX_BATCH_LEN: u64 = 2048;
/// This many records are found before they are read, so that their bytes stay in the first-level
/// cache from column to column.
const STRIP_LEN: usize = 256;

pub struct SpeDecoder<'a> {
    trace: &'a Trace<'a>,
    cpus: &'a Cpus,
    clocks: &'a ChunkClocks,
    splitter: Splitter,
    output: UnitOutput<'a>,
}

enum UnitOutput<'a> {
    Rows(Box<RowReader<'a>>),
    Packets(SpeLister),
}

impl<'a> SpeDecoder<'a> {
    pub fn new(
        trace: &'a Trace<'a>,
        cpus: &'a Cpus,
        clocks: &'a ChunkClocks,
        request: &Request<'a>,
    ) -> Result<Self> {
        let batch_len = request.batch_len.clamp(1, MAX_BATCH_LEN) as usize;
        let output = match request.product {
            Product::RECORDS => UnitOutput::Rows(Box::new(RowReader::new(request, batch_len))),
            Product::PACKETS => UnitOutput::Packets(SpeLister::new(batch_len)),
            _ => return Err("SPE holds sampled operations, not instruction flow".into()),
        };
        Ok(Self { trace, cpus, clocks, splitter: Splitter::default(), output })
    }
}

impl Decoder for SpeDecoder<'_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        let pieces = unit.pieces(&self.trace.chunks).filter(|(_, bounds)| !bounds.is_empty());
        for (index, bounds) in pieces {
            let chunk = &self.trace.chunks[index];
            let range = self.splitter.records(index, &chunk.data, bounds.clone());
            let kind = self.cpus.kind_of(chunk);
            match &mut self.output {
                UnitOutput::Rows(reader) => {
                    reader.read(sink, index, chunk, range, kind, self.clocks.of(index))
                }
                UnitOutput::Packets(lister) => {
                    lister.list(sink, index, &chunk.data, range, &kind.model);
                }
            }
            if bounds.end == chunk.data.len() {
                report_dropped_samples(sink, chunk);
            }
        }
        Ok(())
    }
}

struct RowReader<'a> {
    /// `None` for the table `records`, which has every class.
    class_table: Option<&'static ClassTable>,
    columns: Vec<ColumnDefinition>,
    window: RangeInclusive<u64>,
    batch_len: usize,
    scanner: Scanner,
    rows: Vec<RecordRef>,
    writer: RowWriter<'a>,
}

impl<'a> RowReader<'a> {
    fn new(request: &Request<'a>, batch_len: usize) -> Self {
        let class_table = tables::class_table(request.table);
        Self {
            class_table,
            columns: tables::definitions(class_table),
            window: request.from..=request.until,
            batch_len,
            scanner: Scanner::new(),
            rows: Vec::new(),
            writer: RowWriter::new(request),
        }
    }

    fn read(
        &mut self,
        sink: &mut Sink<'_>,
        index: usize,
        chunk: &Chunk<'_>,
        mut range: Range<usize>,
        kind: &CpuKind,
        clock: Clock,
    ) {
        let (data, cpu) = (chunk.data.as_slice(), cpu_of(chunk));
        let (mut room, sources) = (self.batch_len, &OnceCell::new());
        while !range.is_empty() {
            let skipped = self.scanner.scan(data, &mut range, room.min(STRIP_LEN), &mut self.rows);
            let (scanner, rows) = (&self.scanner, &mut self.rows);
            // Timestamps can go backwards by any amount, so every record's time must be checked.
            if self.window != (0..=u64::MAX) {
                let time =
                    |row| perf_time(&clock, scanner.record(data, row).bits(Field::Timestamp));
                rows.retain(|&row| time(row).is_none_or(|time| self.window.contains(&time)));
            }
            if let Some(class_table) = self.class_table {
                rows.retain(|&row| {
                    class_table.classes.contains(&scanner.record(data, row).operation().class)
                });
            }
            let blocks = blocks_of(data, rows);
            let batch = RecordBatch { scanner, data, rows, blocks, cpu, kind, sources, clock };
            self.writer.append(rows.len(), |column, buffer| {
                let ColumnDefinition { column, fill } = &self.columns[column];
                fill(&batch, buffer);
                if self.class_table.is_some() && tables::defaults_to_zero(column) {
                    buffer.default_to_zero();
                }
            });
            room -= rows.len();
            if room == 0 || range.is_empty() || skipped.is_some() {
                self.writer.flush(sink, index);
                room = self.batch_len;
            }
            if let Some(skipped) = skipped {
                sink.problem(&problem(chunk, &skipped));
            }
        }
    }
}

fn problem(chunk: &Chunk<'_>, skipped: &SkippedBytes) -> Problem<'static> {
    let (kind, detail) = if skipped.truncated {
        (
            ProblemKind::UNSYNCHRONISED,
            "the trace ends inside a record, which is normal where a buffer was cut short",
        )
    } else if skipped.bytes.start == 0 && chunk.flags & AUX_OVERWRITE != 0 {
        (ProblemKind::UNSYNCHRONISED, "a snapshot starts inside a record, which is normal")
    } else {
        (ProblemKind::BAD_PACKET, "a record has a bad packet; if many do, copy the capture again")
    };
    let offset = chunk.file_offset + skipped.bytes.start as u64;
    let problem = Problem::new(kind, detail, offset, skipped.bytes.len() as u64);
    Problem { count: u32::from(!skipped.continued), ..problem }
}

fn report_dropped_samples(sink: &mut Sink<'_>, chunk: &Chunk<'_>) {
    const CUT: &str = "a buffer was cut short, so its last records are lost; record with a \
                       longer period (-c) or with filters, so that there is less to write";
    const FULL: &str = "the buffer filled up, so records were dropped; record with a larger \
                        buffer (-m,64M) or a longer period (-c)";
    const COLLIDED: &str = "samples collided with slow operations and were dropped; a few are \
                            normal, and a longer period (-c) makes them rarer";
    let has = |flag| chunk.flags & flag != 0;
    // When the hardware loses data, the driver sets TRUNCATED as well as PARTIAL.
    let stop = has(AUX_PARTIAL).then_some(CUT).or(has(AUX_TRUNCATED).then_some(FULL));
    let end = chunk.file_offset + chunk.data.len() as u64;
    for detail in stop.into_iter().chain(has(AUX_COLLISION).then_some(COLLIDED)) {
        sink.problem(&Problem::new(ProblemKind::OVERFLOW, detail, end, 0));
    }
}
