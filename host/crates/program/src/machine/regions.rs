//! The ranges of code that are lent to decoders.

use hwtrace_plugin_api::Region;

use super::interner::Interner;
use super::layout::Extent;
use super::pokes::Patch;

struct Entry {
    mapping: Option<u32>,
    patched: Option<Vec<u8>>,
}

/// The code that a region is cut from.
#[derive(Default)]
pub(super) struct Code<'a> {
    /// The mapping that it belongs to. An ambiguous region borrows one candidate's code.
    pub mapping: Option<u32>,
    /// Each with its address.
    pub segments: Vec<(u64, &'a [u8])>,
    pub patch: Option<Patch<'a>>,
    /// Whether pokes are the only record of its code, as of a trampoline's.
    pub is_generated: bool,
}

/// A region's id depends on its mapping, range and patches, and not on the context that asks.
pub(super) struct Regions(Interner<(Extent, Option<u32>, Option<usize>), Entry>);

impl Regions {
    pub fn new() -> Self {
        Self(Interner::new())
    }

    /// The part of `extent` around `address` that has one segment of `from`, or none.
    pub fn lend<'a>(&'a self, mut extent: Extent, from: Code<'a>, address: u64) -> Region<'a> {
        let mut code: &[u8] = &[];
        for (at, bytes) in from.segments {
            let end = at.saturating_add(bytes.len() as u64);
            if address < at {
                extent.narrow(0..=at - 1);
            } else if address >= end {
                extent.narrow(end..=u64::MAX);
            } else {
                extent.narrow(at..=end - 1);
                let (start, last) = extent.addresses.clone().into_inner();
                code = &bytes[(start - at) as usize..=(last - at) as usize];
                break;
            }
        }
        let (start, last) = extent.addresses.clone().into_inner();
        let patch = from.patch.filter(|_| !code.is_empty() || from.is_generated);
        let version = patch.as_ref().map(|patch| patch.version);
        let (id, entry) = self.0.intern((extent, from.mapping, version), |(extent, ..)| {
            let patched = patch.map(|patch| {
                let mut patched = code.to_vec();
                patched.resize((last - start) as usize + 1, 0);
                patch.apply(start, &mut patched);
                patched
            });
            Entry { mapping: extent.mapping, patched }
        });
        Region { id, start, last, code: entry.patched.as_deref().unwrap_or(code).into() }
    }

    pub fn mapping_of(&self, region: u32) -> Option<u32> {
        self.0.get(region)?.mapping
    }
}
