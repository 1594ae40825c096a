//! Joins two reports by their keys.

use std::cmp::Reverse;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::Value;
use rustc_hash::FxHashMap;

use super::report::Ranking;
use crate::glossary::{Glossary, Term};
use crate::summary::{Section, Summary};

const MEASURES: [&str; 4] = ["old", "new", "delta", "change"];
const BILLION: i128 = 1_000_000_000;

/// A measure of the whole of both runs.
#[derive(Clone, Debug)]
pub struct Totals {
    pub measure: String,
    pub old: Value,
    pub new: Value,
}

impl Totals {
    /// Says how much the measure grew, if that is by more than `percent`.
    pub fn growth_above(&self, percent: f64) -> Result<Option<String>> {
        let Self { measure, old, new } = self;
        let (old, new) = billionths(old).zip(billionths(new)).ok_or_else(|| {
            Error::Input(format!("one of the runs has no {measure} for --fail-above to judge"))
        })?;
        // In integers, so that growth of exactly the limit passes.
        let allowed = old.abs().saturating_mul((percent * 1e6).round() as i128);
        Ok(((new - old).saturating_mul(100_000_000) > allowed).then(|| {
            // Two rates that are shown alike can differ by more than the limit.
            let [old, new] = [&self.old, &self.new].map(|value| match value {
                Value::Real(_) | Value::Percent(_) => {
                    format!("{:.6}", value.unrounded().unwrap_or(0.0))
                }
                _ => value.to_string(),
            });
            format!("{measure} grew from {old} to {new}, which is more than {percent}%")
        }))
    }
}

/// A row for each key of either run, with the largest differences first.
pub fn compare(old: Ranking, new: Ranking) -> Result<(Summary, Totals)> {
    let describe = |Section { keys, measures, .. }: &Section| {
        format!("{} by {}", measures.first().map_or("", String::as_str), keys.join(", "))
    };
    check_same_measure(&describe(&old.section), &describe(&new.section))?;
    let Section { keys, measures, rows, lacks_shares, .. } = new.section;
    // A key that one run lacks has a count of 0 there, but no mean or percentile.
    let is_count = |row: &Vec<Value>| matches!(row.get(keys.len()), Some(Value::Unsigned(_)));
    let is_count = !lacks_shares && rows.iter().all(is_count);
    let missing = if is_count { Value::Unsigned(0) } else { Value::Absent };
    let mut pairs: FxHashMap<Vec<Value>, [Value; 2]> = FxHashMap::default();
    for (side, rows) in [old.section.rows, rows].into_iter().enumerate() {
        for mut row in rows {
            let value = row.drain(keys.len()..).next().unwrap_or(Value::Absent);
            pairs.entry(row).or_insert_with(|| [missing.clone(), missing.clone()])[side] = value;
        }
    }
    let size = |[old, new]: &[Value; 2]| Some(billionths(new)?.abs_diff(billionths(old)?));
    let mut pairs =
        Vec::from_iter(pairs.into_iter().map(|(key, it)| (Reverse(size(&it)), key, it)));
    pairs.sort_unstable();
    let row = |(_, key, [old, new]): (_, Vec<Value>, [Value; 2])| {
        [key, difference(old, new).into()].concat()
    };
    let section = Section {
        keys,
        measures: MEASURES.map(String::from).into(),
        rows: pairs.into_iter().map(row).collect(),
        primary: true,
        lacks_shares: true,
        ..Section::default()
    };
    let measure = measures.into_iter().next().unwrap_or_default();
    let whole = difference(old.total.clone(), new.total.clone());
    let totals =
        [("measure", measure.as_str().into())].into_iter().chain(MEASURES.into_iter().zip(whole));
    let totals = totals.map(|(name, value)| (name.to_owned(), value)).collect();
    let mut notes = old.notes;
    notes.retain(|note| !new.notes.contains(note));
    notes.extend(new.notes);
    let summary = Summary { totals, sections: vec![section], notes };
    Ok((summary, Totals { measure, old: old.total, new: new.total }))
}

/// The terms of a comparison with the `new` run.
pub fn glossary(new: &Ranking) -> Glossary {
    let (keys, measures) = new.terms.split_at(new.section.keys.len());
    let measure = measures.first().cloned().unwrap_or_default();
    let of_measure = |name: &str, title: &str, help: &str| Term {
        unit: measure.unit,
        adds_up: measure.adds_up,
        ..Term::new(name, title, help)
    };
    let [old, new, delta, change] = MEASURES;
    let [old, new] =
        [old, new].map(|run| of_measure(run, &format!("{}, {run}", measure.title), &measure.help));
    let differences = [
        of_measure(delta, "Difference", "The new value less the old"),
        Term::new(change, "Change", "The difference as a share of the old value"),
    ];
    let differences = differences.map(|term| Term { is_difference: true, ..term });
    let own = [[old, new], differences].concat();
    Glossary {
        totals: [vec![Term::of_host("measure")], own.clone()].concat(),
        sections: vec![[keys, &own[..]].concat()],
    }
}

/// The values of [`MEASURES`].
fn difference(old: Value, new: Value) -> [Value; 4] {
    let Some((before, after)) = billionths(&old).zip(billionths(&new)) else {
        return [old, new, Value::Absent, Value::Absent];
    };
    let (growth, whole) = ((after - before) as f64 / BILLION as f64, (after - before) / BILLION);
    let delta = match (&new, i64::try_from(whole)) {
        (Value::Unsigned(_) | Value::Signed(_), Ok(delta)) => Value::Delta(delta),
        (Value::Percent(_), _) => Value::percent(growth / 100.0),
        _ => Value::real(growth),
    };
    let change =
        (before != 0).then(|| Value::percent((after - before) as f64 / before.abs() as f64));
    [old, new, delta, change.unwrap_or(Value::Absent)]
}

/// A quantity as an integer, so that the difference of two large counts is exact.
fn billionths(value: &Value) -> Option<i128> {
    match *value {
        Value::Unsigned(number) => Some(BILLION * i128::from(number)),
        Value::Signed(number) => Some(BILLION * i128::from(number)),
        _ => value.unrounded().map(|number| (number * BILLION as f64).round() as i128),
    }
}

/// Refuses two runs that count different things.
pub fn check_same_measure(old: &str, new: &str) -> Result<()> {
    let fault = || {
        format!("the old run counts {old} and the new one {new}; compare two traces of one kind")
    };
    if old == new { Ok(()) } else { Err(Error::Input(fault())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranking(rows: &[(&str, Value)], lacks_shares: bool) -> Ranking {
        let rows = rows.iter().map(|(key, value)| vec![Value::from(*key), value.clone()]).collect();
        let section = Section {
            lacks_shares,
            ..Section::ranked("", ["symbol"], ["p99"], rows, &Default::default())
        };
        Ranking { section, terms: Vec::new(), total: Value::Absent, notes: Vec::new() }
    }

    #[test]
    fn a_percentile_that_one_run_lacks_is_absent_and_not_zero() {
        let old = ranking(&[("gone", 900u64.into()), ("kept", 10u64.into())], true);
        let (summary, totals) = compare(old, ranking(&[("kept", 8u64.into())], true)).unwrap();
        let expected = [
            ["kept".into(), 10u64.into(), 8u64.into(), Value::Delta(-2), Value::percent(-0.2)],
            ["gone".into(), 900u64.into(), Value::Absent, Value::Absent, Value::Absent],
        ];
        assert_eq!(summary.sections[0].rows, expected);
        assert!(totals.growth_above(0.0).is_err());
    }

    #[test]
    fn rates_are_compared_before_they_are_rounded() {
        let rates = |[old, new]: [f64; 2]| (Value::percent(old), Value::percent(new));
        let growth = |shares| {
            let (old, new) = rates(shares);
            Totals { measure: "misses".into(), old, new }.growth_above(1.0).unwrap()
        };
        let (shown_alike, shown_apart) = ([2.0 / 1857.0, 2.0 / 1830.0], [0.001149, 0.001151]);
        let message = "misses grew from 0.107701 to 0.109290, which is more than 1%";
        assert_eq!((growth(shown_alike).as_deref(), growth(shown_apart)), (Some(message), None));
        let (old, new) = rates(shown_alike);
        assert_eq!(difference(old, new).map(|it| it.to_string()), ["0.11", "0.11", "0.00", "1.48"]);
    }

    #[test]
    fn growth_of_exactly_the_limit_passes() {
        let fails = |old: u64, new: u64, percent| {
            let totals = Totals { measure: String::new(), old: old.into(), new: new.into() };
            totals.growth_above(percent).unwrap().is_some()
        };
        assert!(!fails(1000, 1001, 0.1) && fails(1000, 1002, 0.1));
        assert!(!fails(1000, 1000, 0.0) && fails(1 << 60, (1 << 60) + 1, 0.0));
        assert!(!fails(1000, 1, 0.0) && fails(0, 1, 500.0));
    }
}
