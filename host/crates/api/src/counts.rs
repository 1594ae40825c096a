//! The ranges and branches that ran, from a capture or from a counts file.

use std::path::Path;

use hwtrace_analysis::counts::{Counts, count, count_with_contexts, stored};
use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query};

use crate::answer::Outcome;
use crate::decode::{Decode, Traits};
use crate::host::Host;
use crate::opened::Opened;
use crate::options::Options;

/// The query that counts a capture, with its calling contexts if it `wants_contexts`.
pub(crate) fn counts_query<'a>(
    input: &'a Input<'a>,
    wants_contexts: bool,
) -> Result<Query<'a, Counts>> {
    if wants_contexts { count_with_contexts(input) } else { count(input) }
}

impl Decode<'_> {
    pub fn counts(&self, wants_contexts: bool) -> Result<(Counts, Outcome)> {
        let answer = self.answer(Traits::default(), |attempt| {
            attempt.run(counts_query(attempt.input, wants_contexts)?)
        })?;
        Ok((answer.value, answer.outcome))
    }
}

impl Host {
    /// The counts of a capture, or those that a counts file holds, which never has contexts.
    pub(crate) fn count(
        &self,
        path: &Path,
        options: &Options,
        wants_contexts: bool,
    ) -> Result<(Counts, Outcome)> {
        if !stored::is_counts_file(path) {
            return Opened::new(self, path, options.clone())?.decode(self).counts(wants_contexts);
        }
        let name = path.display();
        if options.filters.are_set() {
            return Err(Error::Usage(format!(
                "filters apply to captures, and {name} holds counts; filter when you make it"
            )));
        }
        let counts = stored::read(path, &options.code, &self.binaries)?;
        options.max_loss.map_or(Ok(()), |limit| counts.check_max_loss(limit, &name))?;
        Ok((counts, Outcome::default()))
    }
}
