//! Bar charts: histograms, and a trace's latency and traffic over time.

use std::collections::BTreeMap;

use hwtrace_analysis::aggregate::{Grouping, IntervalSum, OverTime, column_with_role};
use hwtrace_analysis::{Section, Term};
use hwtrace_capture::Result;
use hwtrace_capture::text::grouped;
use hwtrace_engine::plugin::{Measure, Table, View};
use hwtrace_engine::{Input, Query, Value};
use hwtrace_plugin_api::{Aggregate, Role};
use serde_json::{Value as Json, json};

use crate::summary::measure_text;

const MAX_BARS: u64 = 96;
/// How many labels fit along the axis on a phone.
const TIME_LABELS: f64 = 6.0;
const HISTOGRAM_LABELS: usize = 7;
/// A label of time that started past this part of the axis would run off its end.
const LAST_LABEL: f64 = 0.9;
const TIME_UNITS: [(&str, u64); 4] =
    [("s", 1_000_000_000), ("ms", 1_000_000), ("µs", 1000), ("ns", 1)];

/// The count gives the histogram's bars, and the other measures give its caption.
const LATENCY_MEASURES: [(&str, Aggregate); 5] = [
    ("count", Aggregate::COUNT),
    ("Median", Aggregate::P50),
    ("90th percentile", Aggregate::P90),
    ("99th percentile", Aggregate::P99),
    ("highest", Aggregate::MAX),
];

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Chart {
    pub title: String,
    caption: String,
    x_title: String,
    y_title: String,
    /// Whether values are sums, and so drawn as areas rather than heights.
    sums: bool,
    bars: Vec<Bar>,
    /// The labels of the horizontal axis, each a text or a number after its place from 0 to 1.
    ticks: Vec<(f64, Json)>,
}

#[derive(serde::Serialize)]
struct Bar {
    value: Value,
    /// From 0 to 1. It is below 1 for a last bar that covers less time than the others.
    width: f64,
    /// The latencies or times that it covers, as text.
    range: String,
}

/// The charts of one trace. `main` is the table that the report is on.
pub fn charts<'a>(
    input: &'a Input<'a>,
    trace: usize,
    main: usize,
) -> Result<Query<'a, Vec<Chart>>> {
    let open = &input.traces[trace];
    let histogram = |(index, column): (usize, usize)| -> Result<_> {
        let table = &open.schema.tables[index];
        let name = &table.columns[column].name;
        let measures = LATENCY_MEASURES.map(|(measure, aggregate)| Measure {
            name: measure.to_owned(),
            aggregate,
            argument: if aggregate == Aggregate::COUNT { String::new() } else { name.clone() },
            filter: String::new(),
        });
        let (sort, filter) = (vec!["latency_from".to_owned()], format!("present({name})"));
        let view = View { sort, filter, ..View::default() };
        let grouping = Grouping::measuring(input, trace, index, &view, &measures)?;
        Ok(Query::of(grouping).map(move |grouping| vec![latencies(grouping, table, name)]))
    };
    let histogram = column_with_role(input, trace, main, Role::LATENCY).map(histogram);
    // The times of AUX records are too coarse to draw.
    let sums = OverTime::all(input, trace, main);
    let sums = sums.filter(|sums| sums.is_by_ticks() || open.has_own_times());
    let sums = sums.map(|sums| Query::of(sums).map(move |sums| over_time(input, &sums)));
    Ok(Query::from_iter(histogram.transpose()?.into_iter().chain(sums))
        .map(|all| all.into_iter().flatten().filter(|chart| !chart.bars.is_empty()).collect()))
}

impl Chart {
    /// The first key of `section` is a power of two or 0, and its first measure is a count.
    pub fn histogram(title: &str, section: &Section, x: &Term, y: &Term) -> Self {
        // Each bucket is numbered by the bit length of its values.
        let bucket = |row: &Vec<Value>| {
            Some((u64::BITS - row[0].as_u64()?.leading_zeros(), row[section.keys.len()].clone()))
        };
        let counts = BTreeMap::from_iter(section.rows.iter().filter_map(bucket));
        let ends = counts.keys().next().zip(counts.keys().next_back());
        let buckets = Vec::from_iter(ends.into_iter().flat_map(|(&first, &last)| first..=last));
        let least = |bits: u32| (1_u128 << bits >> 1) as u64;
        let unit = x.unit.map_or_else(|| x.in_sentence(), String::from);
        let bar = |&bits: &u32| {
            let (from, to) = (grouped(least(bits)), grouped(((1_u128 << bits) - 1) as u64));
            let value = counts.get(&bits).cloned().unwrap_or(Value::Unsigned(0));
            Bar { value, width: 1.0, range: format!("{from} to {to} {unit}") }
        };
        let label_every = buckets.len().div_ceil(HISTOGRAM_LABELS).max(1);
        let tick = |(place, &bits): (usize, &u32)| {
            let (prefix, scale) = [("T", 40), ("G", 30), ("M", 20), ("K", 10)]
                .into_iter()
                .find(|&(_, scale)| bits > scale)
                .unwrap_or(("", 0));
            (
                place as f64 / buckets.len() as f64,
                json!(format!("{}{prefix}", least(bits) >> scale)),
            )
        };
        Self {
            title: title.to_owned(),
            caption: "Each bar covers twice the range of the one before.".to_owned(),
            x_title: x.heading(),
            y_title: y.heading(),
            sums: true,
            bars: buckets.iter().map(bar).collect(),
            ticks: buckets.iter().enumerate().step_by(label_every).map(tick).collect(),
        }
    }
}

fn latencies(grouping: Grouping<'_>, table: &Table, column: &str) -> Chart {
    let spread = grouping.totals().into_iter().skip(1);
    let spread = spread.map(|(name, value)| format!("{name} {}", measure_text(&value)));
    let (x, y) = (Term::of_key(table, column), Term::of_count(table));
    let unit = x.unit.map(|unit| format!(" {unit}")).unwrap_or_default();
    let caption = format!("{}{unit}.", Vec::from_iter(spread).join(", "));
    Chart { caption, ..Chart::histogram("Latency histogram", &grouping.into_section(""), &x, &y) }
}

/// The charts of all the sources together. Times count from the first record.
fn over_time(input: &Input<'_>, sums: &OverTime) -> Vec<Chart> {
    let Some(((first, ..), (last, ..))) = sums.intervals().next().zip(sums.intervals().next_back())
    else {
        return Vec::new();
    };
    let intervals = last - first + 1;
    let per_bar = intervals.div_ceil(MAX_BARS);
    let mut bars = vec![IntervalSum::default(); ((last - first) / per_bar + 1) as usize];
    for (interval, _, sum) in sums.intervals() {
        bars[((interval - first) / per_bar) as usize].add(sum);
    }
    let start = |bar: u64| (bar * per_bar).min(intervals);
    let span = intervals.saturating_mul(sums.interval_len());
    let (unit, scale) = (TIME_UNITS.into_iter().find(|&(_, scale)| span >= scale))
        .filter(|_| !sums.is_by_ticks())
        .unwrap_or(("ticks", 1));
    let time = |bar: u64| start(bar).saturating_mul(sums.interval_len());
    let text = |bar: u64| match scale {
        1 => grouped(time(bar)),
        _ => format!("{:.3}", time(bar) as f64 / scale as f64),
    };
    let chart = |title: &str, y_title: String, sums, value: fn(&IntervalSum) -> Value| {
        let bar = |(place, sum): (u64, &IntervalSum)| Bar {
            value: value(sum),
            width: (start(place + 1) - start(place)) as f64 / per_bar as f64,
            range: format!("{} to {} {unit}", text(place), text(place + 1)),
        };
        Chart {
            title: title.to_owned(),
            caption: format!("Each bar covers {} {unit}.", text(1)),
            x_title: format!("Time since the first record ({unit})"),
            y_title,
            sums,
            bars: (0..).zip(&bars).map(bar).collect(),
            ticks: round_ticks(span as f64 / scale as f64),
        }
    };
    let table = &input.traces[sums.trace].schema.tables[sums.table];
    let column = Term::of_key(table, &table.columns[sums.column].name);
    if sums.role == Role::BYTES {
        let total = |sum: &IntervalSum| Value::from(sum.total as i128);
        return vec![chart("Traffic over time", column.heading(), true, total)];
    }
    let mean = |sum: &IntervalSum| Value::real(sum.total as f64 / sum.count.max(1) as f64);
    let of_mean = Term { title: format!("Mean {}", column.in_sentence()), ..column };
    vec![
        chart("Latency over time", of_mean.heading(), false, mean),
        chart("Activity over time", Term::of_count(table).heading(), true, |sum| sum.count.into()),
    ]
}

/// Labels for an axis from 0 to `end`, at the multiples of 1, 2 or 5 times a power of ten.
fn round_ticks(end: f64) -> Vec<(f64, Json)> {
    let power = 10_f64.powf((end / TIME_LABELS).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power);
    let step = steps.find(|step| step * TIME_LABELS >= end).unwrap_or(10.0 * power);
    let times = (0..).map(|count| f64::from(count) * step);
    times.take_while(|&it| it < LAST_LABEL * end).map(|it| (it / end, json!(it))).collect()
}
