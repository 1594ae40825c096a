//! The `transactions` table: one row for each request that needs a completion, as it ends.

use hwtrace_plugin_api::{
    Aggregate, Column, ColumnType as Type, Decoder, Description, Measure, Request, Result, Role,
    RowWriter, Sink, Slice, Table, Unit, View,
};

use crate::checkpoints::Checkpoints;
use crate::matching::{Outcome, Transaction, TransactionMatcher};
use crate::records::{
    ADDRESS, COMPLETER, LENGTH, PAGE, PAYLOAD_BYTES, REGISTER, REQUESTER, STATUS, TAG, TICKS, TYPE,
};
use crate::settings::MatchedRequests;
use crate::stream::{EntryStream, StreamItem};
use crate::tlp::Tlp;

columns!(Transaction {
    TICKS => |row| Some(row.started),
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
    Column::new("unanswered", Type::BOOL, "Still open when its tag was reused or the trace ended")
        => |row| Some(is_unanswered(row)),
    STATUS => |row| row.completions.map(|it| it.status),
    Column::new("completions", Type::UNSIGNED, "How many completions came").listed()
        => |row| Some(row.completions.map_or(0, |it| it.count)),
    PAYLOAD_BYTES => |row| Some(row.completions.map_or(0, |it| it.payload_bytes)),
    Column::new("latency", Type::UNSIGNED, "Ticks to the last completion")
        .role(Role::LATENCY).listed()
        => |row| matches!(row.outcome, Outcome::Completed | Outcome::Failed).then_some(row.elapsed),
    Column::new("first_latency", Type::UNSIGNED, "Ticks to the first completion")
        => |row| row.completions.filter(|_| row.outcome != Outcome::NoRequest)
            .map(|it| it.first_latency),
    Column::new("waited", Type::UNSIGNED, "Ticks that an unanswered request was seen open").listed()
        => |row| is_unanswered(row).then_some(row.elapsed),
    Column::new("time_ambiguous", Type::BOOL, "Set if time was ambiguous while it was open")
        .listed() => |row| row.is_time_ambiguous.then_some(true),
    Column::new("outstanding", Type::UNSIGNED, "Open requests when it was sent, including itself")
        .listed() => |row| row.outstanding.map(|open| open.all),
    Column::new("own_outstanding", Type::UNSIGNED, "Outstanding requests of the same requester")
        => |row| row.outstanding.map(|open| open.own),
});

fn is_unanswered(row: &Transaction) -> bool {
    matches!(row.outcome, Outcome::TagReused | Outcome::StillOpen)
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
        .filter("!(outcome in (completed, not_traced))")
        .measures("transactions,waited_max")
        .limit(20)
}

const DEVICE_VIEWS: &[View<'_>] =
    &[latency("Latency by requester, in ticks", "requester,type"), failures("outcome,requester")];

/// Here one root port makes all the requests, so rows are grouped by completer. A device that never
/// answers can be identified only by the address.
const HOST_VIEWS: &[View<'_>] = &[
    latency("Latency by completer, in ticks", "completer,type"),
    failures("outcome,completer,page"),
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

pub struct TransactionDecoder<'a> {
    stream: EntryStream<'a>,
    matchers: &'a Checkpoints<TransactionMatcher>,
    batch_len: usize,
    writer: RowWriter<'a>,
    tlps: Vec<Tlp>,
    ended: Vec<Transaction>,
}

impl<'a> TransactionDecoder<'a> {
    pub fn new(
        stream: EntryStream<'a>,
        matchers: &'a Checkpoints<TransactionMatcher>,
        request: &Request<'a>,
    ) -> Self {
        let (batch_len, writer) = (request.batch_len as usize, RowWriter::new(request));
        Self { stream, matchers, batch_len, writer, tlps: Vec::new(), ended: Vec::new() }
    }
}

impl Decoder for TransactionDecoder<'_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        let Self { stream, matchers, batch_len, writer, tlps, ended } = self;
        let mut batches = Vec::new();
        ended.clear();
        matchers.advance(stream, unit, |matcher| {
            stream.walk(unit, *batch_len, |item, span| {
                let first = ended.len();
                let keep = |row| ended.push(row);
                match item {
                    StreamItem::Entries => {
                        stream.format.read(span.bytes, tlps);
                        matcher.follow(tlps, keep);
                    }
                    StreamItem::Gap(_) => matcher.interrupt(Outcome::TraceLost, keep),
                    StreamItem::End => matcher.interrupt(Outcome::StillOpen, keep),
                }
                batches.push((item, span.chunk, first..ended.len()));
            });
        });
        for (item, chunk, rows) in batches {
            if let StreamItem::Gap(problem) = item {
                sink.problem(&problem);
            }
            let rows = &ended[rows];
            writer.write(sink, chunk, rows.len(), |column, buffer| FILL[column](rows, buffer));
        }
        Ok(())
    }
}
