//! What a report is asked for.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::DerivedColumn;

use crate::key_list::{adds_to_usual, distinct, name_in};

#[derive(Clone, Debug, Default)]
pub struct ReportOptions {
    /// The keys to group by. A measure among them ranks the rows, and a leading `+` adds to the usual keys.
    pub sort: Vec<String>,
    /// Whether each function also gets the instructions of all that it calls.
    pub children: bool,
    /// The table of records to report on, instead of the plugin's main one.
    pub table: Option<String>,
    /// How many rows of each table text and HTML show.
    pub limit: Option<usize>,
    /// Rows whose share of their table is below this percentage are left out.
    pub percent_limit: Option<f64>,
    pub detail: ReportDetail,
    /// The callers or callees to show below each row.
    pub call_graph: Option<CallGraphOptions>,
    /// The nanoseconds that one value of the key `time` stands for. `None` is perf's 100 ms.
    pub time_quantum: Option<u64>,
    /// Whether `caller`, and the `symbol` of a call, go without a compiler's suffixes.
    pub source_names: bool,
    /// Whether to leave out the notes on units and shares, for a view whose headings have those.
    pub omits_legend: bool,
}

/// A sort key for the calling function. It comes from stacks, and so is no column of a place.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallerKey {
    Symbol,
    Dso,
}

impl CallerKey {
    pub fn name(self) -> &'static str {
        match self {
            Self::Symbol => "caller",
            Self::Dso => "caller_dso",
        }
    }

    fn named(key: &str) -> Option<Self> {
        [Self::Symbol, Self::Dso].into_iter().find(|it| it.name() == name_in(key))
    }
}

/// The keys for the caller, each after its place among all of a report's keys, in that order.
pub(super) type CallerKeys = Vec<(usize, CallerKey)>;

const DEFAULT_TIME_QUANTUM: u64 = 100_000_000;

/// The value of perf's `-g`, such as `graph,0.5,caller`.
#[derive(Clone, Copy, Debug)]
pub struct CallGraphOptions {
    /// Branches with less than this percentage of the total are left out. `None` is the
    /// [`ReportOptions::percent_limit`], or else perf's 0.5.
    pub threshold: Option<f64>,
    /// Whether to show callees, which perf calls the order `caller`. With `None` it follows
    /// [`ReportOptions::children`].
    pub shows_callees: Option<bool>,
}

impl CallGraphOptions {
    /// `None` stands for no graph.
    pub fn parse(text: &str) -> Result<Option<Self>, &'static str> {
        let mut options = Self { threshold: None, shows_callees: None };
        for word in text.split(',').map(str::trim) {
            match (word, word.parse::<f64>()) {
                ("none", _) => return Ok(None),
                ("" | "graph" | "function" | "percent", _) => {}
                ("caller" | "callee", _) => options.shows_callees = Some(word == "caller"),
                (_, Ok(percent @ 0.0..=100.0)) => options.threshold = Some(percent),
                _ => return Err("expected graph, none, caller, callee or a percentage"),
            }
        }
        Ok(Some(options))
    }
}

/// How much of a report its reader needs. The rest is not worked out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReportDetail {
    #[default]
    Everything,
    RowsWithinLimits,
    MainTable,
}

impl ReportOptions {
    /// These options, with what they imply spelled out.
    pub(crate) fn resolved(&self) -> Self {
        let quantum = self.time_quantum.unwrap_or(DEFAULT_TIME_QUANTUM);
        let with_quantum = |key: &String| match name_in(key) {
            "time" => format!("{}:{quantum}", key.trim()),
            _ => key.clone(),
        };
        let shows_callees = self.call_graph.is_some_and(|graph| graph.shows_callees == Some(true));
        let sort = self.sort.iter().map(with_quantum).collect();
        Self { sort, children: self.children || shows_callees, ..self.clone() }
    }

    /// The keys of a report on stacks: those of the function, and those of its caller.
    pub(super) fn stack_keys(&self) -> Result<(Vec<DerivedColumn>, CallerKeys)> {
        let (mut others, mut callers) = (Vec::new(), CallerKeys::new());
        for name in &self.sort {
            match CallerKey::named(name) {
                Some(key) if callers.iter().any(|&(_, known)| known == key) => {}
                Some(key) => callers.push((self.keys_among(&others)?.len() + callers.len(), key)),
                None => others.push(name.clone()),
            }
        }
        let keys = self.keys_among(&others)?;
        match keys.iter().find(|key| key.is_finer_than_symbol()) {
            Some(key) => Err(Error::Usage(format!(
                "a report with --children, -g or --sort caller counts by function, not by {}",
                key.name()
            ))),
            None => Ok((keys, callers)),
        }
    }

    pub(super) fn sorts_by_caller(&self) -> bool {
        self.sort.iter().any(|key| CallerKey::named(key).is_some())
    }

    /// The keys of a report on code.
    pub(crate) fn place_keys(&self) -> Result<Vec<DerivedColumn>> {
        if self.sorts_by_caller() {
            let fault =
                "--sort caller needs call stacks, which samples and counts files do not have";
            return Err(Error::Usage(fault.to_owned()));
        }
        self.keys_among(&self.sort)
    }

    /// The keys that `names` stand for, after the usual ones if `sort` adds to those.
    fn keys_among(&self, names: &[String]) -> Result<Vec<DerivedColumn>> {
        let usual = [DerivedColumn::COMM, DerivedColumn::DSO, DerivedColumn::SYMBOL];
        let usual = usual.into_iter().filter(|_| adds_to_usual(&self.sort)).map(Ok);
        distinct(usual.chain(names.iter().map(|word| DerivedColumn::of_flow(name_in(word)))))
    }
}
