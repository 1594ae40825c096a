//! Where a result goes, and in which format.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use hwtrace_tests::{Case, Run, args, binary, missing, workspace_root};

fn demo(name: &str) -> Vec<u8> {
    fs::read(workspace_root().join("host/demo").join(name)).unwrap()
}

#[test]
fn an_output_never_replaces_the_capture_however_it_is_named() {
    let case = Case::new();
    let data = case.write("run/data", demo("demo.data"));
    case.run("info -i run -o run/data").exits(2).says("run/data is the input");
    Run::of(case.hwtrace("info -i - -o run/data").stdin(File::open(&data).unwrap())).exits(2);
    case.write("batch.toml", "input = 'run'\noutput = { command = 'info', path = 'run/data' }");
    case.run("batch batch.toml --dry-run").exits(2).says("both an input and an output");
    assert!(fs::read(data).unwrap() == demo("demo.data"));
}

#[test]
fn an_output_never_replaces_a_program() {
    let case = Case::new();
    let program = case.write("demo", demo("demo"));
    case.run("profile --demo --format bolt --binary demo -o demo").exits(2).says("is a program");
    assert!(fs::read(program).unwrap() == demo("demo"));
}

#[test]
fn dev_stdout_keeps_what_a_log_already_holds() {
    let case = Case::new();
    let log = File::options().append(true).open(case.write("log", "earlier\n")).unwrap();
    Run::of(case.hwtrace("report --demo -o /dev/stdout").stdout(log)).success();
    assert_eq!(case.read("log"), format!("earlier\n{}", case.run("report --demo").stdout));
}

#[test]
fn a_missing_folder_is_named_without_the_partial_file() {
    let run = Case::new().run("report --demo -o none/x.csv").exits(1);
    assert!(run.stderr.contains("none/x.csv") && !run.stderr.contains("partial"), "{}", run.stderr);
}

#[test]
fn an_extension_that_names_no_format_of_the_command_is_refused() {
    let case = Case::new();
    for (command, name) in [
        ("report", "x.xlsx"),
        ("report", "x.parquet"),
        ("export", "x.json"),
        ("export", "x.csv.gz"),
        ("script", "x.txt.gz"),
        ("timeline", "x.json"),
    ] {
        case.run(format!("{command} --demo -o {name}")).exits(2).says("does not write .");
        assert!(!case.path(name).exists());
    }
}

#[test]
fn any_other_name_gets_the_format_that_it_suggests() {
    let case = Case::new();
    for (command, format, output) in [
        ("report", "json", "x.JSON"),
        ("report", "text", "x.txt"),
        ("report", "text", "x"),
        ("report", "csv", "x.log --format csv"),
        ("annotate", "text", "x.txt"),
        ("script", "text", "out.perf"),
    ] {
        let line = format!("{command} --demo --symbols main");
        case.run(format!("{line} -o {output}")).success();
        let expected = case.run(format!("{line} --format {format}")).stdout;
        assert_eq!(case.read(output.split(' ').next().unwrap()), expected);
    }
}

#[test]
fn a_flag_of_another_format_is_not_ignored() {
    let run = |flags: &str| Case::new().run(format!("{flags} --demo"));
    run("profile --format folded --binary demo").exits(2).says("--binary does not apply to folded");
    run("profile --format llvm --weight count").exits(2).says("it is for flamegraph, folded");
    run("profile --format bolt --autofdo-base file").exits(2).says("it is for autofdo");
    run("report --format csv --limit 1").success().says("csv holds every row");
}

#[test]
fn parquet_is_not_written_to_a_terminal() {
    let script = hwtrace_tests::tool("script");
    let line = format!("{} export --demo --format parquet", hwtrace_tests::binary().display());
    Case::new().run_tool(script, ["-qec", &line, "/dev/null"]).exits(2).prints("a binary format");
}

/// The commands whose outputs hold the capture's data, each with a file's name.
const HOLD_DATA: [&str; 6] = [
    "inject -o x.data",
    "dump -o x.txt",
    "export -S main -o x.csv",
    "export -S main -o x.parquet",
    "script -S main -o y.txt",
    "timeline -o x",
];

fn set_mode(case: &Case, name: &str, mode: u32) {
    fs::set_permissions(case.path(name), Permissions::from_mode(mode)).unwrap();
}

fn capture_with_mode(mode: u32) -> Case {
    let case = Case::new();
    case.write("perf.data", demo("demo.data"));
    case.write("symfs/demo", demo("demo"));
    set_mode(&case, "perf.data", mode);
    case
}

/// The mode of the file that a shell's `line` ends with, in octal. `h` stands for hwtrace.
fn mode_after(case: &Case, line: &str) -> String {
    let script = format!("umask 022; h() {{ \"$0\" \"$@\" --symfs symfs; }}; {line}");
    case.run_tool("sh", args!["-c", script, binary()]).success();
    let file = case.path(line.rsplit(' ').next().unwrap());
    format!("{:o}", file.metadata().unwrap().mode() & 0o7777)
}

#[test]
fn what_holds_a_captures_data_is_no_more_readable_than_the_capture() {
    let case = capture_with_mode(0o644);
    for (mode, expected) in [(0o644, "644"), (0o640, "640"), (0o600, "600")] {
        set_mode(&case, "perf.data", mode);
        for command in HOLD_DATA {
            assert_eq!(mode_after(&case, &format!("h {command}")), expected, "{command}");
        }
    }
    assert_eq!(mode_after(&case, "h inject -o new.data"), "600");
    assert_eq!(mode_after(&case, "h inject > redirected"), "600");
    assert_eq!(mode_after(&case, "echo > log; h dump >> log"), "644");
    assert_eq!(mode_after(&case, "h report -o summary.txt"), "644");

    set_mode(&case, "perf.data", 0o644);
    assert_eq!(mode_after(&case, "cat perf.data | h inject -i - -o piped.data"), "600");
    assert_eq!(mode_after(&case, "h inject -i - < perf.data -o stdin.data"), "644");
    assert_eq!(mode_after(&case, "umask 077; h inject -o masked.data"), "600");
    assert_eq!(mode_after(&case, "touch old.tar; h archive -o old.tar"), "600");
    assert_eq!(mode_after(&case, "h archive -o - > redirected.tar"), "600");
}

#[test]
fn an_output_keeps_the_mode_of_the_file_that_it_replaces() {
    for (capture, command) in [(0o600, "report"), (0o644, "dump")] {
        let case = capture_with_mode(capture);
        for mode in ["664", "600", "444"] {
            let line = format!("touch x.txt; chmod {mode} x.txt; h {command} -o x.txt");
            assert_eq!(mode_after(&case, &line), mode);
        }
    }
}

#[test]
fn a_groups_rights_never_pass_to_another_group() {
    const GROUP: u32 = 4242;
    let case = capture_with_mode(0o640);
    if chown(case.data(), None, Some(GROUP)).is_err() {
        missing("root, to give a file to another group");
    }
    assert_eq!(mode_after(&case, "h inject -o new.data"), "600");
    chown(case.write("shared.data", ""), None, Some(GROUP)).unwrap();
    set_mode(&case, "shared.data", 0o664);
    assert_eq!(mode_after(&case, "h inject -o shared.data"), "660");
    assert_eq!(case.path("shared.data").metadata().unwrap().gid(), GROUP);
}
