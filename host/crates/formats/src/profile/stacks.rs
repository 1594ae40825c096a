//! The formats that show a [`CallTree`].

use std::io::Write;

use hwtrace_analysis::report::{CallProfile, Identity};
use hwtrace_analysis::stacks::{CallTree, Detail, StackWeight, paths_of_capture};
use hwtrace_capture::Result;
use hwtrace_capture::text::grouped;
use hwtrace_engine::{Input, Query};

use super::{folded, pprof};
use crate::destination::Destination;
use crate::html;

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

pub fn write_stacks<'a>(
    input: &'a Input<'a>,
    format: StackFormat,
    weight: StackWeight,
    mut out: Destination,
) -> Result<Query<'a, ()>> {
    let paths = paths_of_capture(input, weight)?;
    let unless_empty = move |tree: &CallTree| match tree.nodes.is_empty() {
        true => Err(input.nothing_selected()),
        false => Ok(()),
    };
    let (detail, write): (_, fn(&CallTree, &mut dyn Write) -> _) = match format {
        StackFormat::Folded => {
            let size = |name: &str| name.len() + 1;
            (Detail::Within { limit: MAX_FOLDED_BYTES, size }, folded::write_folded)
        }
        StackFormat::Pprof => {
            (Detail::Within { limit: MAX_PPROF_FRAMES, size: |_| 1 }, pprof::write)
        }
        StackFormat::FlameGraph => {
            let profile =
                CallProfile::query(input, paths, Detail::HEAVY, Identity::SymbolAndBinary);
            return Ok(profile.then(move |profile, health| {
                unless_empty(&profile.tree)?;
                html::write_flame_graph(input, &profile, health, &mut out)?;
                out.commit()
            }));
        }
    };
    Ok(paths.then(move |paths, _| {
        let tree = paths.into_tree(detail)?;
        unless_empty(&tree)?;
        note_folds(&tree, input);
        write(&tree, &mut out)?;
        out.commit()
    }))
}

fn note_folds(tree: &CallTree, input: &Input<'_>) {
    if tree.folded_below > 0 {
        input.remarks.note(format!(
            "stacks that weigh less than {} of the {} {} are counted in their callers, to keep \
             the profile small; `hwtrace report` has each function's exact count",
            grouped(tree.folded_below),
            grouped(tree.total()),
            tree.weight.name()
        ));
    }
}
