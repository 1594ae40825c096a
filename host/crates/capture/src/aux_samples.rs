//! The trace that `perf record --aux-sample` copies into samples.
//!
//! Each sample has the latest bytes of a ring buffer, without their position. Samples that are
//! close in time overlap, and the only way to find the overlap is to compare their bytes.

use crate::Result;
use crate::store::TraceStore;
use crate::trace::{StoredBytes, StoredChunk};

/// An overlap shorter than this could be a coincidence.
const MIN_SHARED: usize = 16;
/// The kernel pads a sample's trace with zeros, to whole words.
const MAX_PADDING: usize = 7;

/// Joins each run of overlapping `samples` into one chunk without the repeated bytes. The new bytes
/// of a sample cannot be a chunk of their own, since they may start in the middle of a packet.
pub(crate) fn without_repeats(
    samples: &[StoredChunk],
    store: &mut TraceStore<'_>,
) -> Result<Vec<StoredChunk>> {
    let mut runs: Vec<(StoredChunk, Vec<StoredBytes>)> = Vec::new();
    let mut previous = Vec::new();
    for &sample in samples {
        let bytes = store.read(sample.bytes)?;
        match runs.last_mut().zip(overlap(&previous, &bytes)) {
            Some(((last, parts), (padding, shared))) => {
                let end = parts.last_mut().expect("a run has a part");
                // Only zeros in the last part can be padding. Any before it were in an earlier
                // sample too, so they are trace.
                let cut = padding.min(end.len);
                *end = end.part(0, end.len - cut);
                let skip = (shared + padding - cut).min(bytes.len());
                parts.push(sample.bytes.part(skip, bytes.len() - skip));
                *last = sample;
            }
            None => runs.push((sample, vec![sample.bytes])),
        }
        previous = bytes;
    }
    let join = |(last, parts): (StoredChunk, Vec<_>)| {
        Ok(StoredChunk { bytes: store.join(parts.into_iter())?, ..last })
    };
    runs.into_iter().map(join).collect()
}

/// How many zeros at the end of `old` may be padding, and how many bytes before those start `new`.
fn overlap(old: &[u8], new: &[u8]) -> Option<(usize, usize)> {
    let padding = old.iter().rev().take(MAX_PADDING).take_while(|&&byte| byte == 0).count();
    let old = &old[..old.len() - padding];
    let earliest = memchr::memmem::find(old, new.get(..MIN_SHARED)?)?;
    let shared = longest_overlap(&old[earliest..], new);
    (shared >= MIN_SHARED).then_some((padding, shared))
}

/// The length of the longest suffix of `old` that is a prefix of `new`. This is the
/// Knuth-Morris-Pratt search, which takes linear time.
fn longest_overlap(old: &[u8], new: &[u8]) -> usize {
    // For each prefix of `new`, the length of the longest shorter prefix that is also its suffix.
    let mut borders = vec![0];
    let extend = |borders: &[usize], mut len: usize, byte: &u8| {
        while len > 0 && new.get(len) != Some(byte) {
            len = borders[len - 1];
        }
        len + usize::from(new[len] == *byte)
    };
    for byte in new.iter().take(old.len()).skip(1) {
        borders.push(extend(&borders, borders[borders.len() - 1], byte));
    }
    old.iter().fold(0, |len, byte| extend(&borders, len, byte))
}
