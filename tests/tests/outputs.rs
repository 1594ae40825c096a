//! Where a result goes, and in which format.

use std::fs::{self, File};

use hwtrace_tests::{Case, Run, workspace_root};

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
    let Some(script) = hwtrace_tests::tool("script") else { return };
    let line = format!("{} export --demo --format parquet", hwtrace_tests::binary().display());
    Case::new().run_tool(script, ["-qec", &line, "/dev/null"]).exits(2).prints("a binary format");
}
