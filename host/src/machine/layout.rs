//! Every version of one address space.
//!
//! A version begins at an exec, or at a map that replaces part of another. Any other map holds for
//! the whole of its version, because its record can come after the trace that needs it.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::Mapping;
use super::timeline::Timeline;

/// One change to an address space.
#[derive(Clone)]
pub(super) enum Edit {
    Map { mapping: u32, addresses: Range<u64> },
    Exec,
}

impl Edit {
    pub fn map(mapping: &Mapping) -> Self {
        Self::Map { mapping: mapping.id, addresses: mapping.start..mapping.end }
    }
}

/// What is left of a mapping, and the versions that have it.
struct Piece {
    mapping: u32,
    addresses: Range<u64>,
    versions: Range<u32>,
}

impl Piece {
    /// Orders pieces by how far they are from `version`. Trace is often dated by the end of its
    /// chunk, later than it ran, so the past wins a tie.
    fn distance(&self, version: u32) -> (u32, bool) {
        match self.versions.start.checked_sub(version) {
            Some(ahead @ 1..) => (ahead, true),
            _ => ((version + 1).saturating_sub(self.versions.end), false),
        }
    }
}

/// Addresses that all have the same mapping, or none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Extent {
    pub mapping: Option<u32>,
    pub addresses: RangeInclusive<u64>,
}

impl Extent {
    pub fn narrow(&mut self, to: RangeInclusive<u64>) {
        self.addresses =
            *self.addresses.start().max(to.start())..=*self.addresses.end().min(to.end());
    }
}

pub(super) struct Layout {
    pub versions: Timeline<u32>,
    /// Sorted by start.
    pieces: Vec<Piece>,
    /// Beside each piece, the highest end of any up to it.
    reach: Vec<u64>,
    /// Every start and end, sorted.
    edges: Vec<u64>,
}

impl Layout {
    pub fn new<'a>(edits: impl IntoIterator<Item = (u64, &'a Edit)>) -> Self {
        let mut builder =
            Builder { versions: Timeline::new(0), live: BTreeMap::new(), replaced: Vec::new() };
        for (time, edit) in edits {
            match edit {
                Edit::Map { mapping, addresses } => builder.map(time, *mapping, addresses.clone()),
                Edit::Exec => builder.clear(time, &(0..u64::MAX)),
            }
        }
        let mut pieces = builder.replaced;
        pieces.extend(builder.live.into_values());
        pieces.sort_by_key(|piece| piece.addresses.start);
        let reach = pieces.iter().scan(0, |reach: &mut u64, piece| {
            *reach = piece.addresses.end.max(*reach);
            Some(*reach)
        });
        let mut edges: Vec<u64> =
            pieces.iter().flat_map(|piece| [piece.addresses.start, piece.addresses.end]).collect();
        edges.sort_unstable();
        Self { versions: builder.versions, reach: reach.collect(), pieces, edges }
    }

    /// What `version` has at `address`; failing that, what the nearest version has.
    pub fn find(&self, version: u32, address: u64) -> Extent {
        let mut nearest: Option<&Piece> = None;
        let reaching = self.reach.partition_point(|&reach| reach <= address);
        let candidates = self.pieces.get(reaching..self.started_by(address)).unwrap_or_default();
        for piece in candidates.iter().rev().filter(|piece| address < piece.addresses.end) {
            if piece.versions.contains(&version) {
                let addresses = piece.addresses.start..=piece.addresses.end - 1;
                return Extent { mapping: Some(piece.mapping), addresses };
            }
            if nearest.is_none_or(|other| piece.distance(version) < other.distance(version)) {
                nearest = Some(piece);
            }
        }
        // The answer may differ past the next edge of any version.
        let next = self.edges.partition_point(|&edge| edge <= address);
        let start = self.edges[..next].last().copied().unwrap_or(0);
        let last = self.edges.get(next).map_or(u64::MAX, |edge| edge - 1);
        Extent { mapping: nearest.map(|piece| piece.mapping), addresses: start..=last }
    }

    /// The `wanted` mappings of `version` that start next at or below `address`, and next above.
    pub fn neighbours(
        &self,
        version: u32,
        address: u64,
        wanted: impl Fn(u32) -> bool,
    ) -> [Option<u32>; 2] {
        let (below, above) = self.pieces.split_at(self.started_by(address));
        let counts = |piece: &&Piece| piece.versions.contains(&version) && wanted(piece.mapping);
        [below.iter().rfind(counts), above.iter().find(counts)].map(|piece| Some(piece?.mapping))
    }

    fn started_by(&self, address: u64) -> usize {
        self.pieces.partition_point(|piece| piece.addresses.start <= address)
    }
}

struct Builder {
    versions: Timeline<u32>,
    /// The latest version, by start.
    live: BTreeMap<u64, Piece>,
    replaced: Vec<Piece>,
}

impl Builder {
    fn map(&mut self, time: u64, mapping: u32, addresses: Range<u64>) {
        let repeats = |piece: &Piece| piece.mapping == mapping && piece.addresses == addresses;
        if !addresses.is_empty() && !self.live.get(&addresses.start).is_some_and(repeats) {
            self.clear(time, &addresses);
            self.insert(mapping, addresses);
        }
    }

    /// Unmaps `hole`, in a new version if anything was there.
    fn clear(&mut self, time: u64, hole: &Range<u64>) {
        let next = self.versions.latest() + 1;
        while let Some(mut piece) = self.take_overlapping(hole) {
            self.versions.set(time, next);
            self.insert(piece.mapping, piece.addresses.start..hole.start);
            self.insert(piece.mapping, hole.end..piece.addresses.end);
            piece.versions.end = next;
            self.replaced.push(piece);
        }
    }

    fn take_overlapping(&mut self, range: &Range<u64>) -> Option<Piece> {
        let (&start, piece) = self.live.range(..range.end).next_back()?;
        if piece.addresses.end > range.start { self.live.remove(&start) } else { None }
    }

    fn insert(&mut self, mapping: u32, addresses: Range<u64>) {
        if !addresses.is_empty() {
            let versions = *self.versions.latest()..u32::MAX;
            self.live.insert(addresses.start, Piece { mapping, addresses, versions });
        }
    }
}
