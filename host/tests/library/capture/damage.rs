//! Files that are cut short or damaged give what is whole and say so, or give an error.

use hwtrace_tests::perf::aux_flag::OVERWRITE;
use hwtrace_tests::perf::{Mapping, TimeConv, record};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// A capture with some of everything.
fn varied(header: Header) -> Vec<u8> {
    let header = header.pmu("other", 0);
    let packed = records(header.clone(), |perf| _ = perf.fork(7, 7).switch_to(7, 7).exit());
    let program = Mapping { build_id: vec![7; 20], ..Mapping::code("/prog", 0x1000, 0x1000) };
    file(header, |perf| {
        perf.auxtrace_info(98, &[10]).time_conv(TimeConv::default()).exec("prog").mmap(&program);
        perf.itrace_start().hardware_id(1).traces(&[b"aaaaaaaa", b"bbbbbbbb"], 0);
        compress(perf, COMPRESSED2, &packed, 50);
        perf.text_poke(0x1000, b"old!", b"new!").trace(b"cccccccc", 0);
        perf.aux_event(2).cpu(1).aux(16, 16, OVERWRITE);
        perf.auxtrace(Auxtrace { cpu: 1, index: 1, ..at(0) }, b"dddddddd");
        perf.auxtrace(Auxtrace { cpu: 1, index: 1, ..at(0) }, b"ddddddddeeeeeeee");
    })
}

/// Reads all that a command could.
fn exercise(capture: &CaptureFile) -> String {
    let perf = capture.perf().unwrap();
    let mut records = perf.records();
    while let Some(record) = records.next_record() {
        _ = record.map(|record| record.sample(perf.attrs()));
    }
    for trace in &capture.traces {
        capture.trace(trace, &[], &[]);
    }
    texts(capture).concat()
}

#[test]
fn a_file_cut_at_any_byte_keeps_the_trace_before_the_cut_and_says_so() {
    let bytes = varied(header());
    let whole = exercise(&open(&bytes).unwrap());
    assert_eq!(whole, "aaaaaaaabbbbbbbbccccccccddddddddeeeeeeee");
    let data_start = u64::from_le_bytes(*bytes[40..].first_chunk().unwrap()) as usize;
    let first_payload = find(&bytes, b"aaaaaaaa");
    let case = Case::new();
    for len in 0..bytes.len() {
        match CaptureFile::open(&case.write("cut", &bytes[..len])) {
            Err(error) => assert!(len < data_start, "at {len}: {error}"),
            Ok(capture) => {
                assert!(capture.damage[0].contains("cut short"), "at {len}: {:?}", capture.damage);
                let kept = exercise(&capture);
                assert!(whole.starts_with(&kept), "at {len}: {kept}");
                assert!(kept.len() >= len.saturating_sub(first_payload).min(16), "at {len}");
            }
        }
    }
}

#[test]
fn a_pipe_cut_inside_a_record_or_payload_says_so() {
    let bytes = file(header().pipe(), |perf| _ = perf.exec("prog").trace(b"0123456789abcdef", 0));
    let capture = open(&bytes[..bytes.len() - 6]).unwrap();
    assert_eq!(texts(&capture), ["0123456789"]);
    assert!(capture.damage[0].contains("payload at offset"), "{:?}", capture.damage);
    let capture = open(&bytes[..find(&bytes, b"prog")]).unwrap();
    assert!(capture.damage[0].contains("is cut short"), "{:?}", capture.damage);
}

#[test]
fn a_killed_recorder_leaves_its_records() {
    let case = Case::new();
    let mut perf = header().create(case.data()).unwrap();
    perf.auxtrace_info(INFO_TYPE, &[PMU_TYPE.into()]).exec("prog").trace(b"saved", 0).raw(&[3, 0]);
    drop(perf);
    let capture = CaptureFile::open(&case.data()).unwrap();
    assert_eq!(texts(&capture), ["saved"]);
    assert_eq!((&*capture.traces[0].pmu, capture.traces[0].info_type), ("", Some(INFO_TYPE)));
    assert!(matches!(&capture.damage[..], [only] if only.contains("killed")));
}

#[test]
fn a_record_with_a_short_body_is_skipped_and_named() {
    let capture = capture(header(), |perf| {
        perf.stamped(1, record::MMAP2, 0, vec![0; 8]).exec("prog").trace(b"kept", 0);
    });
    assert_eq!((texts(&capture), capture.sideband.changes.len()), (vec!["kept".into()], 1));
    assert!(capture.damage[0].contains("mmap at offset 0x"), "{:?}", capture.damage);
}

#[test]
fn reading_resumes_at_the_next_indexed_buffer() {
    for garbage in [[0; 24], [0xee; 24]] {
        let capture = capture(header(), |perf| {
            perf.trace(b"before", 0).raw(&garbage).trace(b"and next", 0).trace(b"after", 0);
        });
        assert_eq!(texts(&capture), ["before", "and next", "after"]);
        assert!(capture.damage[0].contains("impossible value"), "{:?}", capture.damage);
    }
}

#[test]
fn a_feature_entry_that_points_nowhere_is_not_a_cut() {
    let mut bytes = file(header(), |perf| _ = perf.trace(b"last one", 0));
    let table = find(&bytes, b"last one") + 8;
    bytes[table + 8..][..8].fill(0xff);
    let capture = open(&bytes).unwrap();
    assert_eq!((capture.damage.len(), capture.notes.len()), (0, 1));
}

#[test]
fn feature_sections_cannot_hold_more_than_the_file() {
    let mut bytes = file(header(), |perf| _ = perf.trace(b"last one", 0));
    let (table, len) = (find(&bytes, b"last one") + 8, bytes.len());
    let whole_file = [0, len as u64].map(u64::to_le_bytes).concat();
    bytes[table..][..64].copy_from_slice(&whole_file.repeat(4));
    let capture = open(&bytes).unwrap();
    let sections = capture.perf().unwrap().feature_sections();
    assert!(sections.map(|(_, content)| content.len()).sum::<usize>() <= len);
}

#[test]
fn a_broken_zstd_stream_spares_the_plain_records() {
    let capture = capture(header(), |perf| {
        perf.record(COMPRESSED, 0, b"not zstd")
            .record(COMPRESSED, 0, b"nor this")
            .trace(b"kept", 0);
    });
    assert_eq!(texts(&capture), ["kept"]);
    assert!(matches!(&capture.damage[..], [only] if only.contains("not valid zstd")));
}

#[test]
fn a_zstd_stream_that_stops_inside_a_record_is_damage() {
    let packed = records(header(), |perf| _ = perf.comm("whole").comm("halved"));
    let capture = capture(header(), |perf| compress(perf, COMPRESSED, &packed[..80], 1000));
    assert_eq!(capture.sideband.changes.len(), 1);
    assert!(capture.damage[0].contains("cut short"), "{:?}", capture.damage);
}

#[test]
fn decompression_stops_at_its_limit() {
    let packed = records(header(), |perf| _ = perf.record(200, 0, &[0; 65_000])).repeat(1000);
    let in_records = capture(header(), |perf| compress(perf, COMPRESSED, &packed, 60_000));
    let in_payload = capture(header(), |perf| {
        compress(perf, COMPRESSED, &packed[..65_008], 60_000);
        perf.auxtrace(at(0), &zstd::encode_all(&packed[..], 1).unwrap());
    });
    for capture in [in_records, in_payload] {
        assert!(capture.damage[0].contains("past the limit"), "{:?}", capture.damage);
    }
}

#[test]
fn mutated_files_never_panic() {
    let originals = [varied(header()), varied(header().pipe())];
    let values = prop_oneof![Just(0), Just(u64::MAX), 0..200u64, any::<u64>()];
    let edits = prop::collection::vec((any::<prop::sample::Index>(), 1..=8usize, values), 1..6);
    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::with_cases(2000)
    };
    let case = Case::new();
    proptest!(config, |(original in 0..2usize, edits in edits)| {
        let mut bytes = originals[original].clone();
        for (place, width, value) in edits {
            let start = place.index(bytes.len() - 8) & !1;
            bytes[start..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
        match CaptureFile::open(&case.write("mutant", &bytes)) {
            Ok(capture) => prop_assert!(exercise(&capture).len() <= 3 * bytes.len()),
            Err(error) => prop_assert_eq!(error.to_string().lines().count(), 1),
        }
    });
}

#[test]
fn a_pipe_that_ends_inside_a_round_is_cut() {
    const FINISHED_INIT: u32 = 82;
    let start = |perf: &mut PerfData| _ = perf.record(FINISHED_INIT, 0, &[]).trace(b"12345678", 0);
    let whole = file(header().pipe(), |perf| {
        start(perf);
        perf.finished_round();
    });
    assert_eq!(open(&whole).unwrap().damage, [""; 0]);
    let cut = open(&whole[..find(&whole, b"12345678") + 8]).unwrap();
    assert!(cut.damage[0].contains("cut short"), "{:?}", cut.damage);
    assert_eq!(texts(&cut), ["12345678"]);
}
