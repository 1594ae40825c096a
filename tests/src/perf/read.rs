//! Gets the trace back out of a capture, for tools that do not read perf.data.

use super::record;

/// The payloads of all AUXTRACE records, joined. `file` is one that [`PerfData`](super::PerfData)
/// finished, and not a pipe.
pub fn aux_bytes(file: &[u8]) -> Vec<u8> {
    let field = |at: usize, size: usize| {
        file[at..at + size].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
    };
    let (mut at, data_size) = (field(40, 8), field(48, 8));
    let end = at + data_size;
    let mut trace = Vec::new();
    while at < end {
        let payload = if field(at, 4) == record::AUXTRACE as usize { field(at + 8, 8) } else { 0 };
        at += field(at + 6, 2) + payload;
        trace.extend_from_slice(&file[at - payload..at]);
    }
    trace
}
