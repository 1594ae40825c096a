//! The `records` table: one row for each TLP.

use hwtrace_plugin_api::{
    Aggregate, COLUMN_BYTES, COLUMN_TICKS, Column, ColumnType as Type, Decoder, Description,
    Measure, Position, Request, Result, Role, RowWriter, Sink, Slice, Table, Unit, View,
};

use crate::names::{ADDRESS_TYPES, FLAGS, HINTS, MESSAGES, ROUTINGS, STATUSES, TlpError, TlpKind};
use crate::relay::Relay;
use crate::stream::{EntryStream, StreamItem};
use crate::time::{Ambiguity, TimeUnwrapper, TlpTime};
use crate::tlp::Tlp;

pub const TICKS: Column<'_> = Column::new("ticks", Type::UNSIGNED, "Unwrapped time")
    .role(Role::TICKS)
    .unit(COLUMN_TICKS)
    .listed();
pub const TYPE: Column<'_> =
    Column::new("type", Type::ENUM, "The TLP's type").labels(TlpKind::LABELS).listed();
pub const REQUESTER: Column<'_> =
    Column::new("requester", Type::PCI_ID, "The function that made the request")
        .role(Role::PCI_REQUESTER)
        .listed();
pub const COMPLETER: Column<'_> =
    Column::new("completer", Type::PCI_ID, "The function that answers")
        .role(Role::PCI_COMPLETER)
        .listed();
pub const TAG: Column<'_> = Column::new("tag", Type::UNSIGNED, "The 10-bit tag").listed();
pub const ADDRESS: Column<'_> = Column::new("address", Type::HEX, "The bus address").listed();
pub const PAGE: Column<'_> =
    Column::new("page", Type::HEX, "A memory request's 4 KiB page").role(Role::PCI_PAGE);
pub const REGISTER: Column<'_> =
    Column::new("register", Type::HEX, "The byte offset in configuration space").listed();
pub const LENGTH: Column<'_> =
    Column::new("length", Type::UNSIGNED, "Words carried or asked for").listed();
pub const STATUS: Column<'_> =
    Column::new("status", Type::ENUM, "The completion status").labels(STATUSES).listed();
pub const PAYLOAD_BYTES: Column<'_> =
    Column::new("payload_bytes", Type::UNSIGNED, "Bytes of data carried")
        .role(Role::BYTES)
        .unit(COLUMN_BYTES);
pub const REQUESTED_BYTES: Column<'_> =
    Column::new("requested_bytes", Type::UNSIGNED, "Bytes that a read asks for").unit(COLUMN_BYTES);

/// These columns come first. They are the only ones that a TLP does not give on its own, and the
/// first two depend on earlier TLPs.
const STREAM_COLUMNS: [Column<'_>; 3] = [
    TICKS,
    Column::new("time_ambiguous", Type::ENUM, "Why the time since the last TLP may be wrong")
        .labels(Ambiguity::LABELS)
        .listed(),
    Column::new("position", Type::HEX, "Where its entry is").role(Role::PACKET).internal(),
];

columns!(Tlp {
    TYPE => |tlp| Some(tlp.kind),
    REQUESTER => Tlp::requester,
    COMPLETER => Tlp::completer,
    TAG => Tlp::tag,
    ADDRESS => Tlp::address,
    PAGE => Tlp::page,
    REGISTER => Tlp::register,
    LENGTH => Tlp::length,
    PAYLOAD_BYTES => Tlp::payload_bytes,
    Column::new("payload_size", Type::UNSIGNED, "As payload_bytes, but absent where that is 0")
        .internal() => Tlp::payload_size,
    Column::new("first_be", Type::HEX, "The first word's byte enables").listed()
        => Tlp::first_byte_enables,
    Column::new("last_be", Type::HEX, "The last word's byte enables").listed()
        => Tlp::last_byte_enables,
    STATUS => Tlp::status,
    Column::new("byte_count", Type::UNSIGNED, "Bytes still due, including this completion's")
        .listed() => Tlp::byte_count,
    Column::new("lower_address", Type::HEX, "Address bits 6:0 of a completion's data").listed()
        => Tlp::lower_address,
    Column::new("bcm", Type::BOOL, "Byte count modified") => Tlp::byte_count_modified,
    Column::new("message", Type::ENUM, "The message code").labels(MESSAGES).listed()
        => Tlp::message,
    Column::new("routing", Type::ENUM, "How a message is routed").labels(ROUTINGS).listed()
        => Tlp::routing,
    Column::new("destination", Type::PCI_ID, "Where a message routed by ID goes").listed()
        => Tlp::destination,
    Column::new("vendor", Type::HEX, "A vendor-defined message's vendor ID").listed()
        => Tlp::vendor,
    Column::new("tc", Type::UNSIGNED, "The traffic class").listed() => Tlp::traffic_class,
    Column::new("no_snoop", Type::BOOL, "The No Snoop attribute") => Tlp::no_snoop,
    Column::new("relaxed_ordering", Type::BOOL, "The Relaxed Ordering attribute")
        => Tlp::relaxed_ordering,
    Column::new("id_ordering", Type::BOOL, "The ID-Based Ordering attribute") => Tlp::id_ordering,
    Column::new("address_type", Type::ENUM, "The AT field").labels(ADDRESS_TYPES)
        => Tlp::address_type,
    Column::new("poisoned", Type::BOOL, "The EP bit") => Tlp::poisoned,
    Column::new("digest", Type::BOOL, "The TD bit: an ECRC follows") => Tlp::digest,
    Column::new("hint", Type::ENUM, "The processing hint").labels(HINTS).listed()
        => Tlp::processing_hint,
    Column::new("steering_tag", Type::HEX, "The hint's steering tag").listed()
        => Tlp::steering_tag,
    Column::new("pasid", Type::UNSIGNED, "The process address space ID").listed() => Tlp::pasid,
    Column::new("execute", Type::BOOL, "The PASID prefix asks to execute") => Tlp::execute,
    Column::new("privileged", Type::BOOL, "The PASID prefix asks for privilege")
        => Tlp::privileged,
    Column::new("so", Type::BOOL, "The SO bit of a 4DW entry") => Tlp::so,
    Column::new("flags", Type::FLAGS, "The one-bit fields that are set")
        .labels(FLAGS).listed().internal() => Tlp::flags,
    Column::new("error", Type::ENUM, "The error that it reports, or else that it is poisoned")
        .labels(TlpError::LABELS).listed() => Tlp::error,
    Column::new("stamp", Type::UNSIGNED, "The entry's time field") => |tlp| Some(tlp.stamp),
    Column::new("prefix", Type::HEX, "The prefix word") => Tlp::prefix,
    Column::new("dw0", Type::HEX, "Header word 0, as captured") => |tlp| Some(tlp.words[0]),
    Column::new("dw1", Type::HEX, "Header word 1") => |tlp| Some(tlp.words[1]),
    Column::new("dw2", Type::HEX, "Header word 2") => |tlp| Some(tlp.words[2]),
    Column::new("dw3", Type::HEX, "Header word 3") => |tlp| Some(tlp.words[3]),
    Column::new("other_prefix", Type::HEX, "A prefix that is not a PASID").listed().internal()
        => |tlp| tlp.prefix().filter(|_| tlp.pasid().is_none()),
    REQUESTED_BYTES => Tlp::requested_bytes,
    raw("word0") => raw_word::<0>,
    raw("word1") => raw_word::<1>,
    raw("word2") => raw_word::<2>,
    raw("word3") => raw_word::<3>,
});

const fn raw(name: &'static str) -> Column<'static> {
    Column::new(name, Type::HEX, "A header word of an unknown type").listed().internal()
}

fn raw_word<const INDEX: usize>(tlp: &Tlp) -> Option<u32> {
    (!tlp.kind.is_known()).then_some(tlp.words[INDEX])
}

const MEASURES: &[Measure<'_>] = &[
    Measure::count("tlps"),
    Measure::new("payload_bytes", Aggregate::SUM, "payload_bytes"),
    Measure::count("errors").filter("present(error)"),
    Measure::new("read_bytes", Aggregate::SUM, "payload_bytes").filter("type in (CplD, CplDLk)"),
    Measure::new("written_bytes", Aggregate::SUM, "payload_bytes")
        .filter("type in (MWr, DMWr, IOWr, CfgWr0, CfgWr1)"),
    Measure::new("requested_bytes", Aggregate::SUM, "requested_bytes"),
];

const TRAFFIC: &str = "tlps,payload_bytes";

const VIEWS: &[View<'_>] = &[
    View::new("Traffic by type", "type"),
    View::new("Traffic by requester", "requester,device,driver")
        .measures("payload_bytes,read_bytes,written_bytes,requested_bytes,tlps")
        .limit(20),
    View::new("Payload sizes", "payload_size")
        .filter("present(payload_size)")
        .measures(TRAFFIC)
        .limit(12),
    View::new("Hottest pages", "page,bar").filter("present(page)").measures(TRAFFIC).limit(10),
    View::new("Errors", "error,requester,device,driver,completer")
        .filter("present(error)")
        .measures("tlps")
        .limit(20),
];

pub fn describe(description: &mut Description<'_>) {
    description.table(&Table {
        name: "records".into(),
        columns: Slice::new(&[&STREAM_COLUMNS, COLUMNS].concat()),
        measures: MEASURES.into(),
        views: VIEWS.into(),
        samples: Slice::EMPTY,
    });
}

pub struct RecordDecoder<'a, 't> {
    stream: EntryStream<'t>,
    /// `None` if no time column is wanted.
    clocks: Option<&'a Relay<'t, TimeUnwrapper>>,
    batch_len: usize,
    writer: RowWriter<'a>,
    times: Vec<TlpTime>,
}

impl<'a, 't> RecordDecoder<'a, 't> {
    pub fn new(
        stream: EntryStream<'t>,
        clocks: &'a Relay<'t, TimeUnwrapper>,
        request: &Request<'a>,
    ) -> Self {
        let wants_time = request.columns.iter().any(|&column| column < 2);
        Self {
            stream,
            clocks: wants_time.then_some(clocks),
            batch_len: request.batch_len as usize,
            writer: RowWriter::new(request),
            times: Vec::new(),
        }
    }
}

impl Decoder for RecordDecoder<'_, '_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        let Self { stream, clocks, batch_len, writer, times } = self;
        let mut clock = clocks.map(|clocks| TimeUnwrapper::before(clocks, stream, unit));
        stream.walk(unit, *batch_len, |item, span| match item {
            StreamItem::Entries => {
                let (size, mut offset) = (stream.format.entry_bytes() as u64, span.offset as u64);
                stream.read_strips(span, |tlps| {
                    if let Some(clock) = &mut clock {
                        times.clear();
                        times.extend(tlps.iter().map(|tlp| clock.advance(tlp)));
                    }
                    let position = |index| Position {
                        chunk: span.chunk as u64,
                        offset: offset + index * size,
                    };
                    writer.append(tlps.len(), |column, buffer| match column {
                        0 => buffer.fill(times, |time| Some(time.ticks)),
                        1 => buffer.fill(times, |time| time.ambiguity.map(u64::from)),
                        2 => buffer.fill(&Vec::from_iter(0..tlps.len() as u64), |&it| {
                            Some(position(it).as_time())
                        }),
                        _ => FILL[column - STREAM_COLUMNS.len()](tlps, buffer),
                    });
                    offset += tlps.len() as u64 * size;
                });
                writer.flush(sink, span.chunk);
            }
            StreamItem::Gap(problem) => {
                sink.problem(&problem);
                clock.iter_mut().for_each(TimeUnwrapper::skip_gap);
            }
            StreamItem::End => {}
        });
        Ok(())
    }
}
