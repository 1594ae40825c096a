//! The report of perf's samples, which `--itrace` asks for.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{DerivedColumn, Input, Query, Value};
use rustc_hash::FxHashMap;

use super::options::ReportOptions;
use crate::aggregate::{CodeSites, SiteSums};
use crate::itrace::{ContextAddress, Itrace, SamplePlan, SampleSink, Synthesis, TraceSample};
use crate::summary::{Section, Summary};

const MEASURES: [&str; 2] = ["period", "samples"];
const PLACES_PER_PART: usize = 4096;

/// For each event and each location, the sum of the periods and the number of samples.
struct SampleCounts(Vec<FxHashMap<ContextAddress, [u64; 2]>>);

impl SampleSink for SampleCounts {
    type Renderer = ();

    #[inline]
    fn sample(&mut self, sample: &TraceSample<'_>) {
        let [period, samples] = self.0[sample.event].entry(sample.ip).or_default();
        (*period, *samples) = (*period + sample.period, *samples + 1);
    }
}

pub fn report<'a>(
    input: &'a Input<'a>,
    itrace: &Itrace,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    if options.children {
        let fault = "--children counts the whole trace; leave out --itrace";
        return Err(Error::Usage(fault.to_owned()));
    }
    let mut plan = SamplePlan::new(input, Some(itrace), "ib", options.table.as_deref())?;
    plan.keep_events_with_code("report --itrace")?;
    let events: Vec<_> = plan.events.iter().map(|event| event.name.clone()).collect();
    let counts = Synthesis::query(&plan, SampleCounts(vec![FxHashMap::default(); events.len()]))?;
    let (keys, options) = (options.place_keys()?, options.clone());
    Ok(counts.map(move |counts| summarise(input, &keys, &options, &events, counts)))
}

fn summarise<'a>(
    input: &'a Input<'a>,
    keys: &[DerivedColumn],
    &ReportOptions { limit, percent_limit, .. }: &ReportOptions,
    events: &[String],
    counts: SampleCounts,
) -> Summary {
    let (mut summary, mut samples) = (Summary::default(), 0);
    // `instructions` is a plan's last event, and should be the report's first section.
    for (event, places) in events.iter().zip(counts.0).rev() {
        let (sites, places) = (CodeSites::new(input, keys), Vec::from_iter(places));
        let sums = input.tuning.map(places.chunks(PLACES_PER_PART), |places| {
            let mut sums = SiteSums::default();
            for &(ContextAddress { context, address }, counts) in places {
                let site = sites.add(input.machine.mapping_at(context, address), address);
                sums.add(context, site, counts);
            }
            sums
        });
        let (rows, total) = sites.rows(sums);
        let name = event.split(':').next().unwrap_or(event);
        summary.totals.push((name.to_owned(), Value::Unsigned(total[0])));
        samples += total[1];
        if !rows.is_empty() {
            let mut section = Section::ranked(
                event,
                keys.iter().map(|key| key.name()),
                MEASURES,
                rows,
                &input.tuning,
            );
            percent_limit.into_iter().for_each(|percent| section.omit_rows_below(percent));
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
