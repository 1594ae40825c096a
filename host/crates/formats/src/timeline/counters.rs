//! The timeline of a plugin's records: their latency and their traffic, as counters.

use hwtrace_analysis::aggregate::{IntervalSum, OverTime};
use hwtrace_engine::Input;
use hwtrace_plugin_api::Role;

use super::perfetto::{PerfettoWriter, TimelineEvent, TrackKind};

pub fn write(counter: &OverTime, input: &Input<'_>, out: &mut PerfettoWriter) {
    let trace = &input.traces[counter.trace];
    let column = &trace.schema.tables[counter.table].columns[counter.column].name;
    if counter.is_by_ticks() && counter.intervals().next().is_some() {
        let pmu = trace.name();
        input.remarks.note(format!(
            "the time axis of the {pmu} trace is its ticks, each drawn as one nanosecond"
        ));
    }
    let (axis, per) = if counter.is_by_ticks() { (", by ticks", "tick") } else { ("", "ns") };
    let width = counter.interval_len() as f64;
    let mut by_source = vec![Vec::new(); trace.schema.sources.len()];
    counter.intervals().for_each(|(interval, source, sum)| by_source[source].push((interval, sum)));
    for (source, own) in trace.schema.sources.iter().zip(by_source) {
        let cpu = source.cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
        let mut series = |what: &str, value: &dyn Fn(IntervalSum) -> f64| {
            let name = format!("{} {}{cpu}: {what}{axis}", trace.name(), source.name);
            write_series(counter, &name, &own, value, out);
        };
        if counter.role == Role::BYTES {
            series(&format!("{column} per {per}"), &|sum| sum.total as f64 / width);
        } else {
            series(&format!("mean {column}"), &|sum| sum.total as f64 / sum.count as f64);
            series(&format!("highest {column}"), &|sum| sum.highest as f64);
        }
    }
}

/// A counter keeps its value until the next, so an interval with no records needs a 0.
fn write_series(
    counter: &OverTime,
    name: &str,
    sums: &[(u64, IntervalSum)],
    value: &dyn Fn(IntervalSum) -> f64,
    out: &mut PerfettoWriter,
) {
    if sums.is_empty() {
        return;
    }
    let track = out.track(name, TrackKind::Counter);
    out.drawn += sums.len() as u64;
    let start = |interval: u64| interval.saturating_mul(counter.interval_len());
    for (place, &(interval, sum)) in sums.iter().enumerate() {
        out.event(track, start(interval), TimelineEvent::Count(value(sum)));
        let next = interval.saturating_add(1);
        if sums.get(place + 1).is_none_or(|&(later, _)| later != next) {
            out.event(track, start(next), TimelineEvent::Count(0.0));
        }
    }
}
