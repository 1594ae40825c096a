//! The user's filters.

use std::ops::RangeInclusive;

use hwtrace_capture::{Error, Result};
use hwtrace_program::machine::{Context, Mapping};

use super::condition::Condition;
use super::spans::FlowSpans;
use super::symbol_pattern::SymbolPattern;
use super::window::Windows;
use crate::plugin::Table;

/// Which part of a trace to look at. An empty list passes everything.
#[derive(Clone, Debug, Default)]
pub struct Filters {
    pub cpu: Vec<RangeInclusive<u32>>,
    pub pid: Vec<u32>,
    pub tid: Vec<u32>,
    /// The names of threads.
    pub comms: Vec<String>,
    /// Binaries, by base name or path.
    pub dsos: Vec<String>,
    /// Functions, by name or by a glob. A name needs no symbol version, and may be an alias.
    pub symbols: Vec<String>,
    pub time: Vec<Windows>,
    /// What a record must pass, such as `total_lat > 200 && op == load`.
    pub condition: Option<String>,
    /// Where `condition` was written, such as a config's file and line. Its errors start with this.
    pub condition_origin: Option<String>,
    /// The id of one call. What it ran passes, with all that it called.
    pub call: Option<u64>,
}

impl Filters {
    /// Whether some of the trace need not be decoded at all.
    pub fn skip_trace(&self) -> bool {
        !self.cpu.is_empty() || !self.time.is_empty() || self.call.is_some()
    }

    pub fn are_set(&self) -> bool {
        let untimed = Selection { filters: self.clone(), ..Selection::default() };
        untimed.filters_anything() || !self.time.is_empty()
    }
}

/// Answers whether something passes the [`Filters`]. An empty list passes everything.
#[derive(Debug, Default)]
pub struct Selection {
    filters: Filters,
    windows: Vec<RangeInclusive<u64>>,
    /// The instructions of [`Filters::call`], which take a decode to find.
    pub spans: Option<FlowSpans>,
    pub symbols: Vec<SymbolPattern>,
}

fn admits<T>(list: &[T], matches: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(matches)
}

impl Selection {
    /// `span` finds the capture's first and last time. It is called only if `--time` has a `%`.
    pub fn new(
        filters: &Filters,
        span: impl FnOnce() -> Result<RangeInclusive<u64>>,
    ) -> Result<Self> {
        // A list such as `[1.5, 2.5]` is two windows, and its writer surely meant one.
        if filters.time.iter().filter_map(Windows::single).count() > 1 {
            let fault = "--time has several times with no end; give a start and an end as one \
                         value, such as \"12.5,12.75\"";
            return Err(Error::Usage(fault.to_owned()));
        }
        let span =
            if filters.time.iter().any(Windows::needs_span) { span()? } else { 0..=u64::MAX };
        let windows = filters.time.iter().flat_map(|windows| windows.within(&span)).collect();
        let symbols = filters.symbols.iter().map(|text| SymbolPattern::new(text)).collect();
        Ok(Self { filters: filters.clone(), windows, spans: None, symbols })
    }

    pub fn filters_anything(&self) -> bool {
        let filters_flow = self.filters_time() || self.filters.call.is_some();
        filters_flow || self.filters_context() || self.filters_code() || self.filters_rows()
    }

    pub fn filters_time(&self) -> bool {
        !self.windows.is_empty()
    }

    pub fn filters_context(&self) -> bool {
        let Filters { cpu, pid, tid, comms, .. } = &self.filters;
        !(cpu.is_empty() && pid.is_empty() && tid.is_empty() && comms.is_empty())
    }

    pub fn filters_code(&self) -> bool {
        !(self.filters.dsos.is_empty() && self.filters.symbols.is_empty())
    }

    pub fn filters_rows(&self) -> bool {
        self.filters.condition.is_some()
    }

    /// The first and last time that can pass.
    pub fn time_bounds(&self) -> Option<(u64, u64)> {
        let windows = self.windows.iter();
        windows
            .clone()
            .map(|window| *window.start())
            .min()
            .zip(windows.map(|window| *window.end()).max())
    }

    /// The id that `--call` gives.
    pub fn call(&self) -> Option<u64> {
        self.filters.call
    }

    /// `--time`, if that is a single time.
    pub fn single_time(&self) -> Option<u64> {
        let [only] = &self.filters.time[..] else { return None };
        only.single()
    }

    #[inline]
    pub fn admits_time(&self, time: u64) -> bool {
        admits(&self.windows, |window| window.contains(&time))
    }

    /// Whether any time in `span` passes.
    pub fn admits_span(&self, span: RangeInclusive<u64>) -> bool {
        admits(&self.windows, |window| window.start() <= span.end() && span.start() <= window.end())
    }

    pub fn admits_thread(&self, tid: u32) -> bool {
        admits(&self.filters.tid, |&wanted| wanted == tid)
    }

    pub fn admits_cpu(&self, cpu: u32) -> bool {
        admits(&self.filters.cpu, |range| range.contains(&cpu))
    }

    pub fn admits_context(&self, context: &Context) -> bool {
        self.admits_cpu(context.cpu)
            && admits(&self.filters.pid, |&pid| pid == context.pid)
            && self.admits_thread(context.tid)
            && admits(&self.filters.comms, |comm| *comm == *context.comm)
    }

    pub fn admits_code(&self, mapping: Option<&Mapping>, address: u64) -> bool {
        self.admits_function(mapping, address, || mapping?.function_name(address))
    }

    /// As [`admits_code`](Self::admits_code), by the function as it was compiled, even with `--inline`.
    pub fn admits_compiled(&self, mapping: Option<&Mapping>, address: u64) -> bool {
        self.admits_function(mapping, address, || Some(mapping?.symbol(address)?.name))
    }

    /// Finding a `name` can open a file, so it is asked for only if the filters need it.
    pub fn admits_function<'n>(
        &self,
        mapping: Option<&Mapping>,
        address: u64,
        name: impl FnOnce() -> Option<&'n str>,
    ) -> bool {
        let is_in = |dso: &String| {
            mapping.is_some_and(|mapping| *dso == *mapping.name || mapping.path == *dso)
        };
        let is_named =
            |name| self.symbols.iter().any(|pattern| pattern.picks(mapping, address, name));
        admits(&self.filters.dsos, is_in)
            && (self.symbols.is_empty() || name().is_some_and(is_named))
    }

    /// Parses `--where` against the columns of `table`.
    pub fn condition<'a>(&self, table: &'a Table) -> Result<Option<Condition<'a>>> {
        let parse = |text| Condition::parse(text, table).map_err(|it| self.bad_condition(it));
        self.filters.condition.as_deref().map(parse).transpose()
    }

    /// Adds to an error of `--where` the line of the config that gave it, if one did.
    pub fn bad_condition(&self, error: Error) -> Error {
        Error::Condition(Box::new(error.with_origin(self.filters.condition_origin.as_deref())))
    }

    /// Whether `table` has every column that `--where` names.
    pub fn suits(&self, table: &Table) -> bool {
        self.condition(table).is_ok()
    }
}
