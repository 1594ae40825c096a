//! Works out a plugin's measures for groups of rows.
//!
//! Measures share their work: each distinct filter is evaluated once, and each distinct total or
//! histogram is kept once.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::Value;
use hwtrace_engine::plugin::{Measure, Table};
use hwtrace_engine::select::{Filter, Test};
use hwtrace_plugin_api::{Aggregate, ColumnType};

use super::bin::BinLayout;
use super::tally::Reduction;

/// [`Measure`]s, resolved against their table.
#[derive(Default)]
pub(super) struct MeasureSet {
    pub filters: Vec<Filter>,
    /// The columns that percentiles are taken of.
    pub histograms: Vec<usize>,
    /// The columns that bins keep totals of.
    pub totals: Vec<(usize, Reduction)>,
    /// Each measure, with the indexes of the filters that its rows pass.
    measures: Vec<(MeasureFormula, Vec<usize>)>,
}

enum MeasureFormula {
    Count,
    /// The share of the rows that also pass these filters.
    Percent(Vec<usize>),
    Total(Operand),
    Mean(Operand),
    Percentile(Operand, u64),
}

/// A column's values, as the bins have them.
#[derive(Clone, Copy)]
struct Operand {
    reduction: Reduction,
    /// A histogram gives the sum and the maximum of its values too.
    is_histogram: bool,
    /// An index into the histograms, or else into the totals.
    index: usize,
}

/// The index of `item`, which is added if it is new.
fn intern<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// The percentage that an aggregate stands for, if it is a percentile.
fn percentile(aggregate: Aggregate) -> Option<u64> {
    match aggregate {
        Aggregate::P50 => Some(50),
        Aggregate::P90 => Some(90),
        Aggregate::P99 => Some(99),
        _ => None,
    }
}

impl MeasureSet {
    pub fn new<'m>(measures: impl IntoIterator<Item = &'m Measure>, table: &Table) -> Result<Self> {
        let (mut set, measures) = (Self::default(), Vec::from_iter(measures));
        for measure in measures.iter().filter(|it| percentile(it.aggregate).is_some()) {
            intern(&mut set.histograms, table.column(&measure.argument)?);
        }
        measures.into_iter().try_for_each(|measure| set.push(measure, table))?;
        Ok(set)
    }

    fn push(&mut self, measure: &Measure, table: &Table) -> Result<()> {
        let mut filters = vec![Filter::parse(&measure.filter, table)?];
        let formula = match measure.aggregate {
            Aggregate::COUNT => MeasureFormula::Count,
            Aggregate::PERCENT => {
                MeasureFormula::Percent(self.condition([Filter::parse(&measure.argument, table)?]))
            }
            aggregate if aggregate.0 <= Aggregate::P99.0 => {
                let column = table.column(&measure.argument)?;
                filters.push(Filter::Test(column, Test::Present));
                let is_signed = table.columns[column].kind == ColumnType::SIGNED;
                let is_max = aggregate == Aggregate::MAX;
                let operand = self.operand(column, Reduction { is_max, is_signed });
                match percentile(aggregate) {
                    Some(percent) => MeasureFormula::Percentile(operand, percent),
                    None if aggregate == Aggregate::MEAN => MeasureFormula::Mean(operand),
                    None => MeasureFormula::Total(operand),
                }
            }
            _ => {
                let name = &measure.name;
                return Err(Error::Usage(format!("measure `{name}` has an unknown aggregate")));
            }
        };
        let condition = self.condition(filters);
        self.measures.push((formula, condition));
        Ok(())
    }

    fn condition(&mut self, filters: impl IntoIterator<Item = Filter>) -> Vec<usize> {
        let filters = filters.into_iter().filter(|filter| !filter.passes_all());
        filters.map(|filter| intern(&mut self.filters, filter)).collect()
    }

    fn operand(&mut self, column: usize, reduction: Reduction) -> Operand {
        let histogram = self.histograms.iter().position(|&other| other == column);
        let index = histogram.unwrap_or_else(|| intern(&mut self.totals, (column, reduction)));
        Operand { reduction, is_histogram: histogram.is_some(), index }
    }

    pub fn reductions(&self) -> Vec<Reduction> {
        self.totals.iter().map(|&(_, reduction)| reduction).collect()
    }

    /// The columns that they read.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.filters.iter().flat_map(Filter::columns)
    }

    /// The value of each measure for the rows in `bins`.
    pub fn values(&self, layout: &BinLayout, bins: &[&[u64]]) -> impl Iterator<Item = Value> {
        let meets = |bin, condition: &[usize]| condition.iter().all(|&it| layout.passes(bin, it));
        // Neighbouring percentiles are mostly of the same values, which are then sorted once.
        let (mut sorted_for, mut sorted) = (None, Vec::new());
        self.measures.iter().map(move |(formula, condition)| {
            let bins = || bins.iter().copied().filter(|&bin| meets(bin, condition));
            let count: u64 = bins().map(|bin| layout.count(bin)).sum();
            let total = |operand: &Operand| {
                let totals = bins().map(|bin| operand.total(layout, bin));
                totals.reduce(|total, more| operand.reduction.apply(total, more)).unwrap_or(0)
            };
            match formula {
                MeasureFormula::Count => count.into(),
                MeasureFormula::Total(it) if count > 0 || !it.reduction.is_max => total(it).into(),
                MeasureFormula::Percent(part) if count > 0 => {
                    let hits = bins().filter(|&bin| meets(bin, part)).map(|bin| layout.count(bin));
                    Value::percent(hits.sum::<u64>() as f64 / count as f64)
                }
                MeasureFormula::Mean(it) if count > 0 => {
                    Value::real(total(it) as f64 / count as f64)
                }
                MeasureFormula::Percentile(it, percent) => {
                    if sorted_for.replace((it.index, condition)) != Some((it.index, condition)) {
                        sorted.clear();
                        sorted.extend(bins().map(|bin| (it.value(layout, bin), layout.count(bin))));
                        sorted.sort_unstable_by_key(|&(value, _)| value);
                    }
                    ranked(&sorted, (count * percent).div_ceil(100))
                }
                _ => Value::Absent,
            }
        })
    }
}

impl Operand {
    /// The value that all of a bin's rows have in a histogram's column.
    #[inline]
    fn value(self, layout: &BinLayout, bin: &[u64]) -> i128 {
        self.reduction.widen(layout.histogram_value(bin, self.index))
    }

    #[inline]
    fn total(self, layout: &BinLayout, bin: &[u64]) -> i128 {
        match self.is_histogram {
            true => {
                self.reduction.repeat(layout.histogram_value(bin, self.index), layout.count(bin))
            }
            false => layout.total(bin, self.index),
        }
    }
}

/// The value with this rank, counted from 1, among rising values that each come with a count.
fn ranked(sorted: &[(i128, u64)], rank: u64) -> Value {
    let mut seen = 0;
    let reached = sorted.iter().find(|(_, count)| {
        seen += count;
        seen >= rank
    });
    reached.map_or(Value::Absent, |&(value, _)| value.into())
}
