//! Checks that splitting a chunk and predicting layouts give the same records as plain parsing.

use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::layout::Field;
use crate::packet::packets;
use crate::scan::Scanner;
use crate::split::Splitter;

/// Valid header bytes. A payload made of these looks like a sequence of packets.
const LOOKALIKES: &[u8] = &[0x00, 0x01, 0x71, 0x71, 0xb0, 0xb0, 0xb2, 0x49, 0x98, 0x20, 0x23];

/// A record's PC, counter and timestamp.
type RecordValues = (u64, Option<u64>, Option<u64>);

#[derive(Debug, PartialEq)]
enum Decoded {
    Record(RecordValues),
    SkippedBytes(Range<usize>, bool),
}

/// A record of one of many shapes, and what it holds.
fn record() -> impl Strategy<Value = (Vec<u8>, RecordValues)> {
    let word = || prop::array::uniform8(select(LOOKALIKES));
    let padding = prop_oneof![8 => Just(0), 2 => 0..4usize, 1 => 0..150usize];
    let parts = (word(), 0x48..0x4bu8, any::<Option<u16>>(), padding, prop::option::of(word()));
    parts.prop_map(|(pc, class, latency, padding, time)| {
        let mut bytes = [&[0xb0], &pc[..], &[class, 0]].concat();
        bytes.extend(latency.iter().flat_map(|&count| [0x98, count as u8, (count >> 8) as u8]));
        bytes.resize(bytes.len() + padding, 0);
        bytes.extend(time.map_or(vec![0x01], |time| [&[0x71], &time[..]].concat()));
        (bytes, (u64::from_le_bytes(pc), latency.map(u64::from), time.map(u64::from_le_bytes)))
    })
}

fn damaged_trace() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        20 => record().prop_map(|(bytes, _)| bytes),
        2 => vec(any::<u8>(), 1..12),
        1 => (select(LOOKALIKES), 1..900usize).prop_map(|(byte, len)| vec![byte; len]),
    ];
    vec(piece, 1..80).prop_map(|pieces| pieces.concat())
}

fn units(data: &[u8], unit_bytes: usize) -> Vec<Range<usize>> {
    let mut splitter = Splitter::default();
    let bounds = |start| start..data.len().min(start + unit_bytes);
    (0..data.len()).step_by(unit_bytes).map(|at| splitter.records(0, data, bounds(at))).collect()
}

fn decode(data: &[u8], unit_bytes: usize, batch_len: usize) -> Vec<Decoded> {
    let (mut scanner, mut rows, mut items) = (Scanner::new(), Vec::new(), Vec::new());
    for mut range in units(data, unit_bytes) {
        while !range.is_empty() {
            let skipped = scanner.scan(data, &mut range, batch_len, &mut rows);
            items.extend(rows.iter().map(|&row| {
                let record = scanner.record(data, row);
                let (latency, time) =
                    (record.get(Field::TotalLatency), record.get(Field::Timestamp));
                Decoded::Record((record.bits(Field::Pc), latency, time))
            }));
            items.extend(
                skipped.map(|skipped| Decoded::SkippedBytes(skipped.bytes, skipped.continued)),
            );
        }
    }
    items
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn payloads_that_look_like_headers_decode_at_any_split(
        records in vec(record(), 1..300),
        unit_bytes in 20..3000usize,
        batch_len in 1..200usize,
    ) {
        let (bytes, fields): (Vec<_>, Vec<_>) = records.into_iter().unzip();
        let expected: Vec<_> = fields.into_iter().map(Decoded::Record).collect();
        prop_assert_eq!(decode(&bytes.concat(), unit_bytes, batch_len), expected);
    }

    #[test]
    fn units_tile_damaged_trace_at_record_ends(data in damaged_trace(), unit_bytes in 5..700usize) {
        let ends = packets(&data, 0).filter(|(_, packet)| packet.ends_record());
        let ends: Vec<_> = ends.map(|(at, packet)| at + packet.len).chain([data.len()]).collect();
        let mut next = 0;
        for range in units(&data, unit_bytes).into_iter().filter(|range| !range.is_empty()) {
            prop_assert_eq!(range.start, next);
            prop_assert!(ends.contains(&range.end));
            next = range.end;
        }
        prop_assert_eq!(next, data.len());
    }

    #[test]
    fn damaged_trace_decodes_alike_at_any_split(data in damaged_trace(), unit_bytes in 5..700usize) {
        prop_assert_eq!(decode(&data, unit_bytes, 3), decode(&data, data.len(), 1000));
    }
}
