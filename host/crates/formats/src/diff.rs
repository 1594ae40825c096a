//! The formats that show what changed between two runs.

use std::io::{self, Write};

use hwtrace_analysis::Summary;
use hwtrace_analysis::diff::StackDiff;
use hwtrace_analysis::stacks::{Detail, HEAVY_PARTS, Weight};
use hwtrace_capture::text::grouped;
use hwtrace_engine::{Health, Tuning, Value};

use crate::html;
use crate::profile::flame;
use crate::summary::SummaryFormat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiffFormat {
    Summary(SummaryFormat),
    /// One web page with the table.
    Html,
    /// The new run's flame graph, red where a function's own weight grew and blue where it shrank.
    FlameGraph,
    /// One line for each call stack, with its old and its new weight.
    Folded,
}

impl DiffFormat {
    pub fn shows_stacks(self) -> bool {
        matches!(self, Self::FlameGraph | Self::Folded)
    }

    /// A stack below one part in this many is counted in its caller, so that the file stays small.
    fn parts(self) -> u64 {
        if self == Self::Folded { 100_000 } else { HEAVY_PARTS }
    }

    /// What each run's call tree must have. It is finer than what is shown, so that a stack near
    /// the limit does not seem to be new merely because one tree has left it out.
    pub fn detail(self) -> Detail {
        Detail::OnePartIn(100 * self.parts())
    }

    /// Writes the table of differences. Text leaves out the rows that did not change.
    pub fn write_rows(
        self,
        mut summary: Summary,
        health: &Health,
        title: &str,
        tuning: &Tuning,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let Self::Summary(format) = self else {
            return html::write_summary(&summary, health, title, out);
        };
        if let (SummaryFormat::Text, [section]) = (format, &mut summary.sections[..]) {
            let (keys, all) = (section.keys.len(), section.rows.len());
            section.rows.retain(|row: &Vec<Value>| row[keys] != row[keys + 1]);
            let same = all - section.rows.len();
            let note =
                format!("{} of {} rows did not change", grouped(same as u64), grouped(all as u64));
            summary.notes.extend((same > 0).then_some(note));
        }
        format.write(&summary, health, tuning, out)
    }

    pub fn write_stacks(
        self,
        diff: &StackDiff<'_>,
        weight: Weight,
        title: &str,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let [old, new] = diff.totals();
        let stacks = diff.stacks(old.max(new) / self.parts());
        let lines = stacks.iter().map(|stack| {
            let [old, new] = stack.own;
            (stack.depth, stack.name, (stack.own != [0, 0]).then(|| format!("{old} {new}")))
        });
        if self == Self::Folded {
            return flame::write_lines(lines, out);
        }
        let mut folded = Vec::new();
        flame::write_lines(lines, &mut folded)?;
        flame::draw(&folded, weight, title, out)
    }
}
