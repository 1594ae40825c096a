//! A model of a traced machine: it runs [programs](crate::programs) on CPUs with trace units, writes
//! the perf.data that hardware would, and counts the [`Truth`] apart from the encoding.
//!
//! ```
//! # use hwtrace_tests::{Case, coresight::Setup, model::*, programs::*};
//! let program = Walk::new("prog", random_program(0x40_0000, 1), 1);
//! let recorder = Recorder { instruction_limit: 10_000, ..Recorder::new(Setup::ete()) };
//! let truth = recorder.capture(&Case::new(), &[&program]);
//! assert!(truth.instructions >= 10_000);
//! ```
//!
//! Only user code is traced. Each instruction takes a nanosecond.

mod cache;
mod etm_unit;
mod recorder;
mod scheduler;
mod sinks;
mod spe_unit;
mod speculation;
mod truth;

pub use recorder::{Pmu, Recorder};
pub use truth::{BlockTruth, Counts, Range, SpeTruth, Truth};

use std::cell::RefCell;

use crate::programs::{Access, Step};
use cache::Coherence;

/// A step, with all that a trace unit can know about it.
struct Observation<'a> {
    step: Step,
    accesses: &'a [Access],
    pid: u32,
    tid: u32,
    /// What the process's threads have written, while it has several.
    coherence: Option<&'a RefCell<Coherence>>,
    /// When the step starts.
    time: u64,
}

/// The tracing hardware of one CPU.
trait Unit {
    fn observe(&mut self, observation: &Observation<'_>, truth: &mut Truth);

    /// About how many bytes wait to be taken.
    fn size(&self) -> usize;

    /// The trace so far, which ends at an exception. What follows will decode alone.
    fn take(&mut self) -> Vec<u8>;
}
