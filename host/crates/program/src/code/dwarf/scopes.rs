//! The copies of functions in one unit, on their own or inlined.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::sync::OnceLock;

use gimli::UnitOffset;

use super::units::{DebugEntry, DwarfUnit};

/// Tells one copy of a function from all the others in its binary.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScopeId {
    pub(super) unit: usize,
    pub(super) index: usize,
}

pub(super) struct ScopeEntry {
    pub offset: UnitOffset,
    /// Never empty.
    pub ranges: Vec<Range<u64>>,
    /// The index of the scope that it is inlined into.
    pub parent: Option<usize>,
    /// These are read only for the inlined calls that ran.
    pub name_and_entry: OnceLock<(Box<str>, u64)>,
}

#[derive(Default)]
pub(super) struct ScopeTable {
    pub scopes: Vec<ScopeEntry>,
    /// The innermost scope from each address on.
    innermost: BTreeMap<u64, Option<usize>>,
}

impl ScopeTable {
    /// Leaves out the code that starts below `lowest`. A damaged unit is read as far as the damage.
    pub fn read(unit: Option<DwarfUnit<'_, '_>>, lowest: u64) -> Self {
        let mut table = Self::default();
        unit.and_then(|unit| table.add_all(unit, lowest).ok());
        table
    }

    /// The index of the innermost scope at `address`.
    pub fn at(&self, address: u64) -> Option<usize> {
        *self.innermost.range(..=address).next_back()?.1
    }

    /// The innermost scope at `address`, and then each that the one before is inlined into.
    pub fn outwards_from(&self, address: u64) -> impl Iterator<Item = usize> {
        std::iter::successors(self.at(address), |&index| self.scopes[index].parent)
    }

    /// The next address at which the innermost scope may be another.
    pub fn next_change(&self, address: u64) -> u64 {
        self.innermost.range((Excluded(address), Unbounded)).next().map_or(u64::MAX, |it| *it.0)
    }

    fn add_all(&mut self, unit: DwarfUnit<'_, '_>, lowest: u64) -> gimli::Result<()> {
        // Each function that the entry is inside, with its depth. One without code has no scope.
        let mut enclosing: Vec<(isize, Option<usize>)> = Vec::new();
        // Most entries are types and variables, and the raw reader can skip their attributes.
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            while enclosing.pop_if(|(outer, _)| *outer >= depth).is_some() {}
            let parent = match (abbreviation.tag(), enclosing.last()) {
                (gimli::DW_TAG_subprogram, _) => None,
                (gimli::DW_TAG_inlined_subroutine, Some(&(_, Some(parent)))) => Some(parent),
                _ => continue,
            };
            let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
            let has_code = names.any(|it| matches!(it, gimli::DW_AT_low_pc | gimli::DW_AT_ranges));
            let entry = has_code.then(|| DebugEntry::at(unit, offset)).flatten();
            let ranges = entry.map(|entry| entry.ranges(lowest)).filter(|it| !it.is_empty());
            let name_and_entry = OnceLock::new();
            let scope = ranges.map(|ranges| ScopeEntry { offset, ranges, parent, name_and_entry });
            enclosing.push((depth, scope.map(|scope| self.add(scope))));
        }
        Ok(())
    }

    /// Adds a scope, which becomes the innermost one at all of its addresses.
    fn add(&mut self, scope: ScopeEntry) -> usize {
        let index = self.scopes.len();
        for range in &scope.ranges {
            let after = self.at(range.end);
            self.innermost.extract_if(range.clone(), |_, _| true).for_each(drop);
            self.innermost.extend([(range.start, Some(index)), (range.end, after)]);
        }
        self.scopes.push(scope);
        index
    }
}
