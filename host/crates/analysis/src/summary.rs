//! Results as tables.

use std::cmp::Ordering;
use std::sync::Arc;

use hwtrace_engine::{Tuning, Value};

const ROWS_PER_THREAD: usize = 4096;

/// A row, after its first measure and its first key where those are whole numbers.
type RankedRow = (Option<u64>, Option<u64>, Vec<Value>);

/// What a question about a whole capture found.
#[derive(Debug, Default)]
pub struct Summary {
    pub totals: Vec<(String, Value)>,
    pub sections: Vec<Section>,
    /// Sentences that the reader needs.
    pub notes: Vec<String>,
}

impl Summary {
    /// The columns of all the primary sections, once each.
    pub fn main_columns(&self) -> Vec<&str> {
        Section::columns(self.sections.iter().filter(|section| section.primary))
    }

    pub fn total(&self, name: &str) -> Option<&Value> {
        self.totals.iter().find_map(|(known, value)| (known == name).then_some(value))
    }
}

/// One table. Each row holds its keys, then its measures.
#[derive(Debug, Default)]
pub struct Section {
    pub title: String,
    pub keys: Vec<String>,
    pub measures: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    /// Whether these are the `rows` of JSON, and the table of CSV.
    pub primary: bool,
    /// The plugin's table whose records it groups, if the report is of another.
    pub other_table: Option<String>,
    /// The measures that text shows; empty for all.
    pub shown: Vec<String>,
    /// How many rows text shows.
    pub limit: Option<usize>,
    /// How many rows past the limit were never made.
    pub omitted_rows: usize,
    /// The total that shares are relative to, if that is not the sum of the rows.
    pub whole: Option<u64>,
    /// Whether the first measure is one, such as a percentile, whose sum means nothing.
    pub lacks_shares: bool,
    /// The call graph of each row, if those were asked for.
    pub graphs: Vec<Vec<GraphFrame>>,
    /// The columns whose unit is known, each with what it counts.
    pub units: Vec<(String, &'static str)>,
}

/// A function in a row's call graph. In a list, it belongs to the last one that is a level higher.
#[derive(Clone, Debug)]
pub struct GraphFrame {
    /// 0 for the row's own function.
    pub depth: usize,
    pub symbol: Arc<str>,
    pub instructions: u64,
}

/// What a measure is called where a column has its name.
pub fn hidden_measure_name(name: &str) -> String {
    format!("total_{name}")
}

/// Renames a measure that has the name of a key, since names in a row must be unique.
fn name_beside(keys: &[String], measure: &str) -> String {
    let is_hidden = keys.iter().any(|key| key == measure);
    if is_hidden { hidden_measure_name(measure) } else { measure.to_owned() }
}

impl Section {
    /// A table whose rows stay in the order given.
    pub fn new(
        title: &str,
        keys: &[&str],
        measures: &[&str],
        rows: impl IntoIterator<Item = Vec<Value>>,
    ) -> Self {
        let [keys, measures] = [keys, measures].map(|it| it.iter().map(|&it| it.into()).collect());
        Self {
            title: title.to_owned(),
            keys,
            measures,
            rows: Vec::from_iter(rows),
            ..Self::default()
        }
    }

    /// Sorts the rows by their first measure, highest first, and then by their keys.
    pub fn ranked<'n>(
        title: &str,
        keys: impl IntoIterator<Item = &'n str>,
        measures: impl IntoIterator<Item = &'n str>,
        rows: Vec<Vec<Value>>,
        tuning: &Tuning,
    ) -> Self {
        let keys: Vec<_> = keys.into_iter().map(String::from).collect();
        let first = keys.len();
        // Rows lie all over memory, so two numbers that are kept beside each do most of the sort.
        let number = |value: Option<&Value>| value.and_then(Value::as_u64);
        let keyed = |row: Vec<Value>| (number(row.get(first)), number(row.first()), row);
        let mut rows = Vec::from_iter(rows.into_iter().map(keyed));
        let by_measure = |a: &RankedRow, b: &RankedRow| match a.0.zip(b.0) {
            Some((a, b)) => b.cmp(&a),
            None => b.2.get(first).cmp(&a.2.get(first)),
        };
        let by_keys = |a: &RankedRow, b: &RankedRow| {
            a.1.zip(b.1).map_or(Ordering::Equal, |(a, b)| a.cmp(&b)).then_with(|| a.2.cmp(&b.2))
        };
        tuning.sort_by(&mut rows, by_measure);
        // Each set of ties is sorted on its own, so that its rows stay in the cache.
        let tuning =
            Tuning { threads: tuning.threads.min(rows.len() / ROWS_PER_THREAD), ..*tuning };
        let ties = rows.chunk_by_mut(|a, b| by_measure(a, b).is_eq()).filter(|it| it.len() > 1);
        tuning.map(Vec::from_iter(ties), |ties| tuning.sort_by(ties, by_keys));
        let rows = rows.into_iter().map(|(.., row)| row).collect();
        let measures = measures.into_iter().map(|name| name_beside(&keys, name)).collect();
        Self { title: title.to_owned(), keys, measures, rows, ..Self::default() }
    }

    /// The name of each value in a row.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().chain(&self.measures).map(String::as_str)
    }

    /// The columns of all of `sections`, once each.
    pub fn columns<'s>(sections: impl Iterator<Item = &'s Self>) -> Vec<&'s str> {
        let mut columns = Vec::new();
        for name in sections.flat_map(Self::names) {
            if !columns.contains(&name) {
                columns.push(name);
            }
        }
        columns
    }

    /// A column's value in each row of `sections`. It is absent in a section that lacks the column.
    pub fn column<'s>(
        sections: impl Iterator<Item = &'s Self> + Clone,
        name: &'s str,
    ) -> impl Iterator<Item = &'s Value> + Clone {
        sections.flat_map(move |section| {
            let place = section.names().position(|own| own == name);
            section.rows.iter().map(move |row| place.map_or(&Value::Absent, |place| &row[place]))
        })
    }

    /// Whether text and HTML show a measure.
    pub fn shows(&self, measure: &str) -> bool {
        self.shown.is_empty()
            || self.shown.iter().any(|name| name_beside(&self.keys, name) == measure)
    }

    /// How many rows there are past the first `count`, including `omitted_rows`.
    pub fn rows_past(&self, count: usize) -> usize {
        self.rows.len() + self.omitted_rows - count
    }

    /// Each row's share of the first measure, if that is a count.
    pub fn shares(&self) -> Option<Vec<Value>> {
        Some(self.exact_shares()?.into_iter().map(Value::percent).collect())
    }

    /// As [`shares`](Self::shares), from 0 to 1 and not rounded.
    pub fn exact_shares(&self) -> Option<Vec<f64>> {
        let counts = self.counts()?;
        let sum = || counts.iter().map(|&count| count as f64).sum();
        let total = self.whole.map_or_else(sum, |whole| whole as f64).max(1.0);
        Some(counts.into_iter().map(|count| count as f64 / total).collect())
    }

    /// Each row's first measure, if that has shares.
    fn counts(&self) -> Option<Vec<u64>> {
        let count = |row: &Vec<Value>| match *row.get(self.keys.len())? {
            Value::Unsigned(count) if !self.lacks_shares => Some(count),
            _ => None,
        };
        self.rows.iter().map(count).collect()
    }

    /// Leaves out the rows whose share is below `percent`. The others keep their shares.
    pub fn omit_rows_below(&mut self, percent: f64) {
        let Some((counts, shares)) = self.counts().zip(self.exact_shares()) else { return };
        self.whole.get_or_insert_with(|| counts.into_iter().fold(0, u64::saturating_add));
        let kept = || shares.iter().map(|&share| share >= percent / 100.0);
        let (mut rows, mut graphs) = (kept(), kept());
        self.rows.retain(|_| rows.next() == Some(true));
        self.graphs.retain(|_| graphs.next() == Some(true));
        self.omitted_rows += shares.len() - self.rows.len();
    }
}
