//! The `transactions` table: one row for each request that needs a completion, as it ends.

use hwtrace_plugin_api::{
    Aggregate, COLUMN_TICKS, Column, ColumnType as Type, Decoder, Description, Measure, Request,
    Result, Role, RowWriter, Sink, Slice, Table, Unit, View,
};

use crate::matching::{Boundary, UnitMatcher};
use crate::open_requests::{MatchedUnit, OpenRequests};
use crate::records::{
    ADDRESS, COMPLETER, LENGTH, PAGE, PAYLOAD_BYTES, REGISTER, REQUESTED_BYTES, REQUESTER, STATUS,
    TAG, TICKS, TYPE,
};
use crate::relay::Relay;
use crate::settings::MatchedRequests;
use crate::stream::{EntryStream, StreamItem};
use crate::time::TimeUnwrapper;
use crate::transaction::{Outcome, Transaction};

/// This many transactions stay in the first-level cache while each column is read from them.
const STRIP_LEN: usize = 256;

columns!(&Transaction {
    TICKS => |row| Some(row.started.ticks),
    TYPE => |row| Some(row.first.kind),
    REQUESTER => |row| row.first.requester(),
    COMPLETER => |row| row.completions.map(|it| it.completer.into()).or(row.first.completer()),
    TAG => |row| row.first.tag(),
    ADDRESS => |row| row.first.address(),
    PAGE => |row| row.first.page(),
    REGISTER => |row| row.first.register(),
    LENGTH => |row| row.first.length(),
    Column::new("outcome", Type::ENUM, "How it ended").labels(Outcome::LABELS).listed()
        => |row| Some(row.outcome),
    Column::new("unanswered", Type::BOOL, "Its tag was reused, or it was overdue when the trace ended")
        => |row| Some(is_unanswered(row)),
    STATUS => |row| row.completions.map(|it| it.status),
    Column::new("completions", Type::UNSIGNED, "How many completions came").listed()
        => |row| Some(row.completions.map_or(0, |it| it.count)),
    PAYLOAD_BYTES => |row| Some(row.completions.map_or(0, |it| it.payload_bytes)),
    ticks("latency", "Ticks to the last completion").role(Role::LATENCY).listed()
        => |row| row.latency(),
    ticks("first_latency", "Ticks to the first completion")
        => |row| row.completions.filter(|_| row.outcome != Outcome::NoRequest)
            .map(|it| it.first_latency),
    ticks("waited", "Ticks that a request with no answer was seen open").listed()
        => |row| (is_unanswered(row) | row.is_in_flight).then_some(row.elapsed()),
    Column::new("time_ambiguous", Type::BOOL, "Set if time was ambiguous while it was open")
        .listed() => |row| row.is_time_ambiguous.then_some(true),
    Column::new("outstanding", Type::UNSIGNED, "Open requests when it was sent, including itself")
        .listed() => |row| row.outstanding.map(|open| open.all),
    Column::new("own_outstanding", Type::UNSIGNED, "Outstanding requests of the same requester")
        => |row| row.outstanding.map(|open| open.own),
    Column::new("in_flight", Type::BOOL, "Still open when the trace ended, but not yet overdue")
        => |row| Some(row.is_in_flight),
    REQUESTED_BYTES => |row| row.first.requested_bytes(),
});

const fn ticks(name: &'static str, help: &'static str) -> Column<'static> {
    Column::new(name, Type::UNSIGNED, help).unit(COLUMN_TICKS)
}

fn is_unanswered(row: &Transaction) -> bool {
    matches!(row.outcome, Outcome::TagReused | Outcome::StillOpen) & !row.is_in_flight
}

const MEASURES: &[Measure<'_>] = &[
    Measure::count("transactions"),
    Measure::count("failed").filter("outcome == failed"),
    Measure::count("unanswered").filter("unanswered"),
    Measure::count("ambiguous").filter("time_ambiguous"),
    Measure::new("latency_p50", Aggregate::P50, "latency"),
    Measure::new("latency_p90", Aggregate::P90, "latency"),
    Measure::new("latency_p99", Aggregate::P99, "latency"),
    Measure::new("latency_max", Aggregate::MAX, "latency"),
    Measure::new("outstanding_max", Aggregate::MAX, "outstanding"),
    Measure::new("own_outstanding_max", Aggregate::MAX, "own_outstanding"),
    Measure::new("waited_max", Aggregate::MAX, "waited"),
    Measure::count("in_flight").filter("in_flight"),
    Measure::count("requests").filter("present(outstanding)"),
    Measure::new("latency", Aggregate::SUM, "latency"),
];

const fn latency(title: &'static str, sort: &'static str) -> View<'static> {
    View::new(title, sort)
        .filter("present(latency)")
        .measures(
            "latency_p99,latency_p90,latency_p50,latency_max,transactions,ambiguous,\
             own_outstanding_max",
        )
        .limit(20)
}

const fn failures(sort: &'static str) -> View<'static> {
    View::new("Transactions that did not complete", sort)
        .filter("outcome == failed || unanswered")
        .measures("transactions,waited_max")
        .limit(20)
}

const fn undecided(sort: &'static str) -> View<'static> {
    View::new("Transactions that the capture holds only in part", sort)
        .filter("in_flight || outcome in (trace_lost, too_many, no_request)")
        .measures("transactions,waited_max")
        .limit(20)
}

const fn findings(sentences: &'static str, sort: &'static str) -> View<'static> {
    View::new(sentences, sort).measures("unanswered,failed,in_flight,requests").limit(5)
}

const DEVICE_VIEWS: &[View<'_>] = &[
    findings(
        "{requester} ({device}, driver {driver}) got no answer to {unanswered} of its {requests} requests.\n\
         {requester} ({device}, driver {driver}) got an error for {failed} of its {requests} requests.\n\
         Requests that were merely in flight when the capture ended: {in_flight}.",
        "requester,device,driver",
    ),
    latency("Latency by requester, in ticks", "requester,device,driver,type"),
    failures("outcome,status,requester,device,driver"),
    undecided("outcome,requester,device,driver"),
];

/// Here one root port makes all the requests, so rows are grouped by completer. A device that never
/// answers can be identified only by the address.
const HOST_VIEWS: &[View<'_>] = &[
    findings(
        "The host got no answer to {unanswered} of its {requests} requests (to {bar}).\n\
         The host got an error for {failed} of its {requests} requests (to {bar}).\n\
         Requests that were merely in flight when the capture ended: {in_flight}.",
        "bar",
    ),
    latency("Latency by completer, in ticks", "completer,completer_device,completer_driver,type"),
    failures("outcome,status,completer,page,bar"),
    undecided("outcome,completer,page,bar"),
];

pub fn describe(description: &mut Description<'_>, matched: MatchedRequests) {
    let views = if matched == MatchedRequests::Host { HOST_VIEWS } else { DEVICE_VIEWS };
    description.table(&Table {
        name: "transactions".into(),
        columns: COLUMNS.into(),
        measures: MEASURES.into(),
        views: views.into(),
        samples: Slice::EMPTY,
    });
}

pub struct TransactionDecoder<'a, 't> {
    stream: EntryStream<'t>,
    clocks: &'a Relay<'t, TimeUnwrapper>,
    requests: &'a Relay<'t, OpenRequests>,
    batch_len: usize,
    writer: RowWriter<'a>,
}

impl<'a, 't> TransactionDecoder<'a, 't> {
    pub fn new(
        stream: EntryStream<'t>,
        clocks: &'a Relay<'t, TimeUnwrapper>,
        requests: &'a Relay<'t, OpenRequests>,
        request: &Request<'a>,
    ) -> Self {
        let (batch_len, writer) = (request.batch_len.max(1) as usize, RowWriter::new(request));
        Self { stream, clocks, requests, batch_len, writer }
    }
}

impl Decoder for TransactionDecoder<'_, '_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        let Self { stream, clocks, requests, batch_len, writer } = self;
        let mut matched = requests.join(unit, || {
            let clock = TimeUnwrapper::before(clocks, stream, unit);
            MatchedUnit::new(UnitMatcher::new(requests.initial(unit).rules, clock), stream, unit)
        });
        let boundaries = std::mem::take(&mut matched.matcher.boundaries);
        let mut rows = &matched.rows()[..];
        for Boundary { item, chunk, at } in boundaries {
            if let StreamItem::Gap(problem) = item {
                sink.problem(&problem);
            }
            let ended;
            (ended, rows) =
                rows.split_at(rows.partition_point(|row| row.ended.sequence <= at.sequence));
            for batch in ended.chunks(*batch_len) {
                for strip in batch.chunks(STRIP_LEN) {
                    writer.append(strip.len(), |column, buffer| FILL[column](strip, buffer));
                }
                writer.flush(sink, chunk);
            }
        }
        Ok(())
    }
}
