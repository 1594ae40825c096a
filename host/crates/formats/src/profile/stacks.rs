//! The formats that show a [`CallTree`].

use hwtrace_analysis::stacks::{CallPaths, CallTree, Detail, RecordWeights};
use hwtrace_capture::text::grouped;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query};

use super::{flame, pprof};
use crate::destination::Destination;

/// Sizes that viewers open in a few seconds: bytes of folded stacks, and frames in pprof's samples.
const MAX_FOLDED_BYTES: usize = 32 << 20;
const MAX_PPROF_FRAMES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackFormat {
    /// One line for each call stack, with its weight.
    Folded,
    /// In SVG.
    FlameGraph,
    Pprof,
}

/// What a stack weighs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StackWeight {
    /// Its instructions, or its records.
    #[default]
    Count,
    /// The sum of its records' latencies.
    Latency,
}

pub fn write_stacks<'a>(
    input: &'a Input<'a>,
    format: StackFormat,
    weight: StackWeight,
    mut out: Destination,
) -> Result<Query<'a, ()>> {
    let detail = match format {
        StackFormat::Folded => {
            Detail::Within { limit: MAX_FOLDED_BYTES, size: |name| name.len() + 1 }
        }
        StackFormat::FlameGraph => Detail::HEAVY,
        StackFormat::Pprof => Detail::Within { limit: MAX_PPROF_FRAMES, size: |_| 1 },
    };
    Ok(call_tree(input, weight, detail)?.then(move |tree, _| {
        if tree.nodes.is_empty() {
            return Err(input.nothing_selected());
        }
        match format {
            StackFormat::Folded => flame::write_folded(noting_folds(&tree, input), &mut out),
            StackFormat::FlameGraph => {
                let title = input.capture.path.file_name().unwrap_or_default().to_string_lossy();
                flame::write_flame_graph(&tree, &title, &mut out)
            }
            StackFormat::Pprof => pprof::write(noting_folds(&tree, input), &mut out),
        }?;
        out.commit()
    }))
}

/// The stacks of an instruction trace, or else the functions of records.
pub fn call_tree<'a>(
    input: &'a Input<'a>,
    weight: StackWeight,
    detail: Detail,
) -> Result<Query<'a, CallTree>> {
    let by_latency = weight == StackWeight::Latency;
    if let Some(trace) = input.flow_trace().filter(|_| !by_latency) {
        return Ok(Query::of(CallPaths::of(input, trace)).then(move |it, _| it.into_tree(detail)));
    }
    let weights = (0..input.traces.len()).find_map(|at| RecordWeights::new(input, at, by_latency));
    let weights = weights.ok_or_else(|| {
        let trace = input.trace_name();
        let lack = if by_latency { "latencies of code addresses" } else { "code addresses" };
        Error::Input(format!("{trace} has no {lack} to profile"))
    })?;
    Ok(Query::of(weights).then(move |weights, _| weights.into_tree(input, detail)))
}

fn noting_folds<'t>(tree: &'t CallTree, input: &Input<'_>) -> &'t CallTree {
    if tree.folded_below > 0 {
        input.remarks.note(format!(
            "stacks that weigh less than {} of the {} {} are counted in their callers, to keep \
             the profile small; `hwtrace report` has each function's exact count",
            grouped(tree.folded_below),
            grouped(tree.total()),
            tree.weight.name()
        ));
    }
    tree
}
