//! `hwtrace script`: one line for each sample, as `perf script` prints it.

mod data_source;
mod fields;
mod flags;
mod heads;
mod layout;
mod lines;
mod places;
mod printer;
mod sideband;
mod text_cache;

use clap::Args;

use crate::Result;
use crate::cli::{Action, Command};
use crate::itrace::{Itrace, Plan, Synthesis};
use crate::job::{Formatter, Output, Start};
use fields::{Choice, Fields};
use printer::Printer;

const NAME: &str = "script";

inventory::submit!(Command {
    name: NAME,
    rank: 20,
    about: "Print one line for each branch, instruction or record, as perf script does",
    examples: "hwtrace script -i perf.data --itrace=b -F +flags --ns\n\
               hwtrace script --call-trace --tid 4711\n\
               hwtrace script --itrace=i100000il -F ip,brstack --show-mmap-events",
    flags: Settings::augment_args,
    action: Action::Decode { default_format: Some("text") },
});

inventory::submit!(
    Formatter::new(NAME, "text", "perf script's lines", start).with_extension("txt").streaming()
);

#[derive(Clone, Debug, Args)]
pub struct Settings {
    /// The fields to print, or +FIELD and -FIELD to change the usual ones
    #[arg(short = 'F', long, value_name = "LIST", allow_hyphen_values = true, long_help = Fields::help())]
    fields: Vec<Choice>,
    /// Print times in nanoseconds
    #[arg(long)]
    ns: bool,
    /// Print times from the first line's
    #[arg(long, conflicts_with = "deltatime")]
    reltime: bool,
    /// Print times from the previous line's
    #[arg(long)]
    deltatime: bool,
    /// Print calls, indented by their depth
    #[arg(long, group = "preset")]
    call_trace: bool,
    /// Print calls and returns, indented by their depth
    #[arg(long, group = "preset")]
    call_ret_trace: bool,
    /// Print every instruction, as bytes or disassembled
    #[arg(long, group = "preset", value_name = "FORM", value_parser = ["raw", "disasm"],
          num_args = 0..=1, default_missing_value = "raw")]
    insn_trace: Option<String>,
    /// Leave out call chains
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    /// Print at most this many frames of a call chain
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,
    /// Print symbols as the linker knows them
    #[arg(long)]
    no_demangle: bool,
    /// Print source files with their folders
    #[arg(long)]
    full_source_path: bool,
    /// Also print the capture's mmap records
    #[arg(long)]
    show_mmap_events: bool,
    /// Also print its comm, fork and exit records
    #[arg(long)]
    show_task_events: bool,
    /// Also print its context switches
    #[arg(long)]
    show_switch_events: bool,
    /// Also print where the kernel lost records
    #[arg(long)]
    show_lost_events: bool,
    /// Print this table of records, instead of the flow or the plugin's main table
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// Accepted as in perf; a capture may belong to anyone
    #[arg(short, long)]
    force: bool,
}

impl Settings {
    /// The `--itrace` and `-F` that a flag such as `--call-trace` stands for.
    fn preset(&self) -> Option<(&'static str, &'static str)> {
        match self.insn_trace.as_deref() {
            Some("disasm") => Some(("i1i", "+disasm,-event,-period")),
            Some(_) => Some(("i1i", "+insn,-event,-period")),
            None if self.call_trace => Some(("ce", "-ip,-addr,-event,-period,+callindent")),
            None if self.call_ret_trace => {
                Some(("cre", "-ip,-addr,-event,-period,+callindent,+flags"))
            }
            None => None,
        }
    }
}

fn start<'a>(start: Start<'a, '_>) -> Result<Box<dyn Output<'a> + 'a>> {
    let mut settings: Settings = start.settings()?;
    let mut itrace = start.itrace().cloned();
    if let Some((letters, fields)) = settings.preset() {
        let preset: Itrace = letters.parse().expect("the presets are sound");
        let itrace = itrace.get_or_insert_default();
        itrace.letters += &preset.letters;
        itrace.period = itrace.period.or(preset.period);
        settings.fields.insert(0, fields.parse().expect("the presets are sound"));
        settings.ns = true;
    }
    let mut plan = Plan::new(start.input, itrace.as_ref(), "ce", settings.table.as_deref())?;
    plan.only_calls = settings.call_trace;
    let printer = Printer::new(&plan, settings, start.destination()?);
    plan.wants_depth = printer.prints(Fields::CALLINDENT);
    plan.wants_details = printer.prints(Fields::DETAILS);
    plan.wanted_columns = printer.listed_columns();
    Ok(Synthesis::new(&plan, printer)?.into_output(Printer::finish))
}
