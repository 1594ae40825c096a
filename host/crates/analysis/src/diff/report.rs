//! A run's report, grouped by keys that are the same in another build.

use hwtrace_capture::{Error, Result, Sampling};
use hwtrace_engine::{DerivedColumn, Input, OpenTrace, Query, Value};
use hwtrace_plugin_api::{NO_ID, Role};

use crate::aggregate::Sort;
use crate::calls::{CALLS, calls_table};
use crate::glossary::{Glossary, Term};
use crate::key_list::with_usual_keys;
use crate::report::{ReportDetail, ReportOptions, report, under_selected};
use crate::summary::{Section, Summary};

/// One side of a comparison.
pub struct Comparable<T> {
    pub value: T,
    plugin: String,
    /// `None` unless the run was sampled and says how.
    sampling: Option<Sampling>,
}

impl<T> Comparable<T> {
    pub fn of(input: &Input<'_>, value: T) -> Self {
        let trace = &input.traces[0];
        let cpu = trace.schema.sources.first().and_then(|source| source.cpu).unwrap_or(NO_ID);
        let sampling = input.capture.sampling(trace.name(), cpu).filter(|_| !trace.has_flow());
        Self { value, plugin: trace.plugin.name.clone(), sampling }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Comparable<U> {
        Comparable { value: change(self.value), plugin: self.plugin, sampling: self.sampling }
    }

    /// A warning, if the runs may have sampled different things.
    pub fn caveat(&self, new: &Self) -> Option<String> {
        let (old, new) = self.sampling.zip(new.sampling)?;
        (old.settings != new.settings).then(|| {
            "the runs were recorded with different settings, such as filters, which may be why \
             their counts differ; `hwtrace info` shows the settings"
                .to_owned()
        })
    }

    /// The two values, unless their counts have different units.
    pub fn with(self, new: Self) -> Result<(T, T)> {
        // Traces of two kinds differ in more than their periods, as their measures will show.
        let period = |run: &Self| run.sampling.filter(|_| self.plugin == new.plugin)?.period;
        match period(&self).zip(period(&new)).filter(|(old, new)| old != new) {
            Some((old, new)) => Err(Error::Input(format!(
                "the old run has a sample every {old} events and the new one every {new}, so their \
                 counts cannot be compared; record both with the same period"
            ))),
            None => Ok((self.value, new.value)),
        }
    }
}

/// One table, and the total of the measure that ranks it.
pub struct Ranking {
    pub section: Section,
    /// One for each of the section's keys and measures.
    pub terms: Vec<Term>,
    pub total: Value,
    pub notes: Vec<String>,
}

/// The main table of [`report`]. Its `symbol` has no compiler's suffix, and is the only key unless
/// `options` names others, since two builds often differ in their file's name.
pub fn comparable_report<'a>(
    input: &'a Input<'a>,
    options: &ReportOptions,
) -> Result<Query<'a, Comparable<Ranking>>> {
    let [trace] = &input.traces[..] else {
        let path = input.capture.path.display();
        return Err(Error::Usage(format!("{path} has several traces; choose one with --pmu")));
    };
    let mut sort = options.sort.clone();
    if trace.has_flow() && options.table.is_none() {
        sort = code_keys(&sort);
    } else if trace.has_flow() && options.table.as_deref() == Some(CALLS) {
        let table = calls_table(input);
        let has_keys = !Sort::new(&sort, table, &table.measures).keys.is_empty();
        sort.extend((!has_keys).then(|| "symbol".to_owned()));
    } else {
        let table = &trace.schema.tables[trace.table(options.table.as_deref())?];
        if table.role(Role::CODE_ADDRESS).is_some() {
            let has_keys = !Sort::new(&sort, table, &table.measures).keys.is_empty();
            sort = code_keys(&[&sort[..], &code_keys(&[])[..usize::from(!has_keys)]].concat());
        }
    }
    let options = ReportOptions {
        sort,
        detail: ReportDetail::MainTable,
        source_names: true,
        ..options.clone()
    };
    // That report's total is of the whole run, but here the filters say what is to be compared.
    let narrows_stacks = options.children && trace.has_flow() && input.selection.filters_code();
    let selected = Query::from_iter(narrows_stacks.then(|| under_selected(input, 0)));
    Ok(report(input, &options, None)?.and(selected).map(move |(summary, mut selected)| {
        let ranking = ranking(summary, &input.traces);
        let total = selected.pop().map_or(ranking.total, Value::from);
        Comparable::of(input, Ranking { total, ..ranking })
    }))
}

/// `sort`, with `function` in place of `symbol`, and as the key that a leading `+` adds to.
pub(super) fn code_keys(sort: &[String]) -> Vec<String> {
    let function = DerivedColumn::FUNCTION.name();
    let is_symbol =
        |key: &str| DerivedColumn::of_flow(key).is_ok_and(|it| it == DerivedColumn::SYMBOL);
    let keys = with_usual_keys(sort, &[function]).into_iter();
    keys.map(|key| if is_symbol(&key) { function.to_owned() } else { key }).collect()
}

pub(super) fn ranking(mut summary: Summary, traces: &[OpenTrace<'_>]) -> Ranking {
    let keys = summary.sections[0].keys.iter_mut();
    let functions = keys.filter(|key| *key == DerivedColumn::FUNCTION.name());
    functions.for_each(|key| *key = DerivedColumn::SYMBOL.name().to_owned());
    let terms = Glossary::new(&summary, traces).sections.swap_remove(0);
    let section = summary.sections.swap_remove(0);
    // A measure that a key hides has another name in the rows than in the totals.
    let measure = section.measures.first().map_or("", String::as_str);
    let is_measure = |name: &str| name == measure || crate::hidden_measure_name(name) == measure;
    let total = summary.totals.into_iter().find(|(name, _)| is_measure(name)).map(|it| it.1);
    let total = section.whole.map(Value::from).or(total).unwrap_or(Value::Absent);
    Ranking { section, terms, total, notes: summary.notes }
}
