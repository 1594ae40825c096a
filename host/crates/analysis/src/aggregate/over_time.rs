//! The latency and the traffic of a plugin's records, over time.

use std::collections::BTreeMap;

use hwtrace_engine::{Analysis, Batch, Input, Needs, Order, Stream, Worker};
use hwtrace_plugin_api::{NO_TIME, Role};

/// Intervals double in length until the trace spans no more than this many.
const MAX_INTERVALS: u64 = 4096;

#[derive(Clone, Copy, Default)]
pub struct IntervalSum {
    pub count: u64,
    pub total: u128,
    pub highest: u64,
}

impl IntervalSum {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.total += other.total;
        self.highest = self.highest.max(other.highest);
    }
}

/// The first table of a trace that has `role`, and its column. The `main` table goes first.
pub fn column_with_role(
    input: &Input<'_>,
    trace: usize,
    main: usize,
    role: Role,
) -> Option<(usize, usize)> {
    let tables = &input.traces[trace].schema.tables;
    let others = (0..tables.len()).filter(|&index| input.selection.suits(&tables[index]));
    [main].into_iter().chain(others).find_map(|index| Some((index, tables.get(index)?.role(role)?)))
}

/// The analysis that sums one column over time. It is its own worker.
#[derive(Clone)]
pub struct OverTime {
    pub trace: usize,
    pub table: usize,
    pub role: Role,
    pub column: usize,
    /// The column of ticks that serves as the time axis, if the records have no time.
    ticks: Option<usize>,
    /// An interval's number is a time shifted by this much.
    shift: u32,
    /// By interval and source.
    sums: BTreeMap<(u64, usize), IntervalSum>,
}

impl OverTime {
    /// One for the first latency column in a trace, and one for the first byte count.
    pub fn all(input: &Input<'_>, trace: usize, main: usize) -> impl Iterator<Item = Self> {
        [Role::LATENCY, Role::BYTES].into_iter().filter_map(move |role| {
            let (index, column) = column_with_role(input, trace, main, role)?;
            let table = &input.traces[trace].schema.tables[index];
            let ticks = table.role(Role::TICKS).filter(|_| table.role(Role::TIME).is_none());
            Some(Self { trace, table: index, role, column, ticks, shift: 0, sums: BTreeMap::new() })
        })
    }

    fn add(&mut self, time: u64, source: usize, sum: IntervalSum) {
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

    pub fn is_by_ticks(&self) -> bool {
        self.ticks.is_some()
    }

    /// In nanoseconds, or ticks.
    pub fn interval_len(&self) -> u64 {
        1 << self.shift
    }

    /// The number, source and sum of each interval that has records, in order.
    pub fn intervals(&self) -> impl DoubleEndedIterator<Item = (u64, usize, IntervalSum)> {
        self.sums.iter().map(|(&(interval, source), &sum)| (interval, source, sum))
    }
}

impl Analysis<'_> for OverTime {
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

impl Worker for OverTime {
    type Prepared = ();

    fn process(&mut self, Batch { rows, source, .. }: &Batch) {
        // Neighbours mostly share an interval, so they are summed before it is looked up.
        let mut run: Option<(u64, IntervalSum)> = None;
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
            let (_, sum) = run.get_or_insert((time, IntervalSum::default()));
            sum.add(IntervalSum { count: 1, total: value.into(), highest: value });
        }
        run.into_iter().for_each(|(first, sum)| self.add(first, *source, sum));
    }
}
