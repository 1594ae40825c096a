//! The timeline of a plugin's records: their latency and their traffic, as counters.

use std::collections::BTreeMap;

use hwtrace_plugin_api::{NO_TIME, Role};

use super::perfetto::{Event, TrackKind, Writer};
use crate::engine::{Analysis, Batch, Input, Needs, Order, Stream, Worker};

/// A counter has between half and all of this many intervals, each a power of two long.
const MAX_INTERVALS: u64 = 4096;

#[derive(Clone, Copy, Default)]
struct Sum {
    count: u64,
    total: u128,
    highest: u64,
}

impl Sum {
    #[inline]
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.total += other.total;
        self.highest = self.highest.max(other.highest);
    }
}

/// The analysis that sums one column over time. It is its own worker.
#[derive(Clone)]
pub struct Counter {
    trace: usize,
    table: usize,
    role: Role,
    column: usize,
    /// The axis, for records that have no time.
    ticks: Option<usize>,
    /// An interval's number is a time shifted by this much.
    shift: u32,
    /// By interval and source.
    sums: BTreeMap<(u64, usize), Sum>,
}

impl Counter {
    /// One for the first latency column in a trace, and one for the first byte count.
    pub fn all(input: &Input<'_>, trace: usize) -> impl Iterator<Item = Self> {
        let tables = &input.traces[trace].schema.tables;
        // `--where` names the columns of the main table, so it leaves out the others.
        let usable = if input.selection.filters_rows() { 1 } else { tables.len() };
        [Role::LATENCY, Role::BYTES].into_iter().filter_map(move |role| {
            tables.iter().take(usable).enumerate().find_map(|(index, table)| {
                let ticks = table.role(Role::TICKS).filter(|_| table.role(Role::TIME).is_none());
                let (column, sums) = (table.role(role)?, BTreeMap::new());
                Some(Self { trace, table: index, role, column, ticks, shift: 0, sums })
            })
        })
    }

    fn add(&mut self, time: u64, source: usize, sum: Sum) {
        self.sums.entry((time >> self.shift, source)).or_default().add(sum);
        while let Some((&(first, _), &(last, _))) =
            self.sums.keys().next().zip(self.sums.keys().next_back())
            && last - first >= MAX_INTERVALS
        {
            self.widen();
        }
    }

    fn widen(&mut self) {
        self.shift += 1;
        for ((interval, source), sum) in std::mem::take(&mut self.sums) {
            self.sums.entry((interval / 2, source)).or_default().add(sum);
        }
    }

    pub fn write(&self, input: &Input<'_>, out: &mut Writer) {
        let trace = &input.traces[self.trace];
        let column = &trace.schema.tables[self.table].columns[self.column].name;
        if self.ticks.is_some() && !self.sums.is_empty() {
            let pmu = trace.name();
            input.note(format!("the axis of the {pmu} trace is its ticks, one to a nanosecond"));
        }
        let (axis, per) = if self.ticks.is_some() { (", by ticks", "tick") } else { ("", "ns") };
        let width = (1_u64 << self.shift) as f64;
        for (index, source) in trace.schema.sources.iter().enumerate() {
            let own = self.sums.iter().filter(|((_, source), _)| *source == index);
            let own: Vec<_> = own.map(|(&(interval, _), &sum)| (interval, sum)).collect();
            let mut series = |what: &str, value: &dyn Fn(Sum) -> f64| {
                let name = format!("{} {}: {what}{axis}", trace.name(), source.name);
                self.write_series(&name, &own, value, out);
            };
            if self.role == Role::BYTES {
                series(&format!("{column} per {per}"), &|sum| sum.total as f64 / width);
            } else {
                series(&format!("mean {column}"), &|sum| sum.total as f64 / sum.count as f64);
                series(&format!("highest {column}"), &|sum| sum.highest as f64);
            }
        }
    }

    /// A counter keeps its value until the next, so an interval with no records needs a 0.
    fn write_series(
        &self,
        name: &str,
        sums: &[(u64, Sum)],
        value: &dyn Fn(Sum) -> f64,
        out: &mut Writer,
    ) {
        if sums.is_empty() {
            return;
        }
        let track = out.track(name, TrackKind::Counter);
        let start = |interval: u64| interval.saturating_mul(1 << self.shift);
        for (place, &(interval, sum)) in sums.iter().enumerate() {
            out.event(track, start(interval), Event::Count(value(sum)));
            let next = interval.saturating_add(1);
            if sums.get(place + 1).is_none_or(|&(later, _)| later != next) {
                out.event(track, start(next), Event::Count(0.0));
            }
        }
    }
}

impl Analysis<'_> for Counter {
    type Worker = Self;

    fn needs(&self) -> Needs {
        Needs {
            columns: self.ticks.into_iter().chain([self.column]).collect(),
            time: self.ticks.is_none(),
            ..Needs::new(self.trace, Stream::Table(self.table), Order::Any)
        }
    }

    fn worker(&self) -> Self {
        self.clone()
    }

    fn merge(&mut self, worker: Self) {
        while self.shift < worker.shift {
            self.widen();
        }
        for ((interval, source), sum) in worker.sums {
            self.add(interval << worker.shift, source, sum);
        }
    }
}

impl Worker for Counter {
    type Prepared = ();

    fn process(&mut self, Batch { rows, source, .. }: &Batch) {
        // Neighbours mostly share an interval, so they are summed before it is looked up.
        let mut run: Option<(u64, Sum)> = None;
        for row in 0..rows.len {
            let time = match self.ticks {
                None => Some(rows.times[row]).filter(|&time| time != NO_TIME),
                ticks => rows.get(ticks, row),
            };
            let Some((time, value)) = time.zip(rows.columns[self.column].get(row)) else {
                continue;
            };
            if let Some((first, sum)) = run.take_if(|(first, _)| (*first ^ time) >> self.shift != 0)
            {
                self.add(first, *source, sum);
            }
            let (_, sum) = run.get_or_insert((time, Sum::default()));
            sum.add(Sum { count: 1, total: value.into(), highest: value });
        }
        run.into_iter().for_each(|(first, sum)| self.add(first, *source, sum));
    }
}
