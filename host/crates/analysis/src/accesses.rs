//! Finds the memory accesses of a capture, for `mem`, `c2c` and `annotate`.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::Input;
use hwtrace_engine::plugin::Table;
use hwtrace_plugin_api::Role;

/// The first table that has data sources.
#[derive(Clone, Copy)]
pub struct Accesses<'a> {
    pub trace: usize,
    /// The table's index in its trace.
    pub index: usize,
    pub table: &'a Table,
    /// The column of data sources. A row that has one is a memory access.
    pub source: usize,
}

impl<'a> Accesses<'a> {
    pub fn find(input: &'a Input<'a>, wanted_by: &str) -> Result<Self> {
        let in_trace = |trace: usize| {
            input.traces[trace].schema.tables.iter().enumerate().find_map(|(index, table)| {
                Some(Self { trace, index, table, source: table.role(Role::DATA_SOURCE)? })
            })
        };
        (0..input.traces.len()).find_map(in_trace).ok_or_else(|| {
            let trace = input.trace_name();
            Error::Input(format!(
                "{wanted_by} needs sampled memory accesses, and {trace} has none; \
 `hwtrace record --list` shows what a machine can record"
            ))
        })
    }

    /// The column of data addresses.
    pub fn addresses(self, input: &Input<'_>, wanted_by: &str) -> Result<usize> {
        self.table.role(Role::DATA_ADDRESS).ok_or_else(|| {
            let pmu = input.traces[self.trace].name();
            Error::Input(format!("{wanted_by} needs data addresses, and the {pmu} trace has none"))
        })
    }

    /// The unit of the latencies, if the plugin gives it.
    pub fn latency_unit(self) -> Option<&'static str> {
        self.table.columns[self.table.role(Role::LATENCY)?].unit
    }

    /// The error for a decode that met no access.
    pub fn none_found(input: &Input<'_>) -> Error {
        if input.selection.filters_anything() {
            return input.nothing_selected();
        }
        let path = input.capture.path.display();
        Error::Input(format!(
            "{path} holds no loads or stores; check the filters that it was recorded with"
        ))
    }
}
