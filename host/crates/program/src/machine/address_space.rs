//! Every version of one address space.
//!
//! A version begins at an exec, or at a map that replaces part of another mapping. Any other map
//! counts from the start of its version, because its record can come after the trace that needs it.
//!
//! Most versions only map a file over itself, as the dynamic loader does. An epoch is a run of
//! versions in which no code is replaced by something else, so its last version can decode all of
//! it.
//!
//! The functions of a jitdump file lie over the maps, in a layer of their own. So a JIT that only
//! adds code, or changes the protection of its memory, starts no version.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use hwtrace_capture::MapKind;

use super::Mapping;
use super::segment_tree::SegmentTree;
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
        let has_offsets = Backing::of(mapping) != Backing::Anonymous;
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

/// Where the bytes of a mapping come from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Backing {
    File,
    Anonymous,
    Jitdump,
}

impl Backing {
    fn of(mapping: &Mapping) -> Self {
        match mapping.binary().role() {
            _ if mapping.is_jitted() => Self::Jitdump,
            BinaryRole::Anonymous => Self::Anonymous,
            _ => Self::File,
        }
    }
}

/// The maps of a process, or the JIT's functions that lie over them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SpaceLayer {
    Maps,
    Jitted,
}

/// One change to an address space.
#[derive(Clone)]
pub(super) enum SpaceEdit {
    Map { piece: MappedRange, is_file: bool },
    Exec,
}

impl SpaceEdit {
    pub fn map(mapping: &Mapping) -> Self {
        Self::map_part(mapping, mapping.start..mapping.end)
    }

    pub fn map_part(mapping: &Mapping, addresses: Range<u64>) -> Self {
        let layer = if mapping.is_jitted() { SpaceLayer::Jitted } else { SpaceLayer::Maps };
        Self::map_in(layer, mapping, addresses)
    }

    pub fn map_in(layer: SpaceLayer, mapping: &Mapping, addresses: Range<u64>) -> Self {
        let content = MappedContent::of(mapping);
        let piece = MappedRange { layer, mapping: mapping.id, content, addresses, versions: 0..0 };
        Self::Map { piece, is_file: Backing::of(mapping) == Backing::File }
    }
}

/// The part of a mapping that later ones have not replaced, and the versions that have it.
#[derive(Clone)]
pub(super) struct MappedRange {
    layer: SpaceLayer,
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
    /// The pieces of code and the other pieces, each by version and then by start.
    code: SegmentTree,
    data: SegmentTree,
    /// Likewise those of a jitdump file, if there are any.
    jitted: Option<SegmentTree>,
    /// Built on first use, since only an address that its own version lacks needs it.
    history: OnceLock<AddressHistory>,
}

/// What each address has held.
struct AddressHistory {
    /// Every start and end, sorted.
    edges: Vec<u64>,
    /// The pieces, by the number of edges up to an address and then by first version.
    pieces: SegmentTree,
}

impl AddressHistory {
    fn new(pieces: &[MappedRange]) -> Self {
        let ends = |piece: &MappedRange| [piece.addresses.start, piece.addresses.end];
        let mut edges = Vec::from_iter(pieces.iter().flat_map(ends));
        edges.sort_unstable();
        edges.dedup();
        let item = |(id, piece): (u32, &MappedRange)| {
            let [start, end] = ends(piece).map(|at| edges.partition_point(|&edge| edge <= at));
            (start..end, u64::from(piece.versions.start), id)
        };
        let mut items = Vec::from_iter((0..).zip(pieces).map(item));
        items.sort_unstable_by_key(|&(_, version, _)| version);
        Self { pieces: SegmentTree::new(edges.len() + 1, items.into_iter()), edges }
    }
}

impl AddressSpace {
    pub fn new<'a>(edits: impl IntoIterator<Item = (u64, &'a SpaceEdit)>) -> Self {
        let (versions, epochs) = (Timeline::new(0), Timeline::new(0));
        let (live, replaced) = Default::default();
        let mut builder = AddressSpaceBuilder { versions, epochs, live, replaced };
        for (time, edit) in edits {
            match edit {
                SpaceEdit::Map { piece, is_file } => {
                    if *is_file {
                        builder.clear(time, SpaceLayer::Jitted, &piece.addresses, None);
                    }
                    builder.map(time, piece.clone());
                }
                SpaceEdit::Exec => [SpaceLayer::Jitted, SpaceLayer::Maps]
                    .into_iter()
                    .for_each(|layer| builder.clear(time, layer, &(0..u64::MAX), None)),
            }
        }
        let AddressSpaceBuilder { versions, epochs, live, replaced: mut pieces } = builder;
        pieces.extend(live.into_iter().flat_map(BTreeMap::into_values));
        pieces.sort_by_key(|piece| piece.addresses.start);
        let tree = |is_own: &dyn Fn(&MappedRange) -> bool| {
            let own = (0..).zip(&pieces).filter(|(_, it)| is_own(it));
            let items = own.map(|(id, MappedRange { addresses, versions, .. })| {
                (versions.start as usize..versions.end as usize, addresses.start, id)
            });
            SegmentTree::new(*versions.latest() as usize + 1, items)
        };
        let is_jitted = |piece: &MappedRange| piece.layer == SpaceLayer::Jitted;
        let [code, data] = [true, false]
            .map(|is_code| tree(&|it| !is_jitted(it) && it.content.code_base.is_some() == is_code));
        let jitted = pieces.iter().any(is_jitted).then(|| tree(&is_jitted));
        Self { versions, epochs, pieces, code, data, jitted, history: OnceLock::new() }
    }

    /// What `version` has at `address`; failing that, what the nearest version has.
    pub fn find(&self, version: u32, address: u64) -> AddressExtent {
        self.mapped(version, address).unwrap_or_else(|| self.nearest(version, address))
    }

    /// What `version` itself has at `address`.
    pub fn find_exactly(&self, version: u32, address: u64) -> AddressExtent {
        let unmapped = || AddressExtent { mapping: None, ..self.nearest(version, address) };
        self.mapped(version, address).unwrap_or_else(unmapped)
    }

    /// The mappings of code in `version` that start next at or below `address`, and next above.
    pub fn code_around(&self, version: u32, address: u64) -> [Option<u32>; 2] {
        self.code.around(version as usize, address).map(|id| Some(self.piece(id?).mapping))
    }

    fn mapped(&self, version: u32, address: u64) -> Option<AddressExtent> {
        let around = |tree: &SegmentTree| {
            tree.around(version as usize, address).map(|id| Some(self.piece(id?)))
        };
        let [below, above] = self.jitted.as_ref().map(around).unwrap_or_default();
        let maps = [&self.code, &self.data].into_iter().filter_map(|tree| around(tree)[0]);
        let piece = below.into_iter().chain(maps).find(|it| address < it.addresses.end)?;
        let Range { mut start, mut end } = piece.addresses;
        if piece.layer == SpaceLayer::Maps {
            start = below.map_or(start, |jitted| jitted.addresses.end.max(start));
            end = above.map_or(end, |jitted| jitted.addresses.start.min(end));
        }
        Some(AddressExtent { mapping: Some(piece.mapping), addresses: start..=end - 1 })
    }

    /// The answer holds only up to the next edge of any version.
    fn nearest(&self, version: u32, address: u64) -> AddressExtent {
        let AddressHistory { edges, pieces } =
            self.history.get_or_init(|| AddressHistory::new(&self.pieces));
        let next = edges.partition_point(|&edge| edge <= address);
        let around = pieces.around(next, version.into()).into_iter().flatten();
        let nearest = around.map(|id| self.piece(id)).min_by_key(|piece| piece.distance(version));
        let start = edges[..next].last().copied().unwrap_or(0);
        let last = edges.get(next).map_or(u64::MAX, |edge| edge - 1);
        AddressExtent { mapping: nearest.map(|piece| piece.mapping), addresses: start..=last }
    }

    fn piece(&self, id: u32) -> &MappedRange {
        &self.pieces[id as usize]
    }
}

struct AddressSpaceBuilder {
    versions: Timeline<u32>,
    epochs: Timeline<u32>,
    /// The latest version of each layer, by start.
    live: [BTreeMap<u64, MappedRange>; 2],
    replaced: Vec<MappedRange>,
}

impl AddressSpaceBuilder {
    fn map(&mut self, time: u64, new: MappedRange) {
        let (layer, mut addresses) = (new.layer, new.addresses.clone());
        if addresses.is_empty() {
            return;
        }
        let below_end = self.live[layer as usize].range(..addresses.end).rev().map(|(_, it)| it);
        let mut overlapping = below_end.take_while(|piece| piece.addresses.end > addresses.start);
        if overlapping.any(|piece| piece.mapping != new.mapping) {
            self.clear(time, layer, &addresses, Some(new.content));
        }
        // A mapping that only grows, as a heap does, needs no new version.
        while let Some(piece) = self.take_overlapping(layer, &addresses) {
            let Range { start, end } = piece.addresses;
            addresses = start.min(addresses.start)..end.max(addresses.end);
            self.retire(piece);
        }
        self.insert(&new, addresses);
    }

    /// Unmaps `hole` to make room for `new`, in a new version if anything was there.
    fn clear(
        &mut self,
        time: u64,
        layer: SpaceLayer,
        hole: &Range<u64>,
        new: Option<MappedContent>,
    ) {
        let (next, mut ends_epoch) = (self.versions.latest() + 1, false);
        while let Some(piece) = self.take_overlapping(layer, hole) {
            self.versions.set(time, next);
            ends_epoch |= layer == SpaceLayer::Jitted || piece.content.is_code_lost_to(new);
            self.insert(&piece, piece.addresses.start..hole.start);
            self.insert(&piece, hole.end..piece.addresses.end);
            self.retire(piece);
        }
        match ends_epoch {
            true => self.epochs.set(time, next),
            false => *self.epochs.latest_mut() = *self.versions.latest(),
        }
    }

    fn take_overlapping(&mut self, layer: SpaceLayer, range: &Range<u64>) -> Option<MappedRange> {
        let live = &mut self.live[layer as usize];
        let (&start, piece) = live.range(..range.end).next_back()?;
        if piece.addresses.end > range.start { live.remove(&start) } else { None }
    }

    /// Keeps `piece` for the versions before the latest.
    fn retire(&mut self, mut piece: MappedRange) {
        piece.versions.end = *self.versions.latest();
        if !piece.versions.is_empty() {
            self.replaced.push(piece);
        }
    }

    /// Adds the `addresses` of `piece` to the latest version.
    fn insert(&mut self, piece: &MappedRange, addresses: Range<u64>) {
        if !addresses.is_empty() {
            let (start, versions) = (addresses.start, *self.versions.latest()..u32::MAX);
            self.live[piece.layer as usize]
                .insert(start, MappedRange { addresses, versions, ..*piece });
        }
    }
}
