//! `hwtrace script`, whose flags are those of `perf script`.

use std::num::NonZeroUsize;
use std::str::FromStr;

use clap::arg;
use clap::builder::{PossibleValuesParser, StringValueParser as Text};
use hwtrace_api::{Content, FieldList, TimeBase, TraceView};

use super::command::{Format, OutputCommand, OutputSettings, force};
use crate::flags::{Flag, list, repeated};

pub static SCRIPT: OutputCommand = OutputCommand {
    name: "script",
    about: "Print one line for each branch, instruction or record, as perf script does",
    examples: "hwtrace script -i perf.data --itrace=b -F +flags --ns\n\
               hwtrace script --call-trace --tid 4711\n\
               hwtrace script --itrace=b -F +srcline --last 20\n\
               hwtrace script --itrace=i100000il -F ip,brstack --show-mmap-events",
    own_flags: flags,
    formats: &[Format::text("perf script's lines", |it| Content::Script(it.script))],
    default_format: Some("text"),
};

const FIELDS: &str = "The fields to print, or +FIELD and -FIELD to change the usual ones";

fn flags() -> Vec<Flag<OutputSettings>> {
    let all_fields = format!(
        "{FIELDS}: {}, or any stored column of records",
        Vec::from_iter(FieldList::names()).join(", ")
    );
    let fields = arg!(-F --fields <LIST>).help(FIELDS).long_help(all_fields);
    vec![
        Flag::new(repeated(fields).allow_hyphen_values(true), FieldList::from_str, |it, fields| {
            it.script.fields.push(fields);
        }),
        Flag::switch(arg!(--ns "Print times in nanoseconds"), |it| it.script.ns = true),
        Flag::switch(
            arg!(--reltime "Print times from the first line's").conflicts_with("deltatime"),
            |it| it.script.time_base = TimeBase::FirstLine,
        ),
        Flag::switch(arg!(--deltatime "Print times from the previous line's"), |it| {
            it.script.time_base = TimeBase::PreviousLine;
        }),
        Flag::switch(
            arg!(--"call-trace" "Print calls, indented by their depth")
                .conflicts_with_all(["call-ret-trace", "insn-trace"]),
            |it| it.script.view = Some(TraceView::Calls),
        ),
        Flag::switch(
            arg!(--"call-ret-trace" "Print calls and returns, indented by their depth")
                .conflicts_with("insn-trace"),
            |it| it.script.view = Some(TraceView::CallsAndReturns),
        ),
        Flag::new(
            arg!(--"insn-trace" [FORM] "Print every instruction, as bytes or disassembled")
                .default_missing_value("raw"),
            PossibleValuesParser::new(["raw", "disasm"]),
            |it, form| {
                it.script.view = Some(match form.as_str() {
                    "disasm" => TraceView::Disassembly,
                    _ => TraceView::InstructionBytes,
                });
            },
        ),
        Flag::new(
            arg!(--last <N> "Print only the last N lines of each thread"),
            NonZeroUsize::from_str,
            |it, lines| it.script.last = Some(lines),
        ),
        Flag::new(
            list(arg!(--"graph-function" <LIST> "Print only what runs in calls of these functions")),
            Text::new(),
            |it, name| it.script.graph_functions.push(name),
        ),
        Flag::switch(
            arg!(--"no-itrace" "Decode nothing, and print only the capture's own samples and records")
                .conflicts_with_all(["call-trace", "call-ret-trace", "insn-trace", "graph-function", "table"]),
            |it| it.script.no_itrace = true,
        ),
        Flag::switch(arg!(-G --"hide-call-graph" "Leave out call chains"), |it| {
            it.script.hide_call_graph = true
        }),
        Flag::new(
            arg!(--"max-stack" <N> "Print at most this many frames of a call chain"),
            usize::from_str,
            |it, frames| it.script.max_stack = Some(frames),
        ),
        Flag::switch(arg!(--"no-demangle" "Print symbols as the linker knows them"), |it| {
            it.script.no_demangle = true
        }),
        Flag::switch(arg!(--"full-source-path" "Print source files with their folders"), |it| {
            it.script.full_source_path = true
        }),
        Flag::switch(arg!(--"show-mmap-events" "Also print the capture's mmap records"), |it| {
            it.script.show_mmap_events = true
        }),
        Flag::switch(
            arg!(--"show-task-events" "Also print its comm, fork and exit records"),
            |it| it.script.show_task_events = true,
        ),
        Flag::switch(arg!(--"show-switch-events" "Also print its context switches"), |it| {
            it.script.show_switch_events = true
        }),
        Flag::switch(arg!(--"show-lost-events" "Also print where the kernel lost records"), |it| {
            it.script.show_lost_events = true
        }),
        Flag::new(
            arg!(--table <NAME> "Print this table of records, instead of the flow or the plugin's main table"),
            Text::new(),
            |it, name| it.script.table = Some(name),
        ),
        Flag::ignored(force()),
    ]
}
