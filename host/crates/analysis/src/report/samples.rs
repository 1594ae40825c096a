//! The report of perf's samples, which `--itrace` asks for.

use hwtrace_capture::Result;
use hwtrace_engine::{Input, Place, PlaceKey, Query, Value};
use rustc_hash::FxHashMap;

use super::flow::add;
use super::options::ReportOptions;
use crate::itrace::{Itrace, Location, Plan, Sample, Sink, Synthesis};
use crate::summary::{Section, Summary};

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

pub fn report<'a>(
    input: &'a Input<'a>,
    itrace: &Itrace,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    let mut plan = Plan::new(input, Some(itrace), "ib", options.table.as_deref())?;
    plan.keep_events_with_code("report --itrace")?;
    let events: Vec<_> = plan.events.iter().map(|event| event.name.clone()).collect();
    let tally = Synthesis::query(&plan, Tally(vec![FxHashMap::default(); events.len()]))?;
    let (keys, limit) = (options.place_keys()?, options.limit);
    Ok(tally.map(move |tally| summarise(input, &keys, limit, &events, tally)))
}

fn summarise(
    input: &Input<'_>,
    keys: &[PlaceKey],
    limit: Option<usize>,
    events: &[String],
    tally: Tally,
) -> Summary {
    let (mut summary, mut samples) = (Summary::default(), 0);
    // A plan's last event is `instructions`, if it has that one.
    for (event, places) in events.iter().zip(tally.0).rev() {
        let (mut rows, mut total) = (FxHashMap::<Vec<Value>, Counts>::default(), Counts::default());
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
            let section = Section::ranked(event, keys.iter().map(|key| key.name()), MEASURES, rows);
            summary.sections.push(Section {
                primary: summary.sections.is_empty(),
                limit,
                ..section
            });
        }
    }
    summary.totals.insert(0, ("samples".to_owned(), Value::Unsigned(samples)));
    summary
}
