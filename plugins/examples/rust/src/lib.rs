//! An hwtrace plugin for a made-up PMU that logs DMA transfers.
#![forbid(unsafe_code)]

use std::fmt::Write;

use hwtrace_plugin_api::*;

register!("acme-dma", Acme);

const RECORD_BYTES: usize = 16;
const DIRECTIONS: &[Label] = &[Label::new(0, "read"), Label::new(1, "write")];
const COLUMNS: &[Column] = &[
    Column::new("time", ColumnType::UNSIGNED, "When the transfer ended").role(Role::TIME),
    Column::new("address", ColumnType::HEX, "Where it started").listed(),
    Column::new("bytes", ColumnType::UNSIGNED, "Its size").role(Role::BYTES).listed(),
    Column::new("channel", ColumnType::UNSIGNED, "Who moved it").listed(),
    Column::new("direction", ColumnType::ENUM, "Which way").labels(DIRECTIONS).listed(),
];
/// Where each column is in a record.
const FIELDS: [std::ops::Range<usize>; 5] = [0..8, 8..12, 12..14, 14..15, 15..16];
const TABLE: Table = Table {
    name: Str::new("records"),
    columns: Slice::new(COLUMNS),
    measures: Slice::new(&[
        Measure::count("transfers"),
        Measure::new("moved", Aggregate::SUM, "bytes"),
    ]),
    views: Slice::new(&[View::new("Transfers by channel", "channel,direction")]),
    samples: Slice::EMPTY,
};

fn field(record: &[u8; RECORD_BYTES], column: usize) -> u64 {
    record[FIELDS[column].clone()].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

struct Acme;

impl Plugin for Acme {
    const MATCHER: Matcher<'static> = Matcher::new(&[Str::new("acme_dma*")], &[1000]);

    fn open<'a>(trace: &'a Trace<'a>) -> Result<Box<dyn Session + 'a>> {
        match trace.info_words().first() {
            Some(1) => Ok(Box::new(Log(trace.chunks.as_slice()))),
            _ => Err("the trace is not in format 1; get a newer plugin".into()),
        }
    }
}

/// Each AUX buffer is one source.
struct Log<'a>(&'a [Chunk<'a>]);

impl Session for Log<'_> {
    fn describe(&self, description: &mut Description<'_>) {
        for queue in queues(self.0) {
            description.source(&Source {
                name: Str::new("DMA"),
                cpu: self.0[queue.start].cpu,
                trace_id: NO_ID,
            });
        }
        description.offer(OFFERS_PACKETS);
        description.table(&TABLE);
    }

    fn plan(&self, request: &Request<'_>, plan: &mut Plan<'_>) -> Result<()> {
        for (queue, source) in queues(self.0).zip(0..) {
            Unit::split(self.0, queue, source, request.unit_bytes)
                .iter()
                .for_each(|unit| plan.unit(unit));
        }
        Ok(())
    }

    fn decoder<'a>(&'a self, request: Request<'a>, _: Host<'a>) -> Result<Box<dyn Decoder + 'a>> {
        Ok(Box::new(Reader { chunks: self.0, request }))
    }
}

struct Reader<'a> {
    chunks: &'a [Chunk<'a>],
    request: Request<'a>,
}

impl Decoder for Reader<'_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        let (mut rows, mut packets) = (RowWriter::new(&self.request), PacketWriter::default());
        for (index, bytes) in unit.pieces(self.chunks) {
            let chunk = &self.chunks[index];
            let (all, cut) = chunk.data.as_chunks::<RECORD_BYTES>();
            // A unit owns the records that start in it.
            let [first, end] =
                [bytes.start, bytes.end].map(|at| at.div_ceil(RECORD_BYTES).min(all.len()));
            let records = &all[first..end];
            if self.request.product == Product::PACKETS {
                for (record, place) in records.iter().zip(first..) {
                    let (channel, size) = (field(record, 3), field(record, 2));
                    packets.push(place * RECORD_BYTES, record, |text| {
                        _ = write!(text, "channel {channel}, {size} bytes")
                    });
                }
                packets.flush(sink, index);
            } else {
                rows.write(sink, index, records.len(), |column, out| {
                    out.fill(records, |record| Some(field(record, column)))
                });
            }
            if !cut.is_empty() && bytes.end == chunk.data.len() {
                let at = chunk.file_offset + (bytes.end - cut.len()) as u64;
                sink.problem(&Problem::new(
                    ProblemKind::UNSYNCHRONISED,
                    "a record is cut short",
                    at,
                    cut.len() as u64,
                ));
            }
        }
        Ok(())
    }
}
