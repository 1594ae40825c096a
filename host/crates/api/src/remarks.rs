//! What the user is told about a decode, besides its result.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use hwtrace_engine::{Health, Input};
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

/// How many causes of loss, and how many missing binaries, are listed.
const SHOWN: usize = 5;

/// What a result says of the decode, so that the notes need not.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Told {
    #[default]
    Nothing,
    /// The plugins' notes.
    Notes,
    NotesAndLosses,
}

/// Notes what the user should know, and the result has not `told`.
pub(crate) fn note_the_rest(input: &Input<'_>, health: &Health, told: Told) {
    if told < Told::Notes {
        plugin_notes(input, health).for_each(|note| input.remarks.note(note));
    }
    input.remarks.consult(input.machine.searched_places());
    input.machine.notes.iter().for_each(|note| input.remarks.note(note));
    missing_debug_files(input)
        .into_iter()
        .chain(missing_dwo_files(input))
        .for_each(|note| input.remarks.note(note));
    let unnamed = binaries_without_symbols(input, health);
    unnamed.iter().take(SHOWN).for_each(|line| input.remarks.note(line));
    if unnamed.len() > SHOWN {
        input.remarks.note(format!("{} more binaries have no symbols", unnamed.len() - SHOWN));
    }
    for trace in health.traces.iter().filter(|trace| !trace.losses.is_empty()) {
        let headline = trace.headline();
        if told == Told::NotesAndLosses {
            input.remarks.note(headline);
            continue;
        }
        input.remarks.note(headline + ":");
        trace.losses.iter().take(SHOWN).for_each(|loss| input.remarks.note(format!("  {loss}")));
        if trace.losses.len() > SHOWN {
            input.remarks.note(format!("  `hwtrace info` lists all {} causes", trace.losses.len()));
        }
    }
}

/// The plugins' notes on the traces that were decoded.
pub(crate) fn plugin_notes<'i>(
    input: &'i Input<'_>,
    health: &'i Health,
) -> impl Iterator<Item = &'i String> {
    health.traces.iter().flat_map(|health| &input.traces[health.trace].schema.notes)
}

/// Records decode without their code, so no loss names the binaries that they lack.
pub(crate) fn binaries_without_symbols(input: &Input<'_>, health: &Health) -> BTreeSet<String> {
    let lost: BTreeSet<_> = health.losses().filter_map(|loss| loss.file.as_deref()).collect();
    // A JIT that writes a jitdump file has no need of a perf map.
    let has_jitdump = input.machine.mappings().any(Mapping::is_jitted);
    let mappings = input.machine.mappings().filter(|it| !(has_jitdump && it.is_anonymous_code()));
    let lines = mappings.filter_map(|mapping| {
        let (missing, path) = (mapping.missed_for_symbols()?, mapping.path.to_string_lossy());
        (!lost.contains(&*path)).then(|| format!("{path} has no symbols: {missing}"))
    });
    lines.collect()
}

/// Says which binaries have split DWARF that was needed and not found.
fn missing_dwo_files(input: &Input<'_>) -> BTreeSet<String> {
    let describe = |mapping: &Mapping| {
        let (dwo, path) = (mapping.binary().image().ok()?.missing_dwo()?, mapping.path.display());
        Some(format!(
            "{path} lacks inlined functions and types, since {} was not found or is from another \
             build; put its .dwo files, or a .dwp of them, beside it",
            dwo.display()
        ))
    };
    let opened = input.machine.mappings().filter(|mapping| mapping.binary().was_searched());
    let files = FxHashMap::from_iter(opened.map(|it| ((it.file(), it.path.as_os_str()), it)));
    files.into_values().filter_map(describe).collect()
}

/// Says which binaries lacked the names or the lines that the result asked of them. Those with the
/// most unnamed functions in it come first.
fn missing_debug_files(input: &Input<'_>) -> Option<String> {
    let describe = |mapping: &Mapping| {
        let image = mapping.image().ok()?;
        let id = image.build_id().map(|id| format!(" (build ID {id})")).unwrap_or_default();
        Some((Reverse(image.unnamed_in_use()), format!("{}{id}", mapping.path.display())))
    };
    let lacking = input.machine.mappings().filter(|mapping| mapping.missed_debug_file());
    let files = FxHashMap::from_iter(lacking.map(|it| ((it.file(), it.path.as_os_str()), it)));
    let ranked = BTreeSet::from_iter(files.into_values().filter_map(describe));
    let mut names = Vec::from_iter(ranked.into_iter().map(|(_, name)| name));
    if names.len() > SHOWN {
        let more = names.split_off(SHOWN).len();
        names.push(format!("and {more} more"));
    }
    (!names.is_empty()).then(|| {
        format!(
            "debug files would give names and lines to {}; install their debug packages (under \
             --symfs, if you use it), or set DEBUGINFOD_URLS",
            names.join(", ")
        )
    })
}
