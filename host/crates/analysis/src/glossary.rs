//! What the columns of a summary are called and what they mean, for a reader who has not met them.

use hwtrace_engine::plugin::{Measure, Table};
use hwtrace_engine::{DerivedColumn, Key, OpenTrace, Value};
use hwtrace_plugin_api::Aggregate;

use crate::summary::{Section, Summary, hidden_measure_name};

/// The terms of one summary.
#[derive(Debug)]
pub struct Glossary {
    /// One for each total.
    pub totals: Vec<Term>,
    /// For each section, one for each of its keys and measures.
    pub sections: Vec<Vec<Term>>,
}

impl Glossary {
    /// `traces` are those that `summary` is about.
    pub fn new(summary: &Summary, traces: &[OpenTrace<'_>]) -> Self {
        // A section is of the first table that has all its measures, or else of the host's.
        let table_of = |section: &Section| {
            let mut tables = traces.iter().flat_map(|trace| &trace.schema.tables);
            tables.find(|table| section.measures.iter().all(|it| measure(table, it).is_some()))
        };
        let tables = Vec::from_iter(summary.sections.iter().map(table_of));
        let of_section = |(section, table): (&Section, &Option<&Table>)| {
            let term = |(place, name): (usize, &str)| match *table {
                Some(table) if place < section.keys.len() => Term::of_key(table, name),
                Some(table) => measure(table, name).unwrap_or_else(|| Term::of_host(name)),
                None => Term::of_host(name),
            };
            Vec::from_iter(section.names().enumerate().map(term))
        };
        let of_total = |(name, _): &(String, Value)| {
            let known = |name: &str| {
                Vec::from_iter(tables.iter().flatten().filter_map(|table| measure(table, name)))
            };
            // A total that an earlier trace has too is named after its own trace.
            let Some((trace, own)) = name.rsplit_once('.') else {
                return known(name).into_iter().next().unwrap_or_else(|| Term::of_host(name));
            };
            let term = known(own).pop().unwrap_or_else(|| Term::of_host(own));
            Term { title: format!("{} ({trace})", term.title), ..term }
        };
        Self {
            totals: summary.totals.iter().map(of_total).collect(),
            sections: summary.sections.iter().zip(&tables).map(of_section).collect(),
        }
    }
}

/// Gives each section of `summary` the units of its keys, and of any measure that has none yet.
pub fn with_units(mut summary: Summary, traces: &[OpenTrace<'_>]) -> Summary {
    let glossary = Glossary::new(&summary, traces);
    for (Section { units, .. }, terms) in summary.sections.iter_mut().zip(glossary.sections) {
        let is_new = |term: &Term| units.iter().all(|(name, _)| *name != term.name);
        let new = terms.into_iter().filter(is_new).filter_map(|it| Some((it.name, it.unit?)));
        units.extend(Vec::from_iter(new));
    }
    summary
}

/// The measure of `table` that a summary calls `name`.
fn measure(table: &Table, name: &str) -> Option<Term> {
    let is_meant = |it: &&Measure| it.name == name || hidden_measure_name(&it.name) == name;
    let term = Term::of_measure(table, table.measures.iter().find(is_meant)?);
    Some(Term { name: name.to_owned(), ..term })
}

/// One column of a summary.
#[derive(Clone, Debug, Default)]
pub struct Term {
    /// As `--sort` and JSON have it.
    pub name: String,
    pub title: String,
    /// Empty if nothing is known but the name.
    pub help: String,
    /// What it counts, unless its title says so.
    pub unit: Option<&'static str>,
    /// Whether the sum of several rows means anything.
    pub adds_up: bool,
    /// Whether it is how much something grew, so that its sign matters and its size ranks it.
    pub is_difference: bool,
}

/// The derived columns whose names are abbreviations.
const DERIVED_TITLES: [(DerivedColumn, &str); 21] = [
    (DerivedColumn::COMM, "Thread"),
    (DerivedColumn::PID, "Process ID"),
    (DerivedColumn::TID, "Thread ID"),
    (DerivedColumn::CPU, "CPU"),
    (DerivedColumn::DSO, "Binary"),
    (DerivedColumn::DSO_PATH, "Binary's path"),
    (DerivedColumn::BUILD_ID, "Build ID"),
    (DerivedColumn::DSO_OFFSET, "Offset in binary"),
    (DerivedColumn::SYMBOL, "Function"),
    (DerivedColumn::SRCFILE, "Source file"),
    (DerivedColumn::SRCLINE, "Source line"),
    (DerivedColumn::IP, "Code address"),
    (DerivedColumn::TO_SYMBOL, "Target function"),
    (DerivedColumn::TO_DSO, "Target binary"),
    (DerivedColumn::TLB, "TLB"),
    (DerivedColumn::DATA_SYMBOL, "Variable"),
    (DerivedColumn::DATA_SYMBOL_OFFSET, "Variable and offset"),
    (DerivedColumn::TYPE_OFFSET, "Type and offset"),
    (DerivedColumn::CACHELINE, "Cache line"),
    (DerivedColumn::NODE, "NUMA node"),
    (DerivedColumn::BAR, "Device's memory range"),
];

/// The name, title and help of each count that the host makes, and that adds up.
const SUMS: [(&str, &str, &str); 11] = [
    ("extra", "Extra instructions", "How many more than in a usual call"),
    ("instructions", "Instructions", "Those that ran in the code itself, without its callees"),
    ("own_instructions", "Instructions", "Those that the calls ran, without their callees"),
    ("taken_branches", "Taken branches", "Jumps, calls and returns that were taken"),
    ("calls", "Calls", "Calls, tail calls and starts as a handler"),
    ("incomplete", "Incomplete calls", "Calls whose start, end or middle is not in the trace"),
    ("usual_instructions", "Usual instructions", "The mean inside the calls near the median"),
    ("usual_calls", "Usual calls", "The mean inside the calls near the median"),
    ("samples", "Samples", "The samples that perf would take"),
    ("period", "Events", "How many events the samples stand for"),
    ("arrivals", "Arrivals", "How often the trace gave this address"),
];

/// The same for the host's other columns.
const OTHERS: [(&str, &str, &str); 12] = [
    ("total_instructions", "Instructions with callees", "Its own, and those of all that it called"),
    ("mean_instructions", "Mean instructions", "Of one call, with all that it called"),
    ("p50_instructions", "Median instructions", "Of one call, with all that it called"),
    ("p99_instructions", "99th percentile", "99% of the calls ran no more instructions than this"),
    ("max_instructions", "Most instructions", "Of the costliest call, with all that it called"),
    ("caller", "Caller", "The function that called it"),
    ("caller_dso", "Caller's binary", "The binary of the function that called it"),
    ("call", "Call ID", "`hwtrace report --call ID -o call.html` shows this call alone"),
    ("depth", "Depth", "How many known calls it is inside"),
    ("complete", "Complete", "Whether the trace has its start, its end and all between"),
    ("trace_id", "Trace ID", "The number that marks the source in the trace"),
    ("source", "Source", "The decoder's name for it"),
];

/// The same for its times, which are in nanoseconds.
const TIMES: [(&str, &str, &str); 6] = [
    ("time", "Start", "On perf's clock"),
    ("duration", "Duration", "With any time that the thread spent off its CPU"),
    ("mean_duration", "Mean duration", ""),
    ("p50_duration", "Median duration", ""),
    ("p99_duration", "99th percentile", "99% of the calls took no longer than this"),
    ("max_duration", "Longest duration", ""),
];

impl Term {
    pub fn new(name: &str, title: &str, help: &str) -> Self {
        let [name, title, help] = [name, title, help].map(String::from);
        Self { name, title, help, ..Self::default() }
    }

    /// A column that the host makes. Any other name is just written as words.
    pub fn of_host(name: &str) -> Self {
        let find = |known: &[(&str, &str, &str)]| {
            let &(_, title, help) = known.iter().find(|it| it.0 == name)?;
            Some(Self::new(name, title, help))
        };
        (find(&SUMS).map(|term| Self { adds_up: true, ..term }))
            .or_else(|| find(&TIMES).map(|term| term.in_unit(Some("nanoseconds"))))
            .or_else(|| find(&OTHERS))
            .or_else(|| DerivedColumn::of_flow(name).ok().map(Self::of_derived))
            .unwrap_or_else(|| Self::new(name, &words(name), ""))
    }

    /// A column of a plugin's table, stored or derived.
    pub fn of_key(table: &Table, name: &str) -> Self {
        match Key::parse(name, table, "column") {
            Ok(Key::Stored(index)) => {
                let column = &table.columns[index];
                Self::of_plugin(table, name, &column.help).in_unit(column.unit)
            }
            Ok(Key::Derived(column)) => Self::of_derived(column),
            Err(_) => Self::of_host(name),
        }
    }

    fn of_measure(table: &Table, measure: &Measure) -> Self {
        let term = Self::of_plugin(table, &measure.name, &definition(measure));
        Self { adds_up: measure.adds_up(), ..term.in_unit(table.unit(measure)) }
    }

    /// The measure that counts all the rows of a plugin's table.
    pub fn of_count(table: &Table) -> Self {
        Self { adds_up: true, ..Self::of_plugin(table, table.count_name(), "") }
    }

    /// The title without its capital, unless it starts with an abbreviation.
    pub fn in_sentence(&self) -> String {
        let mut title = self.title.clone();
        if title.chars().nth(1).is_some_and(char::is_lowercase) {
            title.get_mut(..1).into_iter().for_each(str::make_ascii_lowercase);
        }
        title
    }

    /// The title, and the unit in parentheses.
    pub fn heading(&self) -> String {
        self.unit.map_or_else(|| self.title.clone(), |unit| format!("{} ({unit})", self.title))
    }

    fn of_derived(column: DerivedColumn) -> Self {
        let title = DERIVED_TITLES.iter().find(|(known, _)| *known == column);
        let name = column.name();
        Self::new(name, &title.map_or_else(|| words(name), |it| it.1.to_owned()), column.help)
    }

    fn of_plugin(table: &Table, name: &str, usual_help: &str) -> Self {
        match table.glossary.iter().find(|term| term.name == name) {
            Some(term) if term.help == "" => Self::new(name, &term.title.text(), usual_help),
            Some(term) => Self::new(name, &term.title.text(), &term.help.text()),
            None => Self::new(name, &words(name), usual_help),
        }
    }

    fn in_unit(self, unit: Option<&'static str>) -> Self {
        Self { unit: unit.filter(|unit| !self.title.to_lowercase().contains(unit)), ..self }
    }
}

/// `payload_bytes` as `Payload bytes`.
fn words(name: &str) -> String {
    let mut words = name.replace('_', " ");
    words.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    words
}

/// How a measure is worked out, in the plugin's own expressions.
fn definition(Measure { aggregate, argument, filter, .. }: &Measure) -> String {
    let rows = if filter.is_empty() { String::new() } else { format!(" where `{filter}`") };
    let statistic = match *aggregate {
        Aggregate::COUNT => return format!("The number of records{rows}"),
        Aggregate::PERCENT => return format!("Of the records{rows}, those where `{argument}`"),
        Aggregate::SUM => "sum",
        Aggregate::MEAN => "mean",
        Aggregate::MAX => "maximum",
        Aggregate::P50 => "median",
        Aggregate::P90 => "90th percentile",
        _ => "99th percentile",
    };
    format!("The {statistic} of `{argument}`{rows}")
}
