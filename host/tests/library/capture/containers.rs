//! The forms that a perf.data comes in.

use std::process::Command;
use std::thread;

use hwtrace_capture::Change;
use hwtrace_tests::perf::{Attr, Mapping, record};

use super::*;

fn usual_records(perf: &mut PerfData) {
    let program = Mapping { build_id: vec![7; 20], ..Mapping::code("/prog", 0x1000, 0x1000) };
    perf.exec("prog").mmap(&program).trace(b"the trace", 0);
}

fn assert_usual(capture: &CaptureFile) {
    assert_eq!(texts(capture), ["the trace"]);
    assert_eq!(capture.sideband.changes.len(), 2);
    assert_eq!(capture.sideband.build_ids.len(), 1);
    assert_eq!(capture.traces[0].pmu, "vendor_0");
    assert_eq!(capture.damage, [""; 0]);
}

fn error(bytes: &[u8]) -> String {
    open(bytes).unwrap_err().to_string()
}

#[test]
fn a_file_and_a_pipe_say_the_same() {
    for header in [header(), header().pipe()] {
        let capture = capture(header.cpus(4).numa(&["0-1", "2-3"]), usual_records);
        assert_usual(&capture);
        let perf = capture.perf().unwrap();
        let features = perf.features();
        assert_eq!((&*features.hostname, &*features.os_release), ("emulated", "6.12.0"));
        assert_eq!((&*features.arch, features.cpus_online), ("aarch64", Some(4)));
        let events: Vec<_> = perf.attrs().iter().map(|attr| (&*attr.name, &*attr.ids)).collect();
        assert_eq!(events, [("vendor_0//", &[1][..]), ("dummy:u", &[2])]);
    }
}

#[test]
fn attrs_may_be_older_or_newer_than_ours() {
    for size in [64, 72, 112, 144, 512] {
        for mut header in [header(), header().pipe()] {
            header.events.iter_mut().for_each(|attr| attr.size = size);
            let capture = capture(header, usual_records);
            assert_usual(&capture);
            assert_eq!(capture.trace(&capture.traces[0], &[], &[]).attr.len(), size as usize);
        }
    }
}

#[test]
fn records_may_have_no_sample_id() {
    let mut header = header();
    header.events.iter_mut().for_each(|attr| attr.flags &= !(1 << 18));
    assert_usual(&capture(header, usual_records));
}

#[test]
fn perfs_messages_in_a_redirected_pipe_are_no_damage() {
    assert_usual(&capture(header().pipe(), |perf| {
        perf.raw(b"[ perf record: Woken up 1 times to write data ]\n");
        usual_records(perf);
        perf.raw(b"[ perf record: Captured and wrote 0.030 MB - ]\n");
    }));
}

#[test]
fn a_fifo_is_recognised_without_being_read() {
    let case = Case::new();
    assert!(Command::new("mkfifo").arg(case.data()).status().unwrap().success());
    assert!(is_perf_data(&case.data()));
    thread::scope(|scope| {
        scope.spawn(|| fs::write(case.data(), file(header().pipe(), usual_records)).unwrap());
        assert_usual(&CaptureFile::open(&case.data()).unwrap());
    });
}

#[test]
fn a_kcore_folder_opens_by_its_name_or_its_datas_or_a_link() {
    let case = Case::new();
    let data = case.write("recording/data", file(header(), usual_records));
    case.write("recording/kcore_dir/kallsyms", "");
    std::os::unix::fs::symlink(&data, case.path("link")).unwrap();
    for path in [case.path("recording"), data, case.path("link")] {
        assert!(is_perf_data(&path));
        let capture = CaptureFile::open(&path).unwrap();
        assert_usual(&capture);
        assert_eq!(capture.sideband.kcore_dir, Some(case.path("recording/kcore_dir")));
    }
}

#[test]
fn one_zstd_stream_runs_through_records_of_either_kind() {
    const COUNT: u32 = 10_000;
    let packed = records(header(), |perf| {
        (0..COUNT).for_each(|pid| _ = perf.process(pid).comm(&format!("thread {pid}")));
        perf.aux(0, 4, 0);
    });
    for (kind, size) in [(COMPRESSED, 61), (COMPRESSED2, 61), (COMPRESSED2, 60_000)] {
        let capture = sound(header(), |perf| {
            compress(perf, kind, &packed, size);
            perf.auxtrace(at(0), b"kept");
        });
        assert_eq!(texts(&capture), ["kept"]);
        assert_eq!(record_counts(capture.perf().unwrap())[&record::COMM], u64::from(COUNT));
        let last = &capture.sideband.changes.last().unwrap().change;
        assert!(matches!(last, Change::Comm { name, .. } if name == "thread 9999"), "{last:?}");
    }
}

#[test]
fn simpleperf_compresses_each_payload_and_keeps_its_first_maps_apart() {
    let first = records(header(), |perf| _ = perf.time(0).comm("init"));
    let first = records(header(), |perf| compress(perf, COMPRESSED, &first, 1000));
    let packed = records(header(), |perf| _ = perf.aux(0, 3, 0).aux(3, 6, 0));
    let capture = sound(header().feature(134, &first), |perf| {
        compress(perf, COMPRESSED, &packed, 1000);
        perf.auxtrace(at(0), &zstd::encode_all(&b"onetw"[..], 1).unwrap());
        perf.auxtrace(at(5), &zstd::encode_all(&b"o, 3"[..], 1).unwrap());
    });
    assert_eq!(texts(&capture), ["one", "two, 3"]);
    assert_eq!(capture.sideband.changes.len(), 1);
}

#[test]
fn a_simpleperf_record_has_the_top_of_its_size_in_misc() {
    assert_usual(&capture(header(), |perf| {
        usual_records(perf.record(32769, 1, &[0xff; 8]).raw(&[0xff; 1 << 16]));
    }));
}

#[test]
fn a_bad_feature_section_is_only_a_note() {
    let header = header().feature(22, &Vec::new().u32(u32::MAX));
    let capture = capture(header, usual_records);
    assert_usual(&capture);
    assert!(capture.notes[0].contains("mem_topology.version at offset 0x"), "{:?}", capture.notes);
}

#[test]
fn the_memory_topology_gives_an_addresss_node() {
    let nodes = Vec::new().words(&[1, 0x1000, 2]).words(&[0, 2, 2, 3]).words(&[5, 66, 66, 0, 2]);
    let capture = sound(header().feature(22, &nodes), |_| {});
    let topology = &capture.perf().unwrap().features().memory_topology;
    let found = [0x1fff, 0x2000, 65 * 0x1000, u64::MAX].map(|address| topology.node_of(address));
    assert_eq!(found, [Some(0), None, Some(5), None]);
}

#[test]
fn a_capture_of_samples_has_no_trace() {
    let bytes = bare_file(Header::new(vec![Attr::cycles(1)]), |perf| _ = perf.comm("prog"));
    assert!(open(&bytes).unwrap().traces.is_empty());
}

#[test]
fn other_files_are_refused_in_one_line() {
    assert!(error(b"").contains("perf.data is empty"));
    assert!(error(b"\x7fELF and so on").contains("is not a perf.data file; "));
    assert!(error(b"2ELIFREP\0\0\0\0\0\0\0\x68").contains("damaged header"));
    assert!(error(b"PERFILE2\x68\0\0\0\0\0\0\0").contains("header at offset 0x0 is cut short"));

    let case = Case::new();
    let text = case.write("folder/notes", "text");
    assert!(!is_perf_data(&text) && !is_perf_data(&case.path("folder")));
    let error = CaptureFile::open(&case.path("folder")).unwrap_err().to_string();
    assert!(error.contains("is a folder with no `data` file"), "{error}");
}
