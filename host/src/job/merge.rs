//! A job with many inputs, each a capture or stored counts, for outputs that are made from counts.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::remarks::{note_the_rest, why_nothing_decoded};
use super::{Job, Outcome, OutputSpec, Stated, for_each_input};
use crate::code::Library;
use crate::counts::{Counting, Counts, stored};
use crate::engine::{self, Tuning};
use crate::plugin::Registry;
use crate::{Error, Result};

/// What a formatter gets to write an output from the counts of all the inputs.
#[derive(Clone, Copy)]
pub struct Counted<'a> {
    pub counts: &'a Counts,
    pub spec: &'a OutputSpec,
    pub inputs: &'a [PathBuf],
}

/// Writes an output, and returns lines for stderr.
pub type WriteCounts = fn(Counted<'_>) -> Result<Vec<String>>;

impl Job {
    /// Runs on the sum of `inputs`, instead of on the job's own. One that cannot be used is left out,
    /// and makes the outcome incomplete.
    pub fn run_merged(
        &self,
        inputs: &[PathBuf],
        registry: &Registry,
        library: &Arc<Library>,
    ) -> Result<Outcome> {
        let writers: Vec<_> =
            self.outputs.iter().map(|spec| writer(spec, inputs)).collect::<Result<_>>()?;
        self.options.code_paths().check()?;
        for path in inputs.iter().filter(|path| *path != "-") {
            path.metadata().map_err(Error::io(format_args!("cannot read {}", path.display())))?;
        }
        let sum = Mutex::new(Counts::default());
        let paths: Vec<_> = inputs.iter().map(PathBuf::as_path).collect();
        let results = for_each_input(&paths, self.tuning, |place, tuning| {
            let (counts, outcome) = self.count(paths[place], tuning, registry, library)?;
            sum.lock().unwrap_or_else(PoisonError::into_inner).add(counts);
            Ok(outcome)
        })?;
        let mut counts = sum.into_inner().unwrap_or_else(PoisonError::into_inner);

        let (mut whole, any_worked) = (Outcome::default(), results.iter().any(Result::is_ok));
        for (path, result) in inputs.iter().zip(results) {
            let outcome = match result {
                Ok(outcome) => outcome,
                Err(error) if matches!(error, Error::Usage(_)) || !any_worked => return Err(error),
                // An input that is left out is a loss of unknown size.
                Err(error) if self.options.max_loss.is_some() => return Err(error),
                Err(error) => {
                    counts.has_gaps = true;
                    let notes = vec![format!("left out: {error}")];
                    Outcome { notes, incomplete: true, ..Outcome::default() }
                }
            };
            whole
                .notes
                .extend(outcome.notes.iter().map(|note| format!("{}: {note}", path.display())));
            whole.incomplete |= outcome.incomplete;
            whole.consulted.extend(outcome.consulted);
        }
        for (spec, write) in self.outputs.iter().zip(writers) {
            whole.notes.extend(write(Counted { counts: &counts, spec, inputs })?);
        }
        whole.consulted.extend(counts.searched_places());
        Ok(whole)
    }

    fn count(
        &self,
        path: &Path,
        tuning: Tuning,
        registry: &Registry,
        library: &Arc<Library>,
    ) -> Result<(Counts, Outcome)> {
        if stored::is_counts_file(path) {
            if self.options.filters.are_set() {
                let path = path.display();
                return Err(Error::Usage(format!(
                    "filters apply to captures, and {path} holds counts; filter when you make it"
                )));
            }
            let counts = stored::read(path, &self.options.code_paths(), library)?;
            if counts.has_gaps && self.options.max_loss.is_some() {
                return Err(Error::Input(format!(
                    "{} was counted from a trace with losses of unknown size, which --max-loss refuses; \
                     give --max-loss when you make it instead",
                    path.display()
                )));
            }
            return Ok((counts, Outcome::default()));
        }
        let mut job = Self { tuning, ..self.clone() };
        job.options.input = Some(path.to_owned());
        let mut counts = Counts::default();
        let outcome = job.with_input(registry, library, |_, input| {
            let mut counting = Counting::new(input)?;
            let health = engine::run(input, counting.analyses())?;
            if health.decoded_nothing() {
                return Err(why_nothing_decoded(input, &health));
            }
            counts = counting.finish(&health)?;
            note_the_rest(input, &health, Stated::Nothing);
            Ok(())
        })?;
        Ok((counts, outcome))
    }
}

fn writer(spec: &OutputSpec, inputs: &[PathBuf]) -> Result<WriteCounts> {
    let (command, format) = (spec.formatter.command, spec.formatter.format);
    spec.formatter.from_counts.ok_or_else(|| {
        Error::Usage(match inputs {
            [only] => {
                let path = only.display();
                format!("{path} holds only counts, and {command} as {format} needs the capture")
            }
            _ => format!(
                "{command} as {format} reads one capture, not {}; choose one with -i, or use `hwtrace batch`",
                inputs.len()
            ),
        })
    })
}
