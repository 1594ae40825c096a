//! Walks the chunks of a trace, and tells entries from padding and damage.

use std::ops::Range;

use hwtrace_plugin_api::{AUX_TRUNCATED, Chunk, Problem, ProblemKind, Unit};

use crate::entry::{EntryFormat, is_padding};
use crate::tlp::Tlp;

/// This many TLPs fit in the first-level cache, beside what is made of them.
const STRIP_LEN: usize = 512;

/// A stretch of a chunk.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub chunk: usize,
    pub offset: usize,
    pub bytes: &'a [u8],
}

/// What comes next in a stream.
#[derive(Clone, Copy)]
pub enum StreamItem {
    /// Whole entries that hold TLPs.
    Entries,
    /// TLPs are missing here.
    Gap(Problem<'static>),
    /// Nothing more follows.
    End,
}

#[derive(Clone, Copy)]
pub struct EntryStream<'a> {
    pub chunks: &'a [Chunk<'a>],
    pub format: EntryFormat,
}

impl<'a> EntryStream<'a> {
    /// Visits the entries that start in `unit`, at most `batch_len` at a time.
    pub fn walk(&self, unit: &Unit, batch_len: usize, mut visit: impl FnMut(StreamItem, Span<'a>)) {
        for (chunk, range) in unit.pieces(self.chunks).filter(|(_, range)| !range.is_empty()) {
            let ends_chunk = range.end == self.chunks[chunk].data.len();
            self.walk_range(chunk, range, batch_len, &mut visit);
            if ends_chunk {
                self.end_chunk(chunk, &mut visit);
            }
        }
    }

    /// Reads the TLPs of a span of entries, a few at a time.
    pub fn read_strips(&self, span: Span<'_>, mut visit: impl FnMut(&[Tlp])) {
        let mut tlps = Vec::new();
        for strip in span.bytes.chunks(STRIP_LEN * self.format.entry_bytes()) {
            self.format.read(strip, &mut tlps);
            visit(&tlps);
        }
    }

    fn walk_range(
        &self,
        chunk: usize,
        range: Range<usize>,
        batch_len: usize,
        visit: &mut impl FnMut(StreamItem, Span<'a>),
    ) {
        let (data, size) = (self.chunks[chunk].data.as_slice(), self.format.entry_bytes());
        let end = range.end.next_multiple_of(size).min(data.len());
        let mut offset = range.start.next_multiple_of(size);
        while offset < end {
            let rest = &data[offset..end];
            let batch = &rest[..rest.len().min(batch_len.max(1).saturating_mul(size))];
            let intact = self.format.intact_bytes(batch);
            let span = Span { chunk, offset, bytes: &rest[..intact.max(size).min(rest.len())] };
            if intact > 0 {
                visit(StreamItem::Entries, span);
            } else if !is_padding(span.bytes) {
                let (kind, detail) = if span.bytes.len() < size {
                    (ProblemKind::UNSYNCHRONISED, "a buffer ends inside an entry")
                } else {
                    (ProblemKind::BAD_PACKET, "an 8DW entry lacks its marker")
                };
                visit(StreamItem::Gap(self.problem(kind, detail, span)), span);
            }
            offset += span.bytes.len();
        }
    }

    /// Reports a loss after a chunk, and the end of its queue. Empty chunks belong to no work unit,
    /// so their flags are handled here, with the chunk before them.
    fn end_chunk(&self, index: usize, visit: &mut impl FnMut(StreamItem, Span<'a>)) {
        let chunk = &self.chunks[index];
        let later = self.chunks[index + 1..].iter().take_while(|next| next.queue == chunk.queue);
        let empty = later.clone().take_while(|next| next.data.is_empty());
        let span = Span { chunk: index, offset: chunk.data.len(), bytes: &[] };
        if empty.chain([chunk]).any(|chunk| chunk.flags & AUX_TRUNCATED != 0) {
            let problem = self.problem(ProblemKind::OVERFLOW, "the AUX buffer was full", span);
            visit(StreamItem::Gap(problem), span);
        }
        if later.clone().all(|next| next.data.is_empty()) {
            visit(StreamItem::End, span);
        }
    }

    fn problem(&self, kind: ProblemKind, detail: &'static str, span: Span<'_>) -> Problem<'static> {
        let file_offset = self.chunks[span.chunk].file_offset + span.offset as u64;
        Problem::new(kind, detail, file_offset, span.bytes.len() as u64)
    }
}
