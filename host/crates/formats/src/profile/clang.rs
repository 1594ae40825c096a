//! A [`SourceProfile`] as LLVM's sample profile in text, which clang and rustc read.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt;
use std::io::{self, Write};

use hwtrace_analysis::source_profile::{ProfileNode, SourceProfile};
use hwtrace_capture::text::printable;
use hwtrace_program::code::SourceOffset;

/// Each function, with its inlined calls indented below it.
pub(super) fn write(profile: &SourceProfile, out: &mut dyn Write) -> io::Result<()> {
    // A checksum comes after its function's inlined calls.
    let mut open: Vec<&ProfileNode> = Vec::new();
    for entry in profile.walk().map(Some).chain([None]) {
        while open.len() > entry.map_or(0, |(depth, _)| depth) {
            let indent = open.len();
            open.pop().map_or(Ok(()), |node| write_checksum(node, indent, out))?;
        }
        let Some((depth, node)) = entry else { break };
        let (name, total) = (name(&node.name), node.total);
        match depth {
            0 => writeln!(out, "{name}:{total}:{}", node.head),
            _ => writeln!(out, "{}{}: {name}:{total}", " ".repeat(depth), OffsetText(node.site)),
        }?;
        write_lines(node, depth + 1, out)?;
        open.push(node);
    }
    Ok(())
}

/// Each function once for each of its contexts.
pub(super) fn write_contexts(profile: &SourceProfile, out: &mut dyn Write) -> io::Result<()> {
    for_each_context(profile, |context, node| {
        if node.lines.is_empty() {
            return Ok(());
        }
        writeln!(out, "[{context}]:{}:{}", node.total, node.head)?;
        write_lines(node, 1, out)?;
        write_checksum(node, 1, out)
    })
}

/// Visits each node with its context, such as `main:2 @ parse:7.1 @ next`.
pub(super) fn for_each_context(
    profile: &SourceProfile,
    mut visit: impl FnMut(&str, &ProfileNode) -> io::Result<()>,
) -> io::Result<()> {
    let (mut context, mut ends) = (String::new(), Vec::new());
    profile.walk().try_for_each(|(depth, node)| {
        ends.truncate(depth);
        context.truncate(ends.last().copied().unwrap_or(0));
        if depth > 0 {
            context += &format!(":{} @ ", OffsetText(node.site));
        }
        // A colon ends a name here.
        context += &name(&node.name).replace(':', "_");
        ends.push(context.len());
        visit(&context, node)
    })
}

fn write_lines(node: &ProfileNode, indent: usize, out: &mut dyn Write) -> io::Result<()> {
    let indent = " ".repeat(indent);
    for (&offset, line) in &node.lines {
        write!(out, "{indent}{}: {}", OffsetText(offset), line.count)?;
        let mut targets = Vec::from_iter(&line.targets);
        targets.sort_by_key(|&(_, count)| Reverse(count));
        targets.iter().try_for_each(|(target, count)| write!(out, " {}:{count}", name(target)))?;
        writeln!(out)?;
    }
    Ok(())
}

fn write_checksum(node: &ProfileNode, indent: usize, out: &mut dyn Write) -> io::Result<()> {
    node.checksum.map_or(Ok(()), |sum| writeln!(out, "{}!CFGChecksum: {sum}", " ".repeat(indent)))
}

/// LLVM tells a line's kind by how it starts, and has no way to quote a name. One that it would
/// misread is no linkage name, so nothing is lost by changing it.
fn name(name: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphabetic() || "_.$".contains(c) || !c.is_ascii();
    if name.starts_with(is_plain) && !name.contains(" @ ") {
        printable(name)
    } else {
        format!("_{}", printable(name).replace('@', "_")).into()
    }
}

struct OffsetText(SourceOffset);

impl fmt::Display for OffsetText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            SourceOffset { line, discriminator: 0 } => write!(f, "{line}"),
            SourceOffset { line, discriminator } => write!(f, "{line}.{discriminator}"),
        }
    }
}
