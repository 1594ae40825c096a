//! Cuts what was copied out of one AUX ring buffer into the stretches that the hardware wrote.
//!
//! The kernel counts the bytes that pass through a ring. An AUX record gives the positions of one
//! stretch, and an AUXTRACE record holds the bytes from some position on.

use hwtrace_plugin_api::{
    AUX_COLLISION, AUX_OVERWRITE, AUX_PARTIAL, AUX_TRUNCATED, NO_ID, NO_TIME,
};

use crate::perf::layout;
use crate::scan::Origin;
use crate::store::Store;
use crate::{Extent, Piece, Result};

/// The recorder pads a buffer with zeros, to whole words.
const MAX_PADDING: u64 = 7;
/// The flags that hold for a whole ring: its mode, and the PMU's format.
const RING_FLAGS: u32 = AUX_OVERWRITE as u32 | 0xff00;

/// An AUX record.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    time: u64,
    flags: u32,
    cpu: u32,
}

impl Span {
    pub fn new(aux: &layout::Aux, origin: Origin) -> Self {
        let (offset, size, flags) = (aux.aux_offset.get(), aux.aux_size.get(), aux.flags.get());
        let (start, end) = match flags & AUX_OVERWRITE {
            0 => (offset, offset.saturating_add(size)),
            _ => (offset.saturating_sub(size), offset),
        };
        Self { start, end, time: origin.time, flags: flags as u32, cpu: origin.cpu }
    }

    fn is_snapshot(&self) -> bool {
        self.flags & AUX_OVERWRITE as u32 != 0
    }

    fn piece(&self, bytes: Extent) -> Piece {
        Piece { bytes, time: self.time, flags: self.flags, closing_cpu: self.cpu }
    }
}

/// An AUXTRACE record.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub position: u64,
    pub bytes: Extent,
    /// The latest time of the AUX records before it in the file.
    pub time: u64,
}

impl Buffer {
    fn end(&self) -> u64 {
        self.position.saturating_add(self.bytes.len as u64)
    }

    /// The bytes that the buffer has between two positions.
    fn between(&self, start: u64, end: u64) -> Self {
        let position = start.clamp(self.position, self.end());
        let len = end.clamp(position, self.end()) - position;
        let bytes = self.bytes.part((position - self.position) as usize, len as usize);
        Self { position, bytes, ..*self }
    }
}

/// One ring's records, in file order.
#[derive(Default)]
pub struct Ring {
    pub idx: u32,
    pub spans: Vec<Span>,
    pub buffers: Vec<Buffer>,
}

impl Ring {
    /// Whether positions only rise. In snapshot mode some PMUs start again at each lap instead.
    fn counts_upwards(&self) -> bool {
        let snapshots =
            self.spans.iter().filter(|span| span.is_snapshot() && span.start < span.end);
        !self.spans.is_empty() && snapshots.is_sorted_by_key(|span| span.end)
    }

    /// A piece for bytes that no AUX record describes.
    fn undescribed(&self, bytes: Extent, time: u64) -> Piece {
        let flags = self.spans.last().map_or(0, |span| span.flags & RING_FLAGS);
        Piece { bytes, time, flags, closing_cpu: NO_ID }
    }

    /// A piece for a buffer of a ring whose positions start again after `lap` bytes. It has the
    /// losses of the latest AUX records, as many as it takes to fill it.
    fn snapshot(&self, buffer: &Buffer, lap: u64) -> Piece {
        let mut piece = self.undescribed(buffer.bytes, buffer.time);
        let mut count = self.spans.partition_point(|span| span.time <= buffer.time);
        // perf stops the event to take a snapshot, and saves the AUX record of that stop later.
        let ends_it = |span: &&Span| span.end.abs_diff(buffer.end()).is_multiple_of(lap);
        if self.spans[..count].last().filter(ends_it).is_none()
            && let Some(stop) = self.spans.get(count).filter(ends_it)
        {
            (piece.time, count) = (stop.time, count + 1);
        }
        let mut left = buffer.bytes.len as u64;
        for span in self.spans[..count].iter().rev() {
            piece.flags |= span.flags & (AUX_TRUNCATED | AUX_PARTIAL | AUX_COLLISION) as u32;
            left = left.saturating_sub((span.end - span.start).max(1));
            if left == 0 {
                break;
            }
        }
        piece
    }
}

/// What it means for two buffers to claim the same positions.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Overlap {
    /// They are snapshots, and the first had the bytes before the hardware could write over them.
    Repeats,
    /// They may be from different laps of the ring.
    MayRepeat,
    /// If their bytes differ, a position is damaged and the later bytes are lost.
    MustRepeat,
}

pub struct Cutter<'a> {
    pub store: Store<'a>,
    /// Whether bytes between AUX records are trace whose record is lost, rather than padding.
    keeps_gaps: bool,
    /// Trace that was announced and is not there.
    pub missing_bytes: u64,
}

impl<'a> Cutter<'a> {
    pub fn new(store: Store<'a>, keeps_gaps: bool) -> Self {
        Self { store, keeps_gaps, missing_bytes: 0 }
    }

    pub fn cut(&mut self, mut ring: Ring) -> Result<Vec<Piece>> {
        if !ring.counts_upwards() {
            return self.cut_at_buffers(ring);
        }
        ring.spans.sort_by_key(|span| span.start);
        ring.buffers.sort_by_key(|buffer| buffer.position);
        let is_snapshot = ring.spans.iter().any(Span::is_snapshot);
        let overlap = if is_snapshot { Overlap::Repeats } else { Overlap::MustRepeat };
        let buffers = self.without_repeats(&ring.buffers, overlap)?;

        let mut pieces = Vec::<Piece>::with_capacity(ring.spans.len());
        let mut done = 0;
        for span in &ring.spans {
            let start = span.start.max(done);
            if start < span.end {
                let gaps = self.gaps(&buffers, done, start);
                pieces.extend(gaps.map(|bytes| ring.undescribed(bytes, span.time)));
                self.cut_span(&Span { start, ..*span }, &buffers, &mut pieces)?;
                done = span.end;
            } else if let Some(last) = pieces.last_mut() {
                // An empty record can still say that trace was lost.
                last.flags |= span.flags & (AUX_TRUNCATED | AUX_COLLISION) as u32;
            }
        }
        let gaps = self.gaps(&buffers, done, u64::MAX);
        pieces.extend(gaps.map(|bytes| ring.undescribed(bytes, NO_TIME)));
        Ok(pieces)
    }

    /// The trace between two AUX records.
    fn gaps(&self, buffers: &[Buffer], start: u64, end: u64) -> impl Iterator<Item = Extent> {
        let buffers = if start < end { overlapping(buffers, start, end) } else { &[] };
        buffers.iter().filter_map(move |buffer| {
            let gap = buffer.between(start, end).bytes;
            (gap == buffer.bytes || self.keeps_gaps && gap.len as u64 > MAX_PADDING).then_some(gap)
        })
    }

    /// Adds the bytes of one AUX record: one piece, unless some in the middle are gone.
    fn cut_span(&mut self, span: &Span, buffers: &[Buffer], pieces: &mut Vec<Piece>) -> Result<()> {
        let mut missing = span.end - span.start;
        let buffers = overlapping(buffers, span.start, span.end);
        for run in buffers.chunk_by(|first, second| first.end() == second.position) {
            let parts = run.iter().map(|buffer| buffer.between(span.start, span.end).bytes);
            let mut piece = span.piece(self.store.join(parts)?);
            if run[0].position > span.start {
                piece.flags |= AUX_OVERWRITE as u32;
            }
            if run[run.len() - 1].end() < span.end {
                piece.flags |= AUX_PARTIAL as u32;
            }
            missing -= piece.bytes.len as u64;
            pieces.push(piece);
        }
        // A snapshot keeps only the latest bytes, by design.
        if !span.is_snapshot() {
            self.missing_bytes = self.missing_bytes.saturating_add(missing);
        }
        Ok(())
    }

    /// One piece for each buffer, where positions cannot place the AUX records. They cannot prove
    /// that a buffer repeats the one before, either, so the bytes have to.
    fn cut_at_buffers(&mut self, mut ring: Ring) -> Result<Vec<Piece>> {
        let lap = ring.spans.iter().map(|span| span.end).max().unwrap_or(0);
        let mut previous = 0;
        for buffer in &mut ring.buffers {
            // A ring's size is a power of two. Once it has wrapped, perf ends each snapshot in the
            // second lap, whether the snapshot is all of the ring or only its last bytes.
            let size = (buffer.bytes.len as u64).max(1 << buffer.end().ilog2());
            let laps = u64::saturating_sub(previous, buffer.position).div_ceil(size);
            buffer.position = buffer.position.saturating_add(laps.saturating_mul(size));
            previous = buffer.position;
        }
        let buffers = self.without_repeats(&ring.buffers, Overlap::MayRepeat)?;
        Ok(buffers.iter().map(|buffer| ring.snapshot(buffer, lap)).collect())
    }

    /// Trims each buffer's padding, and the start that it shares with the end of the one before.
    fn without_repeats(&mut self, buffers: &[Buffer], overlap: Overlap) -> Result<Vec<Buffer>> {
        let mut kept = Vec::<Buffer>::with_capacity(buffers.len());
        let mut previous: Option<Buffer> = None;
        for &buffer in buffers {
            let mut fresh = buffer;
            if let Some((previous, last)) = previous.zip(kept.last_mut())
                && buffer.position < previous.end()
            {
                let seam = self.seam(previous, buffer)?.max(last.position).min(buffer.end());
                let shared = |of: Buffer| of.between(buffer.position, seam).bytes;
                if self.is_repeat(shared(previous), shared(buffer), overlap)? {
                    if seam == buffer.end() {
                        continue;
                    }
                    *last = last.between(last.position, seam);
                    fresh = buffer.between(seam, buffer.end());
                }
            }
            kept.push(fresh);
            previous = Some(buffer);
        }
        kept.retain(|buffer| buffer.position < buffer.end());
        Ok(kept)
    }

    /// Where `next` takes over from a buffer that it overlaps: at that one's padding.
    fn seam(&mut self, previous: Buffer, next: Buffer) -> Result<u64> {
        let padding = previous.between(previous.end().saturating_sub(MAX_PADDING), previous.end());
        if next.position >= padding.position {
            return Ok(next.position);
        }
        let mut seam = previous.end() - self.store.trailing_zeros(padding.bytes)?;
        // A zero that both buffers have is trace, such as the top byte of a timestamp.
        let byte = |of: Buffer, position: u64| of.between(position, position + 1).bytes;
        while seam < previous.end()
            && self.store.are_equal(byte(previous, seam), byte(next, seam))?
        {
            seam += 1;
        }
        Ok(seam)
    }

    fn is_repeat(&mut self, old: Extent, new: Extent, overlap: Overlap) -> Result<bool> {
        if overlap == Overlap::Repeats || self.store.are_equal(old, new)? {
            return Ok(true);
        }
        if overlap == Overlap::MustRepeat {
            self.missing_bytes = self.missing_bytes.saturating_add(new.len as u64);
        }
        Ok(overlap == Overlap::MustRepeat)
    }
}

/// The buffers that have bytes between two positions. They must be sorted and apart.
fn overlapping(buffers: &[Buffer], start: u64, end: u64) -> &[Buffer] {
    let buffers = &buffers[buffers.partition_point(|buffer| buffer.end() <= start)..];
    &buffers[..buffers.iter().take_while(|buffer| buffer.position < end).count()]
}
