//! Every version of one address space.
//!
//! A version begins at an exec, or at a map that replaces part of another. Any other map counts
//! from the start of its version, because its record can come after the trace that needs it.
//!
//! Most versions only map a file over itself, as the dynamic loader does. An epoch is a run of
//! versions in which no code is replaced by something else, so its last version can decode all of
//! it.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use hwtrace_capture::MapKind;

use super::Mapping;
use super::timeline::Timeline;
use crate::code::BinaryRole;

/// What a mapping holds. Two with the same content have the same bytes wherever they overlap.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MappedContent {
    /// The address of the `Binary`, of which there is one for each file.
    file: usize,
    /// Where the file's first byte would be, if the mapping is code.
    code_base: Option<u64>,
}

impl MappedContent {
    pub fn of(mapping: &Mapping) -> Self {
        let has_offsets = mapping.binary().role() != BinaryRole::Anonymous;
        let base = if has_offsets { mapping.start.wrapping_sub(mapping.offset) } else { 0 };
        let file = Arc::as_ptr(mapping.binary()).addr();
        Self { file, code_base: (mapping.kind == MapKind::Code).then_some(base) }
    }

    /// Whether this is code that is lost when `new` is mapped over it. It is not lost when the
    /// loader maps a file's data over the end of its first map of that file.
    fn is_code_lost_to(self, new: Option<Self>) -> bool {
        let keeps = |new: Self| new == self || (new.file == self.file && new.code_base.is_none());
        self.code_base.is_some() && !new.is_some_and(keeps)
    }
}

/// One change to an address space.
#[derive(Clone)]
pub(super) enum SpaceEdit {
    Map { mapping: u32, content: MappedContent, addresses: Range<u64> },
    Exec,
}

impl SpaceEdit {
    pub fn map(mapping: &Mapping) -> Self {
        let (content, addresses) = (MappedContent::of(mapping), mapping.start..mapping.end);
        Self::Map { mapping: mapping.id, content, addresses }
    }
}

/// The part of a mapping that later ones have not replaced, and the versions that have it.
struct MappedRange {
    mapping: u32,
    content: MappedContent,
    addresses: Range<u64>,
    versions: Range<u32>,
}

impl MappedRange {
    /// Orders ranges by how far they are from `version`. An earlier version wins a tie, because
    /// trace is often dated by the end of its chunk, which is later than it ran.
    fn distance(&self, version: u32) -> (u32, bool) {
        match self.versions.start.checked_sub(version) {
            Some(ahead @ 1..) => (ahead, true),
            _ => ((version + 1).saturating_sub(self.versions.end), false),
        }
    }
}

/// Addresses that all have the same mapping, or none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct AddressExtent {
    pub mapping: Option<u32>,
    pub addresses: RangeInclusive<u64>,
}

impl AddressExtent {
    pub fn narrow(&mut self, to: RangeInclusive<u64>) {
        self.addresses =
            *self.addresses.start().max(to.start())..=*self.addresses.end().min(to.end());
    }
}

pub(super) struct AddressSpace {
    pub versions: Timeline<u32>,
    /// The last version of each epoch.
    pub epochs: Timeline<u32>,
    /// Sorted by start.
    pieces: Vec<MappedRange>,
    /// For each of `pieces`, the highest end of any up to it.
    max_end: Vec<u64>,
    /// Every start and end, sorted.
    edges: Vec<u64>,
}

impl AddressSpace {
    pub fn new<'a>(edits: impl IntoIterator<Item = (u64, &'a SpaceEdit)>) -> Self {
        let (versions, epochs) = (Timeline::new(0), Timeline::new(0));
        let mut builder =
            AddressSpaceBuilder { versions, epochs, live: BTreeMap::new(), replaced: Vec::new() };
        for (time, edit) in edits {
            match edit.clone() {
                SpaceEdit::Map { mapping, content, addresses } => {
                    builder.map(time, mapping, content, addresses)
                }
                SpaceEdit::Exec => builder.clear(time, &(0..u64::MAX), None),
            }
        }
        let mut pieces = builder.replaced;
        pieces.extend(builder.live.into_values());
        pieces.sort_by_key(|piece| piece.addresses.start);
        let max_end = pieces.iter().scan(0, |max_end: &mut u64, piece| {
            *max_end = piece.addresses.end.max(*max_end);
            Some(*max_end)
        });
        let mut edges: Vec<u64> =
            pieces.iter().flat_map(|piece| [piece.addresses.start, piece.addresses.end]).collect();
        edges.sort_unstable();
        let AddressSpaceBuilder { versions, epochs, .. } = builder;
        Self { versions, epochs, max_end: max_end.collect(), pieces, edges }
    }

    /// What `version` has at `address`; failing that, what the nearest version has.
    pub fn find(&self, version: u32, address: u64) -> AddressExtent {
        self.search(version, address).0
    }

    /// What `version` itself has at `address`.
    pub fn find_exactly(&self, version: u32, address: u64) -> AddressExtent {
        let (extent, is_exact) = self.search(version, address);
        AddressExtent { mapping: extent.mapping.filter(|_| is_exact), ..extent }
    }

    fn search(&self, version: u32, address: u64) -> (AddressExtent, bool) {
        let mut nearest: Option<&MappedRange> = None;
        let reaching = self.max_end.partition_point(|&max_end| max_end <= address);
        let candidates = self.pieces.get(reaching..self.started_by(address)).unwrap_or_default();
        for piece in candidates.iter().rev().filter(|piece| address < piece.addresses.end) {
            if piece.versions.contains(&version) {
                let addresses = piece.addresses.start..=piece.addresses.end - 1;
                return (AddressExtent { mapping: Some(piece.mapping), addresses }, true);
            }
            if nearest.is_none_or(|other| piece.distance(version) < other.distance(version)) {
                nearest = Some(piece);
            }
        }
        // The answer may differ past the next edge of any version.
        let next = self.edges.partition_point(|&edge| edge <= address);
        let start = self.edges[..next].last().copied().unwrap_or(0);
        let last = self.edges.get(next).map_or(u64::MAX, |edge| edge - 1);
        (
            AddressExtent { mapping: nearest.map(|piece| piece.mapping), addresses: start..=last },
            false,
        )
    }

    /// The `wanted` mappings of `version` that start next at or below `address`, and next above.
    pub fn neighbours(
        &self,
        version: u32,
        address: u64,
        wanted: impl Fn(u32) -> bool,
    ) -> [Option<u32>; 2] {
        let (below, above) = self.pieces.split_at(self.started_by(address));
        let counts =
            |piece: &&MappedRange| piece.versions.contains(&version) && wanted(piece.mapping);
        [below.iter().rfind(counts), above.iter().find(counts)].map(|piece| Some(piece?.mapping))
    }

    fn started_by(&self, address: u64) -> usize {
        self.pieces.partition_point(|piece| piece.addresses.start <= address)
    }
}

struct AddressSpaceBuilder {
    versions: Timeline<u32>,
    epochs: Timeline<u32>,
    /// The latest version, by start.
    live: BTreeMap<u64, MappedRange>,
    replaced: Vec<MappedRange>,
}

impl AddressSpaceBuilder {
    fn map(&mut self, time: u64, mapping: u32, content: MappedContent, addresses: Range<u64>) {
        let repeats =
            |piece: &MappedRange| piece.mapping == mapping && piece.addresses == addresses;
        if !addresses.is_empty() && !self.live.get(&addresses.start).is_some_and(repeats) {
            self.clear(time, &addresses, Some(content));
            self.insert(mapping, content, addresses);
        }
    }

    /// Unmaps `hole` to make room for `new`, in a new version if anything was there.
    fn clear(&mut self, time: u64, hole: &Range<u64>, new: Option<MappedContent>) {
        let (next, mut ends_epoch) = (self.versions.latest() + 1, false);
        while let Some(mut piece) = self.take_overlapping(hole) {
            self.versions.set(time, next);
            ends_epoch |= piece.content.is_code_lost_to(new);
            self.insert(piece.mapping, piece.content, piece.addresses.start..hole.start);
            self.insert(piece.mapping, piece.content, hole.end..piece.addresses.end);
            piece.versions.end = next;
            self.replaced.push(piece);
        }
        match ends_epoch {
            true => self.epochs.set(time, next),
            false => *self.epochs.latest_mut() = *self.versions.latest(),
        }
    }

    fn take_overlapping(&mut self, range: &Range<u64>) -> Option<MappedRange> {
        let (&start, piece) = self.live.range(..range.end).next_back()?;
        if piece.addresses.end > range.start { self.live.remove(&start) } else { None }
    }

    fn insert(&mut self, mapping: u32, content: MappedContent, addresses: Range<u64>) {
        if !addresses.is_empty() {
            let versions = *self.versions.latest()..u32::MAX;
            self.live
                .insert(addresses.start, MappedRange { mapping, content, addresses, versions });
        }
    }
}
