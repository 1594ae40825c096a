//! Splits what perf copied out of an AUX ring buffer into the chunks that the hardware wrote.

use hwtrace_plugin_api::{
    AUX_COLLISION, AUX_OVERWRITE, AUX_PARTIAL, AUX_TRUNCATED, CHUNK_CONTINUES, NO_TIME,
};

use crate::Result;
use crate::ring::{AuxRing, AuxSpan, AuxtraceBuffer};
use crate::store::TraceStore;
use crate::trace::{StoredBytes, StoredChunk};

/// The recorder pads a buffer with zeros, to whole words.
const MAX_PADDING: u64 = 7;

/// What it means for two buffers to claim the same positions.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Overlap {
    /// They are snapshots. The first copy is trusted, since the hardware may have overwritten the
    /// bytes before the second.
    Repeats,
    /// The ring may have wrapped between them, so they are a repeat only if their bytes are equal.
    MayRepeat,
    /// They should be equal. If not, a position is damaged, and the later bytes count as missing.
    MustRepeat,
}

pub(crate) struct RingSplitter<'a> {
    pub store: TraceStore<'a>,
    /// Whether bytes between AUX records are trace whose record is lost, rather than padding.
    keeps_gaps: bool,
    /// How many bytes the AUX records describe that no AUXTRACE record holds.
    pub missing_bytes: u64,
}

impl<'a> RingSplitter<'a> {
    pub fn new(store: TraceStore<'a>, keeps_gaps: bool) -> Self {
        Self { store, keeps_gaps, missing_bytes: 0 }
    }

    pub fn split(&mut self, mut ring: AuxRing) -> Result<Vec<StoredChunk>> {
        if !ring.counts_upwards() {
            return self.split_at_buffers(ring);
        }
        ring.spans.sort_by_key(|span| span.start);
        ring.buffers.sort_by_key(|buffer| buffer.position);
        let is_snapshot = ring.spans.iter().any(AuxSpan::is_snapshot);
        let overlap = if is_snapshot { Overlap::Repeats } else { Overlap::MustRepeat };
        let buffers = self.without_repeats(&ring.buffers, overlap)?;

        let mut chunks = Vec::<StoredChunk>::with_capacity(ring.spans.len());
        // Whether the last chunk is of the record that ended at `done`.
        let (mut done, mut reaches_done) = (0, false);
        for span in &ring.spans {
            let start = span.start.max(done);
            if start < span.end {
                let gaps = self.gaps(&buffers, done, start);
                chunks.extend(gaps.map(|bytes| ring.undescribed(bytes, span.time)));
                let first = chunks.len();
                self.split_span(&AuxSpan { start, ..*span }, &buffers, &mut chunks)?;
                if chunks.len() > first && reaches_done && start == done {
                    let lost_after = chunks[first - 1].flags & (AUX_TRUNCATED | AUX_PARTIAL) as u32;
                    let lost_before = chunks[first].flags & AUX_OVERWRITE as u32;
                    if lost_after | lost_before == 0 {
                        chunks[first].flags |= CHUNK_CONTINUES as u32;
                    }
                }
                reaches_done = chunks.len() > first;
                done = span.end;
            } else if let Some(last) = chunks.last_mut() {
                // An empty record can still say that trace was lost.
                last.flags |= span.flags & (AUX_TRUNCATED | AUX_COLLISION) as u32;
            }
        }
        let gaps = self.gaps(&buffers, done, u64::MAX);
        chunks.extend(gaps.map(|bytes| ring.undescribed(bytes, NO_TIME)));
        Ok(chunks)
    }

    /// The trace between two AUX records.
    fn gaps(
        &self,
        buffers: &[AuxtraceBuffer],
        start: u64,
        end: u64,
    ) -> impl Iterator<Item = StoredBytes> {
        let buffers = if start < end { overlapping(buffers, start, end) } else { &[] };
        buffers.iter().filter_map(move |buffer| {
            let gap = buffer.between(start, end).bytes;
            (gap == buffer.bytes || self.keeps_gaps && gap.len as u64 > MAX_PADDING).then_some(gap)
        })
    }

    /// Adds the bytes of one AUX record. They make one chunk, unless some in the middle are
    /// missing.
    fn split_span(
        &mut self,
        span: &AuxSpan,
        buffers: &[AuxtraceBuffer],
        chunks: &mut Vec<StoredChunk>,
    ) -> Result<()> {
        let mut missing = span.end - span.start;
        let buffers = overlapping(buffers, span.start, span.end);
        for run in buffers.chunk_by(|first, second| first.end() == second.position) {
            let parts = run.iter().map(|buffer| buffer.between(span.start, span.end).bytes);
            let mut chunk = span.chunk(self.store.join(parts)?);
            if run[0].position > span.start {
                chunk.flags |= AUX_OVERWRITE as u32;
            }
            if run[run.len() - 1].end() < span.end {
                chunk.flags |= AUX_PARTIAL as u32;
            }
            missing -= chunk.bytes.len as u64;
            chunks.push(chunk);
        }
        // A snapshot keeps only the latest bytes, by design.
        if !span.is_snapshot() {
            self.missing_bytes = self.missing_bytes.saturating_add(missing);
        }
        Ok(())
    }

    /// Makes a chunk of each AUXTRACE record, for a ring whose positions wrap. Such positions
    /// neither locate the AUX records nor prove that two buffers overlap, so the bytes are
    /// compared.
    fn split_at_buffers(&mut self, mut ring: AuxRing) -> Result<Vec<StoredChunk>> {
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
    fn without_repeats(
        &mut self,
        buffers: &[AuxtraceBuffer],
        overlap: Overlap,
    ) -> Result<Vec<AuxtraceBuffer>> {
        let mut kept = Vec::<AuxtraceBuffer>::with_capacity(buffers.len());
        let mut previous: Option<AuxtraceBuffer> = None;
        for &buffer in buffers {
            let mut fresh = buffer;
            if let Some((previous, last)) = previous.zip(kept.last_mut())
                && buffer.position < previous.end()
            {
                let seam = self.seam(previous, buffer)?.max(last.position).min(buffer.end());
                let shared = |of: AuxtraceBuffer| of.between(buffer.position, seam).bytes;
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

    /// The position at which `next` takes over from the buffer that it overlaps, which is where
    /// that buffer's padding begins.
    fn seam(&mut self, previous: AuxtraceBuffer, next: AuxtraceBuffer) -> Result<u64> {
        let padding = previous.between(previous.end().saturating_sub(MAX_PADDING), previous.end());
        if next.position >= padding.position {
            return Ok(next.position);
        }
        let zeros = self.store.read(padding.bytes)?.iter().rev().take_while(|&&it| it == 0).count();
        let mut seam = previous.end() - zeros as u64;
        // A zero that both buffers have is trace, such as the top byte of a timestamp.
        let byte = |of: AuxtraceBuffer, position: u64| of.between(position, position + 1).bytes;
        while seam < previous.end()
            && self.store.are_equal(byte(previous, seam), byte(next, seam))?
        {
            seam += 1;
        }
        Ok(seam)
    }

    fn is_repeat(&mut self, old: StoredBytes, new: StoredBytes, overlap: Overlap) -> Result<bool> {
        if overlap == Overlap::Repeats || self.store.are_equal(old, new)? {
            return Ok(true);
        }
        if overlap == Overlap::MustRepeat {
            self.missing_bytes = self.missing_bytes.saturating_add(new.len as u64);
        }
        Ok(overlap == Overlap::MustRepeat)
    }
}

/// The buffers that have bytes between two positions. `buffers` must be sorted and must not
/// overlap.
fn overlapping(buffers: &[AuxtraceBuffer], start: u64, end: u64) -> &[AuxtraceBuffer] {
    let buffers = &buffers[buffers.partition_point(|buffer| buffer.end() <= start)..];
    &buffers[..buffers.iter().take_while(|buffer| buffer.position < end).count()]
}
