//! A binary at an address.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use hwtrace_plugin_api::Mode;

use crate::capture::MapKind;
use crate::code::{Binary, BuildId, Image, Missing, Segment, Symbol, SymbolList};

/// Processes that map the same file in the same place share one. Addresses are run-time addresses.
pub struct Mapping {
    /// Its place in [`Machine::mappings`](super::Machine::mappings).
    pub id: u32,
    /// As recorded.
    pub path: PathBuf,
    /// What perf calls the dso.
    pub name: Arc<str>,
    pub start: u64,
    /// Exclusive.
    pub end: u64,
    pub offset: u64,
    pub build_id: Option<BuildId>,
    pub mode: Mode,
    pub kind: MapKind,
    pub(super) binary: Arc<Binary>,
    pub(super) origin: Origin,
    pub(super) bias: OnceLock<Option<u64>>,
}

/// How the binary got to its addresses.
pub(super) enum Origin {
    /// A range of a file.
    File,
    /// Memory that a JIT compiler may have written to, and its map.
    Jit(Arc<SymbolList>),
}

impl Mapping {
    /// The file behind it, searched for on first use.
    pub fn image(&self) -> Result<&Image, &Missing> {
        self.binary.image()
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol<'_>> {
        match &self.origin {
            Origin::Jit(map) => map.at(address),
            Origin::File => {
                let symbol = self.image().ok()?.symbol(self.link_address(address)?)?;
                Some(symbol.moved_by(self.bias()?))
            }
        }
    }

    /// The virtual address that the image has for `address`.
    pub fn link_address(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.bias()?))
    }

    /// Where `address` is in the mapped file. Opens no file.
    pub fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }

    /// A run-time address less its link address.
    pub fn bias(&self) -> Option<u64> {
        *self.bias.get_or_init(|| {
            let segment = self.segment(self.image().ok()?)?;
            let file_start = self.start.wrapping_sub(self.offset);
            Some(file_start.wrapping_add(segment.offset).wrapping_sub(segment.address))
        })
    }

    /// The segment that this mapping loads. Segments can share a page of the file.
    fn segment<'a>(&self, image: &'a Image) -> Option<&'a Segment> {
        let end = self.offset.saturating_add(self.end - self.start);
        let overlap = |segment: &Segment| {
            let segment_end = segment.offset.saturating_add(segment.file_size);
            segment_end.min(end).saturating_sub(segment.offset.max(self.offset))
        };
        let overlapping = image.segments().iter().filter(|segment| overlap(segment) > 0);
        overlapping.max_by_key(|s| (s.executable == (self.kind == MapKind::Code), overlap(s)))
    }

    /// The stretches of code that there are for this mapping, each with its address.
    pub(super) fn code(&self) -> Vec<(u64, &[u8])> {
        let bytes = self.image().map(|image| image.file_range(self.offset, self.end - self.start));
        Vec::from_iter(bytes.ok().map(|bytes| (self.start, bytes)))
    }
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}..{:#x} {:?} at {:#x}", self.start, self.end, self.path, self.offset)
    }
}
