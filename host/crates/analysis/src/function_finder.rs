//! Finds the function at an address, and how far it reaches.

use std::ops::Range;

use hwtrace_program::machine::Mapping;

/// Code mostly runs on, so this keeps its last answer.
#[derive(Clone, Default)]
pub struct FunctionFinder {
    mapping: u32,
    addresses: Range<u64>,
    start: Option<u64>,
}

impl FunctionFinder {
    /// The start of the symbol at `address`, if there is one, and some addresses around it for which
    /// that holds too.
    pub fn at(&mut self, mapping: &Mapping, address: u64) -> (Option<u64>, Range<u64>) {
        if self.mapping != mapping.id || !self.addresses.contains(&address) {
            let symbol = mapping.symbol(address);
            let next = |from: u64| {
                mapping.distance_to_next_symbol(from).map_or(u64::MAX, |it| from.saturating_add(it))
            };
            // Another symbol may lie inside this one, so its start is not always of use.
            let whole = symbol.map(|it| it.start..next(it.start)).filter(|it| address < it.end);
            let Range { start, end } = whole.unwrap_or_else(|| address..next(address));
            let addresses = start..symbol.map_or(end, |it| it.end.min(end));
            *self = Self { mapping: mapping.id, addresses, start: symbol.map(|it| it.start) };
        }
        (self.start, self.addresses.clone())
    }
}
