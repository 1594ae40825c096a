//! Explains why a function that the user named is not in a result.

use std::collections::BTreeSet;

use hwtrace_capture::text::near_names;
use hwtrace_capture::{Error, MapKind};
use hwtrace_engine::Input;
use hwtrace_engine::select::SymbolPattern;
use hwtrace_program::code::{DebugInfo, Image, SymbolKind, source_name};
use hwtrace_program::machine::{Machine, Mapping};
use rustc_hash::FxHashSet;

const SUGGESTIONS: usize = 3;

/// The error for a function of which the trace has no call.
pub(crate) fn never_called(input: &Input<'_>, function: &SymbolPattern) -> Error {
    lacks_call(input, function, why_not_traced(&input.machine, function))
}

/// As [`never_called`], for `--graph-function`, which does not see inlined calls.
pub(crate) fn never_a_frame(input: &Input<'_>, function: &SymbolPattern) -> Error {
    let why = why_not_among(opened_images(&input.machine).into_iter(), function);
    let advice = " If it was inlined, find a call of it with `calls --inline`, and use --call.";
    lacks_call(input, function, why.map(|why| why + advice))
}

fn lacks_call(input: &Input<'_>, function: &SymbolPattern, why: Option<String>) -> Error {
    let (path, name) = (input.capture.path.display(), &function.text);
    let filters = if input.selection.filters_anything() { " that passes the filters" } else { "" };
    let why = why.map(|why| format!("; {why}")).unwrap_or_default();
    Error::Empty(format!("{path} has no call of `{name}`{filters}{why}"))
}

/// The code whose binaries the decode has looked for. A mistyped name is no reason to search for
/// others, which can mean downloading them.
pub(crate) fn opened_code(machine: &Machine) -> impl Iterator<Item = &Mapping> {
    machine.mappings().filter(|it| it.kind == MapKind::Code && it.binary().was_searched())
}

fn opened_images(machine: &Machine) -> Vec<&Image> {
    let mut files = FxHashSet::default();
    let distinct = opened_code(machine).filter(|it| files.insert(it.file()));
    distinct.filter_map(|it| it.image().ok()).collect()
}

/// As [`why_not_among`], for the binaries that the decode has opened.
pub fn why_not_traced(machine: &Machine, function: &SymbolPattern) -> Option<String> {
    let (images, is_inline) =
        (opened_images(machine), opened_code(machine).any(|it| it.shows_inlined));
    let why = why_not_among(images.iter().copied(), function)?;
    let infos = images.iter().filter(|_| is_inline).filter_map(|image| image.debug_info());
    if infos.flat_map(DebugInfo::inlined_so_far).any(|call| function.matches(call.name())) {
        return Some(format!(
            "`{}` is inlined, and may have no instructions of its own; `report --children` counts \
             those of the functions that it calls.",
            function.text
        ));
    }
    Some(if is_inline { why } else { why + " If it was inlined, add --inline." })
}

/// Says what may have been meant, unless none of `images` has symbols, or one has the function and
/// the compiler made no copy of it.
pub fn why_not_among<'i>(
    images: impl Iterator<Item = &'i Image>,
    function: &SymbolPattern,
) -> Option<String> {
    let symbols = images.flat_map(|it| it.symbols().chain(it.unnamed_function(&function.text)));
    let symbols = symbols.filter(|it| it.kind != SymbolKind::Object);
    let names = BTreeSet::from_iter(symbols.map(|symbol| symbol.name));
    let text = function.text.as_str();
    if names.is_empty() || names.iter().any(|name| function.matches(name)) {
        return copy_among(names.into_iter().filter(|name| !function.matches(name)), text);
    }
    if names.iter().any(|name| name.strip_prefix(text).is_some_and(|rest| rest.starts_with(','))) {
        return Some(format!("a comma ends the name `{text}` in a list; write `?` in its place."));
    }
    let is_same = |name: &&str| source_name(name).rsplit("::").next() == Some(text);
    let mut near = Vec::from_iter(names.iter().copied().filter(is_same));
    if near.is_empty() {
        near = near_names(text, names);
    }
    let near = Vec::from_iter(near.iter().take(SUGGESTIONS).map(|name| format!("`{name}`")));
    Some(match near.is_empty() {
        true => format!("no symbol is called `{text}`."),
        false => format!("no symbol is called `{text}`; did you mean {}?", near.join(" or ")),
    })
}

/// Points to a clone such as `scan.part.0`, which may run in place of `function`.
pub(crate) fn copy_among<'n>(
    names: impl IntoIterator<Item = &'n str>,
    function: &str,
) -> Option<String> {
    let copy = names.into_iter().find(|name| source_name(name) == function)?;
    Some(format!("the compiler made a copy of `{function}`; did you mean `{copy}`?"))
}
