//! Tells the pages that hold a binary's variables from heap and stack, which are most.

use std::ops::Range;

use hwtrace_capture::PAGE;
use hwtrace_plugin_api::ContextId;
use hwtrace_program::machine::{Machine, Mapping};

/// Remembers the last gap between binaries that it met. A heap is one such gap, however many pages
/// and mappings it has.
#[derive(Clone, Default)]
pub(super) struct VariablePages {
    context: ContextId,
    gap: Range<u64>,
}

impl VariablePages {
    pub fn has(&mut self, machine: &Machine, context: ContextId, page: u64) -> bool {
        let last = page + (PAGE - 1);
        if self.is_in_gap(context, page, last) {
            return false;
        }
        if machine.has_variables(context, page..=last) {
            return true;
        }
        (self.context, self.gap) = (context, 0..u64::MAX);
        for taken in machine.binaries_around(context, page).flat_map(addresses) {
            match taken.start > page {
                true => self.gap.end = self.gap.end.min(taken.start),
                false => self.gap.start = self.gap.start.max(taken.end),
            }
        }
        false
    }

    /// Whether it is certain that no page from `first` to `last` has any.
    pub fn has_none(
        &mut self,
        machine: &Machine,
        context: ContextId,
        first: u64,
        last: u64,
    ) -> bool {
        !self.has(machine, context, first) && self.is_in_gap(context, first, last)
    }

    fn is_in_gap(&self, context: ContextId, first: u64, last: u64) -> bool {
        context == self.context && self.gap.contains(&first) && self.gap.contains(&last)
    }
}

/// The addresses of a mapping, and of all the segments of its binary.
fn addresses(mapping: &Mapping) -> impl Iterator<Item = Range<u64>> {
    let loaded = mapping.image().ok().zip(mapping.bias()).into_iter().flat_map(|(image, bias)| {
        image.segments().iter().map(move |segment| {
            let start = segment.address.wrapping_add(bias);
            start..start.saturating_add(segment.memory_size)
        })
    });
    loaded.chain(std::iter::once(mapping.start..mapping.end))
}
