//! Asks a trace for its stacks, whether it has instruction flow or records.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query};

use super::paths::{CallPaths, NamedPaths};
use super::records::RecordWeights;

/// What a stack weighs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StackWeight {
    /// Its instructions, or its records.
    #[default]
    Count,
    /// The sum of its records' latencies.
    Latency,
}

/// The stacks of a trace's flow, or else the functions of its records. `None` if it has neither.
fn paths_of_trace<'a>(
    input: &'a Input<'a>,
    trace: usize,
    weight: StackWeight,
    keeps_all: bool,
) -> Option<Query<'a, NamedPaths>> {
    if input.traces[trace].has_flow() && weight == StackWeight::Count {
        return Some(
            Query::of(CallPaths::of(input, trace, keeps_all)).then(|it, _| it.into_paths()),
        );
    }
    let weights = RecordWeights::new(input, trace, weight == StackWeight::Latency)?;
    Some(Query::of(weights).then(move |weights, _| weights.into_paths(input)))
}

/// The stacks that go with a report. With `children`, the code filters only choose its rows, so
/// they leave the stacks whole.
pub fn paths_of_report<'a>(
    input: &'a Input<'a>,
    trace: usize,
    children: bool,
) -> Option<Query<'a, NamedPaths>> {
    paths_of_trace(input, trace, StackWeight::Count, children)
}

/// Those of a capture's instruction trace, or else of its first trace that has any.
pub fn paths_of_capture<'a>(
    input: &'a Input<'a>,
    weight: StackWeight,
) -> Result<Query<'a, NamedPaths>> {
    let mut traces = input.flow_trace().into_iter().chain(0..input.traces.len());
    traces.find_map(|trace| paths_of_trace(input, trace, weight, false)).ok_or_else(|| {
        let lack = match weight {
            StackWeight::Count => "code addresses",
            StackWeight::Latency => "latencies of code addresses",
        };
        Error::Input(format!("{} has no {lack} to profile", input.trace_name()))
    })
}
