//! The ranges of code that decoders are given.

use hwtrace_plugin_api::Region;

use super::address_space::AddressExtent;
use super::interner::Interner;
use super::pokes::PokedPage;

struct RegionEntry {
    mapping: Option<u32>,
    patched: Option<Vec<u8>>,
}

/// The code that a region is cut from.
#[derive(Default)]
pub(super) struct RegionSource<'a> {
    /// The mapping that the code is from. For an `[ambiguous]` region it is one of the candidates.
    pub mapping: Option<u32>,
    /// The contiguous runs of code, each with its address.
    pub segments: Vec<(u64, &'a [u8])>,
    pub patch: Option<PokedPage<'a>>,
    /// Whether the code is known only from pokes, as that of an ftrace trampoline is.
    pub is_generated: bool,
}

/// A region's id depends on its mapping, range and patches, and not on the context that asks.
pub(super) struct Regions(Interner<(AddressExtent, Option<u32>, Option<usize>), RegionEntry>);

impl Regions {
    pub fn new() -> Self {
        Self(Interner::new())
    }

    /// The part of `extent` around `address` that has one segment of `from`, or none.
    pub fn region<'a>(
        &'a self,
        mut extent: AddressExtent,
        from: RegionSource<'a>,
        address: u64,
    ) -> Region<'a> {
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
            RegionEntry { mapping: extent.mapping, patched }
        });
        Region { id, start, last, code: entry.patched.as_deref().unwrap_or(code).into() }
    }

    pub fn mapping_of(&self, region: u32) -> Option<u32> {
        self.0.get(region)?.mapping
    }
}
