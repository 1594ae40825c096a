//! `/proc/modules`: which modules a kernel has loaded, and where.

use std::ops::Range;
use std::path::Path;

use hwtrace_plugin_api::text_lines;

use crate::code::CodePaths;

/// Each module's name, in brackets as perf writes it, and its addresses. Sorted by address.
#[derive(Default)]
pub(crate) struct ModuleList(Vec<(String, Range<u64>)>);

impl ModuleList {
    /// Empty if the file cannot be read, or hides the addresses.
    pub fn read(paths: &CodePaths, path: &Path) -> Self {
        let Ok(text) = paths.read(path) else { return Self::default() };
        let mut modules = Vec::from_iter(text_lines(&text).filter_map(|line| module(&line.text())));
        modules.sort_by_key(|(_, addresses)| addresses.start);
        // The size includes a module's data, which since Linux 6.4 is elsewhere. So a module is
        // taken to end no later than where the next one starts.
        let mut next = u64::MAX;
        for (_, addresses) in modules.iter_mut().rev() {
            (addresses.end, next) = (addresses.end.min(next), addresses.start);
        }
        Self(modules)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, name: &str, start: u64) -> bool {
        let index = self.0.binary_search_by_key(&start, |(_, addresses)| addresses.start);
        index.is_ok_and(|index| self.0[index].0 == name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(String, Range<u64>)> {
        self.0.iter()
    }

    /// The list in the form that [`Self::read`] takes.
    pub(crate) fn to_text(&self) -> String {
        let line = |(name, Range { start, end }): &(String, Range<u64>)| {
            format!("{} {} 0 - Live {start:#x}\n", name.trim_matches(['[', ']']), end - start)
        };
        self.iter().map(line).collect()
    }
}

/// Parses a line of the form `NAME SIZE USERS DEPENDANTS STATE ADDRESS`.
fn module(line: &str) -> Option<(String, Range<u64>)> {
    let mut fields = line.split_whitespace();
    let (name, size) = (fields.next()?, fields.next()?.parse().ok()?);
    let start = u64::from_str_radix(fields.nth(3)?.strip_prefix("0x")?, 16).ok()?;
    (start != 0).then(|| (format!("[{name}]"), start..start.saturating_add(size)))
}
