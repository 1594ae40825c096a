//! The trace that `perf record --aux-sample` copies into samples.
//!
//! Each sample has the last bytes of a ring, and no position. Samples that come close together
//! share trace, which only their bytes can show.

use crate::store::Store;
use crate::{Extent, Piece, Result};

/// Fewer equal bytes than this can be chance.
const MIN_SHARED: usize = 16;
/// The kernel pads a sample's trace with zeros, to whole words.
const MAX_PADDING: usize = 7;

/// Joins each run of overlapping `samples` of one ring into a piece that has its bytes once. A
/// decoder could not start where the new bytes do.
pub fn without_repeats(samples: &[Piece], store: &mut Store<'_>) -> Result<Vec<Piece>> {
    let mut runs: Vec<(Piece, Vec<Extent>)> = Vec::new();
    let mut previous = Vec::new();
    for &sample in samples {
        let bytes = store.read(sample.bytes)?;
        match runs.last_mut().zip(overlap(&previous, &bytes)) {
            Some(((last, parts), (padding, shared))) => {
                let end = parts.last_mut().expect("a run has a part");
                // What the last part cannot give up was in the part before it, and so is trace.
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
    let join = |(last, parts): (Piece, Vec<_>)| {
        Ok(Piece { bytes: store.join(parts.into_iter())?, ..last })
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

/// The longest end of `old` that starts `new`, in linear time, by Knuth, Morris and Pratt's method.
fn longest_overlap(old: &[u8], new: &[u8]) -> usize {
    // For each start of `new`, the longest shorter start that also ends it.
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
