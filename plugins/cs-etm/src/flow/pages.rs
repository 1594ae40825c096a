//! Finds the block that starts at an address, as an MMU finds a page.
//!
//! Each page of code has a table with an entry for each word, which all threads and processes
//! share. A thread keeps a small cache that leads from its run-time addresses to those tables.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use hwtrace_plugin_api::Region;

use super::link::Link;
use super::pc::Pc;

const PAGE_BITS: u32 = 12;
const WORDS: usize = 1 << (PAGE_BITS - 2);
/// The bits of a [`Pc`] that pick a word in its page. The two below them give the instruction set,
/// and the half of the word for T32. Each value of those has a page table of its own.
const WORD_MASK: u64 = (WORDS as u64 - 1) << 2;
/// Enough for 16 MiB of code.
const CACHED_PAGES: usize = 1 << 12;

/// The [`Link`] of the block that starts at each word of a page.
pub struct PageTable([AtomicU32; WORDS]);

impl PageTable {
    #[inline(always)]
    fn entry(&self, pc: Pc) -> &AtomicU32 {
        &self.0[(pc.0 & WORD_MASK) as usize / 4]
    }

    #[inline(always)]
    pub fn get(&self, pc: Pc) -> Link {
        Link(self.entry(pc).load(Ordering::Relaxed))
    }

    pub fn set(&self, pc: Pc, link: Link) {
        self.entry(pc).store(link.0, Ordering::Release);
    }
}

type PageDirectory = Box<[OnceLock<Arc<PageTable>>]>;

/// The page tables of one region, by the low two bits of a [`Pc`] and then by page.
#[derive(Default)]
pub struct RegionIndex([OnceLock<PageDirectory>; 4]);

impl RegionIndex {
    /// The table for `pc`, which is in the code of `region`.
    pub fn page(&self, region: &Region<'_>, pc: Pc) -> &Arc<PageTable> {
        let page = |address: u64| ((address >> PAGE_BITS) - (region.start >> PAGE_BITS)) as usize;
        let directory = self.0[pc.0 as usize % 4]
            .get_or_init(|| (0..=page(region.last)).map(|_| OnceLock::new()).collect());
        directory[page(pc.address())]
            .get_or_init(|| Arc::new(PageTable([const { AtomicU32::new(Link::NONE.0) }; WORDS])))
    }
}

struct CachedPage {
    page: u64,
    space: u32,
    table: Arc<PageTable>,
}

/// A direct-mapped cache of page tables, by address space and run-time address.
pub struct PageCache(Box<[Option<CachedPage>; CACHED_PAGES]>);

impl PageCache {
    pub fn new() -> Self {
        Self(Box::new([const { None }; CACHED_PAGES]))
    }

    /// The block at `pc`; [`Link::NONE`] if it has not been read, or its page is not cached.
    #[inline(always)]
    pub fn get(&self, pc: Pc, space: u32) -> Link {
        match &self.0[place(pc, space)] {
            Some(cached) if cached.page == pc.0 & !WORD_MASK && cached.space == space => {
                cached.table.get(pc)
            }
            _ => Link::NONE,
        }
    }

    pub fn insert(&mut self, pc: Pc, space: u32, table: &Arc<PageTable>) {
        let (slot, page) = (&mut self.0[place(pc, space)], pc.0 & !WORD_MASK);
        match slot.as_mut().filter(|cached| Arc::ptr_eq(&cached.table, table)) {
            // Other threads read the table, so a needless write to its count would slow them.
            Some(cached) => (cached.page, cached.space) = (page, space),
            None => *slot = Some(CachedPage { page, space, table: table.clone() }),
        }
    }
}

/// Neighbouring pages get different places, so a large binary does not conflict with itself.
#[inline(always)]
fn place(pc: Pc, space: u32) -> usize {
    let salt = u64::from(space.wrapping_mul(0x9e37_79b9) >> 16);
    (pc.0 >> PAGE_BITS ^ pc.0 << 10 ^ salt) as usize % CACHED_PAGES
}
