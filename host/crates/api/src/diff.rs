//! Compares a run with an older one.

use std::path::{Path, PathBuf};

use hwtrace_analysis::Summary;
use hwtrace_analysis::counts::{Counts, stored};
use hwtrace_analysis::diff::{
    Comparable, Ranking, StackDiff, Totals, check_same_measure, comparable_report, compare,
    report_of_counts,
};
use hwtrace_analysis::report::ReportOptions;
use hwtrace_analysis::stacks::CallTree;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::Health;
use hwtrace_formats::diff::DiffFormat;
use hwtrace_formats::profile::{StackWeight, call_tree};
use hwtrace_formats::{Destination, Readers};

use crate::answer::{Answer, Outcome};
use crate::decode::{Decode, Traits};
use crate::host::Host;
use crate::opened::Opened;
use crate::options::Options;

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
        let sides = match self.new_of_two_captures() {
            Some(new) => self.of_captures(new, |decode| {
                decode.answer(Traits::default(), |attempt| {
                    attempt.run(comparable_report(attempt.input, &self.own.report)?)
                })
            })?,
            None => self.of_counts()?,
        };
        let Answer { value: (old, new), health, outcome } = sides;
        let (mut summary, totals) = compare(old, new)?;
        summary.sections[0].limit = self.own.report.limit;
        Ok(Answer { value: summary, health, outcome: self.judged(&totals, outcome)? })
    }

    /// Writes to `path`, or to stdout for `None`.
    pub fn write(&self, format: DiffFormat, path: Option<&Path>) -> Result<Answer<()>> {
        let inputs = [std::slice::from_ref(&self.own.old), self.new_paths()].concat();
        let mut out = Destination::open(path, &inputs, Readers::Everyone)?;
        let names =
            inputs.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy());
        let title = Vec::from_iter(names.take(2)).join(" to ");
        let (written, health, outcome) = if format.shows_stacks() {
            let Answer { value: (old, new), health, outcome } = self.call_trees(format)?;
            let diff = StackDiff::new(&old, &new);
            let ([before, after], measure) = (diff.totals(), new.weight.name().to_owned());
            let totals = Totals { measure, old: before.into(), new: after.into() };
            let outcome = self.judged(&totals, outcome)?;
            (format.write_stacks(&diff, new.weight, &title, &mut out), health, outcome)
        } else {
            let Answer { value, health, outcome } = self.rows()?;
            (
                format.write_rows(value, &health, &title, &self.host.tuning, &mut out),
                health,
                outcome,
            )
        };
        match written.map_err(Error::from).and_then(|()| out.commit()) {
            // A reader that leaves early, as `head` does, must not hide a regression.
            Err(error) if !error.is_closed_pipe() => Err(error),
            _ => Ok(Answer { value: (), health, outcome }),
        }
    }

    fn call_trees(&self, format: DiffFormat) -> Result<Answer<(CallTree, CallTree)>> {
        let fault = "stacks need two captures; a counts file has no calls in it";
        let new = self.new_of_two_captures().ok_or_else(|| Error::Usage(fault.to_owned()))?;
        let trees = self.of_captures(new, |decode| {
            decode.answer(Traits::default(), |attempt| {
                let input = attempt.input;
                let tree = call_tree(input, self.own.weight, format.detail())?;
                attempt.run(tree.map(move |tree| Comparable::of(input, tree)))
            })
        })?;
        check_same_measure(trees.value.0.weight.name(), trees.value.1.weight.name())?;
        Ok(trees)
    }

    /// The new run, unless either run is a counts file.
    fn new_of_two_captures(&self) -> Option<&Opened> {
        let NewRun::Capture(new) = self.new else { return None };
        (!stored::is_counts_file(&self.own.old)).then_some(new)
    }

    /// Gives `ask` the decode of a capture, with the options that the gate implies.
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
        let outcome = self.joined(old.outcome, new.outcome);
        Ok(Answer { value: old.value.with(new.value)?, health: new.health, outcome })
    }

    /// Counts leave out code that is in no file. So if either run is a counts file, both are counted
    /// in that way.
    fn of_counts(&self) -> Result<Answer<(Ranking, Ranking)>> {
        let report = |counts: &Counts, mut outcome: Outcome| {
            let mut ranking =
                report_of_counts(counts, &self.own.report, self.options.inline, &self.host.tuning)?;
            outcome.notes.append(&mut ranking.notes);
            outcome.notes.extend(counts.has_gaps.then(|| "some of its trace was lost".to_owned()));
            outcome.consulted.extend(counts.searched_places());
            Ok::<_, Error>((ranking, outcome))
        };
        let (counts, outcome) = self.host.count(&self.own.old, &self.gated(&self.old_options()))?;
        let (old, old_outcome) = report(&counts, outcome)?;
        let (new, new_outcome) = match self.new {
            NewRun::Counts(counts, _) if counts.has_gaps && self.own.fail_above.is_some() => {
                return Err(Error::Input(
                    "the new run was counted from a trace with losses, which --fail-above refuses \
                     to judge"
                        .to_owned(),
                ));
            }
            NewRun::Counts(counts, _) => report(counts, Outcome::default())?,
            NewRun::Capture(opened) => {
                let counted = self.decode(opened, |decode| decode.counts())?;
                report(&counted.value, counted.outcome)?
            }
        };
        let outcome = self.joined(old_outcome, new_outcome);
        Ok(Answer { value: (old, new), health: Health::default(), outcome })
    }

    fn old_options(&self) -> Options {
        let old = self.own.old_symfs.as_ref();
        self.options.edited(&|it| it.code.symfs = old.cloned().or(it.code.symfs.take()))
    }

    /// What is lost is not counted, so a loss could hide growth or fake it.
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
        whole
    }

    fn new_paths(&self) -> &[PathBuf] {
        match self.new {
            NewRun::Capture(opened) => std::slice::from_ref(&opened.raw.path),
            NewRun::Counts(_, paths) => paths,
        }
    }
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
