//! Reads a finished capture back, for tools that do not read perf.data and to check the writer.

use super::record;

/// The type and the bytes of each record, with the payload of an AUXTRACE record. `file` is not a pipe.
pub fn records(file: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    let mut rest = &file[field(file, 40, 8)..][..field(file, 48, 8)];
    std::iter::from_fn(move || {
        let kind = u32::from_le_bytes(*rest.first_chunk()?);
        let payload = if kind == record::AUXTRACE { field(rest, 8, 8) } else { 0 };
        Some((kind, rest.split_off(..field(rest, 6, 2) + payload)?))
    })
}

/// The payloads of all AUXTRACE records, joined, without the padding that the next one overlaps.
pub fn aux_bytes(file: &[u8]) -> Vec<u8> {
    let mut trace = Vec::new();
    let (mut last_buffer, mut last_end) = (0, 0_usize);
    for (_, bytes) in records(file).filter(|(kind, _)| *kind == record::AUXTRACE) {
        let (offset, buffer) = (field(bytes, 16, 8), field(bytes, 32, 4));
        let overlap = last_end.saturating_sub(offset);
        if buffer == last_buffer && overlap < 8 {
            trace.truncate(trace.len() - overlap);
        }
        trace.extend_from_slice(&bytes[field(bytes, 6, 2)..]);
        (last_buffer, last_end) = (buffer, offset + field(bytes, 8, 8));
    }
    trace
}

fn field(bytes: &[u8], at: usize, size: usize) -> usize {
    bytes[at..at + size].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
}
