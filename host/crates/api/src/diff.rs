//! Compares a run with an older one.

use std::path::{Path, PathBuf};

use hwtrace_analysis::Summary;
use hwtrace_analysis::counts::{Counts, stored};
use hwtrace_analysis::diff::{
    Comparable, Ranking, Totals, check_same_measure, comparable_report, compare, glossary,
    report_of_counts,
};
use hwtrace_analysis::report::{CallProfile, Identity, ReportOptions};
use hwtrace_analysis::stacks::{Detail, StackWeight, paths_of_capture, paths_of_report};
use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Health, Input, Query};
use hwtrace_formats::diff::{DiffFormat, Differences};
use hwtrace_formats::{Destination, Readers};

use crate::answer::{Answer, Outcome};
use crate::decode::{Decode, Traits};
use crate::host::Host;
use crate::opened::Opened;
use crate::options::{IGNORES_ITRACE, Options};

/// The share of a trace that may be lost when `fail_above` judges it, unless the options set one.
const GATE_MAX_LOSS: f64 = 1.0;

#[derive(Clone, Debug)]
pub struct DiffOptions {
    /// The run to compare with: a capture or a counts file.
    pub old: PathBuf,
    /// Where the old run's binaries are, if that is not where the new run's are.
    pub old_symfs: Option<PathBuf>,
    pub report: ReportOptions,
    /// What a stack weighs, in the formats that show stacks.
    pub weight: StackWeight,
    /// The percentage by which the total may grow before [`Outcome::regression`] is set.
    pub fail_above: Option<f64>,
}

impl Default for DiffOptions {
    /// Compares with the capture that `perf record` last replaced.
    fn default() -> Self {
        let (old_symfs, report, weight, fail_above) = Default::default();
        Self { old: "perf.data.old".into(), old_symfs, report, weight, fail_above }
    }
}

/// One run's table, and its stacks if they were asked for and it has any.
type Side = (Ranking, Option<CallProfile>);

#[derive(Clone, Copy)]
pub(crate) enum NewRun<'r> {
    Capture(&'r Opened),
    Counts(&'r Counts, &'r [PathBuf]),
}

pub(crate) struct Comparison<'c> {
    pub host: &'c Host,
    pub options: &'c Options,
    pub own: &'c DiffOptions,
    pub new: NewRun<'c>,
}

impl Comparison<'_> {
    /// The table of differences.
    pub fn rows(&self) -> Result<Answer<Summary>> {
        let Answer { value, health, outcome } = self.differences(None)?;
        Ok(Answer { value: value.summary, health, outcome })
    }

    /// With a `detail`, it also gives the runs' stacks if both have any.
    fn differences(&self, detail: Option<Detail>) -> Result<Answer<Differences>> {
        // A page explains its own columns.
        let options = ReportOptions { omits_legend: detail.is_some(), ..self.own.report.clone() };
        let Answer { value: ((old, before), (new, after)), health, outcome } =
            match self.new_of_two_captures() {
                Some(new) => self.of_captures(new, |decode| {
                    decode.answer(Traits::default(), |attempt| {
                        attempt.run(ranking_and_profile(attempt.input, &options, detail)?)
                    })
                })?,
                None => self.of_counts()?,
            };
        let (glossary, profiles) = (glossary(&new), before.zip(after));
        let (mut summary, totals) = compare(old, new)?;
        summary.sections[0].limit = self.own.report.limit;
        let outcome = self.judged(&totals, outcome)?;
        Ok(Answer { value: Differences { summary, glossary, profiles }, health, outcome })
    }

    /// Writes to `path`, or to stdout for `None`.
    pub fn write(&self, format: DiffFormat, path: Option<&Path>) -> Result<Answer<()>> {
        let inputs = [std::slice::from_ref(&self.own.old), self.new_paths()].concat();
        let mut out = Destination::open(path, &inputs, Readers::Everyone)?;
        let names =
            inputs.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy());
        let title = Vec::from_iter(names.take(2)).join(" to ");
        let (written, health, outcome) = if format.shows_stacks() {
            let Answer { value: profiles, health, outcome } = self.profiles(format.detail())?;
            let (old, new) = (&profiles.0.tree, &profiles.1.tree);
            check_same_measure(old.weight.name(), new.weight.name())?;
            let measure = new.weight.name().to_owned();
            let totals = Totals { measure, old: old.total().into(), new: new.total().into() };
            let outcome = self.judged(&totals, outcome)?;
            (format.write_stacks(&profiles, &health, &title, &mut out), health, outcome)
        } else {
            let detail = (format == DiffFormat::Html).then(|| format.detail());
            let Answer { mut value, health, outcome } = self.differences(detail)?;
            // Counts have no health, so only the notes can tell a page's reader of their losses.
            if format == DiffFormat::Html && health.traces.is_empty() {
                value.summary.notes.extend(outcome.notes.iter().cloned());
            }
            let tuning = &self.host.tuning;
            (format.write_rows(value, &health, &title, tuning, &mut out), health, outcome)
        };
        match written.map_err(Error::from).and_then(|()| out.commit()) {
            // A reader that leaves early, as `head` does, must not hide a regression.
            Err(error) if !error.is_closed_pipe() => Err(error),
            _ => Ok(Answer { value: (), health, outcome }),
        }
    }

    fn profiles(&self, detail: Detail) -> Result<Answer<(CallProfile, CallProfile)>> {
        let fault =
            "stacks need two captures; a counts file, or a sum of several runs, has no calls";
        let new = self.new_of_two_captures().ok_or_else(|| Error::Usage(fault.to_owned()))?;
        self.of_captures(new, |decode| {
            decode.answer(Traits::default(), |attempt| {
                let input = attempt.input;
                let paths = paths_of_capture(input, self.own.weight)?;
                let profile = CallProfile::query(input, paths, detail, Identity::SourceName);
                attempt.run(profile.map(move |profile| Comparable::of(input, profile)))
            })
        })
    }

    /// The new run, unless either run is a counts file.
    fn new_of_two_captures(&self) -> Option<&Opened> {
        let NewRun::Capture(new) = self.new else { return None };
        (!stored::is_counts_file(&self.own.old)).then_some(new)
    }

    /// Gives `ask` the decode of a capture, with its options [`gated`](Self::gated).
    fn decode<T>(&self, opened: &Opened, ask: impl Fn(Decode<'_>) -> Result<T>) -> Result<T> {
        let options = self.gated(&opened.options);
        ask(Decode { options: &options, ..opened.decode(self.host) })
            .map_err(|error| naming(error, &opened.raw.path))
    }

    /// Asks both captures the same question.
    fn of_captures<T>(
        &self,
        new: &Opened,
        ask: impl Fn(Decode<'_>) -> Result<Answer<Comparable<T>>>,
    ) -> Result<Answer<(T, T)>> {
        let old = self.decode(&Opened::new(self.host, &self.own.old, self.old_options())?, &ask)?;
        let mut new = self.decode(new, &ask)?;
        new.health.traces.splice(..0, old.health.traces);
        let mut outcome = self.joined(old.outcome, new.outcome);
        outcome.notes.extend(old.value.caveat(&new.value));
        Ok(Answer { value: old.value.with(new.value)?, health: new.health, outcome })
    }

    /// Counts leave out code that is in no file. So if either run is a counts file, both are counted
    /// in that way.
    fn of_counts(&self) -> Result<Answer<(Side, Side)>> {
        let report = |counts: &Counts, mut outcome: Outcome, run| {
            self.check_judgeable(counts, run)?;
            let mut ranking =
                report_of_counts(counts, &self.own.report, self.options.inline, &self.host.tuning)?;
            outcome.notes.append(&mut ranking.notes);
            outcome.notes.extend(
                counts.has_gaps().then(|| "some of what ran is not in its trace".to_owned()),
            );
            outcome.consulted.extend(counts.searched_places());
            Ok::<_, Error>((ranking, outcome))
        };
        let (counts, outcome) =
            self.host.count(&self.own.old, &self.gated(&self.old_options()), false)?;
        let (old, old_outcome) = report(&counts, outcome, "the old run")?;
        let (new, new_outcome) = match self.new {
            NewRun::Counts(counts, _) => report(counts, Outcome::default(), "the new run")?,
            NewRun::Capture(opened) => {
                let (counts, outcome) = self.decode(opened, |decode| decode.counts(false))?;
                report(&counts, outcome, "the new run")?
            }
        };
        let outcome = self.joined(old_outcome, new_outcome);
        Ok(Answer { value: ((old, None), (new, None)), health: Health::default(), outcome })
    }

    /// Code that counts leave out could hide growth, just as lost trace could.
    fn check_judgeable(&self, counts: &Counts, run: &str) -> Result<()> {
        let Some(limit) = self.gated(self.options).max_loss else { return Ok(()) };
        counts.check_max_loss(limit, run)?;
        let percent = counts.left_out_percent();
        if percent > limit {
            return Err(Error::Input(format!(
                "{percent:.2}% of {run} is in code that counts leave out, such as a JIT's, or a \
                 kernel's with no vmlinux, which --max-loss {limit} refuses; compare two captures"
            )));
        }
        Ok(())
    }

    fn old_options(&self) -> Options {
        let old = self.own.old_symfs.as_ref();
        self.options.edited(&|it| it.code.symfs = old.cloned().or(it.code.symfs.take()))
    }

    /// `options`, with the limit on loss that `fail_above` implies. What is lost is not counted, so
    /// a loss could hide growth or fake it.
    fn gated(&self, options: &Options) -> Options {
        let implied = self.own.fail_above.and(Some(GATE_MAX_LOSS));
        options.edited(&|it| it.max_loss = it.max_loss.or(implied))
    }

    fn judged(&self, totals: &Totals, outcome: Outcome) -> Result<Outcome> {
        let growth = self.own.fail_above.map(|percent| totals.growth_above(percent));
        Ok(Outcome { regression: growth.transpose()?.flatten(), ..outcome })
    }

    fn joined(&self, old: Outcome, new: Outcome) -> Outcome {
        let mut whole = Outcome { consulted: vec![self.own.old.clone()], ..Outcome::default() };
        whole.add(old, Some(&self.own.old));
        whole.add(new, self.new_paths().first().map(PathBuf::as_path));
        whole.notes.extend(self.options.asks_for_samples().then(|| IGNORES_ITRACE.to_owned()));
        whole
    }

    fn new_paths(&self) -> &[PathBuf] {
        match self.new {
            NewRun::Capture(opened) => std::slice::from_ref(&opened.raw.path),
            NewRun::Counts(_, paths) => paths,
        }
    }
}

fn ranking_and_profile<'a>(
    input: &'a Input<'a>,
    options: &ReportOptions,
    detail: Option<Detail>,
) -> Result<Query<'a, Comparable<Side>>> {
    let ranking = comparable_report(input, options)?;
    // The stacks are not those of another table's rows.
    let profile = detail.filter(|_| options.table.is_none()).and_then(|detail| {
        let paths = paths_of_report(input, 0, options.children)?;
        Some(CallProfile::query(input, paths, detail, Identity::SourceName))
    });
    let both = ranking.and(Query::from_iter(profile));
    Ok(both.map(|(ranking, mut profile)| ranking.map(|ranking| (ranking, profile.pop()))))
}

/// With two inputs, an error must say which one it is about.
fn naming(error: Error, path: &Path) -> Error {
    match (error, path.display().to_string()) {
        (Error::Input(fault), path) if !fault.contains(&path) => {
            Error::Input(format!("{path}: {fault}"))
        }
        (error, _) => error,
    }
}
