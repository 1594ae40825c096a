//! The pictures of one trace: its flame graph, its latencies, and its traffic over time.

use std::time::Duration;

use hwtrace_analysis::aggregate::{Grouping, IntervalSum, OverTime, column_with_role};
use hwtrace_analysis::stacks::{CallPaths, CallTree, Detail, RecordWeights};
use hwtrace_capture::Result;
use hwtrace_capture::text::grouped;
use hwtrace_engine::plugin::{Measure, Table, View};
use hwtrace_engine::{Analyses, AnyAnalysis, Input, Query, Value};
use hwtrace_plugin_api::{Aggregate, Role};
use serde_json::{Value as Json, json};

use crate::summary::measure_text;

/// Frames with a smaller share of the total are left out, to keep the page small.
const FLAME_DETAIL: Detail = Detail::OnePartIn(20_000);
const MAX_BARS: u64 = 96;
const TIME_LABELS: u64 = 4;

/// The count gives the histogram's bars, and the other measures give its caption.
const LATENCY_MEASURES: [(&str, Aggregate); 5] = [
    ("count", Aggregate::COUNT),
    ("median", Aggregate::P50),
    ("p90", Aggregate::P90),
    ("p99", Aggregate::P99),
    ("max", Aggregate::MAX),
];

/// The flame graph, and the bar charts.
pub type Pictures = (Option<Json>, Vec<Json>);

pub struct Charts<'a> {
    input: &'a Input<'a>,
    trace: usize,
    flame: Option<Flame<'a>>,
    /// The latency histogram, with the table and the index of the column that it is of.
    latencies: Option<(Grouping<'a>, &'a Table, usize)>,
    over_time: Vec<OverTime>,
}

enum Flame<'a> {
    Flow(Box<CallPaths<'a>>),
    Records(RecordWeights),
}

impl<'a> Charts<'a> {
    /// `main` is the table that the report is on.
    pub fn query(input: &'a Input<'a>, trace: usize, main: usize) -> Result<Query<'a, Pictures>> {
        let open = &input.traces[trace];
        let flame = match main {
            0 if open.has_flow() => Some(Flame::Flow(Box::new(CallPaths::of(input, trace)))),
            0 => RecordWeights::new(input, trace, false).map(Flame::Records),
            _ => None,
        };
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
            Ok((Grouping::measuring(input, trace, index, &view, &measures)?, table, column))
        };
        let latencies = column_with_role(input, trace, main, Role::LATENCY).map(histogram);
        // The times of AUX records are too coarse to draw.
        let over_time = OverTime::all(input, trace, main);
        let over_time = over_time.filter(|it| it.is_by_ticks() || open.has_own_times()).collect();
        let charts = Self { input, trace, flame, latencies: latencies.transpose()?, over_time };
        Ok(Query::new(charts, Self::analyses, |charts, _| charts.finish()))
    }

    fn analyses(&mut self) -> Analyses<'_, 'a> {
        let flame = self.flame.iter_mut().map(|flame| match flame {
            Flame::Flow(paths) => &mut **paths as &mut dyn AnyAnalysis<'a>,
            Flame::Records(weights) => weights,
        });
        let latencies = self.latencies.iter_mut().map(|(grouping, ..)| grouping as _);
        flame.chain(latencies).chain(self.over_time.iter_mut().map(|sums| sums as _)).collect()
    }

    fn finish(self) -> Result<Pictures> {
        let input = self.input;
        let name = input.traces[self.trace].name();
        let suffix = if input.traces.len() > 1 { format!(" ({name})") } else { String::new() };
        let tree = self.flame.map(|flame| match flame {
            Flame::Flow(paths) => paths.into_tree(FLAME_DETAIL),
            Flame::Records(weights) => weights.into_tree(input, FLAME_DETAIL),
        });
        let tree = tree.transpose()?;
        let histogram = self.latencies.map(|(all, table, column)| histogram(all, table, column));
        let over_time = self.over_time.iter().flat_map(|sums| over_time(input, sums));
        let charts = histogram.into_iter().chain(over_time).filter(|chart| !chart.bars.is_empty());
        Ok((
            tree.filter(|tree| !tree.nodes.is_empty()).map(|tree| flame(&tree, &suffix)),
            charts.map(|chart| json!(Chart { title: chart.title + &suffix, ..chart })).collect(),
        ))
    }
}

fn flame(tree: &CallTree, suffix: &str) -> Json {
    let nodes = tree.nodes.iter();
    let nodes = nodes.map(|it| json!([it.depth, it.total, &*it.name, it.dso.as_deref()]));
    let title = format!("Flame graph{suffix}");
    json!({ "title": title, "unit": tree.weight.name(), "nodes": Json::from_iter(nodes) })
}

#[derive(serde::Serialize)]
struct Chart {
    title: String,
    caption: String,
    /// Whether values are sums, and so drawn as areas rather than heights.
    sums: bool,
    bars: Vec<Bar>,
}

#[derive(serde::Serialize)]
struct Bar {
    value: Value,
    /// From 0 to 1. It is below 1 for a last bar that covers less time than the others.
    width: f64,
    /// The latencies or times that it covers, as text.
    range: String,
    /// What the axis says at its left edge.
    label: Option<String>,
}

fn histogram(grouping: Grouping<'_>, table: &Table, column: usize) -> Chart {
    let spread = grouping.totals().into_iter().skip(1);
    let spread = spread.map(|(name, value)| format!("{name} {}", measure_text(&value)));
    let (name, spread) = (&table.columns[column].name, Vec::from_iter(spread).join(", "));
    // The buckets are powers of two, so each is numbered by the bit length of its latencies.
    let mut counts = std::collections::BTreeMap::new();
    for row in grouping.into_section("").rows {
        if let [Value::Unsigned(from), count, ..] = &row[..] {
            counts.insert(u64::BITS - from.leading_zeros(), count.clone());
        }
    }
    let ends = counts.keys().next().zip(counts.keys().next_back());
    let bar = |bits: u32| {
        let (from, last) = ((1_u128 << bits >> 1) as u64, ((1_u128 << bits) - 1) as u64);
        let (prefix, scale) = [("G", 30), ("M", 20), ("K", 10)]
            .into_iter()
            .find(|&(_, scale)| bits > scale)
            .unwrap_or(("", 0));
        Bar {
            value: counts.get(&bits).cloned().unwrap_or(Value::Unsigned(0)),
            width: 1.0,
            range: format!("{} to {}", grouped(from), grouped(last)),
            label: Some(format!("{}{prefix}", from >> scale)),
        }
    };
    Chart {
        title: "Latency histogram".to_owned(),
        caption: format!("{} by {name}: {spread}", table.count_name()),
        sums: true,
        bars: ends.into_iter().flat_map(|(&first, &last)| first..=last).map(bar).collect(),
    }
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
    let time = |bar: u64| match start(bar).saturating_mul(sums.interval_len()) {
        0 => "0".to_owned(),
        ticks if sums.is_by_ticks() => format!("{} ticks", grouped(ticks)),
        nanoseconds => format!("{:.1?}", Duration::from_nanos(nanoseconds)),
    };
    let label_every = (bars.len() as u64).div_ceil(TIME_LABELS);
    let chart = |title: &str, what: &str, sums, value: fn(&IntervalSum) -> Value| {
        let bar = |(place, sum): (u64, &IntervalSum)| Bar {
            value: value(sum),
            width: (start(place + 1) - start(place)) as f64 / per_bar as f64,
            range: format!("{} to {}", time(place), time(place + 1)),
            label: (place % label_every == 0).then(|| time(place)),
        };
        let (title, caption) = (title.to_owned(), format!("{what} in each {}", time(1)));
        Chart { title, caption, sums, bars: (0..).zip(&bars).map(bar).collect() }
    };
    let table = &input.traces[sums.trace].schema.tables[sums.table];
    let column = &table.columns[sums.column].name;
    if sums.role == Role::BYTES {
        return vec![chart("Traffic over time", column, true, |sum| (sum.total as i128).into())];
    }
    let mean = |sum: &IntervalSum| Value::real(sum.total as f64 / sum.count.max(1) as f64);
    vec![
        chart("Latency over time", &format!("mean {column}"), false, mean),
        chart("Activity over time", table.count_name(), true, |sum| sum.count.into()),
    ]
}
