//! A cache of a number for each address, where whole blocks of addresses mostly share one.

use hwtrace_plugin_api::ContextId;

use super::pairs::{Pair, PairCache};
use crate::collections::indices_of;

/// The answer for a block whose addresses must be looked up one by one.
pub(super) const MIXED: u32 = u32::MAX;
/// For fewer addresses than this, looking them up together costs more than it saves.
const MIN_RUN: usize = 4;

/// What an [`AddressCache`] asks about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Site<const BLOCK_BYTES: u64>(Pair);

impl<const BLOCK_BYTES: u64> Site<BLOCK_BYTES> {
    #[inline]
    fn of_address(context: ContextId, address: Option<u64>) -> Self {
        Self(Pair::new(2 * context.0, address.unwrap_or(0), address.is_some()))
    }

    /// Blocks are numbered four apart, as instructions are, since a [`PairCache`] keeps those together.
    #[inline]
    fn of_block(context: ContextId, address: u64) -> Self {
        Self(Pair::new(2 * context.0 + 1, address / BLOCK_BYTES * 4, true))
    }

    pub fn context(self) -> ContextId {
        ContextId(self.0.outer() / 2)
    }

    /// Whether it is an aligned block, and not a single address.
    pub fn is_block(self) -> bool {
        self.0.outer() % 2 == 1
    }

    /// Its first address, if it has one.
    pub fn address(self) -> Option<u64> {
        self.0.cell().map(|it| if self.is_block() { it / 4 * BLOCK_BYTES } else { it })
    }
}

/// Asking about blocks in place of addresses takes far fewer lookups, and a far smaller cache.
/// Each method calls `find` for the sites that the cache does not have.
#[derive(Clone, Default)]
pub(super) struct AddressCache<const BLOCK_BYTES: u64>(PairCache);

impl<const BLOCK_BYTES: u64> AddressCache<BLOCK_BYTES> {
    /// The number of one address. It asks about no block.
    #[inline]
    pub fn get(
        &mut self,
        context: ContextId,
        address: Option<u64>,
        find: impl FnOnce(Site<BLOCK_BYTES>) -> u32,
    ) -> u64 {
        let site = Site::of_address(context, address);
        self.0.get_or(site.0, || find(site)).into()
    }

    /// Appends the number of each of `addresses`. It asks about no block.
    #[inline]
    pub fn extend(
        &mut self,
        numbers: &mut Vec<u64>,
        context: ContextId,
        addresses: &[u64],
        mut find: impl FnMut(Site<BLOCK_BYTES>) -> u32,
    ) {
        let pair = |address| Site::<BLOCK_BYTES>::of_address(context, Some(address)).0;
        self.0.extend(numbers, addresses, pair, |pair| find(Site(pair)));
    }

    /// As [`extend`](Self::extend), but it asks about an address only if its block is [`MIXED`].
    #[inline]
    pub fn extend_by_block(
        &mut self,
        numbers: &mut Vec<u64>,
        context: ContextId,
        addresses: &[u64],
        mut find: impl FnMut(Site<BLOCK_BYTES>) -> u32,
    ) {
        let (start, block) = (numbers.len(), |at| Site::<BLOCK_BYTES>::of_block(context, at).0);
        self.0.extend(numbers, addresses, block, |pair| find(Site(pair)));
        let numbers = &mut numbers[start..];
        if addresses.len() < MIN_RUN {
            for (number, &at) in
                numbers.iter_mut().zip(addresses).filter(|it| *it.0 == MIXED.into())
            {
                *number = self.get(context, Some(at), &mut find);
            }
            return;
        }
        let rows = indices_of(numbers.iter().map(|&number| number == MIXED.into()));
        let (mixed, mut found) =
            (Vec::from_iter(rows.iter().map(|&row| addresses[row as usize])), Vec::new());
        self.extend(&mut found, context, &mixed, find);
        rows.into_iter().zip(found).for_each(|(row, number)| numbers[row as usize] = number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_addresses_of_mixed_blocks_are_asked_about() {
        let addresses = [0x10, 0x48, 0x3f, 0x41, 0x80, 0x48, u64::MAX];
        for run in [1, addresses.len()] {
            let (mut cache, mut numbers, mut asked) =
                (AddressCache::<64>::default(), vec![], vec![]);
            for addresses in addresses.chunks(run) {
                cache.extend_by_block(&mut numbers, ContextId(5), addresses, |site| {
                    assert_eq!(site.context(), ContextId(5));
                    let address = site.address().unwrap();
                    asked.extend((!site.is_block()).then_some(address));
                    if address == 0x40 { MIXED } else { address as u8 as u32 }
                });
            }
            assert_eq!(
                (numbers, asked),
                (vec![0, 0x48, 0, 0x41, 0x80, 0x48, 0xc0], vec![0x48, 0x41])
            );
        }
    }
}
