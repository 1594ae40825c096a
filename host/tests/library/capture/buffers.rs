//! How AUX records and AUXTRACE buffers become chunks.

use std::fs::OpenOptions;

use hwtrace_plugin_api::NO_ID;
use hwtrace_tests::perf::aux_flag::{COLLISION, OVERWRITE, PARTIAL, RAW, TRUNCATED};
use hwtrace_tests::perf::{Attr, Sample, record, sample_type};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const LOST: u32 = 2;
const ID_INDEX: u32 = 69;

#[test]
fn each_aux_record_of_a_buffer_is_a_chunk_and_empty_ones_are_none() {
    let capture = sound(header(), |perf| _ = perf.traces(&[b"", b"one", b"", b"three"], RAW));
    assert_eq!(texts(&capture), ["one", "three"]);
}

#[test]
fn a_chunk_has_its_records_time_flags_and_place() {
    let bytes = file(header(), |perf| _ = perf.cpu(5).time(77).trace(b"payload", RAW));
    let capture = open(&bytes).unwrap();
    let chunk = chunks(&capture)[0];
    assert_eq!((chunk.time, chunk.flags), (77, RAW));
    assert_eq!((chunk.queue, chunk.cpu, chunk.tid, chunk.closing_cpu), (0, 5, NO_ID, 5));
    assert_eq!(chunk.file_offset as usize, find(&bytes, b"payload"));
}

#[test]
fn a_chunk_of_a_thread_begins_at_its_first_start_on_any_cpu() {
    let capture = sound(header(), |perf| {
        // perf saves each CPU's records in turn, so the later start comes first.
        perf.thread(7, 7).cpu(0).time(30).itrace_start();
        perf.cpu(1).time(20).itrace_start().time(40).aux(0, 8, 0);
        perf.auxtrace(Auxtrace { tid: 7, cpu: ANY, ..at(0) }, b"12345678");
    });
    assert_eq!(capture.periods(&capture.traces[0]), [20..=40]);
}

#[test]
fn an_empty_record_passes_its_loss_to_the_chunk_before() {
    let capture = sound(header(), |perf| _ = perf.trace(b"12345678", 0).aux(8, 0, TRUNCATED));
    assert_eq!(chunks(&capture)[0].flags, TRUNCATED);
}

#[test]
fn chunks_are_sorted_by_queue_whatever_the_file_order() {
    let capture = sound(header(), |perf| {
        perf.cpu(7).trace(b"7a", 0).cpu(2).trace(b"2a", 0).cpu(7).trace(b"7b", 0);
    });
    assert_eq!(texts(&capture), ["2a", "7a", "7b"]);
    let places: Vec<_> = chunks(&capture).iter().map(|chunk| (chunk.queue, chunk.cpu)).collect();
    assert_eq!(places, [(0, 2), (1, 7), (1, 7)]);
}

#[test]
fn a_threads_buffer_follows_it_across_cpus() {
    let capture = sound(header().per_thread(), |perf| {
        perf.process(1).cpu(3).trace(b"a", 0).process(2).trace(b"x", 0);
        perf.process(1).cpu(4).trace(b"b", 0);
    });
    assert_eq!(texts(&capture), ["a", "b", "x"]);
    let places: Vec<_> = chunks(&capture).iter().map(|c| (c.cpu, c.tid, c.closing_cpu)).collect();
    assert_eq!(places, [(NO_ID, 1, 3), (NO_ID, 1, 4), (NO_ID, 2, 3)]);
}

#[test]
fn the_id_index_places_a_record_that_another_cpu_wrote() {
    let capture = sound(header(), |perf| {
        perf.record(ID_INDEX, 0, &Vec::new().words(&[1, 1, 0, 0, u64::MAX]));
        perf.cpu(64).aux(0, 3, 0).aux(3, 3, 0).auxtrace(at(0), b"onetwo");
    });
    assert_eq!(texts(&capture), ["one", "two"]);
}

#[test]
fn an_aux_record_may_come_after_its_buffer() {
    let capture = sound(header(), |perf| _ = perf.auxtrace(at(0), b"late").aux(0, 4, 0));
    assert_eq!(texts(&capture), ["late"]);
}

#[test]
fn a_buffer_with_no_aux_record_is_one_chunk() {
    let capture = sound(header(), |perf| {
        perf.auxtrace(at(0), b"unlisted").aux(8, 6, RAW).auxtrace(at(8), b"listed");
    });
    assert_eq!(texts(&capture), ["unlisted", "listed"]);
    assert_eq!(chunks(&capture)[0].flags, RAW);
}

#[test]
fn buffers_need_no_aux_records_at_all() {
    let capture = sound(header(), |perf| {
        perf.auxtrace(at(0), b"short").auxtrace(at(5), b"the rest");
    });
    assert_eq!(texts(&capture), ["short", "the rest"]);
}

#[test]
fn bytes_between_records_are_padding_unless_records_were_lost() {
    let write = |perf: &mut PerfData| {
        perf.aux(0, 4, 0).aux(12, 4, 0).auxtrace(at(0), b"headbetween.tail");
    };
    assert_eq!(texts(&sound(header(), write)), ["head", "tail"]);
    let capture =
        sound(header(), |perf| write(perf.stamped(0, LOST, 0, Vec::new().words(&[1, 3]))));
    assert_eq!(texts(&capture), ["head", "between.", "tail"]);
    assert!(capture.notes[0].contains("no room for 3 "), "{:?}", capture.notes);
}

#[test]
fn a_record_that_straddles_padded_buffers_is_joined() {
    let capture = sound(header(), |perf| {
        perf.aux(0, 2, 0).aux(2, 13, 0);
        perf.auxtrace(at(0), b"..one").auxtrace(at(5), b" two").auxtrace(at(9), b" three");
    });
    assert_eq!(texts(&capture), ["..", "one two three"]);
}

#[test]
fn trace_that_is_announced_and_absent_is_damage() {
    let capture = capture(header(), |perf| _ = perf.aux(0, 100, 0).auxtrace(at(0), b"12345678"));
    assert_eq!(texts(&capture), ["12345678"]);
    assert_eq!(chunks(&capture)[0].flags, PARTIAL);
    assert!(capture.damage[0].contains("lacks 92 bytes"), "{:?}", capture.damage);
}

#[test]
fn different_buffers_that_claim_one_position_are_damage() {
    let capture = capture(header(), |perf| {
        perf.aux(0, 8, 0).auxtrace(at(0), b"12345678").auxtrace(at(0), b"abcdefgh");
    });
    assert!(capture.damage[0].contains("lacks 8 bytes"), "{:?}", capture.damage);
}

#[test]
fn a_snapshot_record_ends_at_its_offset_and_may_have_lost_its_start() {
    let capture = sound(header(), |perf| {
        perf.aux(50, 50, OVERWRITE).aux(108, 58, OVERWRITE).aux(116, 8, OVERWRITE);
        perf.auxtrace(at(100), b"old tailall of b");
    });
    assert_eq!(texts(&capture), ["old tail", "all of b"]);
}

#[test]
fn repeated_and_overlapping_snapshots_decode_once() {
    let capture = sound(header(), |perf| {
        perf.aux(8, 8, OVERWRITE).aux(16, 8, OVERWRITE);
        perf.auxtrace(at(0), b"aaaaaaaabbbbbbbb").auxtrace(at(0), b"aaaaaaaabbbbbbbb");
        perf.aux(24, 8, OVERWRITE).auxtrace(at(8), b"bbbbbbbbcccccccc");
    });
    assert_eq!(texts(&capture), ["aaaaaaaa", "bbbbbbbb", "cccccccc"]);
}

/// Snapshots of a 32-byte ring whose positions start again at each lap, after `written` bytes.
fn lapping_snapshots(stream: &[u8], written: &[usize]) -> String {
    let capture = sound(header(), |perf| {
        perf.aux(32, 32, OVERWRITE).aux(8, 8, OVERWRITE);
        for &head in written {
            perf.auxtrace(at(head as u64 % 32), &stream[head - 32..head]);
        }
    });
    texts(&capture).concat()
}

#[test]
fn snapshots_of_a_ring_that_counts_by_laps_are_compared_by_content() {
    let stream: Vec<u8> = (b' '..=b'~').chain(b'a'..=b'z').collect();
    let text = |range| String::from_utf8_lossy(<[u8]>::get(&stream, range).unwrap()).into_owned();
    assert_eq!(lapping_snapshots(&stream, &[40, 56, 56, 72]), text(8..72));
    assert_eq!(lapping_snapshots(&stream, &[40, 112]), text(8..40) + &text(80..112));
}

#[test]
fn snapshots_that_are_part_of_such_a_ring_decode_once() {
    const RING: usize = 64;
    const SIZE: usize = 24;
    let stream: Vec<u8> = (0..=255).collect();
    let capture = sound(header(), |perf| {
        perf.aux(64, 64, OVERWRITE).aux(8, 8, OVERWRITE);
        for head in [112, 120, 136, 136, 144] {
            perf.auxtrace(at((RING + head % RING - SIZE) as u64), &stream[head - SIZE..head]);
        }
    });
    let found = Vec::from_iter(chunks(&capture).iter().flat_map(|chunk| chunk.data.to_vec()));
    assert_eq!(found, stream[112 - SIZE..144]);
}

#[test]
fn zeros_at_the_end_of_a_snapshot_stay_with_it() {
    let stream = b"........the first record\0\0and another one\0\0\0\0\0\0\0and the last one";
    let capture = sound(header(), |perf| {
        perf.aux(32, 32, OVERWRITE).aux(16, 16, OVERWRITE);
        for head in [48, 48, 64] {
            perf.auxtrace(at(head as u64 % 32), &stream[head - 32..head]);
        }
    });
    assert_eq!(texts(&capture), [&stream[16..48], &stream[48..]].map(String::from_utf8_lossy));
}

#[test]
fn a_snapshot_has_the_time_and_losses_of_the_records_in_it() {
    let capture = sound(header(), |perf| {
        perf.time(1).aux(16, 16, OVERWRITE | TRUNCATED).time(2).aux(32, 16, OVERWRITE | COLLISION);
        perf.time(3).aux(16, 16, OVERWRITE).auxtrace(at(24), &[b'x'; 32]);
        perf.time(4).aux(24, 8, OVERWRITE);
    });
    let stamps: Vec<_> = chunks(&capture).iter().map(|chunk| (chunk.time, chunk.flags)).collect();
    assert_eq!(stamps, [(4, OVERWRITE | COLLISION)]);
}

#[test]
fn the_trace_in_a_sample_is_a_chunk_compressed_or_not() {
    let cycles = Attr::cycles(1000);
    let sample_type = cycles.sample_type | sample_type::CALLCHAIN | sample_type::AUX;
    let header = header().event(Attr { sample_type, aux_sample_size: 8, ..cycles });
    let sample =
        |aux: &[u8]| Sample { aux: aux.into(), callchain: vec![1, 2], ..Sample::default() };
    let packed = records(header.clone(), |perf| _ = perf.time(9).sample(2, &sample(b"deflated")));
    let capture = sound(header, |perf| {
        perf.time(5).sample(2, &sample(b"in plain")).sample(2, &sample(b""));
        compress(perf, COMPRESSED2, &packed, 20);
    });
    assert_eq!(texts(&capture), ["in plain", "deflated"]);
    let stamps: Vec<_> = chunks(&capture).iter().map(|chunk| (chunk.time, chunk.flags)).collect();
    assert_eq!(stamps, [(5, OVERWRITE), (9, OVERWRITE)]);
    assert_eq!(capture.traces[0].pmu, "vendor_0");
}

#[test]
fn a_block_above_4_gib_is_one_chunk() {
    const SIZE: u64 = 5 << 30;
    let start = file(header().pipe(), |perf| {
        let place = Vec::new().words(&[SIZE, 0, 0]).u32(0).u32(ANY).u32(0).u32(0);
        perf.aux(0, SIZE, 0).record(record::AUXTRACE, 0, &place);
    });
    let case = Case::new();
    let path = case.write("perf.data", &start);
    // The payload is a hole, and takes no room.
    let sparse = OpenOptions::new().write(true).open(&path).unwrap();
    sparse.set_len(start.len() as u64 + SIZE).unwrap();
    let capture = CaptureFile::open(&path).unwrap();
    assert_eq!(capture.damage, [""; 0]);
    assert_eq!(Vec::from_iter(chunks(&capture).iter().map(|c| c.data.len() as u64)), [SIZE]);
}

#[test]
fn released_bytes_can_still_be_read() {
    let capture = sound(header(), |perf| _ = perf.trace(&[b'x'; 20_000], 0));
    capture.release_all();
    assert_eq!(texts(&capture), ["x".repeat(20_000)]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn records_come_back_wherever_buffers_are_cut(
        pieces in prop::collection::vec("[a-z]{0,30}", 1..12),
        cuts in prop::collection::vec((1..40usize, 0..40usize), 1..8),
        is_snapshot: bool,
    ) {
        let stream = pieces.concat().into_bytes();
        let capture = sound(header(), |perf| {
            let mut head = 0;
            for len in pieces.iter().map(|piece| piece.len() as u64) {
                head += len;
                if is_snapshot { perf.aux(head, len, OVERWRITE) } else { perf.aux(head - len, len, 0) };
            }
            let mut copied = 0;
            for &(fresh, repeated) in cuts.iter().cycle() {
                // A snapshot is whole words, and goes back over bytes that were already copied.
                let end = stream.len().min(copied + fresh);
                let size = (end - copied + repeated).next_multiple_of(8);
                let start = if is_snapshot { end.saturating_sub(size) } else { copied };
                perf.auxtrace(at(start as u64), &stream[start..end]);
                copied = end;
                if copied == stream.len() {
                    break;
                }
            }
        });
        prop_assert_eq!(texts(&capture), Vec::from_iter(pieces.into_iter().filter(|it| !it.is_empty())));
    }
}
