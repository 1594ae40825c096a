//! Files that perf and simpleperf wrote on real machines.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use hwtrace_capture::Change;
use hwtrace_capture::perf::{layout, record_name};
use hwtrace_tests::{corpus, tool};

use super::*;

/// The totals of perf 7.3's `report --stats`. It refuses one file.
const RECORD_TOTALS: [(&str, Option<u64>); 13] = [
    ("perf.data.armv7-3.4", Some(5554)),
    ("perf.data.branch_stack_hw_index", Some(5728)),
    ("perf.data.ctx_switch_namespaces-4.14", Some(42)),
    ("perf.data.intel_pt-4.14", Some(257)),
    ("perf.data.lost_samples-4.4", Some(243)),
    ("perf.data.piped.header_features_aligned-6.12", Some(45)),
    ("perf.data.piped.intel_pt-4.14", Some(667)),
    ("perf.data.piped.no_attr_ids-4.14", Some(57)),
    ("perf.data.remmap-3.2", Some(343)),
    ("sleep.compressed.data", Some(96)),
    ("sleep.compressed2.data", Some(21)),
    ("sleep.compressed2.pipe.data", None),
    ("sleep.data", Some(20)),
];

fn containers() -> impl Iterator<Item = (PathBuf, Option<u64>)> {
    let folder = corpus().join("containers");
    RECORD_TOTALS.into_iter().map(move |(name, total)| (folder.join(name), total))
}

fn sample_addresses(perf: &PerfFile) -> Vec<u64> {
    let (mut records, mut addresses) = (perf.records(), Vec::new());
    while let Some(record) = records.next_record().transpose().unwrap() {
        if record.kind == layout::record::SAMPLE {
            addresses.extend(record.sample(perf.attrs()).unwrap().ip);
        }
    }
    addresses.sort_unstable();
    addresses
}

#[test]
fn every_container_opens_whole_with_perfs_total() {
    for (path, total) in containers() {
        let capture = CaptureFile::open(&path).unwrap();
        assert_eq!([&*capture.damage, &*capture.notes], [[""; 0]; 2], "{path:?}");
        let perf = capture.perf().unwrap();
        assert!(!sample_addresses(perf).is_empty(), "{path:?}");
        if let Some(total) = total {
            assert_eq!(record_counts(perf).values().sum::<u64>(), total, "{path:?}");
        }
    }
}

#[test]
fn counts_and_samples_are_perfs() {
    let reference = tool("perf");
    for (path, _) in containers().filter(|(_, total)| total.is_some()) {
        let run = |args: &str| {
            let output = Command::new(&reference)
                .env_remove("DEBUGINFOD_URLS")
                .args(args.split(' '))
                .arg(&path)
                .output();
            String::from_utf8(output.unwrap().stdout).unwrap()
        };
        let capture = CaptureFile::open(&path).unwrap();
        let perf = capture.perf().unwrap();

        let stats = run("report --force --stats -i");
        let lines = stats.lines().skip_while(|line| !line.contains("TOTAL")).skip(1);
        let counts = lines.map_while(|line| line.split_once(" events:")).map(|(name, rest)| {
            (name.trim(), rest.split_whitespace().next().unwrap().parse().unwrap())
        });
        let ours = record_counts(perf).into_iter().map(|(kind, n)| (record_name(kind).unwrap(), n));
        assert_eq!(BTreeSet::from_iter(ours), BTreeSet::from_iter(counts), "{path:?}");

        // perf cannot step over the trace in a pipe, and would add samples made from it.
        if perf.is_pipe() && !capture.traces.is_empty() {
            continue;
        }
        let script = run("script --force --no-itrace -G -F ip -i");
        let hex = |word| u64::from_str_radix(word, 16).unwrap();
        let mut addresses: Vec<_> = script.split_whitespace().map(hex).collect();
        addresses.sort_unstable();
        assert_eq!(sample_addresses(perf), addresses, "{path:?}");
    }
}

#[test]
fn simpleperf_files_open_with_their_trace() {
    let corpus = corpus();
    let open = |name: &str| CaptureFile::open(&corpus.join("simpleperf").join(name)).unwrap();
    for (name, sizes) in [
        ("perf_etm.data", &[0x50, 0x50, 0x50, 0x90][..]),
        ("perf_kernel.data", &[0x3ff0, 0x3ff0, 0x1940]),
        ("perf_for_small_binary.data", &[0x20, 0xab, 0x11b]),
        ("perf_with_unformatted_trace.data", &[0x4c]),
    ] {
        let capture = open(name);
        assert_eq!(Vec::from_iter(chunks(&capture).iter().map(|c| c.data.len())), sizes, "{name}");
        assert!(capture.damage.is_empty() && !capture.sideband.build_ids.is_empty(), "{name}");
    }
    assert!(open("perf_with_missing_aux_data.data").damage[0].contains("lacks 1535344 bytes"));
    let kernel = open("perf_kernel.data");
    let first = &kernel.sideband.changes[0].change;
    assert!(matches!(first, Change::Map(map) if map.offset == map.start), "{first:?}");
}
