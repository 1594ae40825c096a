//! What a script prints. The names are those of `perf script`'s flags.

use std::num::NonZeroUsize;

use super::fields::FieldList;

#[derive(Clone, Debug, Default)]
pub struct ScriptOptions {
    /// Each changes the fields that the ones before it give.
    pub fields: Vec<FieldList>,
    /// Whether times have nine decimals instead of six.
    pub ns: bool,
    pub time_base: TimeBase,
    pub view: Option<TraceView>,
    pub hide_call_graph: bool,
    /// How many frames of a call chain are printed.
    pub max_stack: Option<usize>,
    pub no_demangle: bool,
    pub full_source_path: bool,
    pub show_mmap_events: bool,
    /// Whether comm, fork and exit records are printed.
    pub show_task_events: bool,
    pub show_switch_events: bool,
    pub show_lost_events: bool,
    /// The table of records to print, instead of the flow or the plugin's main table.
    pub table: Option<String>,
    /// Only so many of each thread's last lines are printed.
    pub last: Option<NonZeroUsize>,
    /// If any are named, only what runs in calls of these functions is printed.
    pub graph_functions: Vec<String>,
    /// Whether to decode nothing, and print only the capture's own records.
    pub no_itrace: bool,
}

/// What a line's time counts from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeBase {
    #[default]
    Clock,
    FirstLine,
    PreviousLine,
}

/// A preset of samples and fields, such as `--call-trace`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceView {
    /// Calls, indented by their depth.
    Calls,
    CallsAndReturns,
    InstructionBytes,
    Disassembly,
}

impl TraceView {
    /// The `--itrace` and `-F` that it stands for.
    pub(super) fn itrace_and_fields(self) -> (&'static str, &'static str) {
        match self {
            Self::Calls => ("ce", "-ip,-addr,-event,-period,+callindent"),
            Self::CallsAndReturns => ("cre", "-ip,-addr,-event,-period,+callindent,+flags"),
            Self::InstructionBytes => ("i1i", "+insn,-event,-period"),
            Self::Disassembly => ("i1i", "+disasm,-event,-period"),
        }
    }
}
