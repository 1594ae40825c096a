//! The functions that the compiler inlined at an address.

use std::fmt;
use std::ops::Range;

use hwtrace_capture::text::UNKNOWN;

use super::info::DebugInfo;
use super::scopes::ScopeEntry;
use super::units::DebugEntry;
use crate::code::elf::demangle::demangle;

/// One place at which a function was inlined.
#[derive(Clone, Copy)]
pub struct InlinedCall<'a> {
    info: &'a DebugInfo,
    unit: usize,
    scope: usize,
}

impl DebugInfo {
    /// The innermost inlined call at `address`, and for how many bytes from there that is sure to hold.
    pub fn inlined_at(&self, address: u64) -> (Option<InlinedCall<'_>>, u64) {
        let in_unit = |unit| {
            let table = self.scopes(unit);
            let call = InlinedCall::new(self, unit, table.at(address)?);
            Some((call, table.next_change(address) - address))
        };
        self.units_at(address).find_map(in_unit).unwrap_or((None, 0))
    }

    /// The inlined calls in the units that have been asked about.
    pub fn inlined_so_far(&self) -> impl Iterator<Item = InlinedCall<'_>> {
        self.scopes_so_far().flat_map(move |(unit, table)| {
            (0..table.scopes.len()).filter_map(move |scope| InlinedCall::new(self, unit, scope))
        })
    }
}

impl<'a> InlinedCall<'a> {
    /// `None` if the scope is a function of its own.
    fn new(info: &'a DebugInfo, unit: usize, scope: usize) -> Option<Self> {
        info.scopes(unit).scopes[scope].parent.map(|_| Self { info, unit, scope })
    }

    /// Tells it from all the other inlined calls in its binary.
    pub fn id(self) -> (usize, usize) {
        (self.unit, self.scope)
    }

    /// The function that was inlined, demangled like a symbol's name.
    pub fn name(self) -> &'a str {
        &self.name_and_entry().0
    }

    /// The link address of the instruction that it starts with.
    pub fn entry(self) -> u64 {
        self.name_and_entry().1
    }

    /// The inlined call that it is part of, if there is one.
    pub fn caller(self) -> Option<Self> {
        Self::new(self.info, self.unit, self.scope().parent?)
    }

    fn scope(self) -> &'a ScopeEntry {
        &self.info.scopes(self.unit).scopes[self.scope]
    }

    fn name_and_entry(self) -> &'a (Box<str>, u64) {
        let scope = self.scope();
        let read = || {
            self.info.units.with(|units| {
                let origins = Vec::from_iter(units.origins(units.get(self.unit)?, scope.offset));
                let entry = entry_address(origins.first()?, &scope.ranges)?;
                let name = self.info.declarations().function_name(units, &origins)?;
                Some((demangle(&name).into(), entry))
            })
        };
        scope
            .name_and_entry
            .get_or_init(|| read().unwrap_or((UNKNOWN.into(), scope.ranges[0].start)))
    }
}

impl fmt::Debug for InlinedCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InlinedCall").field(&self.name()).finish()
    }
}

/// Where a function with these `ranges` starts. GCC can state an address that is in none of them.
pub(super) fn entry_address(function: &DebugEntry<'_, '_>, ranges: &[Range<u64>]) -> Option<u64> {
    let stated = function.value(gimli::DW_AT_entry_pc);
    let stated = stated.and_then(|it| function.unit.attr_address(it).ok()?);
    let stated = stated.filter(|address| ranges.iter().any(|range| range.contains(address)));
    stated.or(ranges.first().map(|range| range.start))
}
