//! An open capture, and the questions that it answers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hwtrace_analysis::backtrace::{Backtrace, backtraces};
use hwtrace_analysis::c2c::C2cOptions;
use hwtrace_analysis::calls::CallsOptions;
use hwtrace_analysis::info::{InfoOptions, info_without_plugins};
use hwtrace_analysis::mem::MemOptions;
use hwtrace_analysis::report::ReportOptions;
use hwtrace_analysis::{Summary, with_units};
use hwtrace_capture::Result;
use hwtrace_engine::Health;
use hwtrace_engine::select::Filters;
use hwtrace_formats::Readers;
use hwtrace_formats::listing::TextListing;

use crate::annotate::AnnotateOptions;
use crate::answer::{Answer, Outcome};
use crate::blocks::{self, Run};
use crate::contents::Contents;
use crate::decode::{Decode, Traits};
use crate::diff::{Comparison, DiffOptions, NewRun};
use crate::host::Host;
use crate::opened::Opened;
use crate::options::Options;
use crate::question::Question;

/// A perf.data, or whatever else a plugin has imported. It can answer any number of questions.
pub struct Capture {
    pub(crate) host: Host,
    pub(crate) opened: Opened,
    /// Who may read the capture, and so an output that holds its data.
    pub(crate) readers: Readers,
}

impl Host {
    /// Opens a file, a FIFO, `-` for standard input, or a folder from `perf record --kcore` or
    /// [`Capture::archive`]. It reads the sideband, and decodes nothing yet.
    pub fn open(&self, path: impl AsRef<Path>, options: Options) -> Result<Capture> {
        let opened = Opened::new(self, path.as_ref(), options)?;
        Ok(Capture { host: self.clone(), readers: Readers::of_capture(&opened.raw), opened })
    }

    /// The same capture under this host and other options, without reading it again. The options
    /// that say how to read it, such as [`Options::elf`], stay as they were.
    pub fn reopen(&self, capture: &Capture, options: Options) -> Result<Capture> {
        let opened = capture.opened.with(self, options)?;
        Ok(Capture { host: self.clone(), readers: capture.readers, opened })
    }
}

impl Capture {
    /// Sets what messages and titles call the capture, such as for one in a temporary file.
    ///
    /// # Panics
    ///
    /// If it shares its file with a [reopened](Host::reopen) capture.
    pub fn set_name(&mut self, name: impl Into<PathBuf>) {
        Arc::get_mut(&mut self.opened.raw).expect("the file is not shared").path = name.into();
    }

    /// Replaces the filters for the questions that follow.
    pub fn set_filters(&mut self, filters: Filters) {
        self.opened.options.filters = filters;
    }

    /// Turns [`Options::inline`] on or off for the questions that follow.
    pub fn set_inline(&mut self, inline: bool) {
        self.opened.options.inline = inline;
    }

    /// The options that apply now. They may be one of the [`Options::per_pmu`] that it was opened with.
    pub fn options(&self) -> &Options {
        &self.opened.options
    }

    /// What kinds of trace it holds, and so which questions it can answer.
    pub fn contents(&self) -> Result<Contents> {
        let answer = self.decode().answer(Traits::default(), |attempt| {
            Ok(Some((Contents::of(attempt.input), Health::default())))
        });
        Ok(answer?.value)
    }

    /// Where the instructions, latency or traffic went.
    pub fn report(&self, options: &ReportOptions) -> Result<Answer<Summary>> {
        self.summary(&Question::Report(options.clone()))
    }

    /// What the capture holds, how much of it decodes, and why the rest does not.
    pub fn info(&self, options: &InfoOptions) -> Result<Answer<Summary>> {
        self.unclaimed_info().map_or_else(|| self.summary(&Question::Info(*options)), Ok)
    }

    /// The answer to [`info`](Self::info), if the capture has traces and no plugin claims any.
    pub(crate) fn unclaimed_info(&self) -> Option<Answer<Summary>> {
        let (capture, registry) = (&self.opened.raw, self.host.registry());
        let is_unclaimed = capture.traces.iter().all(|trace| registry.claimants(trace).is_empty());
        (is_unclaimed && !capture.traces.is_empty()).then(|| {
            let note = format!(
                "no plugin decodes the trace in {}; load one with --plugin-dir",
                capture.path.display()
            );
            let outcome = Outcome {
                notes: vec![note],
                incomplete: !capture.damage.is_empty(),
                ..Outcome::default()
            };
            Answer { value: info_without_plugins(capture), outcome, ..Answer::default() }
        })
    }

    /// What served the sampled loads and stores, and how long they took.
    pub fn mem(&self, options: &MemOptions) -> Result<Answer<Summary>> {
        self.summary(&Question::Mem(options.clone()))
    }

    /// The cache lines that CPUs fight over.
    pub fn c2c(&self, options: &C2cOptions) -> Result<Answer<Summary>> {
        self.summary(&Question::C2c(*options))
    }

    /// What the calls of one function cost, and what the costliest did that a usual one does not.
    pub fn calls(&self, options: &CallsOptions) -> Result<Answer<Summary>> {
        self.summary(&Question::Calls(options.clone()))
    }

    /// Each function or type of one name, as the text of `annotate` draws it.
    pub fn listings(&self, options: &AnnotateOptions) -> Result<Answer<Vec<TextListing>>> {
        self.decode().answer(Traits::default(), |attempt| {
            attempt.run(options.listings(attempt.input, &self.opened.options)?)
        })
    }

    /// The same as a table, with a row for each instruction or field.
    pub fn annotate(&self, options: &AnnotateOptions) -> Result<Answer<Summary>> {
        self.decode().answer(Traits::default(), |attempt| {
            let traces = &attempt.input.traces;
            let query = options.summary(attempt.input, &self.opened.options, false)?;
            attempt.run(query.map(|summary| with_units(summary, traces)))
        })
    }

    /// Each thread's stack where its trace ends, or where it last passes the filters.
    pub fn backtraces(&self) -> Result<Answer<Vec<Backtrace>>> {
        self.decode().answer(Traits::default(), |attempt| attempt.run(backtraces(attempt.input)?))
    }

    /// What changed since an older run.
    pub fn diff(&self, options: &DiffOptions) -> Result<Answer<Summary>> {
        self.comparison(options).rows()
    }

    pub(crate) fn comparison<'c>(&'c self, own: &'c DiffOptions) -> Comparison<'c> {
        let (host, opened) = (&self.host, &self.opened);
        Comparison { host, options: &opened.options, own, new: NewRun::Capture(opened) }
    }

    fn summary(&self, question: &Question) -> Result<Answer<Summary>> {
        self.decode().answer(question.traits(), |attempt| {
            let traces = &attempt.input.traces;
            let query = question.query(attempt.input, &self.opened.options)?;
            attempt.run(query.map(|summary| with_units(summary, traces)))
        })
    }

    /// Gives `take` the blocks of an instruction trace: each source's in the order that they ran,
    /// with the sources merged by time. To stop the decode, `take` returns an [`Error::Caller`](crate::Error::Caller).
    pub fn blocks(&self, mut take: impl FnMut(&Run<'_>) -> Result<()>) -> Result<Answer<()>> {
        self.decode().answer(Traits::STREAMING, |attempt| {
            attempt.run(blocks::in_order(attempt.input, &mut take)?)
        })
    }

    /// Gives `fold` the same runs as [`blocks`](Self::blocks), in no fixed order, on the threads that
    /// decode them. Each thread has a clone of `state`, and the answer is all of those.
    pub fn fold_blocks<S: Clone + Send>(
        &self,
        state: S,
        fold: impl Fn(&mut S, &Run<'_>) + Sync,
    ) -> Result<Answer<Vec<S>>> {
        self.decode().answer(Traits::default(), |attempt| {
            attempt.run(blocks::folded(attempt.input, &state, &fold)?)
        })
    }

    pub(crate) fn decode(&self) -> Decode<'_> {
        self.opened.decode(&self.host)
    }
}
