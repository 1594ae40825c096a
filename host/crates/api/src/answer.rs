//! What comes back from a decode.

use std::path::{Path, PathBuf};

use hwtrace_engine::Health;

#[derive(Debug, Default)]
pub struct Answer<T> {
    pub value: T,
    /// How much of the trace decoded, and why the rest did not. The value covers only what did.
    pub health: Health,
    pub outcome: Outcome,
}

impl<T> Answer<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Answer<U> {
        Answer { value: change(self.value), health: self.health, outcome: self.outcome }
    }
}

/// How a piece of work went, when it did not fail.
#[derive(Debug, Default)]
pub struct Outcome {
    /// What a user should be told, a line each.
    pub notes: Vec<String>,
    /// Whether an input was cut short or damaged, or a part of the work failed.
    pub incomplete: bool,
    /// The files besides the capture that the result depends on, whether or not they exist.
    pub consulted: Vec<PathBuf>,
    /// The files of counts that were written. In a folder, they are named after their binaries.
    pub profiles: Vec<PathBuf>,
    /// How much a total grew, if that is more than [`DiffOptions::fail_above`](crate::DiffOptions::fail_above) allows.
    pub regression: Option<String>,
}

impl Outcome {
    /// Adds the outcome of a part of the work. Its notes start with the `input` that they are about.
    pub(crate) fn add(&mut self, part: Self, input: Option<&Path>) {
        let prefix = input.map(|path| format!("{}: ", path.display())).unwrap_or_default();
        self.notes.extend(part.notes.iter().map(|note| format!("{prefix}{note}")));
        self.incomplete |= part.incomplete;
        self.consulted.extend(part.consulted);
        self.profiles.extend(part.profiles);
        self.regression = self.regression.take().or(part.regression);
    }
}
