//! The formats that show what changed between two runs.

use std::io::{self, Write};

use hwtrace_analysis::diff::StackDiff;
use hwtrace_analysis::report::CallProfile;
use hwtrace_analysis::stacks::{Detail, HEAVY_PARTS};
use hwtrace_analysis::{Glossary, Summary};
use hwtrace_capture::text::grouped;
use hwtrace_engine::{Health, Tuning, Value};

use crate::html::{self, ChangedProfile};
use crate::profile::folded;
use crate::summary::SummaryFormat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiffFormat {
    Summary(SummaryFormat),
    /// One web page with the table, and with the flame graph if both runs have stacks.
    Html,
    /// The new run's flame graph, red where a function's own weight grew and blue where it shrank.
    FlameGraph,
    /// One line for each call stack, with its old and its new weight.
    Folded,
}

/// The table of differences, and what a page shows with it.
pub struct Differences {
    pub summary: Summary,
    pub glossary: Glossary,
    /// The stacks of the old run and of the new.
    pub profiles: Option<(CallProfile, CallProfile)>,
}

impl DiffFormat {
    /// Whether it shows stacks and no table.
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
        Differences { mut summary, glossary, profiles }: Differences,
        health: &Health,
        title: &str,
        tuning: &Tuning,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let Self::Summary(format) = self else {
            let changed = profiles.as_ref().map(|profiles| self.changed(profiles));
            return html::write_diff(&summary, &glossary, changed.as_ref(), health, title, out);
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

    /// `profiles` are the old run's and the new run's.
    pub fn write_stacks(
        self,
        profiles: &(CallProfile, CallProfile),
        health: &Health,
        title: &str,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let changed = self.changed(profiles);
        if self == Self::FlameGraph {
            return html::write_diff_flame_graph(&changed, health, title, out);
        }
        let lines = changed.stacks.iter().map(|stack| {
            let [old, new] = stack.own;
            (stack.depth, stack.name, (stack.own != [0, 0]).then(|| format!("{old} {new}")))
        });
        folded::write_lines(lines, out)
    }

    fn changed(self, (old, new): &(CallProfile, CallProfile)) -> ChangedProfile<'_> {
        let least = old.tree.total().max(new.tree.total()) / self.parts();
        ChangedProfile { old, new, stacks: StackDiff::new(&old.tree, &new.tree).stacks(least) }
    }
}
