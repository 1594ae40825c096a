//! The report of perf's samples, which `--itrace` asks for.

use rustc_hash::FxHashMap;

use super::Settings;
use super::flow::add;
use crate::Result;
use crate::commands::summary::Summarise;
use crate::engine::{AnyAnalysis, Health, Input};
use crate::itrace::{Itrace, Location, Plan, Sample, Sink, Synthesis};
use crate::query::{Place, PlaceKey};
use crate::table::{Section, Summary, Value};

const MEASURES: [&str; 2] = ["period", "samples"];

/// The sum of the periods, and the number of samples.
type Counts = [u64; 2];

/// For each event, the counts at each place.
struct Tally(Vec<FxHashMap<Location, Counts>>);

impl Sink for Tally {
    type Renderer = ();

    #[inline]
    fn sample(&mut self, sample: &Sample<'_>) {
        add(self.0[sample.event].entry(sample.ip).or_default(), [sample.period, 1]);
    }
}

pub struct SampleReport<'a> {
    input: &'a Input<'a>,
    keys: Vec<PlaceKey>,
    limit: Option<usize>,
    events: Vec<String>,
    synthesis: Synthesis<'a, Tally>,
}

impl<'a> SampleReport<'a> {
    pub fn new(input: &'a Input<'a>, itrace: &Itrace, settings: &Settings) -> Result<Self> {
        let mut plan = Plan::new(input, Some(itrace), "ib", settings.table.as_deref())?;
        plan.keep_events_with_code("report --itrace")?;
        let events: Vec<_> = plan.events.iter().map(|event| event.name.clone()).collect();
        let synthesis = Synthesis::new(&plan, Tally(vec![FxHashMap::default(); events.len()]))?;
        Ok(Self { input, keys: settings.place_keys()?, limit: settings.limit, events, synthesis })
    }
}

impl<'a> Summarise<'a> for SampleReport<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        self.synthesis.analyses()
    }

    fn summarise(self: Box<Self>, _: &Health) -> Result<Summary> {
        let Self { input, keys, limit, events, synthesis } = *self;
        let (mut summary, mut samples) = (Summary::default(), 0);
        // A plan's last event is `instructions`, if it has that one.
        for (event, places) in events.iter().zip(synthesis.finish()?.0).rev() {
            let (mut rows, mut total) =
                (FxHashMap::<Vec<Value>, Counts>::default(), Counts::default());
            for (Location { context, address }, counts) in places {
                let place = Place::new(&input.machine, context, Some(address));
                let row = keys.iter().map(|key| key.value(place)).collect();
                add(rows.entry(row).or_default(), counts);
                add(&mut total, counts);
            }
            let name = event.split(':').next().unwrap_or(event);
            summary.totals.push((name.to_owned(), Value::Unsigned(total[0])));
            samples += total[1];
            if !rows.is_empty() {
                let row = |(keys, counts): (Vec<_>, Counts)| {
                    [keys, counts.map(Value::Unsigned).into()].concat()
                };
                let rows = rows.into_iter().map(row).collect();
                let section =
                    Section::ranked(event, keys.iter().map(|key| key.name()), MEASURES, rows);
                summary.sections.push(Section {
                    primary: summary.sections.is_empty(),
                    limit,
                    ..section
                });
            }
        }
        summary.totals.insert(0, ("samples".to_owned(), Value::Unsigned(samples)));
        Ok(summary)
    }
}
