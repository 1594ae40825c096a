//! The ranges of code that decoders are given.

use hwtrace_capture::Inode;
use hwtrace_plugin_api::Region;

use super::Mapping;
use super::address_space::AddressExtent;
use super::interner::Interner;
use super::pokes::PokedPage;

/// Copies of a region are whole pages apart, so that code which rounds its own address is the same
/// in each.
const PAGE: u64 = 4096;

/// What decides a region's id.
#[derive(PartialEq, Eq, Hash)]
enum RegionKey {
    /// Code at one address, with the mapping that it is from and the version of its patches.
    Placed(AddressExtent, Option<u32>, Option<usize>),
    /// A part of a file, wherever a process has mapped it.
    Shared {
        /// The address of the `Binary`, of which there is one for each file.
        binary: usize,
        inode: Option<Inode>,
        /// The file offsets of the mapping's start and end, and of the region's.
        offsets: [u64; 4],
        start_in_page: u64,
    },
}

struct RegionEntry {
    /// For a shared region, this and the addresses are those of the first copy that was asked for.
    mapping: Option<u32>,
    start: u64,
    last: u64,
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

/// The regions that have been asked for. An id does not depend on the context that asks.
#[derive(Default)]
pub(super) struct Regions {
    entries: Interner<RegionKey, RegionEntry>,
    /// Where each address space has each shared region.
    starts: Interner<(u32, u32), u64>,
}

impl Regions {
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
        let mapping = extent.mapping;
        let key = RegionKey::Placed(extent, from.mapping, version);
        let (id, entry) = self.entries.intern(key, |_| {
            let patched = patch.map(|patch| {
                let mut patched = code.to_vec();
                patched.resize((last - start) as usize + 1, 0);
                patch.apply(start, &mut patched);
                patched
            });
            RegionEntry { mapping, start, last, patched }
        });
        Region { id, start, last, code: entry.patched.as_deref().unwrap_or(code).into() }
    }

    /// The id that `region` of `mapping` shares with its copies in other address spaces. If `space`
    /// has the file twice, only one of the two gets it, so that an id stands for one address there.
    pub fn shared_id(&self, space: u32, mapping: &Mapping, region: &Region<'_>) -> Option<u32> {
        let ((binary, inode), start) = (mapping.file(), region.start);
        let offsets =
            [mapping.start, mapping.end, start, region.last].map(|at| mapping.file_offset(at));
        let key = RegionKey::Shared {
            binary: binary.addr(),
            inode,
            offsets,
            start_in_page: start % PAGE,
        };
        let first = |_: &_| RegionEntry {
            mapping: Some(mapping.id),
            start,
            last: region.last,
            patched: None,
        };
        let (id, _) = self.entries.intern(key, first);
        (*self.starts.intern((space, id), |_| start).1 == start).then_some(id)
    }

    pub fn slide(&self, space: u32, region: u32) -> Option<u64> {
        Some(self.starts.find(&(space, region))?.wrapping_sub(self.start_of(region)?))
    }

    pub fn start_of(&self, region: u32) -> Option<u64> {
        Some(self.entries.get(region)?.start)
    }

    pub fn last_of(&self, region: u32) -> Option<u64> {
        Some(self.entries.get(region)?.last)
    }

    pub fn mapping_of(&self, region: u32) -> Option<u32> {
        self.entries.get(region)?.mapping
    }
}
