//! `hwtrace batch`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::process::Stdio;

use hwtrace_tests::damage::Specimen;
use hwtrace_tests::perf::Mapping;
use hwtrace_tests::{Case, Elf, Run, spe, workspace_root};

const REPORT: &str = "[[output]]\ncommand = 'report'\npath = 'out/{subdir}/{stem}.json'\n";
const RANGES: &str = "[[output]]\ncommand = 'export'\npath = 'out/{subdir}/{stem}.csv'\n";

fn demo(name: &str) -> Vec<u8> {
    fs::read(workspace_root().join("host/demo").join(name)).unwrap()
}

fn case_with(captures: &[&str], config: &str) -> Case {
    let case = Case::new();
    captures.iter().for_each(|name| drop(case.write(format!("in/{name}"), demo("demo.data"))));
    case.write("root/demo", demo("demo"));
    configure(&case, config);
    case
}

fn configure(case: &Case, config: &str) {
    case.write("batch.toml", format!("input = 'in/**/*.data'\nsymfs = 'root'\n{config}"));
}

fn batch(case: &Case, flags: &str) -> Run {
    case.run(format!("batch batch.toml {flags}"))
}

/// How many jobs were written, up to date, damaged and failed.
fn verdicts(run: &Run) -> Vec<u32> {
    run.stdout
        .lines()
        .take(4)
        .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
        .collect()
}

/// A rewritten file has a new inode.
fn inode(case: &Case, name: &str) -> u64 {
    case.path(name).metadata().unwrap().ino()
}

#[test]
fn each_capture_gets_what_the_commands_give() {
    let case = case_with(&["a.data", "x/a.data"], &[REPORT, RANGES].concat());
    assert_eq!(verdicts(&batch(&case, "").success()), [2, 0, 0, 0]);
    for stem in ["out/a", "out/x/a"] {
        assert_eq!(
            case.read(format!("{stem}.json")),
            case.run("report --demo --format json").stdout
        );
        assert!(case.read(format!("{stem}.csv")) == case.run("export --demo").stdout);
    }
}

#[test]
fn flags_beat_the_config_of_a_batch() {
    let case = case_with(&["a.data"], &["symbols = 'crc_byte'\n", REPORT].concat());
    batch(&case, "--symbols main").success();
    assert_eq!(case.read("out/a.json"), case.run("report --demo --format json -S main").stdout);
}

#[test]
fn jobs_inherit_from_the_top_level() {
    let jobs = "[[job]]\n[[job]]\nsymbols = 'main'\n[[job.output]]\ncommand = 'report'\npath = '{dir}/{name}.txt'";
    let case = case_with(&["a.data"], &[REPORT, jobs].concat());
    assert_eq!(verdicts(&batch(&case, "").success()), [2, 0, 0, 0]);
    assert_eq!(case.read("in/a.data.txt"), case.run("report --demo --symbols main").stdout);
    assert!(case.read("out/a.json").contains("crc_byte"));
}

#[test]
fn a_bad_file_fails_alone_and_leaves_no_output() {
    let case = case_with(&["a.data", "c.data"], &[REPORT, RANGES].concat());
    case.write("in/b.data", "not a capture");
    let run = batch(&case, "").exits(3).prints("failed  in/b.data").says("1 of 3 jobs failed");
    assert_eq!(verdicts(&run), [2, 0, 0, 1]);
    let names: BTreeSet<_> =
        fs::read_dir(case.path("out")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(Vec::from_iter(names), [".hwtrace", "a.csv", "a.json", "c.csv", "c.json"]);
}

#[test]
fn a_cut_file_is_still_called_damaged_on_a_rerun() {
    let case = case_with(&[], REPORT);
    let whole = demo("demo.data");
    case.write("in/cut.data", &whole[..whole.len() / 2]);
    assert_eq!(verdicts(&batch(&case, "").exits(3)), [0, 0, 1, 0]);
    let first = inode(&case, "out/cut.json");
    assert_eq!(verdicts(&batch(&case, "").exits(3)), [0, 0, 1, 0]);
    assert_eq!(inode(&case, "out/cut.json"), first);
}

#[test]
fn a_rerun_redoes_only_what_is_missing_or_stale() {
    let case = case_with(&["a.data", "b.data"], &[REPORT, RANGES].concat());
    batch(&case, "").success();
    let rerun = |expected: [u32; 4]| assert_eq!(verdicts(&batch(&case, "").success()), expected);
    rerun([0, 2, 0, 0]);

    let kept = inode(&case, "out/a.csv");
    fs::remove_file(case.path("out/a.json")).unwrap();
    rerun([1, 1, 0, 0]);
    assert_eq!(inode(&case, "out/a.csv"), kept);

    case.write("in/b.data", demo("demo.data"));
    rerun([1, 1, 0, 0]);
    configure(&case, &["# only a comment\n", REPORT, RANGES].concat());
    rerun([0, 2, 0, 0]);
    configure(&case, &[REPORT, "sort = 'dso'\n", RANGES].concat());
    rerun([2, 0, 0, 0]);
    case.write("root/demo", demo("demo"));
    rerun([2, 0, 0, 0]);
    assert_eq!(verdicts(&batch(&case, "--force").success()), [2, 0, 0, 0]);
}

/// Runs the batch after each of `changes`, which must each make its one job stale.
fn each_is_noticed(case: &Case, changes: &[&dyn Fn()]) {
    batch(case, "").success();
    for (place, change) in changes.iter().enumerate() {
        assert_eq!(verdicts(&batch(case, "").success()), [0, 1, 0, 0], "before change {place}");
        change();
        assert_eq!(verdicts(&batch(case, "").success()), [1, 0, 0, 0], "after change {place}");
    }
}

#[test]
fn a_rerun_notices_symbols_that_arrive_and_files_that_change_in_any_way() {
    const KERNEL: u64 = 0xffff_8000_8000_0000;
    let case = case_with(&[], &[REPORT, "sort = 'symbol'"].concat());
    let program = Elf { build_id: vec![0xab; 20], ..Elf::assemble(0x1000, "found: nop") };
    let stripped = Elf { symbols: Vec::new(), ..program.clone() };
    let kernel = Mapping {
        build_id: vec![0xcd; 20],
        ..Mapping::code("[kernel.kallsyms]_text", KERNEL, 0x1000)
    };
    fs::create_dir(case.path("in")).unwrap();
    let mut perf = spe::Setup::default().create(case.path("in/a.data")).unwrap();
    perf.time(1).exec("prog").mmap(&program.mapping("/prog")).mmap_with_build_id(&kernel);
    perf.mmap(&Mapping::code("//anon", 0x9000, 0x1000)).itrace_start().time(1000);
    let record = |pc| spe::Record { el: u8::from(pc == KERNEL), ..spe::Record::other(pc) };
    perf.trace(&spe::encode(&[0x1000, 0x9000, KERNEL].map(record)), 0);
    perf.finish().unwrap();

    let binary = case.write("root/prog", stripped.to_bytes());
    let cached = |id: &str, name| format!(".debug/.build-id/{id}/{}/{name}", id.repeat(19));
    each_is_noticed(
        &case,
        &[
            &|| _ = case.write("root/tmp/perf-1000.map", "9000 10 jitted"),
            &|| _ = case.write(cached("ab", "debug"), program.to_bytes()),
            &|| _ = case.write(cached("cd", "kallsyms"), format!("{KERNEL:x} T listed")),
            &|| fs::set_permissions(&binary, Permissions::from_mode(0o755)).unwrap(),
            &|| {
                let map =
                    File::options().write(true).open(case.path("root/tmp/perf-1000.map")).unwrap();
                let written = map.metadata().unwrap().modified().unwrap();
                map.write_all_at(b"J", 8).and_then(|()| map.set_modified(written)).unwrap();
            },
        ],
    );
    let report = case.read("out/a.json");
    assert!(["Jitted", "found", "listed"].iter().all(|name| report.contains(name)), "{report}");
}

#[test]
fn a_rerun_notices_a_binary_cache_that_arrives() {
    let (case, program) = (Case::new(), Elf::assemble(0x1000, "found: nop"));
    case.write("batch.toml", ["input = 'a.data'\n", REPORT, "sort = 'symbol'"].concat());
    let mut perf = spe::Setup::default().create(case.path("a.data")).unwrap();
    perf.time(1).exec("prog").mmap(&program.mapping("/prog")).itrace_start().time(1000);
    perf.trace(&spe::encode(&[spe::Record::other(0x1000)]), 0);
    perf.finish().unwrap();
    case.write("binary_cache/prog", program.to_bytes());
    each_is_noticed(
        &case,
        &[&|| _ = case.write("binary_cache/build_id_list", ""), &|| {
            _ = case.write("binary_cache/kallsyms", "1000 T listed")
        }],
    );
    assert!(case.read("out/a.json").contains("found"));
}

#[test]
fn a_condition_that_moves_to_another_line_makes_nothing_stale() {
    let case = Specimen::Spe.case();
    for (blank_lines, expected) in [("", [1, 0, 0, 0]), ("\n\n", [0, 1, 0, 0])] {
        let job = format!("{blank_lines}input = 'perf.data'\nwhere = 'op == load'\n{REPORT}");
        case.write("batch.toml", job);
        assert_eq!(verdicts(&batch(&case, "").success()), expected);
    }
}

#[test]
fn a_rerun_notices_source_files() {
    let case = case_with(&["a.data"], "[[output]]\ncommand = 'annotate'\npath = 'out/a.txt'");
    each_is_noticed(&case, &[&|| _ = case.write("root/demo.c", demo("demo.c"))]);
    assert!(case.read("out/a.txt").contains("crc ^= byte;"));
}

#[test]
fn a_rerun_removes_the_profiles_that_it_no_longer_writes() {
    let output =
        |format| format!("output = {{ command = 'profile', format = '{format}', path = 'p/' }}");
    let case = case_with(&["a.data"], &output("bolt"));
    let rerun = |format| {
        configure(&case, &output(format));
        batch(&case, "").success();
        BTreeSet::from_iter(case.path("p").read_dir().unwrap().map(|it| it.unwrap().file_name()))
    };
    case.write("p/mine.bolt", "");
    assert_eq!(rerun("bolt"), ["demo.bolt", "mine.bolt"].map(Into::into).into());
    assert_eq!(rerun("counts"), ["demo.counts", "mine.bolt"].map(Into::into).into());
    case.write("p/demo.counts", "edited");
    assert_eq!(rerun("bolt"), ["demo.bolt", "demo.counts", "mine.bolt"].map(Into::into).into());
}

#[test]
fn a_glob_skips_what_the_batch_wrote_but_not_a_capture_of_that_name() {
    let output = "output = { command = 'inject', path = '{dir}/{stem}.samples.data' }";
    let case = case_with(&["a.data"], output);
    assert_eq!(verdicts(&batch(&case, "").success()), [1, 0, 0, 0]);
    assert_eq!(verdicts(&batch(&case, "").success()), [0, 1, 0, 0]);
    assert_eq!(verdicts(&batch(&case, "--force").success()), [1, 0, 0, 0]);
    std::fs::copy(case.path("in/a.data"), case.path("in/a.samples.data")).unwrap();
    for case in [case, case_with(&["a.data", "a.samples.data"], output)] {
        batch(&case, "").exits(2).says("a.samples.data is both an input and an output");
    }
}

#[test]
fn a_glob_skips_an_output_whose_capture_is_gone() {
    let output = "output = { command = 'inject', path = '{dir}/{stem}.samples.data' }";
    let case = case_with(&["a.data", "b.data"], output);
    assert_eq!(verdicts(&batch(&case, "").success()), [2, 0, 0, 0]);
    std::fs::remove_file(case.path("in/a.data")).unwrap();
    assert_eq!(verdicts(&batch(&case, "").success()), [0, 1, 0, 0]);
    // The same files are inputs for a batch that writes others.
    case.write("batch.toml", case.read("batch.toml").replace("samples.data", "out"));
    batch(&case, "--dry-run").success().prints("a.samples.out");
}

#[test]
fn clashing_paths_are_refused_before_any_work() {
    let clashes = [
        ("out/{stem}.json", "in/a.data and in/x/a.data would both write out/a.json; add {subdir}"),
        ("batch.toml", "batch.toml is both an input and an output"),
        ("out/../in/{subdir}/{name}", "is both an input and an output"),
    ];
    for (path, fault) in clashes {
        let case = case_with(
            &["a.data", "x/a.data"],
            &format!("{RANGES}[[output]]\ncommand = 'report'\nformat = 'json'\npath = '{path}'"),
        );
        batch(&case, "").exits(2).says(fault);
        assert!(!case.path("out").exists());
    }
}

#[test]
fn a_dry_run_shows_the_plan_and_writes_nothing() {
    let case = case_with(&["a.data"], REPORT);
    assert_eq!(
        batch(&case, "--dry-run").success().stdout,
        "in/a.data\n  write out/a.json (report json)\n"
    );
    assert!(!case.path("out").exists());
}

#[test]
fn shards_split_the_captures_evenly_and_keep_them_as_more_come() {
    let case = case_with(&[], REPORT);
    let shards = |count: usize| -> Vec<BTreeSet<String>> {
        (0..count).for_each(|number| drop(case.write(format!("in/{number}.data"), "")));
        let inputs = |run: Run| {
            run.stdout.lines().filter(|line| line.starts_with("in/")).map(String::from).collect()
        };
        (1..=4)
            .map(|part| inputs(batch(&case, &format!("--dry-run --shard {part}/4")).success()))
            .collect()
    };
    let (few, many) = (shards(100), shards(200));
    assert_eq!(many.iter().map(BTreeSet::len).sum::<usize>(), 200);
    assert_eq!(many.iter().flatten().collect::<BTreeSet<_>>().len(), 200);
    for (few, many) in few.iter().zip(&many) {
        assert!(few.is_subset(many) && (35..=65).contains(&many.len()), "{}", many.len());
    }
    batch(&case, "--shard 0/4").exits(2);
}

#[test]
fn a_glob_that_matches_nothing_is_an_error() {
    batch(&case_with(&[], REPORT), "")
        .exits(2)
        .says("batch.toml:1: no capture matches in/**/*.data");
}

#[test]
fn a_rerun_from_another_folder_redoes_only_what_is_stale() {
    let case = case_with(&["a.data", "b.data"], REPORT);
    batch(&case, "").success();
    case.write("in/b.data", demo("demo.data"));
    let rerun = Run::of(case.hwtrace("batch ../batch.toml").current_dir(case.path("in")));
    assert_eq!(verdicts(&rerun.success()), [1, 1, 0, 0]);
    assert_eq!(verdicts(&case.run("batch ./batch.toml").success()), [0, 2, 0, 0]);
}

#[test]
fn a_setting_that_fails_every_job_is_a_fault_of_the_config() {
    let case = case_with(&["a.data"], &[REPORT, "sort = 'dsoo'"].concat());
    batch(&case, "").exits(2).prints("batch.toml:3: unknown sort key `dsoo`");
}

#[test]
fn names_that_are_not_utf8_are_captures_like_any_other() {
    let case = case_with(&["a.data", ".hidden/a.data"], REPORT);
    let name = |bytes: &[u8]| case.path(OsStr::from_bytes(bytes));
    case.write(name(b"in/\xff.txt"), "no capture");
    case.write(name(b"in/caf\xe9/\xfe.data"), demo("demo.data"));
    case.write(name(b"in/caf\xe9/\xff.data"), demo("demo.data"));
    symlink(".", case.path("in/loop")).unwrap();
    assert_eq!(verdicts(&batch(&case, "").success()), [3, 0, 0, 0]);
    assert_eq!(case.read(name(b"out/caf\xe9/\xfe.json")), case.read("out/a.json"));
    assert_eq!(verdicts(&batch(&case, "").success()), [0, 3, 0, 0]);

    let config = "input = '*.data'\noutput = { command = 'info', path = '{stem}.txt' }";
    let config = case.write(name(b"in/caf\xe9/batch.toml"), config);
    assert_eq!(verdicts(&case.run([OsStr::new("batch"), config.as_ref()])), [2, 0, 0, 0]);
}

#[test]
fn a_batch_removes_the_partial_files_of_killed_runs_only() {
    // The first run opens its report, and then waits for a reader of its second output.
    let case = case_with(&["a.data"], REPORT);
    let waiting = "[[output]]\ncommand = 'report'\npath = 'fifo'";
    case.write("first.toml", case.read("batch.toml") + waiting);
    case.run_tool("mkfifo", "fifo").success();
    let is_partial = |entry: fs::DirEntry| entry.file_name().as_bytes().ends_with(b".partial");
    let has_partial =
        || case.path("out").read_dir().into_iter().flatten().flatten().any(is_partial);
    let start = || {
        let mut first =
            case.hwtrace("batch first.toml --force").stdout(Stdio::null()).spawn().unwrap();
        while !has_partial() {
            assert_eq!(first.try_wait().unwrap(), None);
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        first
    };
    let mut running = start();
    batch(&case, "").success();
    std::io::read_to_string(File::open(case.path("fifo")).unwrap()).unwrap();
    assert!(running.wait().unwrap().success());

    let mut killed = start();
    killed.kill().and_then(|()| killed.wait()).unwrap();
    batch(&case, "").success();
    assert!(!has_partial());
}
