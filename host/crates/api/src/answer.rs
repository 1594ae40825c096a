//! What comes back from a decode.

use std::path::PathBuf;

use hwtrace_engine::Health;

#[derive(Debug)]
pub struct Answer<T> {
    pub value: T,
    /// How much of the trace decoded, and why the rest did not. The value covers only what did.
    pub health: Health,
    pub outcome: Outcome,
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
}
