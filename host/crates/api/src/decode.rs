//! The steps from an open capture to an answer.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hwtrace_analysis::aggregate::{Survey, check_table};
use hwtrace_analysis::calls::spans_of_call;
use hwtrace_capture::{CaptureFile, Error, Result};
use hwtrace_engine::plugin::Plugin;
use hwtrace_engine::select::Selection;
use hwtrace_engine::{Health, Input, Monitor, OpenTrace, Query, fit};
use hwtrace_plugin_api::Trace;
use hwtrace_program::code::CodePaths;
use hwtrace_program::machine::Machine;
use rustc_hash::FxHashSet;

use crate::advice;
use crate::answer::{Answer, Outcome};
use crate::host::Host;
use crate::options::{Options, PluginValue};
use crate::remarks::{self, Told};

/// How a decode must treat a query.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traits {
    /// Whether it passes on items as the decode runs, so that the decode cannot start again.
    pub streams: bool,
    /// Whether it has an answer even for a trace of which nothing decodes.
    pub accepts_nothing: bool,
    pub told: Told,
}

impl Traits {
    pub const STREAMING: Self = Self { streams: true, accepts_nothing: false, told: Told::Nothing };
}

/// One try at an answer. A second follows if the first shows that a binary is the wrong build.
pub(crate) struct Attempt<'a> {
    pub input: &'a Input<'a>,
    traits: Traits,
    max_loss: Option<f64>,
    is_last: bool,
}

/// An answer with the health of its decode, or `None` if another attempt is needed.
type Tried<T> = Result<Option<(T, Health)>>;

impl<'a> Attempt<'a> {
    /// Runs `query`, and notes what its answer leaves unsaid.
    pub fn run<T: 'a>(&self, mut query: Query<'a, T>) -> Tried<T> {
        let Self { input, traits, max_loss, is_last } = *self;
        let health = hwtrace_engine::run(input, query.analyses())?;
        if health.suspects_a_build() && !is_last {
            return Ok(None);
        }
        max_loss.map_or(Ok(()), |limit| health.check_max_loss(limit))?;
        if health.decoded_nothing() && !traits.accepts_nothing {
            let needs = query.analyses().first().map(|analysis| analysis.any_needs());
            let empty_table = needs.and_then(|needs| advice::empty_table(input, &needs, &health));
            return Err(empty_table.unwrap_or_else(|| advice::why_nothing_decoded(input, &health)));
        }
        let value = query.finish(&health);
        let value = value.map_err(|error| advice::with_missing_code(error, input, &health))?;
        if input.machine.has_estimated_addresses() {
            input.remarks.note(
                "some blocks run on into another function, and are split by estimate, since the \
                 plugin does not give the sizes of instructions",
            );
        }
        remarks::note_the_rest(input, &health, traits.told);
        Ok(Some((value, health)))
    }
}

/// Opens a trace with its plugin, and checks the measures and views that the plugin declares.
pub(crate) fn open_trace<'a>(
    plugin: &'a Plugin,
    trace: &'a Trace<'a>,
    periods: Vec<std::ops::RangeInclusive<u64>>,
    path: &Path,
    monitor: &dyn Monitor,
) -> Result<OpenTrace<'a>> {
    let trace = OpenTrace::open(plugin, trace, periods, path, monitor)?;
    for table in &trace.schema.tables {
        check_table(table).map_err(|it| plugin.error(format!("table `{}`: {it}", table.name)))?;
    }
    Ok(trace)
}

/// All that a decode starts from.
pub(crate) struct Decode<'d> {
    pub host: &'d Host,
    pub capture: &'d CaptureFile,
    pub options: &'d Options,
    pub code: &'d CodePaths,
}

impl Decode<'_> {
    /// Has `work` run a query with these `traits`. Unless the query streams, `work` may be called twice.
    pub fn answer<T>(
        &self,
        traits: Traits,
        work: impl FnMut(Attempt<'_>) -> Tried<T>,
    ) -> Result<Answer<T>> {
        self.with_input(|input| self.with_fitting_code(input, traits, work))
    }

    /// Gives what `work` finds in the plugins' descriptions of the traces. It must not decode.
    pub fn describe<T>(
        &self,
        work: impl for<'a> FnOnce(&'a Input<'a>) -> Result<T>,
    ) -> Result<Answer<T>> {
        self.with_input(|input| {
            input.selection = Selection::new(&self.options.filters, || Ok(0..=0))?;
            Ok((work(input)?, Health::default()))
        })
    }

    /// As [`with_plugins`](Self::with_plugins), and tells of any damage to the capture.
    fn with_input<T>(
        &self,
        work: impl FnOnce(&mut Input<'_>) -> Result<(T, Health)>,
    ) -> Result<Answer<T>> {
        let CaptureFile { damage, notes, .. } = self.capture;
        let mut answer = self.with_plugins(work).map_err(|error| match error {
            Error::Input(message) | Error::Empty(message) if !damage.is_empty() => {
                Error::Input(format!("{message} ({})", damage.join("; ")))
            }
            other => other,
        })?;
        answer.outcome.notes.splice(0..0, damage.iter().chain(notes).cloned());
        answer.outcome.incomplete = !damage.is_empty();
        Ok(answer)
    }

    /// Opens each trace with its plugin, and gives `work` the input that they make.
    fn with_plugins<T>(
        &self,
        work: impl FnOnce(&mut Input<'_>) -> Result<(T, Health)>,
    ) -> Result<Answer<T>> {
        let Self { host, capture, options, code } = *self;
        let mut notes = Vec::new();
        let claimed = options.claim(capture, &host.registry, &mut notes)?;
        let chunks: Vec<_> = claimed.iter().map(|(trace, _)| capture.chunks(trace)).collect();
        if chunks.iter().flatten().all(|chunk| chunk.data.is_empty()) {
            let path = capture.path.display();
            return Err(Error::Input(format!(
                "{path} holds no trace data; check that the trace had a sink and that the traced code ran"
            )));
        }
        let values = options.plugin_values(&host.registry)?;
        let settings: Vec<_> = claimed
            .iter()
            .map(|(_, plugin)| PluginValue::settings_of(&values, &plugin.name))
            .collect();
        let lent: Vec<_> = (claimed.iter().zip(&chunks).zip(&settings))
            .map(|(((trace, _), chunks), settings)| capture.trace(trace, chunks, settings))
            .collect();
        let traces = (claimed.iter().zip(&lent))
            .map(|((trace, plugin), lent)| {
                open_trace(plugin, lent, capture.periods(trace), &capture.path, &*host.monitor)
            })
            .collect::<Result<_>>()?;
        let mut machine = Machine::new(&capture.sideband, code, Arc::clone(&host.binaries));
        if options.inline {
            machine.show_inlined();
        }
        let mut input = Input::new(capture, traces, machine, host.tuning, &*host.monitor);
        if options.inline {
            input.require_instruction_addresses("--inline");
        }
        notes.into_iter().for_each(|note| input.remarks.note(note));
        let paths = values.iter().filter(|value| value.is_path(&host.registry));
        input.remarks.consult(paths.map(|path| path.value.clone().into()));
        let (value, health) =
            work(&mut input).map_err(|error| advice::with_choices(error, &input))?;
        let (notes, consulted) = (input.remarks.take_notes(), consulted_files(&input));
        let items = capture.sideband.changes.len() + input.blocks.count();
        host.tuning.discard((input.machine, input.blocks), items);
        let profiles = input.remarks.take_profiles();
        let outcome = Outcome { notes, consulted, profiles, ..Outcome::default() };
        Ok(Answer { value, health, outcome })
    }

    /// Runs `work` with no file that the trace shows to be another build. Such files are rare and
    /// take a decode to find, so work that can still be discarded is tried first.
    fn with_fitting_code<T>(
        &self,
        input: &mut Input<'_>,
        traits: Traits,
        mut work: impl FnMut(Attempt<'_>) -> Tried<T>,
    ) -> Result<(T, Health)> {
        let Options { ref filters, max_loss, .. } = *self.options;
        let mut attempt = |input: &mut Input<'_>, is_last| {
            let mut selection = Selection::new(filters, || Survey::span(input))?;
            selection.spans = filters.call.map(|id| spans_of_call(input, id)).transpose()?;
            input.selection = selection;
            let tried = work(Attempt { input, traits, max_loss, is_last });
            // Trial decodes must see the whole trace.
            if matches!(tried, Ok(None)) {
                input.selection = Selection::default();
            }
            tried
        };
        fit::prepare(input)?;
        // Filters can keep a decode from the trace that shows a file to be wrong.
        if !filters.skip_trace()
            && !traits.streams
            && let Some(answer) = attempt(input, false)?
        {
            return Ok(answer);
        }
        fit::reject_wrong_builds(input)?;
        Ok(attempt(input, true)?.expect("the last attempt gives an answer"))
    }
}

fn consulted_files(input: &Input<'_>) -> Vec<PathBuf> {
    // Thousands of processes can map one file, which is enough to ask about once.
    let mut files = FxHashSet::default();
    let mappings = input.machine.mappings();
    let distinct = mappings.filter(|it| files.insert((Arc::as_ptr(it.binary()), &it.name)));
    let mut consulted: Vec<_> = distinct.flat_map(|it| it.searched_places()).collect();
    consulted.extend(
        input.remarks.take_consulted().into_iter().chain(input.capture.other_files.clone()),
    );
    consulted.sort();
    consulted.dedup();
    consulted
}
