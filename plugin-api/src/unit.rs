//! Asking for a decode, and splitting it into work that runs in parallel.

use std::ffi::c_void;
use std::ops::Range;

use abi_stable::StableAbi;

use crate::callbacks::State;
use crate::{Chunk, Slice};

/// What a decode produces.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Product(pub u32);

impl Product {
    /// Executed blocks, and the events between them.
    pub const FLOW: Product = Product(0);
    /// The rows of one table.
    pub const RECORDS: Product = Product(1);
    /// A listing of packets.
    pub const PACKETS: Product = Product(2);
    /// As [`FLOW`](Self::FLOW), but a [`Block`](crate::Block)'s addresses count from the start of
    /// its region. Regions with the same id have the same bytes and length, and their starts may
    /// differ by a multiple of 4 KiB, though not within one address space. So processes that load a
    /// build at different addresses share its blocks. Since API 1.1.
    pub const RELATIVE_FLOW: Product = Product(3);
}

/// What the host wants from a decode. The result must not depend on `unit_bytes` or `batch_len`.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Request<'a> {
    pub product: Product,
    /// For records: which table, counted in the order they were described.
    pub table: u32,
    /// For records: the indexes of the columns to fill, in the order to give them.
    pub columns: Slice<'a, u32>,
    /// About how many trace bytes a unit should cover.
    pub unit_bytes: u64,
    /// About how many steps, rows or packets to pass in one call.
    pub batch_len: u64,
    /// The host drops what lies outside `from..=until`, so a plugin may leave it out.
    pub from: u64,
    pub until: u64,
    /// 0 if the host ignores time and cycle events, so that a plugin may leave them out.
    pub wants_time: u32,
}

/// A byte of the trace.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, StableAbi)]
pub struct Position {
    /// An index into [`Trace::chunks`](crate::Trace::chunks).
    pub chunk: u64,
    pub offset: u64,
}

/// From here up, the times in a [`Whereabouts`](crate::Whereabouts) and its answer are positions:
/// this constant, plus the chunk's index times 2 to the 32, plus the offset. Since API 1.1.
pub const POSITION_AS_TIME: u64 = 0x8000_0000_0000_0000;

impl Position {
    /// What to give as [`Whereabouts::time`](crate::Whereabouts::time) for trace with no timestamp.
    #[inline]
    pub fn as_time(self) -> u64 {
        POSITION_AS_TIME | self.chunk << 32 | self.offset.min(u32::MAX.into())
    }

    /// The reverse of [`as_time`](Self::as_time); `None` for a real time.
    #[inline]
    pub fn from_time(time: u64) -> Option<Self> {
        let position = time.checked_sub(POSITION_AS_TIME)?;
        Some(Self { chunk: position >> 32, offset: position & u64::from(u32::MAX) })
    }
}

/// A stretch of one source's trace that decodes on its own.
///
/// The bounds need not be packet boundaries: a unit may own the packets that start within them, and
/// read past either end to find those.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Unit {
    pub start: Position,
    /// Exclusive. `end.chunk` is the last chunk that the unit touches.
    pub end: Position,
    /// Which source, counted in the order they were described.
    pub source: u32,
    /// For the plugin's own use.
    pub tag: u32,
}

impl Unit {
    /// Cuts a run of chunks into units of `unit_bytes`: large chunks split, small ones group.
    pub fn split(
        chunks: &[Chunk<'_>],
        run: Range<usize>,
        source: u32,
        unit_bytes: u64,
    ) -> Vec<Unit> {
        let unit_bytes = unit_bytes.max(1);
        let mut units: Vec<Unit> = Vec::new();
        let mut room = 0;
        for index in run {
            let (chunk, len, mut offset) = (index as u64, chunks[index].data.len() as u64, 0);
            while offset < len {
                let start = Position { chunk, offset };
                if room == 0 {
                    units.push(Unit { start, end: start, source, tag: 0 });
                    room = unit_bytes;
                }
                let taken = room.min(len - offset);
                (offset, room) = (offset + taken, room - taken);
                if let Some(unit) = units.last_mut() {
                    unit.end = Position { chunk, offset };
                }
            }
        }
        units
    }

    /// The index of each chunk that the unit touches, and the bytes of it that the unit covers.
    pub fn pieces(self, chunks: &[Chunk<'_>]) -> impl Iterator<Item = (usize, Range<usize>)> {
        (self.start.chunk..=self.end.chunk).map(move |chunk| {
            let len = chunks[chunk as usize].data.len();
            let start = if chunk == self.start.chunk { self.start.offset as usize } else { 0 };
            let end = if chunk == self.end.chunk { self.end.offset as usize } else { len };
            (chunk as usize, start..end)
        })
    }
}

/// The runs of chunks that share a queue.
pub fn queues(chunks: &[Chunk<'_>]) -> impl Iterator<Item = Range<usize>> {
    chunks.chunk_by(|a, b| a.queue == b.queue).scan(0, |next, run| {
        let start = std::mem::replace(next, *next + run.len());
        Some(start..*next)
    })
}

/// Collects the units of a decode.
#[repr(C)]
#[derive(StableAbi)]
pub struct Plan<'a> {
    state: State<'a>,
    unit: unsafe extern "C" fn(state: *mut c_void, unit: &Unit),
}

callbacks!(Plan<'a>: PlanTarget {
    /// Adds a unit. A source's units come in trace order; the host starts them in the order given.
    fn unit(unit: &Unit);
});

impl PlanTarget<'_> for Vec<Unit> {
    fn unit(&mut self, unit: &Unit) {
        self.push(*unit);
    }
}
