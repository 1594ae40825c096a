//! A [`CallTree`] as folded stacks.

use std::fmt::Display;
use std::io::{self, Write};

use hwtrace_analysis::stacks::CallTree;
use hwtrace_capture::text::printable;

/// One line for each stack: `thread;outermost;...;innermost weight`.
pub(super) fn write_folded(tree: &CallTree, out: &mut dyn Write) -> io::Result<()> {
    let nodes = tree.nodes.iter();
    write_lines(nodes.map(|it| (it.depth, &*it.name, (it.own > 0).then_some(it.own))), out)
}

/// Takes each frame's depth and name, with its weight if a stack ends there.
pub(crate) fn write_lines<'n>(
    frames: impl Iterator<Item = (usize, &'n str, Option<impl Display>)>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (mut line, mut starts) = (String::new(), Vec::new());
    for (depth, name, weight) in frames {
        line.truncate(starts.get(depth).copied().unwrap_or(line.len()));
        starts.truncate(depth);
        starts.push(line.len());
        line.extend((depth > 0).then_some(';'));
        line.push_str(&frame_name(name));
        if let Some(weight) = weight {
            writeln!(out, "{line} {weight}")?;
        }
    }
    Ok(())
}

/// `name` with nothing that a reader of folded stacks, or of the XML that is made of them, would take for syntax.
fn frame_name(name: &str) -> String {
    let mut name = printable(name.trim()).replace(';', ":").replace(['\u{fffe}', '\u{ffff}'], "?");
    let is_number = |word: &str| word.chars().all(|c| c.is_ascii_digit() || c == '.');
    // A reader would take a final number for the count, and a leading `#` for a comment.
    if let Some(space) = name.rfind(' ').filter(|&space| is_number(&name[space + 1..])) {
        name.replace_range(space..=space, "_");
    }
    if name.is_empty() || name.starts_with('#') {
        name.insert(0, '_');
    }
    name
}
