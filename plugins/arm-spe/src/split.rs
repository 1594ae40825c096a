//! Finds where records start in the middle of a chunk.
//!
//! SPE has no sync packet, and a payload can look like any header. So the splitter starts a little
//! earlier, and parses from every offset at which a packet could start. Once all those parses reach
//! the same offset, a packet certainly starts there.

use std::collections::HashMap;
use std::ops::Range;

use crate::packet::{MAX_LEN, SpePacket, packets};

/// How far before the split point the search starts. In real traces, the parses converge within a
/// record or two.
const LOOK_BACK: usize = 512;

#[derive(Default)]
pub struct Splitter {
    /// The last packet start found in each chunk. If the parses do not converge, parsing resumes
    /// here rather than at the chunk's start, which would take quadratic time.
    known: HashMap<usize, usize>,
}

impl Splitter {
    /// The bytes of the records that start within `bounds`, each with the padding before it.
    pub fn records(&mut self, chunk: usize, data: &[u8], bounds: Range<usize>) -> Range<usize> {
        match self.first_record(chunk, data, bounds.clone()) {
            Some(start) => {
                start..self.first_record(chunk, data, bounds.end..data.len()).unwrap_or(data.len())
            }
            None => 0..0,
        }
    }

    fn first_record(&mut self, chunk: usize, data: &[u8], within: Range<usize>) -> Option<usize> {
        if within.is_empty() {
            return None;
        }
        if within.start == 0 {
            return Some(0);
        }
        let known = self.known.entry(chunk).or_default();
        let fallback = if *known < within.start { *known } else { 0 };
        for (at, packet) in packets(data, agreed_start(data, within.start).unwrap_or(fallback)) {
            let end = at + packet.len;
            if at < within.start {
                *known = at;
            }
            if end >= within.end {
                break;
            }
            if end >= within.start && packet.ends_record() {
                return Some(end);
            }
        }
        None
    }
}

/// An offset shortly before `bound` at which a packet starts, however the earlier bytes are parsed.
fn agreed_start(data: &[u8], bound: usize) -> Option<usize> {
    let Some(from) = bound.checked_sub(LOOK_BACK) else { return Some(0) };
    // Bit n is set if some parse has its next packet n bytes after `at`.
    let mut starts: u32 = (1 << MAX_LEN) - 1;
    for at in from..bound {
        if starts == 1 {
            return Some(at);
        }
        if starts & 1 == 1 {
            starts |= 1 << SpePacket::at(data, at).len;
        }
        starts >>= 1;
    }
    None
}
