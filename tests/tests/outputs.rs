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
