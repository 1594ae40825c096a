//! A row's call graph, drawn as `perf report -g` draws it.

use std::io::{self, Write};

use hwtrace_analysis::GraphFrame;
use hwtrace_capture::text::printable;
use hwtrace_engine::Value;

const MARGIN: &str = "            ";

/// Percentages are of the `whole`.
pub(super) fn write_graph(
    frames: &[GraphFrame],
    whole: u64,
    out: &mut dyn Write,
) -> io::Result<()> {
    // By depth, whether a frame with the same parent comes later.
    let (mut follows, mut has_next) = (Vec::new(), vec![false; frames.len()]);
    for (frame, has_next) in frames.iter().zip(&mut has_next).rev() {
        follows.resize(frame.depth + 1, false);
        *has_next = std::mem::replace(&mut follows[frame.depth], true);
    }
    // What starts a line, and how much of that there is for each depth.
    let (mut margin, mut widths) = (MARGIN.to_owned(), vec![MARGIN.len()]);
    for (index, (frame, has_next)) in frames.iter().zip(has_next).enumerate() {
        widths.truncate(frame.depth + 1);
        margin.truncate(widths[frame.depth]);
        let name = printable(&frame.symbol);
        let has_all = |above: &GraphFrame| {
            above.depth < frame.depth && above.instructions == frame.instructions
        };
        if index == 0 && !has_next {
            writeln!(out, "{margin}|\n{margin}---{name}")?;
            margin += "   ";
        } else if frames[..index].last().is_some_and(has_all) {
            writeln!(out, "{margin}{name}")?;
        } else {
            let share = Value::percent(frame.instructions as f64 / whole.max(1) as f64);
            let (line, branch) = (if has_next { '|' } else { ' ' }, format!("--{share}%--"));
            writeln!(out, "{margin}|\n{margin}{line}{branch}{name}")?;
            margin.extend([line].into_iter().chain(std::iter::repeat_n(' ', branch.len())));
        }
        widths.push(margin.len());
    }
    if frames.is_empty() { Ok(()) } else { writeln!(out) }
}
