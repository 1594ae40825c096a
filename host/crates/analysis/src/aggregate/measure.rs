//! Works out a plugin's measures for groups of rows.
//!
//! Measures share their work: each distinct filter is evaluated once, and each distinct count, sum
//! or histogram is kept once.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::plugin::{Measure, Table};
use hwtrace_engine::select::{Filter, Test};
use hwtrace_engine::{Pair, PairNumbering, Rows, Value};
use hwtrace_plugin_api::{Aggregate, ColumnType};

use super::counters::Counters;

/// [`Measure`]s, resolved against their table.
#[derive(Clone, Default)]
pub struct MeasureSet {
    filters: Vec<Filter>,
    /// Rows are counted for each condition: a list of indexes of filters that must all pass.
    conditions: Vec<Vec<usize>>,
    totals: Vec<(Reduction, Operand)>,
    histograms: Vec<Operand>,
    /// Each measure, with the condition that its rows meet.
    measures: Vec<(MeasureFormula, usize)>,
}

/// A column's values, in the rows that meet a condition.
#[derive(Clone, Copy, PartialEq)]
struct Operand {
    column: usize,
    signed: bool,
    condition: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Sum,
    Max,
}

/// How to compute a measure. `hits`, `total` and `histogram` are indexes into [`MeasureState`].
#[derive(Clone, Copy)]
enum MeasureFormula {
    Count,
    Percent { hits: usize },
    Sum { total: usize },
    Mean { total: usize },
    Max { total: usize },
    Percentile { histogram: usize, percent: u64 },
}

/// The running counts, totals and histograms of a [`MeasureSet`], by group.
pub struct MeasureState {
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

impl MeasureSet {
    pub fn new<'m>(measures: impl IntoIterator<Item = &'m Measure>, table: &Table) -> Result<Self> {
        let mut set = Self::default();
        measures.into_iter().try_for_each(|measure| set.push(measure, table))?;
        Ok(set)
    }

    fn push(&mut self, measure: &Measure, table: &Table) -> Result<()> {
        let filter = Filter::parse(&measure.filter, table)?;
        let resolved = match measure.aggregate {
            Aggregate::COUNT => (MeasureFormula::Count, self.condition([filter])),
            Aggregate::PERCENT => {
                let part = Filter::parse(&measure.argument, table)?;
                let hits = self.condition([filter.clone(), part]);
                (MeasureFormula::Percent { hits }, self.condition([filter]))
            }
            aggregate if aggregate.0 <= Aggregate::P99.0 => {
                let column = table.column(&measure.argument)?;
                let condition = self.condition([filter, Filter::Test(column, Test::Present)]);
                let signed = table.columns[column].kind == ColumnType::SIGNED;
                (self.formula(aggregate, Operand { column, signed, condition }), condition)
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

    fn formula(&mut self, aggregate: Aggregate, operand: Operand) -> MeasureFormula {
        let mut total = |total| intern(&mut self.totals, (total, operand));
        let mut percentile = |percent| MeasureFormula::Percentile {
            histogram: intern(&mut self.histograms, operand),
            percent,
        };
        match aggregate {
            Aggregate::SUM => MeasureFormula::Sum { total: total(Reduction::Sum) },
            Aggregate::MEAN => MeasureFormula::Mean { total: total(Reduction::Sum) },
            Aggregate::MAX => MeasureFormula::Max { total: total(Reduction::Max) },
            Aggregate::P50 => percentile(50),
            Aggregate::P90 => percentile(90),
            _ => percentile(99),
        }
    }

    /// The columns that they read.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.filters.iter().flat_map(Filter::columns)
    }

    pub fn new_state(&self) -> MeasureState {
        MeasureState {
            counts: Counters::new(self.conditions.len()),
            totals: vec![Vec::new(); self.totals.len()],
            histograms: self.histograms.iter().map(|_| Histogram::default()).collect(),
        }
    }

    /// Adds each row to its group, which is below `group_count`.
    pub fn add(&self, state: &mut MeasureState, rows: &Rows, groups: &[u32], group_count: usize) {
        self.make_room(state, group_count);
        let passes: Vec<_> = self.filters.iter().map(|filter| filter.evaluate(rows)).collect();
        let meets = |parts: &Vec<usize>| {
            let mut meets = vec![true; rows.len];
            for &part in parts {
                meets.iter_mut().zip(&passes[part]).for_each(|(meets, passes)| *meets &= passes);
            }
            meets
        };
        let met: Vec<_> = self.conditions.iter().map(meets).collect();
        state.counts.add(groups, &met);

        let cells = |operand: &Operand| {
            groups.iter().zip(&rows.columns[operand.column].values).zip(&met[operand.condition])
        };
        for ((total, operand), totals) in self.totals.iter().zip(&mut state.totals) {
            if self.histogram_of(operand).is_some() {
                continue;
            }
            operand.add_to(totals, *total, cells(operand));
        }
        for (operand, histogram) in self.histograms.iter().zip(&mut state.histograms) {
            for ((&group, &raw), _) in cells(operand).filter(|(_, met)| **met) {
                histogram.add(group, raw, 1);
            }
        }
    }

    /// A histogram gives the sum and the maximum of its values too.
    fn histogram_of(&self, operand: &Operand) -> Option<usize> {
        self.histograms.iter().position(|other| other == operand)
    }

    fn make_room(&self, state: &mut MeasureState, group_count: usize) {
        state.counts.make_room(group_count);
        for ((total, _), totals) in self.totals.iter().zip(&mut state.totals) {
            totals.resize(group_count, if *total == Reduction::Max { i128::MIN } else { 0 });
        }
    }

    /// Adds `other`, whose group `g` is group `groups[g]` of `state`.
    pub fn merge(
        &self,
        state: &mut MeasureState,
        other: &MeasureState,
        groups: &[u32],
        group_count: usize,
    ) {
        self.make_room(state, group_count);
        state.counts.merge(&other.counts, groups);
        for (((total, _), own), other) in
            self.totals.iter().zip(&mut state.totals).zip(&other.totals)
        {
            for (&group, &other) in groups.iter().zip(other) {
                let own = &mut own[group as usize];
                *own = if *total == Reduction::Max { other.max(*own) } else { other + *own };
            }
        }
        for (own, other) in state.histograms.iter_mut().zip(&other.histograms) {
            other
                .iter()
                .for_each(|(group, raw, count)| own.add(groups[group as usize], raw, count));
        }
    }

    /// Each group's first measure, if that is a count.
    pub fn first_counts(&self, state: &MeasureState, group_count: usize) -> Option<Vec<u64>> {
        let &(MeasureFormula::Count, condition) = self.measures.first()? else { return None };
        Some((0..group_count).map(|group| state.counts.get(group, condition)).collect())
    }

    /// Appends its measures to each group's row.
    pub fn append_values(&self, state: &MeasureState, rows: &mut [Vec<Value>]) {
        let distributions: Vec<_> = (self.histograms.iter().zip(&state.histograms))
            .map(|(operand, histogram)| Distributions::new(operand, histogram))
            .collect();
        for (group, row) in rows.iter_mut().enumerate() {
            let total = |index: usize| {
                let (total, operand) = &self.totals[index];
                let from_bins =
                    |histogram: usize| distributions[histogram].total(group as u32, *total);
                self.histogram_of(operand).map_or(state.totals[index][group], from_bins)
            };
            row.extend(self.measures.iter().map(|&(formula, condition)| {
                let count = state.counts.get(group, condition);
                match formula {
                    MeasureFormula::Count => count.into(),
                    MeasureFormula::Sum { total: sum } => total(sum).into(),
                    _ if count == 0 => Value::Absent,
                    MeasureFormula::Percent { hits } => {
                        Value::percent(state.counts.get(group, hits) as f64 / count as f64)
                    }
                    MeasureFormula::Mean { total: sum } => {
                        Value::real(total(sum) as f64 / count as f64)
                    }
                    MeasureFormula::Max { total: max } => total(max).into(),
                    MeasureFormula::Percentile { histogram, percent } => distributions[histogram]
                        .ranked(group as u32, (count * percent).div_ceil(100)),
                }
            }));
        }
    }
}

impl Operand {
    /// `cells` has each row's group and value, and whether it meets the condition.
    #[inline(never)]
    fn add_to<'c>(
        self,
        totals: &mut [i128],
        total: Reduction,
        cells: impl Iterator<Item = ((&'c u32, &'c u64), &'c bool)>,
    ) {
        for ((&group, &raw), &met) in cells {
            let own = &mut totals[group as usize];
            match total {
                Reduction::Sum => *own += self.widen(raw * u64::from(met)),
                Reduction::Max if met & (self.widen(raw) > *own) => *own = self.widen(raw),
                Reduction::Max => {}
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
    fn new(operand: &Operand, histogram: &Histogram) -> Self {
        let bin = |(group, raw, count)| (group, operand.widen(raw), count);
        let mut bins: Vec<_> = histogram.iter().map(bin).collect();
        bins.sort_unstable();
        Self(bins)
    }

    fn bins(&self, group: u32) -> impl Iterator<Item = (i128, u64)> {
        let from = &self.0[self.0.partition_point(|bin| bin.0 < group)..];
        from.iter().take_while(move |bin| bin.0 == group).map(|&(_, value, count)| (value, count))
    }

    fn total(&self, group: u32, total: Reduction) -> i128 {
        match total {
            Reduction::Sum => {
                self.bins(group).map(|(value, count)| value * i128::from(count)).sum()
            }
            Reduction::Max => self.bins(group).last().map_or(0, |(value, _)| value),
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
