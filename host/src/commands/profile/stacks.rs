//! The formats that show a [`CallTree`].

use clap::Args;

use super::pprof;
use crate::engine::Input;
use crate::job::{Destination, Formatter, Output, Start, when_done};
use crate::stacks::{CallPaths, CallTree, Detail, RecordWeights};
use crate::text::grouped;
use crate::{Error, Result};

/// What viewers open in a few seconds: bytes of folded stacks, and frames in pprof's samples.
const MAX_FOLDED_BYTES: usize = 32 << 20;
const MAX_PPROF_FRAMES: usize = 8 << 20;

inventory::submit!(weighted(Formatter::new(
    "profile",
    "folded",
    "One line for each call stack, with its weight",
    |start| output(start, start.destination()?, Detail::All, |tree, input, out| {
        let tree = tree.within(MAX_FOLDED_BYTES, |frame| frame.name.len() + 1);
        Ok(noting_folds(&tree, input).write_folded(out)?)
    }),
)));

inventory::submit!(weighted(
    Formatter::new("profile", "flamegraph", "A flame graph in SVG", |start| {
        output(start, start.destination()?, Detail::HEAVY, |tree, input, out| {
            let title = input.capture.path.file_name().unwrap_or_default().to_string_lossy();
            Ok(tree.write_flame_graph(&title, out)?)
        })
    })
    .with_extension("svg")
));

inventory::submit!(weighted(Formatter::new(
    "profile",
    "pprof",
    "Call stacks for pprof, as a gzipped protocol buffer",
    |start| output(start, start.binary_destination()?, Detail::All, |tree, input, out| {
        Ok(pprof::write(noting_folds(&tree.within(MAX_PPROF_FRAMES, |_| 1), input), out)?)
    }),
)));

#[derive(Args)]
struct Settings {
    /// What a stack weighs, in folded, flamegraph and pprof
    #[arg(long, value_enum, default_value_t = Weight::Count)]
    weight: Weight,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Weight {
    /// Its instructions, or its records
    Count,
    /// The sum of its records' latencies
    Latency,
}

/// Gives a format the flags that all three share.
const fn weighted(formatter: Formatter) -> Formatter {
    formatter.with_flags::<Settings>()
}

fn noting_folds<'t>(tree: &'t CallTree, input: &Input<'_>) -> &'t CallTree {
    if tree.folded_below > 0 {
        input.note(format!(
            "stacks that weigh less than {} of the {} {} are counted in their callers, to keep \
             the profile small; `hwtrace report` has each function's exact count",
            grouped(tree.folded_below),
            grouped(tree.total()),
            tree.weight.name()
        ));
    }
    tree
}

fn output<'a>(
    start: Start<'a, '_>,
    mut out: Destination,
    detail: Detail,
    write: fn(&CallTree, &Input<'_>, &mut Destination) -> Result<()>,
) -> Result<Box<dyn Output<'a> + 'a>> {
    let input = start.input;
    let by_latency = start.settings::<Settings>()?.weight == Weight::Latency;
    let finish = move |tree: CallTree| {
        if tree.nodes.is_empty() {
            return Err(input.nothing_selected());
        }
        write(&tree, input, &mut out)?;
        out.commit()
    };
    if let Some(trace) = input.flow_trace().filter(|_| !by_latency) {
        let paths = vec![CallPaths::of(input, trace)];
        return Ok(when_done(paths, move |mut paths, _| finish(paths.remove(0).into_tree(detail))));
    }
    let weights = (0..input.traces.len()).find_map(|at| RecordWeights::new(input, at, by_latency));
    let weights = vec![weights.ok_or_else(|| {
        let trace = input.trace_name();
        let lack = if by_latency { "latencies of code addresses" } else { "code addresses" };
        Error::Input(format!("{trace} has no {lack} to profile"))
    })?];
    Ok(when_done(weights, move |mut weights, _| finish(weights.remove(0).into_tree(input, detail))))
}
