//! Works out a plugin's measures for groups of rows.

use hwtrace_plugin_api::{Aggregate, ColumnType};
use rustc_hash::FxHashMap;

use super::Filter;
use crate::engine::Rows;
use crate::plugin::{Measure, Table};
use crate::table::Value;
use crate::{Error, Result};

/// A [`Measure`], resolved against its table.
#[derive(Clone)]
pub struct Meter {
    filter: Filter,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Count,
    Percent(Filter),
    Of { aggregate: Aggregate, column: usize, signed: bool },
}

/// One meter's sums, by group.
#[derive(Default)]
pub struct Readings {
    /// How many rows were measured. A sum does not need it.
    counts: Vec<u64>,
    /// A sum or a maximum.
    totals: Vec<i128>,
    /// How often each group had each value. Only percentiles need it.
    histogram: FxHashMap<(u32, u64), u64>,
}

impl Meter {
    pub fn new(measure: &Measure, table: &Table) -> Result<Self> {
        let kind = match measure.aggregate {
            Aggregate::COUNT => Kind::Count,
            Aggregate::PERCENT => Kind::Percent(Filter::parse(&measure.argument, table)?),
            aggregate if aggregate.0 <= Aggregate::P99.0 => {
                let column = table.column(&measure.argument)?;
                Kind::Of {
                    aggregate,
                    column,
                    signed: table.columns[column].kind == ColumnType::SIGNED,
                }
            }
            _ => {
                return Err(Error::Usage(format!(
                    "measure `{}` has an unknown aggregate",
                    measure.name
                )));
            }
        };
        Ok(Self { filter: Filter::parse(&measure.filter, table)?, kind })
    }

    pub fn columns(&self) -> Vec<usize> {
        let own = match &self.kind {
            Kind::Count => Vec::new(),
            Kind::Percent(filter) => filter.columns(),
            Kind::Of { column, .. } => vec![*column],
        };
        [own, self.filter.columns()].concat()
    }

    /// Adds each row to its group, which is below `group_count`.
    pub fn add(&self, readings: &mut Readings, rows: &Rows, groups: &[u32], group_count: usize) {
        self.make_room(readings, group_count);
        let Readings { counts, totals, histogram } = readings;
        let mut passes = self.filter.evaluate(rows);
        if let Kind::Of { column, .. } = self.kind {
            passes
                .iter_mut()
                .zip(&rows.columns[column].present)
                .for_each(|(passes, present)| *passes &= present);
        }
        if !passes.iter().fold(false, |any, passes| any | passes) {
            return;
        }
        // As slices, their bounds stay in registers.
        let (counts, totals) = (counts.as_mut_slice(), totals.as_mut_slice());
        let rows_in = groups.iter().map(|&group| group as usize).zip(passes.iter().copied());
        if !matches!(self.kind, Kind::Of { aggregate: Aggregate::SUM, .. }) {
            rows_in.clone().for_each(|(group, passes)| counts[group] += u64::from(passes));
        }
        match self.kind {
            Kind::Count => {}
            Kind::Percent(ref filter) => {
                for ((group, passes), hit) in rows_in.zip(filter.evaluate(rows)) {
                    totals[group] += i128::from(passes & hit);
                }
            }
            Kind::Of { aggregate, column, signed } => {
                let cells = rows_in.zip(&rows.columns[column].values);
                let passing = cells
                    .clone()
                    .filter(|((_, passes), _)| *passes)
                    .map(|((group, _), &raw)| (group, raw));
                match aggregate {
                    Aggregate::SUM | Aggregate::MEAN => {
                        cells.for_each(|((group, passes), &raw)| {
                            totals[group] += widen(raw * u64::from(passes), signed);
                        })
                    }
                    Aggregate::MAX => passing.for_each(|(group, raw)| {
                        totals[group] = totals[group].max(widen(raw, signed))
                    }),
                    _ => passing.for_each(|(group, raw)| {
                        *histogram.entry((group as u32, raw)).or_default() += 1
                    }),
                }
            }
        }
    }

    fn is_max(&self) -> bool {
        matches!(self.kind, Kind::Of { aggregate: Aggregate::MAX, .. })
    }

    fn make_room(&self, readings: &mut Readings, group_count: usize) {
        readings.counts.resize(group_count, 0);
        readings.totals.resize(group_count, if self.is_max() { i128::MIN } else { 0 });
    }

    /// Adds `other`, whose group `g` is group `groups[g]` of `readings`.
    pub fn merge(
        &self,
        readings: &mut Readings,
        other: &Readings,
        groups: &[u32],
        group_count: usize,
    ) {
        self.make_room(readings, group_count);
        for ((&group, &count), &total) in groups.iter().zip(&other.counts).zip(&other.totals) {
            let own = &mut readings.totals[group as usize];
            *own = if self.is_max() { total.max(*own) } else { total + *own };
            readings.counts[group as usize] += count;
        }
        for (&(group, raw), count) in &other.histogram {
            *readings.histogram.entry((groups[group as usize], raw)).or_default() += count;
        }
    }

    /// The measure of each group.
    pub fn values(&self, readings: &Readings) -> Vec<Value> {
        let groups = readings.counts.iter().copied().zip(readings.totals.iter().copied());
        let where_any = |value: fn(f64, i128) -> Value| {
            groups
                .clone()
                .map(
                    |(count, total)| {
                        if count == 0 { Value::Absent } else { value(count as f64, total) }
                    },
                )
                .collect()
        };
        match self.kind {
            Kind::Count => groups.map(|(count, _)| Value::Unsigned(count)).collect(),
            Kind::Percent(_) => where_any(|count, hits| Value::percent(hits as f64 / count)),
            Kind::Of { aggregate, signed, .. } => match aggregate {
                Aggregate::SUM => groups.map(|(_, sum)| sum.into()).collect(),
                Aggregate::MEAN => where_any(|count, sum| Value::real(sum as f64 / count)),
                Aggregate::MAX => where_any(|_, max| max.into()),
                Aggregate::P50 => percentiles(readings, 50, signed),
                Aggregate::P90 => percentiles(readings, 90, signed),
                _ => percentiles(readings, 99, signed),
            },
        }
    }
}

#[inline]
fn widen(raw: u64, signed: bool) -> i128 {
    if signed { raw.cast_signed().into() } else { raw.into() }
}

/// Each group's least value that `percent` of its rows do not exceed.
fn percentiles(readings: &Readings, percent: u64, signed: bool) -> Vec<Value> {
    let mut bins: Vec<_> = readings
        .histogram
        .iter()
        .map(|(&(group, raw), &count)| (group as usize, widen(raw, signed), count))
        .collect();
    bins.sort_unstable();
    let mut values = vec![Value::Absent; readings.counts.len()];
    for bins in bins.chunk_by(|a, b| a.0 == b.0) {
        let (group, mut seen) = (bins[0].0, 0);
        let rank = (readings.counts[group] * percent).div_ceil(100);
        let reached = bins.iter().find(|(.., count)| {
            seen += count;
            seen >= rank
        });
        values[group] = reached.map_or(Value::Absent, |&(_, value, _)| value.into());
    }
    values
}
