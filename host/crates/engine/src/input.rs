//! A capture that is ready to decode.

use std::sync::OnceLock;

use hwtrace_capture::{CaptureFile, Error};
use hwtrace_plugin_api::Step;
use hwtrace_program::machine::Machine;

use crate::blocks::Blocks;
use crate::column::DerivedColumn;
use crate::locator::Locator;
use crate::monitor::Monitor;
use crate::plugin::{PluginIsa, Table};
use crate::remarks::Remarks;
use crate::select::Selection;
use crate::trace::OpenTrace;
use crate::tuning::Tuning;

/// Everything that a decode and its analyses read. Code that needs one part should take that part.
pub struct Input<'a> {
    pub capture: &'a CaptureFile,
    /// Never empty.
    pub traces: Vec<OpenTrace<'a>>,
    pub machine: Machine,
    pub blocks: Blocks,
    pub selection: Selection,
    pub tuning: Tuning,
    pub monitor: &'a dyn Monitor,
    pub remarks: Remarks,
    /// The table of calls, once a question has asked for it. It holds this capture's names.
    pub calls_table: OnceLock<Table>,
    /// What needs the address of every instruction, if anything does.
    needs_addresses: OnceLock<&'static str>,
    /// The first trace to have a block whose instructions' sizes are unknown.
    pub(crate) lacks_sizes: OnceLock<usize>,
}

impl<'a> Input<'a> {
    /// An input with no filters.
    pub fn new(
        capture: &'a CaptureFile,
        traces: Vec<OpenTrace<'a>>,
        mut machine: Machine,
        tuning: Tuning,
        monitor: &'a dyn Monitor,
    ) -> Self {
        for trace in &traces {
            for &table in &trace.plugin.instruction_sets {
                let task = trace.session.task.clone();
                machine.foreign_isas.push(Box::new(PluginIsa { table, task }));
            }
        }
        let (blocks, selection, remarks, calls_table, needs_addresses, lacks_sizes) =
            Default::default();
        Self {
            capture,
            traces,
            machine,
            blocks,
            selection,
            tuning,
            monitor,
            remarks,
            calls_table,
            needs_addresses,
            lacks_sizes,
        }
    }

    /// Makes the decodes that follow fail rather than give flow in which the addresses of
    /// instructions are unknown. `wanted` is what a message says needs them.
    pub fn require_instruction_addresses(&self, wanted: &'static str) {
        self.needs_addresses.get_or_init(|| wanted);
    }

    /// As [`require_instruction_addresses`](Self::require_instruction_addresses), if flow is to be
    /// split by `keys` that can change within a function.
    pub fn require_addresses_for(&self, keys: &[DerivedColumn]) {
        if keys.iter().any(|key| key.is_finer_than_symbol()) {
            self.require_instruction_addresses("a column of lines or addresses");
        }
    }

    #[inline]
    pub(crate) fn check_instruction_addresses(&self) -> Result<(), Error> {
        let Some((&trace, wanted)) = self.lacks_sizes.get().zip(self.needs_addresses.get()) else {
            return Ok(());
        };
        Err(self.traces[trace].plugin.error(format!(
            "it does not give the sizes of its instructions, which {wanted} needs; get a version \
             with the isa/1 interface"
        )))
    }

    /// Drops the contexts, regions and blocks of earlier decodes, which are stale once the
    /// machine's code has changed.
    pub(crate) fn forget_decodes(&mut self) {
        self.machine.forget_answers();
        self.blocks = Blocks::default();
    }

    pub(crate) fn locator(&self, trace: usize) -> Locator<'_> {
        Locator { machine: &self.machine, trace: &self.traces[trace], index: trace }
    }

    /// The index of the first trace that holds instruction flow.
    pub fn flow_trace(&self) -> Option<usize> {
        self.traces.iter().position(OpenTrace::has_flow)
    }

    /// As [`flow_trace`](Self::flow_trace), or else an error that says what `wanted` it.
    pub fn flow_trace_for(&self, wanted: &str) -> Result<usize, Error> {
        self.flow_trace().ok_or_else(|| {
            let (path, pmu) = (self.capture.path.display(), self.traces[0].name());
            Error::Input(format!(
                "{wanted} needs an instruction trace, and {path} holds {pmu} records"
            ))
        })
    }

    /// The indices of the traces that `--table` is about: those that have its table, or else all.
    pub fn traces_with(&self, table: Option<&str>) -> Vec<usize> {
        let has_table = |&index: &usize| table.is_some() && self.traces[index].table(table).is_ok();
        let all = 0..self.traces.len();
        let having = Vec::from_iter(all.clone().filter(has_table));
        if having.is_empty() { all.collect() } else { having }
    }

    /// What a message calls the traces when they lack something: "the PMU trace in PATH".
    pub fn trace_name(&self) -> String {
        format!("the {} trace in {}", self.traces[0].name(), self.capture.path.display())
    }

    /// The error for a result that would be empty.
    pub fn nothing_selected(&self) -> Error {
        let path = self.capture.path.display();
        let is_untimed = !self.traces.iter().any(OpenTrace::has_own_times);
        let has_records = self.traces.iter().any(|trace| !trace.schema.tables.is_empty());
        Error::Empty(match self.selection.filters_anything() {
            true if is_untimed && self.selection.filters_time() => format!(
                "nothing in {path} passes the filters; its trace has no timestamps, so --time picks whole AUX records"
            ),
            true if has_records && self.selection.spans.is_some() => format!(
                "nothing in {path} passes the filters; --call keeps instruction flow, and no records"
            ),
            true => format!("nothing in {path} passes the filters"),
            false => format!("the trace in {path} holds no instructions or records"),
        })
    }

    /// The error for `--time` on a capture that has no times at all.
    pub fn lacks_times(&self) -> Error {
        let path = self.capture.path.display();
        Error::Input(format!("{path} has no times for --time to select; record with timestamps"))
    }

    /// Whether a step's block starts in code that passes `--dsos` and `--symbols`.
    pub fn admits(&self, step: Step) -> bool {
        let block = &self.blocks[step];
        self.selection.admits_code(self.machine.mapping_of(block.region), block.start)
    }
}
