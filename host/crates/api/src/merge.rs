//! The sum of many inputs, each a capture or stored counts.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use hwtrace_analysis::counts::Counts;
use hwtrace_capture::{Error, Result};
use hwtrace_formats::diff::DiffFormat;
use hwtrace_formats::profile::{CountsFormat, write_counts};
use hwtrace_program::lock;

use crate::answer::Outcome;
use crate::diff::{Comparison, DiffOptions, NewRun};
use crate::host::Host;
use crate::options::Options;

/// The ranges and branches of many inputs, added up by build.
pub struct Merged {
    counts: Counts,
    inputs: Vec<PathBuf>,
    host: Host,
    options: Options,
    outcome: Outcome,
}

impl Merged {
    /// Writes to `path`, or to stdout for `None`. `binary` picks one binary by name, path or build ID.
    ///
    /// Each build gets its own file if `path` is a folder. A format that holds one build takes it
    /// for a folder too, unless `binary` is given or it has the format's extension.
    pub fn write(
        &mut self,
        format: CountsFormat,
        binary: Option<&str>,
        path: Option<&Path>,
    ) -> Result<()> {
        let (notes, written) =
            write_counts(&self.counts, format, binary, path, &self.inputs, &self.host.tuning)?;
        self.outcome.notes.extend(notes);
        self.outcome.profiles.extend(written);
        Ok(())
    }

    /// Writes what changed since an older run, to `path` or to stdout for `None`.
    pub fn write_diff(
        &mut self,
        own: &DiffOptions,
        format: DiffFormat,
        path: Option<&Path>,
    ) -> Result<()> {
        let new = NewRun::Counts(&self.counts, &self.inputs);
        let comparison = Comparison { host: &self.host, options: &self.options, own, new };
        self.outcome.add(comparison.write(format, path)?.outcome, None);
        Ok(())
    }

    /// Whether some of what ran is missing, because trace was lost or an input was left out.
    pub fn has_gaps(&self) -> bool {
        self.counts.has_gaps()
    }

    /// How the merge went, and each write since.
    pub fn into_outcome(mut self) -> Outcome {
        self.outcome.consulted.extend(self.counts.searched_places());
        self.outcome
    }
}

impl Host {
    /// Adds up captures and counts files. One that cannot be used is left out, and makes the
    /// outcome incomplete.
    pub fn merge(&self, inputs: &[PathBuf], options: &Options) -> Result<Merged> {
        self.add_up(inputs, options, false)
    }

    /// As [`merge`](Self::merge), with the calling contexts that a context-sensitive format needs.
    pub fn merge_with_contexts(&self, inputs: &[PathBuf], options: &Options) -> Result<Merged> {
        self.add_up(inputs, options, true)
    }

    fn add_up(
        &self,
        inputs: &[PathBuf],
        options: &Options,
        wants_contexts: bool,
    ) -> Result<Merged> {
        options.code.check()?;
        for path in inputs.iter().filter(|path| *path != "-") {
            path.metadata().map_err(Error::reading(path))?;
        }
        let sum = Mutex::new(Counts::default());
        let paths: Vec<_> = inputs.iter().map(PathBuf::as_path).collect();
        let results = self.for_each_input(&paths, |place, host| {
            let (counts, outcome) = host.count(paths[place], options, wants_contexts)?;
            lock(&sum).add(counts);
            Ok(outcome)
        })?;
        let mut counts = sum.into_inner().unwrap_or_else(PoisonError::into_inner);

        let (mut whole, any_worked) = (Outcome::default(), results.iter().any(Result::is_ok));
        for (path, result) in inputs.iter().zip(results) {
            let outcome = match result {
                Ok(outcome) => outcome,
                Err(error) if !any_worked => return Err(error),
                Err(error) if error.is_usage() || matches!(error, Error::Caller(_)) => {
                    return Err(error);
                }
                // An input that is left out is a loss of unknown size.
                Err(error) if options.max_loss.is_some() => return Err(error),
                Err(error) => {
                    counts.worst_loss = Some(f64::INFINITY);
                    let notes = vec![format!("left out: {error}")];
                    Outcome { notes, incomplete: true, ..Outcome::default() }
                }
            };
            whole.add(outcome, Some(path));
        }
        Ok(Merged {
            counts,
            inputs: inputs.to_vec(),
            outcome: whole,
            host: self.clone(),
            options: options.clone(),
        })
    }
}
