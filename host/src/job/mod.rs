//! One capture, decoded for any number of outputs.

mod abort;
mod choice;
mod demo;
mod destination;
mod merge;
mod options;
mod output;
mod readers;
mod remarks;
mod spool;
mod spread;

use std::cell::Cell;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use hwtrace_plugin_api::{Setting, Str};
use rustc_hash::FxHashSet;

pub use abort::{abort, handle_signals};
pub use choice::open_capture;
pub use destination::{Destination, create_folders, remove_partial_files};
pub use merge::{Counted, WriteCounts};
pub use options::{JobOptions, PluginValue};
pub use output::{Formatter, Output, OutputSpec, Start, Stated, when_done};
pub use readers::Readers;
pub use spool::Spool;
pub use spread::for_each_input;

use demo::Demo;
use remarks::why_nothing_decoded;

use crate::capture::Capture;
use crate::code::{CodePaths, Library};
use crate::counts::stored::is_counts_file;
use crate::engine::{self, Input, OpenTrace, Tuning};
use crate::fit;
use crate::machine::Machine;
use crate::plugin::{Plugin, Registry};
use crate::query::{Selection, Survey};
use crate::{Error, Result};

/// What flags and configs both resolve to.
#[derive(Clone)]
pub struct Job {
    pub options: JobOptions,
    /// The options that take their place for a capture whose PMU matches. The first match counts.
    pub per_pmu: Vec<(glob::Pattern, JobOptions)>,
    pub outputs: Vec<OutputSpec>,
    pub tuning: Tuning,
}

/// How a command that wrote its results went.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Lines for stderr.
    pub notes: Vec<String>,
    /// Whether an input was cut short or damaged, or a part of the work failed.
    pub incomplete: bool,
    /// The files besides the capture that the result depends on, whether or not they exist.
    pub consulted: Vec<PathBuf>,
}

impl Job {
    pub fn run(&self, registry: &Registry, library: &Arc<Library>) -> Result<Outcome> {
        let path = self.options.input();
        if !self.options.demo && is_counts_file(&path) {
            return self.run_merged(&[path], registry, library);
        }
        self.with_input(registry, library, Self::write_outputs)
    }

    /// Opens the capture, and lends it to `work` with the job that its PMU calls for.
    fn with_input(
        &self,
        registry: &Registry,
        library: &Arc<Library>,
        work: impl for<'a> FnMut(&Self, &'a Input<'a>) -> Result<()>,
    ) -> Result<Outcome> {
        let demo = self.options.demo.then(demo::unpack).transpose()?;
        let path = demo.as_ref().map_or_else(|| self.options.input(), Demo::capture);
        let mut capture = open_capture(&path, self.options.input_format.as_deref(), registry)?;
        // The demo's own path is a temporary one.
        capture.path = self.options.input();
        let job = Self { options: self.options_for(&capture, registry)?.clone(), ..self.clone() };
        let code = demo.as_ref().map_or_else(|| job.options.code_paths(), Demo::code_paths);
        code.check()?;
        let code = code.with_bundle_of(&path);
        let mut outcome =
            job.decode(&capture, &code, registry, library, work).map_err(|error| match error {
                Error::Input(message) if !capture.damage.is_empty() => {
                    Error::Input(format!("{message} ({})", capture.damage.join("; ")))
                }
                other => other,
            })?;
        outcome.notes.splice(0..0, capture.damage.iter().chain(&capture.notes).cloned());
        outcome.incomplete |= !capture.damage.is_empty();
        Ok(outcome)
    }

    fn options_for(&self, capture: &Capture, registry: &Registry) -> Result<&JobOptions> {
        let wanted = capture.traces.iter().filter(|trace| self.options.wants(trace, registry));
        let mut choices: Vec<_> = wanted
            .map(|trace| self.per_pmu.iter().position(|(pmu, _)| registry.picks(pmu, trace)))
            .collect();
        choices.dedup();
        match choices[..] {
            [] | [None] => Ok(&self.options),
            [Some(choice)] => Ok(&self.per_pmu[choice].1),
            _ => Err(Error::Usage(format!(
                "the config gives the PMUs of {} different options; choose one with --pmu",
                capture.path.display()
            ))),
        }
    }

    fn decode(
        &self,
        capture: &Capture,
        code: &CodePaths,
        registry: &Registry,
        library: &Arc<Library>,
        work: impl for<'a> FnMut(&Self, &'a Input<'a>) -> Result<()>,
    ) -> Result<Outcome> {
        let mut notes = Vec::new();
        let claimed = self.claim(capture, registry, &mut notes)?;
        let chunks: Vec<_> = claimed.iter().map(|(trace, _)| capture.chunks(trace)).collect();
        if chunks.iter().flatten().all(|chunk| chunk.data.is_empty()) {
            let path = capture.path.display();
            return Err(Error::Input(format!(
                "{path} holds no trace data; check that the trace had a sink and that the traced code ran"
            )));
        }
        let values = self.options.plugin_values(registry)?;
        let settings_of = |plugin: &Plugin| -> Vec<_> {
            let own = values.iter().filter(|value| value.plugin == plugin.name);
            own.map(|own| Setting { name: Str::new(&own.name), value: Str::new(&own.value) })
                .collect()
        };
        let settings: Vec<_> = claimed.iter().map(|(_, plugin)| settings_of(plugin)).collect();
        let parts = claimed.iter().zip(&chunks).zip(&settings);
        let lent: Vec<_> = parts
            .map(|(((trace, _), chunks), settings)| capture.trace(trace, chunks, settings))
            .collect();
        let traces = claimed
            .iter()
            .zip(&lent)
            .map(|((trace, plugin), lent)| OpenTrace::open(plugin, lent, capture.periods(trace)));
        let streams_to_terminal = std::io::stdout().is_terminal()
            && self.outputs.iter().any(OutputSpec::streams_to_stdout);
        let show_progress = self.tuning.show_progress && !streams_to_terminal;
        let machine = Machine::new(&capture.sideband, code, Arc::clone(library));
        let tuning = Tuning { show_progress, ..self.tuning };
        let mut input = Input::new(capture, traces.collect::<Result<_>>()?, machine, tuning);
        notes.into_iter().for_each(|note| input.note(note));
        self.work_on_fitting_code(&mut input, work)
            .map_err(|error| remarks::with_choice_of_table(error, &input))
            .map_err(|error| remarks::with_choice_of_trace(error, &input))?;
        let notes = input.take_notes();
        // Thousands of processes can map one file, which is enough to ask about once.
        let mut files = FxHashSet::default();
        let mappings = input.machine.mappings();
        let distinct = mappings.filter(|it| files.insert((Arc::as_ptr(it.binary()), &it.name)));
        let mut consulted: Vec<_> = distinct.flat_map(|it| it.searched_places()).collect();
        consulted.extend(input.take_consulted().into_iter().chain(capture.other_files.clone()));
        consulted.extend(
            values
                .iter()
                .filter(|value| value.is_path(registry))
                .map(|value| value.value.clone().into()),
        );
        consulted.sort();
        consulted.dedup();
        Ok(Outcome { notes, incomplete: false, consulted })
    }

    /// Runs `work` with no file that the trace shows to be another build. Such files are rare and
    /// take a decode to find, so an output that can still be discarded is tried first.
    fn work_on_fitting_code(
        &self,
        input: &mut Input<'_>,
        mut work: impl for<'a> FnMut(&Self, &'a Input<'a>) -> Result<()>,
    ) -> Result<()> {
        let mut attempt = |input: &mut Input<'_>, stops_at_suspect_build| {
            input.selection = Selection::new(&self.options.filters, || Survey::span(input))?;
            (input.max_loss, input.stops_at_suspect_build) =
                (self.options.max_loss, stops_at_suspect_build);
            work(self, input)
        };
        fit::prepare(input)?;
        // Filters can keep a decode from the trace that shows a file to be wrong.
        let sees_all = !self.options.filters.skip_trace();
        if sees_all && !self.outputs.iter().any(|output| output.formatter.streams) {
            match attempt(input, true) {
                Err(Error::SuspectBuild) => {
                    (input.selection, input.max_loss, input.stops_at_suspect_build) =
                        Default::default();
                }
                result => return result,
            }
        }
        fit::reject_wrong_builds(input)?;
        attempt(input, false)
    }

    fn write_outputs<'a>(&self, input: &'a Input<'a>) -> Result<()> {
        let samples = Cell::new(false);
        let start = |spec: &OutputSpec| spec.start(input, &self.options, &samples);
        let mut outputs: Vec<_> = self.outputs.iter().map(start).collect::<Result<_>>()?;
        // `T` is for the decoder, and so for every command.
        if !samples.get() && self.options.itrace.as_ref().is_some_and(|it| it.letters != "T") {
            input.note("this reads the whole trace; only report, script and inject make samples from --itrace");
        }
        let health =
            engine::run(input, outputs.iter_mut().flat_map(|output| output.analyses()).collect())?;
        if health.decoded_nothing() && outputs.iter().any(|output| output.needs_decoded_trace()) {
            return Err(why_nothing_decoded(input, &health));
        }
        let stated = outputs.iter().map(|output| output.states()).max().unwrap_or(Stated::Nothing);
        let finished = outputs.into_iter().try_for_each(|output| output.finish(&health));
        finished.map_err(|error| remarks::with_missing_code(error, input, &health))?;
        remarks::note_the_rest(input, &health, stated);
        Ok(())
    }
}
