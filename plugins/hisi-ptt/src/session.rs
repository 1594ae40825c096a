//! The plugin: describes a trace, and picks the decoder for a request.

use hwtrace_plugin_api::{
    Decoder, Description, Host, Matcher, NO_ID, OFFERS_PACKETS, OptionSpec, Plan, Plugin, Product,
    Request, Result, Session, Source, Str, Trace, Unit, queues,
};

use crate::listing::ListingDecoder;
use crate::matching::MatchRules;
use crate::open_requests::OpenRequests;
use crate::raw::{self, RawDecoder};
use crate::records::{self, RecordDecoder};
use crate::relay::{PART_BYTES, Relay};
use crate::settings::{self, TraceSettings};
use crate::stream::EntryStream;
use crate::time::TimeUnwrapper;
use crate::transactions::{self, TransactionDecoder};

const PERF_AUXTRACE_HISI_PTT: u32 = 6;

pub struct HisiPtt;

impl Plugin for HisiPtt {
    const MATCHER: Matcher<'static> =
        Matcher::new(&[Str::new("hisi_ptt*")], &[PERF_AUXTRACE_HISI_PTT]);
    const OPTIONS: &'static [OptionSpec<'static>] = settings::OPTIONS;

    fn open<'a>(trace: &'a Trace<'a>) -> Result<Box<dyn Session + 'a>> {
        let settings = TraceSettings::new(trace)?;
        let matched = settings.matched();
        let clock = TimeUnwrapper::new(settings.time_encoding);
        let buses = &settings.root_buses;
        let none_open = |matched| {
            buses
                .iter()
                .map(move |&root_bus| OpenRequests::new(MatchRules { matched, root_bus }, clock))
        };
        let stream = EntryStream { chunks: trace.chunks.as_slice(), format: settings.format };
        Ok(Box::new(PttSession {
            stream,
            clocks: Relay::new(stream, vec![clock; buses.len()]),
            requests: matched.map(|matched| Relay::new(stream, none_open(matched).collect())),
            settings,
        }))
    }
}

struct PttSession<'a> {
    stream: EntryStream<'a>,
    settings: TraceSettings,
    clocks: Relay<'a, TimeUnwrapper>,
    /// `None` if requests cannot be matched with completions.
    requests: Option<Relay<'a, OpenRequests>>,
}

impl Session for PttSession<'_> {
    fn describe(&self, description: &mut Description<'_>) {
        for queue in queues(self.stream.chunks) {
            let cpu = self.stream.chunks[queue.start].cpu;
            description.source(&Source { name: "PTT".into(), cpu, trace_id: NO_ID });
        }
        description.offer(OFFERS_PACKETS);
        self.settings.describe(description);
        match self.settings.unknown_pattern {
            None => records::describe(description),
            Some(_) => raw::describe(description),
        }
        if let Some(matched) = self.settings.matched() {
            transactions::describe(description, matched);
        }
    }

    fn plan(&self, request: &Request<'_>, plan: &mut Plan<'_>) -> Result<()> {
        let matches = (request.product, request.table) == (Product::RECORDS, 1);
        let unit_bytes = request.unit_bytes.min(if matches { PART_BYTES } else { u64::MAX });
        for (source, queue) in (0..).zip(queues(self.stream.chunks)) {
            for unit in Unit::split(self.stream.chunks, queue, source, unit_bytes) {
                plan.unit(&unit);
            }
        }
        Ok(())
    }

    fn decoder<'a>(&'a self, request: Request<'a>, _: Host<'a>) -> Result<Box<dyn Decoder + 'a>> {
        let (stream, known) = (self.stream, self.settings.unknown_pattern.is_none());
        Ok(match (request.product, request.table, &self.requests) {
            (Product::PACKETS, ..) => Box::new(ListingDecoder::new(stream, known, &request)),
            (Product::RECORDS, 0, _) if known => {
                Box::new(RecordDecoder::new(stream, &self.clocks, &request))
            }
            (Product::RECORDS, 0, _) => Box::new(RawDecoder::new(stream, &request)),
            (Product::RECORDS, 1, Some(requests)) => {
                Box::new(TransactionDecoder::new(stream, &self.clocks, requests, &request))
            }
            _ => return Err("a PTT trace decodes only to packets and to its tables".into()),
        })
    }
}
