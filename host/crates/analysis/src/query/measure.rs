//! Works out a plugin's measures for groups of rows.
//!
//! Measures share their work: each distinct filter is evaluated once, and each distinct count, sum
//! or histogram is kept once.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::plugin::{Measure, Table};
use hwtrace_engine::select::{Filter, Test};
use hwtrace_engine::{Rows, Value};
use hwtrace_plugin_api::{Aggregate, ColumnType};

use super::counters::Counters;
use super::pairs::{Pair, PairNumbering};

/// [`Measure`]s, resolved against their table.
#[derive(Clone, Default)]
pub struct Meters {
    filters: Vec<Filter>,
    /// What rows are counted by: each is some of the filters, which must all pass.
    conditions: Vec<Vec<usize>>,
    totals: Vec<(Total, Sampled)>,
    histograms: Vec<Sampled>,
    /// Each measure, with the condition that its rows meet.
    measures: Vec<(Formula, usize)>,
}

/// A column's values, in the rows that meet a condition.
#[derive(Clone, Copy, PartialEq)]
struct Sampled {
    column: usize,
    signed: bool,
    condition: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Total {
    Sum,
    Max,
}

/// How a measure follows from the readings. Each number is an index into them.
#[derive(Clone, Copy)]
enum Formula {
    Count,
    Percent { hits: usize },
    Sum { total: usize },
    Mean { total: usize },
    Max { total: usize },
    Percentile { histogram: usize, percent: u64 },
}

/// What [`Meters`] have seen, by group.
pub struct Readings {
    counts: Counters,
    totals: Vec<Vec<i128>>,
    histograms: Vec<Histogram>,
}

/// How often each group had each value.
#[derive(Default)]
struct Histogram {
    bins: PairNumbering,
    counts: Vec<u64>,
}

impl Histogram {
    #[inline]
    fn add(&mut self, group: u32, raw: u64, count: u64) {
        match self.counts.get_mut(self.bins.number(Pair::new(group, raw, true)) as usize) {
            Some(own) => *own += count,
            None => self.counts.push(count),
        }
    }

    /// Each bin's group, value and count.
    fn iter(&self) -> impl Iterator<Item = (u32, u64, u64)> {
        let bins = self.bins.pairs().iter().zip(&self.counts);
        bins.filter_map(|(bin, &count)| Some((bin.outer(), bin.cell()?, count)))
    }
}

/// The index of `item`, which is added if it is new.
fn intern<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

impl Meters {
    pub fn new<'m>(measures: impl IntoIterator<Item = &'m Measure>, table: &Table) -> Result<Self> {
        let mut meters = Self::default();
        measures.into_iter().try_for_each(|measure| meters.push(measure, table))?;
        Ok(meters)
    }

    fn push(&mut self, measure: &Measure, table: &Table) -> Result<()> {
        let filter = Filter::parse(&measure.filter, table)?;
        let resolved = match measure.aggregate {
            Aggregate::COUNT => (Formula::Count, self.condition([filter])),
            Aggregate::PERCENT => {
                let part = Filter::parse(&measure.argument, table)?;
                let hits = self.condition([filter.clone(), part]);
                (Formula::Percent { hits }, self.condition([filter]))
            }
            aggregate if aggregate.0 <= Aggregate::P99.0 => {
                let column = table.column(&measure.argument)?;
                let condition = self.condition([filter, Filter::Test(column, Test::Present)]);
                let signed = table.columns[column].kind == ColumnType::SIGNED;
                (self.formula(aggregate, Sampled { column, signed, condition }), condition)
            }
            _ => {
                let name = &measure.name;
                return Err(Error::Usage(format!("measure `{name}` has an unknown aggregate")));
            }
        };
        self.measures.push(resolved);
        Ok(())
    }

    fn condition(&mut self, filters: impl IntoIterator<Item = Filter>) -> usize {
        let filters = filters.into_iter().filter(|filter| !filter.passes_all());
        let parts = filters.map(|filter| intern(&mut self.filters, filter)).collect();
        intern(&mut self.conditions, parts)
    }

    fn formula(&mut self, aggregate: Aggregate, sampled: Sampled) -> Formula {
        let mut total = |total| intern(&mut self.totals, (total, sampled));
        let mut percentile = |percent| Formula::Percentile {
            histogram: intern(&mut self.histograms, sampled),
            percent,
        };
        match aggregate {
            Aggregate::SUM => Formula::Sum { total: total(Total::Sum) },
            Aggregate::MEAN => Formula::Mean { total: total(Total::Sum) },
            Aggregate::MAX => Formula::Max { total: total(Total::Max) },
            Aggregate::P50 => percentile(50),
            Aggregate::P90 => percentile(90),
            _ => percentile(99),
        }
    }

    /// The columns that they read.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.filters.iter().flat_map(Filter::columns)
    }

    pub fn readings(&self) -> Readings {
        Readings {
            counts: Counters::new(self.conditions.len()),
            totals: vec![Vec::new(); self.totals.len()],
            histograms: self.histograms.iter().map(|_| Histogram::default()).collect(),
        }
    }

    /// Adds each row to its group, which is below `group_count`.
    pub fn add(&self, readings: &mut Readings, rows: &Rows, groups: &[u32], group_count: usize) {
        self.make_room(readings, group_count);
        let passes: Vec<_> = self.filters.iter().map(|filter| filter.evaluate(rows)).collect();
        let meets = |parts: &Vec<usize>| {
            let mut meets = vec![true; rows.len];
            for &part in parts {
                meets.iter_mut().zip(&passes[part]).for_each(|(meets, passes)| *meets &= passes);
            }
            meets
        };
        let met: Vec<_> = self.conditions.iter().map(meets).collect();
        readings.counts.add(groups, &met);

        let cells = |sampled: &Sampled| {
            groups.iter().zip(&rows.columns[sampled.column].values).zip(&met[sampled.condition])
        };
        for ((total, sampled), totals) in self.totals.iter().zip(&mut readings.totals) {
            if self.histogram_of(sampled).is_some() {
                continue;
            }
            sampled.add_to(totals, *total, cells(sampled));
        }
        for (sampled, histogram) in self.histograms.iter().zip(&mut readings.histograms) {
            for ((&group, &raw), _) in cells(sampled).filter(|(_, met)| **met) {
                histogram.add(group, raw, 1);
            }
        }
    }

    /// A histogram gives the sum and the maximum of its values too.
    fn histogram_of(&self, sampled: &Sampled) -> Option<usize> {
        self.histograms.iter().position(|other| other == sampled)
    }

    fn make_room(&self, readings: &mut Readings, group_count: usize) {
        readings.counts.make_room(group_count);
        for ((total, _), totals) in self.totals.iter().zip(&mut readings.totals) {
            totals.resize(group_count, if *total == Total::Max { i128::MIN } else { 0 });
        }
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
        readings.counts.merge(&other.counts, groups);
        for (((total, _), own), other) in
            self.totals.iter().zip(&mut readings.totals).zip(&other.totals)
        {
            for (&group, &other) in groups.iter().zip(other) {
                let own = &mut own[group as usize];
                *own = if *total == Total::Max { other.max(*own) } else { other + *own };
            }
        }
        for (own, other) in readings.histograms.iter_mut().zip(&other.histograms) {
            other
                .iter()
                .for_each(|(group, raw, count)| own.add(groups[group as usize], raw, count));
        }
    }

    /// Each group's first measure, if that is a count.
    pub fn first_counts(&self, readings: &Readings, group_count: usize) -> Option<Vec<u64>> {
        let &(Formula::Count, condition) = self.measures.first()? else { return None };
        Some((0..group_count).map(|group| readings.counts.get(group, condition)).collect())
    }

    /// Appends its measures to each group's row.
    pub fn append_values(&self, readings: &Readings, rows: &mut [Vec<Value>]) {
        let distributions: Vec<_> = (self.histograms.iter().zip(&readings.histograms))
            .map(|(sampled, histogram)| Distributions::new(sampled, histogram))
            .collect();
        for (group, row) in rows.iter_mut().enumerate() {
            let total = |index: usize| {
                let (total, sampled) = &self.totals[index];
                let from_bins =
                    |histogram: usize| distributions[histogram].total(group as u32, *total);
                self.histogram_of(sampled).map_or(readings.totals[index][group], from_bins)
            };
            row.extend(self.measures.iter().map(|&(formula, condition)| {
                let count = readings.counts.get(group, condition);
                match formula {
                    Formula::Count => count.into(),
                    Formula::Sum { total: sum } => total(sum).into(),
                    _ if count == 0 => Value::Absent,
                    Formula::Percent { hits } => {
                        Value::percent(readings.counts.get(group, hits) as f64 / count as f64)
                    }
                    Formula::Mean { total: sum } => Value::real(total(sum) as f64 / count as f64),
                    Formula::Max { total: max } => total(max).into(),
                    Formula::Percentile { histogram, percent } => distributions[histogram]
                        .ranked(group as u32, (count * percent).div_ceil(100)),
                }
            }));
        }
    }
}

impl Sampled {
    /// `cells` has each row's group and value, and whether it meets the condition.
    #[inline(never)]
    fn add_to<'c>(
        self,
        totals: &mut [i128],
        total: Total,
        cells: impl Iterator<Item = ((&'c u32, &'c u64), &'c bool)>,
    ) {
        for ((&group, &raw), &met) in cells {
            let own = &mut totals[group as usize];
            match total {
                Total::Sum => *own += self.widen(raw * u64::from(met)),
                Total::Max if met & (self.widen(raw) > *own) => *own = self.widen(raw),
                Total::Max => {}
            }
        }
    }

    #[inline]
    fn widen(&self, raw: u64) -> i128 {
        if self.signed { raw.cast_signed().into() } else { raw.into() }
    }
}

/// Each group's values in rising order, with how often it had them.
struct Distributions(Vec<(u32, i128, u64)>);

impl Distributions {
    fn new(sampled: &Sampled, histogram: &Histogram) -> Self {
        let bin = |(group, raw, count)| (group, sampled.widen(raw), count);
        let mut bins: Vec<_> = histogram.iter().map(bin).collect();
        bins.sort_unstable();
        Self(bins)
    }

    fn bins(&self, group: u32) -> impl Iterator<Item = (i128, u64)> {
        let from = &self.0[self.0.partition_point(|bin| bin.0 < group)..];
        from.iter().take_while(move |bin| bin.0 == group).map(|&(_, value, count)| (value, count))
    }

    fn total(&self, group: u32, total: Total) -> i128 {
        match total {
            Total::Sum => self.bins(group).map(|(value, count)| value * i128::from(count)).sum(),
            Total::Max => self.bins(group).last().map_or(0, |(value, _)| value),
        }
    }

    /// The value of the group's row that has this rank, counted from 1.
    fn ranked(&self, group: u32, rank: u64) -> Value {
        let mut seen = 0;
        let reached = self.bins(group).find(|(_, count)| {
            seen += count;
            seen >= rank
        });
        reached.map_or(Value::Absent, |(value, _)| value.into())
    }
}
