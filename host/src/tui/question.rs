//! Puts a request to the library, and makes a view of the answer.

use hwtrace_api::text::unknown_name;
use hwtrace_api::{
    AnnotateOptions, Answer, C2cOptions, CallCost, CallsOptions, Capture, Contents, Error, Filters,
    InfoOptions, MemOptions, ReportDetail, ReportOptions, Result, Section, Summary, Value,
};

use super::listing::Listing;
use super::request::{Function, Request, Subject, Zoom};
use super::table::Table;
use super::view::{Pane, View};
use crate::outputs::OutputSettings;

/// How many of a function's calls are listed.
const COSTLIEST_CALLS: usize = 100;

/// The keys of the report that has a row for each pair of a caller and a callee.
const PAIR_KEYS: [&str; 4] = ["caller_dso", "caller", "dso", "symbol"];
/// Where in a row of that report each function's binary is. Its name follows.
const CALLER: usize = 0;
const CALLEE: usize = 2;

pub struct Questioner {
    capture: Capture,
    settings: OutputSettings,
    /// Those of the command line and the config, which zooms narrow.
    filters: Filters,
    contents: Option<Contents>,
    /// The last report of pairs, and what asked for it. It serves every function, so a walk up and
    /// down the calls needs one decode.
    pairs: Option<(Request, Answer<Summary>)>,
}

impl Questioner {
    pub fn new(capture: Capture, settings: OutputSettings) -> Self {
        let filters = capture.options().filters.clone();
        Self { capture, settings, filters, contents: None, pairs: None }
    }

    pub fn view(&mut self, request: Request) -> Result<View> {
        let contents = match self.contents.clone() {
            Some(contents) => contents,
            None => self.contents.insert(self.capture.contents()?).clone(),
        };
        self.capture.set_filters(self.filters_for(&request));
        self.capture.set_inline(request.inline);
        let (capture, sort) = (&self.capture, request.sort.clone());
        let mut answer = match &request.subject {
            Subject::Report => self.report(sort, false, None),
            Subject::Children => self.report(sort, true, None),
            Subject::Table(name) => self.report(sort, false, Some(name)),
            Subject::Threads if !sort.is_empty() => self.report(sort, false, None),
            Subject::Threads => self.report(names(&["pid", "tid", "comm"]), false, None),
            Subject::Mem => capture.mem(&MemOptions { sort, ..MemOptions::default() }),
            Subject::C2c => {
                let by_latency = choose(&sort, [("hits", false), ("latency", true)])?;
                capture.c2c(&C2cOptions { by_latency, ..C2cOptions::default() })
            }
            Subject::Info => capture.info(&InfoOptions { fields: true }),
            Subject::Calls(function) => {
                let costs = [
                    ("total_instructions", CallCost::Instructions),
                    ("duration", CallCost::Duration),
                ];
                let (symbol, cost) = (Some(exactly(&function.symbol)), choose(&sort, costs)?);
                capture.calls(&CallsOptions { symbol, cost, limit: COSTLIEST_CALLS })
            }
            Subject::Callers(function) => return self.callers(function, &request, contents),
            Subject::Code(_) | Subject::Type(_) => return self.listings(request, contents),
        }?;
        let sections = std::mem::take(&mut answer.value.sections);
        let is_of_calls = matches!(request.subject, Subject::Calls(_));
        let focus = sections.iter().position(|it| it.primary && is_of_calls).unwrap_or(0);
        let panes = sections.into_iter().map(|it| Pane::Table(Table::new(it))).collect();
        let Summary { totals, notes, .. } = std::mem::take(&mut answer.value);
        Ok(View { totals, notes, focus, ..View::new(request, contents, panes, &answer) })
    }

    fn filters_for(&self, request: &Request) -> Filters {
        let mut filters = self.filters.clone();
        // A function's callers and callees can be in any binary.
        if request.subject.function().is_some() {
            (filters.dsos, filters.symbols) = Default::default();
        }
        if let Subject::Calls(function) = &request.subject {
            filters.dsos.extend(function.dso.clone());
        }
        for zoom in request.zooms.iter().cloned() {
            match zoom {
                Zoom::Comm(comm) => filters.comms = vec![comm],
                Zoom::Pid(pid) => filters.pid = vec![pid],
                Zoom::Tid(tid) => filters.tid = vec![tid],
                Zoom::Cpu(cpu) => filters.cpu = vec![cpu..=cpu],
                Zoom::Dso(dso) => filters.dsos = vec![dso],
                Zoom::Symbol(symbol) => filters.symbols = vec![exactly(&symbol)],
                Zoom::Call(id) => filters.call = Some(id),
                Zoom::Where(own) => {
                    let both = filters.condition.map(|typed| format!("({typed}) && ({own})"));
                    filters.condition = both.or(Some(own));
                }
            }
        }
        filters
    }

    /// It has every row, since the user can scroll, and its tables in the order that text has them.
    fn report(
        &self,
        sort: Vec<String>,
        children: bool,
        table: Option<&String>,
    ) -> Result<Answer<Summary>> {
        self.capture.report(&ReportOptions {
            sort,
            children,
            table: table.cloned(),
            limit: Some(usize::MAX),
            detail: ReportDetail::RowsWithinLimits,
            time_quantum: self.settings.report.time_quantum,
            ..ReportOptions::default()
        })
    }

    fn callers(
        &mut self,
        function: &Function,
        request: &Request,
        contents: Contents,
    ) -> Result<View> {
        let scope = request.about(Subject::Report);
        let (_, answer) = match self.pairs.take() {
            Some(known) if known.0 == scope => self.pairs.insert(known),
            _ => self.pairs.insert((scope, self.report(names(&PAIR_KEYS), true, None)?)),
        };
        let is_of_pairs = |it: &&Section| it.names().any(|name| name == "total_instructions");
        let pairs = answer.value.sections.iter().find(is_of_pairs);
        let pairs = pairs.expect("a report with children has inclusive counts");
        let side =
            |title, own, other| Pane::Table(Table::new(side(pairs, function, title, own, other)));
        let panes = vec![side("Callers", CALLEE, CALLER), side("Callees", CALLER, CALLEE)];
        let note =
            "A row counts the calls between two functions. Its share is of all instructions.";
        Ok(View { notes: names(&[note]), ..View::new(request.clone(), contents, panes, answer) })
    }

    fn listings(&self, request: Request, contents: Contents) -> Result<View> {
        let function = request.subject.function();
        let mut answer = self.capture.listings(&AnnotateOptions {
            symbol: function.map(|it| it.symbol.clone()),
            data_type: if let Subject::Type(name) = &request.subject {
                Some(name.clone())
            } else {
                None
            },
            sort: request.sort.first().cloned(),
            ..self.settings.annotate.clone()
        })?;
        let mut listings = std::mem::take(&mut answer.value);
        if let Some(Function { dso: Some(wanted), symbol }) = function {
            listings.retain(|it| it.function.as_ref().is_some_and(|(dso, _)| dso == wanted));
            if listings.is_empty() {
                return Err(Error::Input(format!(
                    "the trace has no instruction of `{symbol}` in {wanted}"
                )));
            }
        }
        let mut notes = Vec::new();
        for note in listings.iter().flat_map(|listing| &listing.heading[1..]) {
            notes.extend((!notes.contains(note)).then(|| note.clone()));
        }
        let panes = listings.into_iter().map(|it| Pane::Listing(Listing::new(it))).collect();
        Ok(View { notes, ..View::new(request, contents, panes, &answer) })
    }
}

/// The rows of `pairs` that have `function` on their `own` side, each named by its `other` side.
fn side(pairs: &Section, function: &Function, title: &str, own: usize, other: usize) -> Section {
    let (dso, symbol) = (function.dso.as_deref().map(Value::from), Value::from(&*function.symbol));
    let has_it = |row: &&Vec<Value>| {
        row[own + 1] == symbol && dso.as_ref().is_none_or(|dso| row[own] == *dso)
    };
    let renamed = |row: &Vec<Value>| [&row[other..][..2], &row[PAIR_KEYS.len()..]].concat();
    Section {
        title: title.to_owned(),
        keys: names(&PAIR_KEYS[CALLEE..]),
        measures: pairs.measures.clone(),
        rows: pairs.rows.iter().filter(has_it).map(renamed).collect(),
        whole: pairs.whole,
        ..Section::default()
    }
}

/// The one of `choices` that `sort` names, or the first if it names none.
fn choose<T: Copy>(sort: &[String], choices: [(&str, T); 2]) -> Result<T> {
    let name = sort.join(",");
    let chosen = choices.iter().find(|(known, _)| sort.is_empty() || *known == name);
    let unknown = || Error::Usage(unknown_name("measure", &name, choices.map(|it| it.0)));
    chosen.map(|it| it.1).ok_or_else(unknown)
}

/// The pattern that matches only this name, even if that is `operator*`.
fn exactly(symbol: &str) -> String {
    glob::Pattern::escape(symbol)
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().copied().map(String::from).collect()
}
