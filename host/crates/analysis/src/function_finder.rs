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
    /// The start of the symbol at `address`, if there is one, and the address up to which that holds.
    pub fn at(&mut self, mapping: &Mapping, address: u64) -> (Option<u64>, u64) {
        if self.mapping != mapping.id || !self.addresses.contains(&address) {
            let symbol = mapping.symbol(address);
            let next =
                mapping.distance_to_next_symbol(address).map(|it| address.saturating_add(it));
            let end = next.into_iter().chain(symbol.map(|it| it.end)).min().unwrap_or(u64::MAX);
            *self = Self {
                mapping: mapping.id,
                addresses: address..end,
                start: symbol.map(|it| it.start),
            };
        }
        (self.start, self.addresses.end)
    }
}
