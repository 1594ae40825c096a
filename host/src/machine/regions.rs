//! The ranges of code that are lent to decoders.

use hwtrace_plugin_api::Region;

use super::Mapping;
use super::interner::Interner;
use super::layout::Extent;
use super::pokes::Patch;

struct Entry {
    mapping: Option<u32>,
    patched: Option<Vec<u8>>,
}

/// A region's id depends on its mapping, range and patches, and not on the context that asks.
pub(super) struct Regions(Interner<(Extent, Option<usize>), Entry>);

impl Regions {
    pub fn new() -> Self {
        Self(Interner::new())
    }

    /// The part of `extent` around `address` that has one stretch of `mapping`'s code, or none.
    pub fn lend<'a>(
        &'a self,
        mut extent: Extent,
        mapping: Option<&'a Mapping>,
        patch: Option<Patch<'_>>,
        address: u64,
    ) -> Region<'a> {
        let mut code: &[u8] = &[];
        for (at, bytes) in mapping.map(Mapping::code).unwrap_or_default() {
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
        // Pokes are the only record of a trampoline's code.
        let patch =
            patch.filter(|_| !code.is_empty() || mapping.is_some_and(Mapping::is_generated));
        let version = patch.as_ref().map(|patch| patch.version);
        let (id, entry) = self.0.intern((extent, version), |(extent, _)| {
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
