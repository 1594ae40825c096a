//! Captures that Linux perf made through the real drivers, on an emulated board, against what ran.

mod truth;

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use hwtrace_tests::{Case, Run, args, board, board_input, board_kernels};
use serde_json::Value;
use truth::{Counts, Difference, Truth, with_threads_renumbered};

/// The captures that cannot give all that ran, each with the kind of problem that must say why.
const INCOMPLETE: [(&str, &str); 12] = [
    ("ete-6.1/snapshots", "overwritten"),
    ("ete-6.12-el1/snapshot", "overwritten"),
    ("ete-vhe/snapshot", "overwritten"),
    ("ete-vhe/snapshot-exit", "overwritten"),
    ("etm4-etr/snapshot", "overwritten"),
    ("spe-6.12-el1/spe-snapshot", "overwritten"),
    ("spe-vhe/spe-snapshot", "overwritten"),
    // An ETR keeps only the tail of what it was given.
    ("etm4-etr/small-buffer", "overflow"),
    // The generated code is in no file.
    ("ete-vhe/jit", "no_code"),
    // With -C, perf records no maps for a program that began on another CPU.
    ("ete-vhe/one-cpu", "no_code"),
    ("presets/preset-sink", "no_code"),
    // The boot's files lack `rm`.
    ("odd/deleted", "no_code"),
];

struct Capture {
    /// As `BOOT/NAME`.
    name: String,
    path: PathBuf,
    truth: Truth,
}

impl Capture {
    fn new(board: &Path, name: &str) -> Self {
        let path = board.join(format!("{name}.data"));
        Self { name: name.into(), truth: Truth::of(&path), path }
    }

    /// Runs `report` with the boot's files, and `more` options over those.
    fn report(&self, sort: &str, more: &[OsString]) -> Run {
        let (boot, path) = (self.path.with_file_name(""), &self.path);
        let mut line = args!["report", "--format", "json", "--sort", sort, "-i", path].to_vec();
        line.extend(args!["--buildid-dir", boot.join(".debug")]);
        if !more.iter().any(|option| option == "--symfs") {
            line.extend(args!["--symfs", boot.join("symfs")]);
        }
        Case::new().run([&line, more].concat())
    }

    /// How the report differs from the truth, and its problems.
    fn compare(&self, more: &[OsString]) -> (Difference, Vec<Value>) {
        let report = self.report("cpu,tid,ip", more).success().json();
        let row = |row: &Value| {
            let id = |key: &str| row[key].as_u64().map(|id| id as u32);
            let address = u64::from_str_radix(&row["ip"].as_str().unwrap()[2..], 16).unwrap();
            let count = row["instructions"].as_u64().or(row["records"].as_u64()).unwrap();
            ((id("cpu"), id("tid").unwrap_or(u32::MAX), address), count)
        };
        let decoded: Counts = report["rows"].as_array().unwrap().iter().map(row).collect();
        let difference = match self.name.ends_with("namespace") {
            true => Difference::between(
                &with_threads_renumbered(&self.truth.counts),
                &with_threads_renumbered(&decoded),
            ),
            false => Difference::between(&self.truth.counts, &decoded),
        };
        let problems = report["problems"].as_array().unwrap().clone();
        let has_advice = |problem: &Value| problem["reason"].as_str().unwrap().contains("; ");
        assert!(problems.iter().all(has_advice), "{}: {problems:#?}", self.name);
        (difference, problems)
    }

    fn check_code(&self) {
        let name = &self.name;
        let (difference, problems) = self.compare(&[]);
        let times = |kind: &str| -> u64 {
            let of_kind = problems.iter().filter(|problem| problem["kind"] == kind);
            of_kind.map(|problem| problem["count"].as_u64().unwrap()).sum()
        };
        if let Some((_, kind)) = INCOMPLETE.iter().find(|(incomplete, _)| incomplete == name) {
            assert_eq!((difference.invented, difference.misplaced), (0, 0), "{name}");
            return assert!(difference.missing == 0 || times(kind) > 0, "{name}: {problems:#?}");
        }
        assert_eq!(difference, Difference::default(), "{name}: {problems:#?}");
        // The truth leaves out what the hardware dropped, and counts the places instead.
        let wraps = self.truth.total("trbe_wraps");
        assert!(times("overflow") >= wraps, "{name} wrapped {wraps} times: {problems:#?}");
        let has_gaps = wraps + self.truth.total("spe_fills") > 0;
        assert!(has_gaps || problems.is_empty(), "{name}: {problems:#?}");
    }

    fn check_tlps(&self) {
        let report = self.report("type", &[]).success().json();
        let count = |kind: &str| -> u64 {
            let named = self.truth.totals.iter().filter(|(name, _)| name.starts_with(kind));
            named.map(|(_, count)| count).sum()
        };
        assert_eq!(report["totals"]["tlps"], count("tlp_"), "{}", self.name);
        for row in report["rows"].as_array().unwrap() {
            let kind = format!("tlp_{}", row["type"].as_str().unwrap());
            assert_eq!(row["tlps"], count(&kind), "{}: {row}", self.name);
        }
    }
}

fn check_boot(boot: &str, captures: usize) {
    let board = board();
    let files = fs::read_dir(board.join(boot)).unwrap().map(|entry| entry.unwrap().file_name());
    let names = files.filter_map(|file| Some(file.to_str()?.strip_suffix(".truth")?.to_owned()));
    let all = Vec::from_iter(names.map(|name| Capture::new(&board, &format!("{boot}/{name}"))));
    assert!(all.len() >= captures, "{boot} has only {} captures", all.len());
    for capture in all {
        if boot == "ptt" {
            capture.check_tlps();
        } else if capture.name.ends_with("kernel-no-kcore") {
            capture.report("dso", &[]).says("-k VMLINUX");
        } else {
            capture.check_code();
        }
    }
}

macro_rules! equal_their_truth {
    ($($test:ident($boot:literal, $captures:literal)),*) => {$(
        #[test]
        fn $test() {
            check_boot($boot, $captures);
        }
    )*};
}

equal_their_truth! {
    ete_on_linux_7_3("ete-vhe", 32), ete_on_linux_6_12_at_el1("ete-6.12-el1", 12),
    ete_on_linux_6_1("ete-6.1", 9), etm4_into_an_etr("etm4-etr", 9),
    spe_on_linux_7_3("spe-vhe", 13), spe_on_linux_6_12_at_el1("spe-6.12-el1", 4),
    unusual_machines_and_options("odd", 11), presets_of_record("presets", 7), ptt("ptt", 6)
}

#[test]
fn without_a_saved_vdso_nothing_is_invented_and_kcore_gives_it() {
    let board = board();
    let case = Case::new();
    fs::create_dir(case.symfs()).unwrap();
    for folder in ["opt", "usr"] {
        symlink(board.join("ete-vhe/symfs").join(folder), case.symfs().join(folder)).unwrap();
    }
    let symfs = args!["--symfs", case.symfs()];
    let (difference, problems) = Capture::new(&board, "ete-vhe/vdso").compare(&symfs);
    assert_eq!((difference.invented, difference.misplaced), (0, 0));
    assert!(problems.iter().all(|problem| problem["file"] == "[vdso]"), "{problems:#?}");
    let (difference, problems) = Capture::new(&board, "ete-vhe/user-kernel").compare(&symfs);
    assert_eq!((difference, problems), Default::default());
}

#[test]
fn a_kernel_decodes_from_vmlinux_alone() {
    let board = board();
    let kernels = board_kernels();
    for (boot, version) in [("ete-vhe", "7.3"), ("ete-6.12-el1", "6.12")] {
        let capture = Capture::new(&board, &format!("{boot}/kernel-no-kcore"));
        let (difference, _) = capture.compare(&args!["-k", kernels.join(version).join("vmlinux")]);
        let all: u64 = capture.truth.counts.values().sum();
        let is_close = difference.missing * 50 < all && difference.invented * 10_000 < all;
        assert!(is_close && difference.misplaced == 0, "{boot}: {difference:?} of {all}");
    }
}

#[test]
fn an_empty_table_is_not_called_an_empty_trace() {
    let capture = Capture::new(&board(), "spe-vhe/spe-mem");
    capture.report("ip", &args!["--table", "br"]).exits(1).says("the table `br` of");
}

#[test]
fn a_name_that_a_comma_has_cut_short_is_explained() {
    let capture = Capture::new(&board(), "ete-vhe/cxx");
    let report = capture.report("symbol", &[]).success().json();
    let mut names =
        report["rows"].as_array().unwrap().iter().filter_map(|it| it["symbol"].as_str());
    let name = names.find(|name| name.contains(',')).unwrap();
    capture.report("symbol", &args!["--symbols", name]).exits(1).says("write `?` in its place");
    let found = capture.report("symbol", &args!["--symbols", name.replace(',', "?")]);
    assert_eq!(found.success().json()["rows"][0]["symbol"], name);
}

#[test]
fn a_start_and_an_end_that_are_given_apart_are_refused() {
    let capture = Capture::new(&board(), "ete-vhe/threads");
    let apart = args!["--time", "14.405", "--time", "14.408"];
    capture.report("dso", &apart).exits(2).says("a start and an end as one value");
    capture.report("dso", &args!["--time", ",14.405 14.408,"]).success();
}

#[test]
fn an_alias_picks_its_function() {
    let capture = Capture::new(&board(), "ete-vhe/cxx");
    let rows = |name| capture.report("symbol", &args!["-S", name]).success().json()["rows"].take();
    assert_eq!(rows("free")[0]["symbol"], "cfree");
    assert_eq!(rows("free"), rows("cfree"));
    capture.report("symbol", &args!["-S", "fre?"]).exits(1);
    let calls = format!("calls free {}", board_input("ete-vhe/cxx"));
    Case::new().run(calls).success().prints("cfree");
}

#[test]
fn a_snapshot_that_ends_inside_a_record_is_not_taken_for_damage() {
    let run = Capture::new(&board(), "ete-vhe/snapshot").report("dso", &[]).success();
    assert!(!run.says("a snapshot ends inside an AUX record").stderr.contains("damaged"));
}

#[test]
fn a_limit_on_shares_is_refused_for_a_mean() {
    let (capture, limit) = (Capture::new(&board(), "spe-vhe/spe"), args!["--percent-limit", "5"]);
    capture.report("symbol,mean_latency", &limit).exits(2).says("`mean_latency` has none");
    capture.report("symbol,latency", &limit).success();
}

#[test]
fn a_condition_on_records_leaves_out_the_captures_own_samples() {
    let path = board().join("spe-vhe/spe-with-cycles.data");
    let script = |condition| {
        Case::new().run(args!["script", "-F", "event", "--where", condition, "-i", path])
    };
    assert!(!script("total_lat > 0").success().stdout.contains("cycles"));
    script("total_lat > 100000").exits(1).says("passes the filters");
}

#[test]
fn a_module_is_not_blamed_when_the_kernels_symbols_are_missing() {
    let capture = Capture::new(&board(), "ete-6.12-el1/kernel-no-kcore");
    capture.report("dso", &[]).says("its calls into the kernel are unknown");
}

#[test]
fn a_kcore_that_is_cut_short_is_named() {
    let (mut capture, case) = (Capture::new(&board(), "ete-vhe/user-kernel"), Case::new());
    for name in ["data", "kcore_dir/kcore"] {
        let bytes = fs::read(capture.path.join(name)).unwrap();
        case.write(format!("run/{name}"), &bytes[..bytes.len().min(5 << 20)]);
    }
    capture.path = case.path("run");
    let symfs = args!["--symfs", board().join("ete-vhe/symfs")];
    capture.report("dso", &symfs).says("kcore_dir/kcore lacks; check that the file is whole");
}
