//! Plain `report` on a terminal.

use hwtrace_tests::key::CTRL_C;
use hwtrace_tests::{Case, Pty, tool};

use super::sampled;

const SAVE: &str = "{ echo $LESS; cat; } >paged";

/// Runs `hwtrace` on a terminal to its end.
fn run(case: &Case, line: &str, variables: &[(&str, &str)]) -> Pty {
    let mut pty = Pty::start(case.hwtrace(line).envs(variables.iter().copied()));
    assert!(pty.end().success(), "{}", pty.screen().contents());
    pty
}

#[test]
fn the_pager_gets_what_a_pipe_would() {
    let case = Case::new();
    let piped = hwtrace_tests::Run::of(case.hwtrace("report --demo").env("PAGER", SAVE)).stdout;
    assert!(piped.contains("crc_byte") && !case.path("paged").exists());
    assert!(!run(&case, "report --demo", &[("PAGER", SAVE)]).has("crc_byte"));
    assert_eq!(case.read("paged"), format!("FRSX\n{piped}"));
    run(&case, "report --demo", &[("PAGER", "false"), ("HWTRACE_PAGER", SAVE), ("LESS", "N")]);
    assert_eq!(case.read("paged"), format!("N\n{piped}"));
}

#[test]
fn without_a_pager_the_report_is_printed() {
    let case = Case::new();
    for (flags, variable) in [
        ("--no-pager", ("PAGER", SAVE)),
        ("--format csv", ("PAGER", SAVE)),
        ("", ("PAGER", "")),
        ("", ("PAGER", "./missing")),
        ("", ("TERM", "dumb")),
    ] {
        let pty = run(&case, &format!("report --demo {flags}"), &[variable]);
        assert!(pty.has("crc_byte"), "{flags} {variable:?}");
    }
    let mut pty = Pty::start(case.hwtrace("report -i missing.data").env("PAGER", SAVE));
    assert_eq!(pty.end().code(), Some(1));
    assert!(!case.path("paged").exists());
}

#[test]
fn less_is_the_default_and_keeps_the_terminal_after_ctrl_c() {
    tool("less");
    let names = Vec::from_iter((0..100).map(|number| format!("f{number}")));
    let case = sampled(&Vec::from_iter(names.iter().map(String::as_str)));
    let mut pty = Pty::start(&case.hwtrace("report --symfs symfs --sort symbol"));
    pty.resize(200, 24).shows("f99").until("a prompt", |it| it.lines()[23] == ":");
    assert!(!pty.has("f42"));
    // `less` drops a key that comes while it handles the signal, and redraws its prompt when it has.
    // It notices a signal that comes just after its prompt only at the next key, so a harmless one follows.
    let before = pty.output.len();
    pty.press(CTRL_C).press("g").until("a new prompt", |it| it.output[before..].contains(&b':'));
    assert!(pty.press("G").shows("(END)").press("q").end().success());
}
