//! The plugin: describes a trace, and picks the decoder for a request.

use hwtrace_plugin_api::{
    Decoder, Description, Host, Matcher, NO_ID, OFFERS_PACKETS, OptionSpec, Plan, Plugin, Product,
    Request, Result, Session, Source, Str, Trace, Unit, queues,
};

use crate::checkpoints::Checkpoints;
use crate::listing::ListingDecoder;
use crate::matching::TransactionMatcher;
use crate::raw::{self, RawDecoder};
use crate::records::{self, RecordDecoder};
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
        let matched = settings.matching().ok().filter(|_| settings.unknown_pattern.is_none());
        let clock = TimeUnwrapper::new(settings.time_encoding);
        let buses = &settings.root_buses;
        let matchers =
            |matched| buses.iter().map(move |&bus| TransactionMatcher::new(matched, bus, clock));
        Ok(Box::new(PttSession {
            stream: EntryStream { chunks: trace.chunks.as_slice(), format: settings.format },
            clocks: Checkpoints::new(vec![clock; buses.len()]),
            matchers: matched.map(|matched| Checkpoints::new(matchers(matched).collect())),
            settings,
        }))
    }
}

struct PttSession<'a> {
    stream: EntryStream<'a>,
    settings: TraceSettings,
    clocks: Checkpoints<TimeUnwrapper>,
    /// `None` if requests cannot be matched with completions.
    matchers: Option<Checkpoints<TransactionMatcher>>,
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
        if let Some(matched) = self.settings.matching().ok().filter(|_| self.matchers.is_some()) {
            transactions::describe(description, matched);
        }
    }

    fn plan(&self, request: &Request<'_>, plan: &mut Plan<'_>) -> Result<()> {
        for (source, queue) in (0..).zip(queues(self.stream.chunks)) {
            for unit in Unit::split(self.stream.chunks, queue, source, request.unit_bytes) {
                plan.unit(&unit);
            }
        }
        Ok(())
    }

    fn decoder<'a>(&'a self, request: Request<'a>, _: Host<'a>) -> Result<Box<dyn Decoder + 'a>> {
        let (stream, known) = (self.stream, self.settings.unknown_pattern.is_none());
        Ok(match (request.product, request.table, &self.matchers) {
            (Product::PACKETS, ..) => Box::new(ListingDecoder::new(stream, known, &request)),
            (Product::RECORDS, 0, _) if known => {
                Box::new(RecordDecoder::new(stream, &self.clocks, &request))
            }
            (Product::RECORDS, 0, _) => Box::new(RawDecoder::new(stream, &request)),
            (Product::RECORDS, 1, Some(matchers)) => {
                Box::new(TransactionDecoder::new(stream, matchers, &request))
            }
            _ => return Err("a PTT trace decodes only to packets and to its tables".into()),
        })
    }
}
