//! The report of perf's samples, which `--itrace` asks for.

use std::ops::AddAssign;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{DerivedColumn, Input, Key, Query, Value};

use super::options::ReportOptions;
use crate::aggregate::{CodeSites, KeyCounts, SiteSums};
use crate::itrace::{
    ContextAddress, Itrace, Render, SamplePlan, SampleSink, Synthesis, TraceSample,
};
use crate::key_list::name_in;
use crate::summary::{Section, Summary};

const MEASURES: [&str; 2] = ["period", "samples"];

#[derive(Clone, Copy, Default)]
struct SampleSums {
    period: u64,
    samples: u64,
}

impl AddAssign for SampleSums {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.period += other.period;
        self.samples += other.samples;
    }
}

/// The sums for each event and location. Each thread counts the samples that it makes in a clone.
#[derive(Clone)]
struct SampleCounts(KeyCounts<(usize, ContextAddress), SampleSums>);

impl SampleSink for SampleCounts {
    type Renderer = Self;

    #[inline]
    fn sample(&mut self, sample: &TraceSample<'_>) {
        self.0.add((sample.event, sample.ip), SampleSums { period: sample.period, samples: 1 });
    }

    fn renderer(&self) -> Option<Self> {
        Some(self.clone())
    }
}

impl Render for SampleCounts {
    #[inline]
    fn render(&mut self, out: &mut Vec<u8>, sample: &TraceSample<'_>) {
        self.sample(sample);
        // A portion that renders to no bytes is taken to have had no samples.
        out.resize(1, 0);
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
    let is_of_records = |name: &&str| {
        let mut tables = input.traces.iter().flat_map(|trace| &trace.schema.tables);
        DerivedColumn::of_flow(name).is_err() && tables.any(|it| Key::parse(name, it, "").is_ok())
    };
    if let Some(name) = options.sort.iter().map(|word| name_in(word)).find(is_of_records) {
        let fault = format!("samples sort only by code; for --sort {name}, leave out --itrace");
        return Err(Error::Usage(fault));
    }
    if itrace.has_any("LG") {
        input.remarks.note("report ignores L and G, which add to samples that it does not count");
    }
    let itrace = Itrace { letters: itrace.letters.replace(['L', 'G'], ""), ..itrace.clone() };
    let mut plan = SamplePlan::new(input, Some(&itrace), "ib", options.table.as_deref())?;
    plan.keep_events_with_code("report --itrace")?;
    let events: Vec<_> = plan.events.iter().map(|event| event.name.clone()).collect();
    let counts = Synthesis::query(&plan, SampleCounts(KeyCounts::new(input.tuning)))?;
    let (keys, options) = (options.place_keys()?, options.clone());
    Ok(counts.map(move |counts| summarise(input, &keys, &options, &events, counts)))
}

fn summarise<'a>(
    input: &'a Input<'a>,
    keys: &[DerivedColumn],
    &ReportOptions { limit, percent_limit, .. }: &ReportOptions,
    events: &[String],
    mut counts: SampleCounts,
) -> Summary {
    let (mut summary, mut samples, parts) = (Summary::default(), 0, counts.0.take_parts());
    // `instructions` is a plan's last event, and should be the report's first section.
    for (index, event) in events.iter().enumerate().rev() {
        let sites = CodeSites::new(input, keys);
        let sums = input.tuning.map(&parts, |part| {
            let mut sums = SiteSums::default();
            let of_event = part.iter().filter(|((event, _), _)| *event == index);
            for (&(_, ContextAddress { context, address }), counts) in of_event {
                let site = sites.add(input.machine.mapping_at(context, address), address);
                sums.add(context, site, [counts.period, counts.samples]);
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
