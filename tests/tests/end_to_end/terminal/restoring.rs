//! However the browser ends or pauses, the shell gets its terminal back.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use hwtrace_tests::damage::Specimen;
use hwtrace_tests::key::*;
use hwtrace_tests::{Pty, binary};
use rustix::process::Signal;

use super::browse;

#[test]
fn after_a_signal() {
    let case = Specimen::Ptt.case();
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::SEGV] {
        let mut pty = browse(&case, "");
        assert!(!pty.is_cooked() && pty.screen().alternate_screen() && pty.screen().hide_cursor());
        assert_eq!(pty.signal(signal).end().signal(), Some(signal.as_raw()));
        pty.is_restored();
    }
}

#[test]
fn after_an_error() {
    let case = Specimen::Ptt.case();
    let mut pty = Pty::start(&case.hwtrace("report --tui -i missing.data"));
    assert_eq!(pty.end().code(), Some(1));
    pty.is_restored().shows("missing.data");

    let mut pty = Pty::start(&case.hwtrace("report --tui --sort tipe"));
    assert_eq!(pty.end().code(), Some(2));
    pty.is_restored().shows("unknown sort key `tipe`");

    let mut pty = browse(&case, "");
    assert_eq!(pty.signal(Signal::BUS).end().code(), Some(1));
    pty.is_restored().shows("an input shrank");
}

#[test]
fn keys_work_while_the_capture_is_still_on_its_way() {
    let case = Specimen::Ptt.case();
    case.run_tool("mkfifo", "pipe").success();
    let waiting = |flags: &str| Pty::start(&case.hwtrace(format!("report --tui -i pipe {flags}")));
    let mut pty = waiting("");
    assert!(pty.shows("Decoding").press("q").end().success());
    pty.is_restored();

    let mut pty = waiting("--time-limit 100ms");
    assert_eq!(pty.end().code(), Some(1));
    pty.is_restored().shows("time limit");

    let mut pty = waiting("");
    pty.shows("Decoding").shows("0%").press("?").shows("Keys").press("q").hides("Keys");
    fs::write(case.path("pipe"), fs::read(case.data()).unwrap()).unwrap();
    pty.shows("Traffic by type").hides("Decoding");
}

#[test]
fn ctrl_z_suspends_a_pipeline_and_fg_resumes_it() {
    let case = Specimen::Ptt.case();
    let mut shell = case.command("sh");
    shell.arg("-i").env("PS1", "ready>").env("HWTRACE", binary());
    let mut pty = Pty::start(&shell);
    pty.shows("ready>").press("cat perf.data | $HWTRACE report --tui -i -\r").shows("? keys");
    pty.press("\t").shows("▶ 2/").press(CTRL_Z).shows("Stopped").is_restored();
    pty.press("fg\r").shows("▶ 2/").press("\t").shows("▶ 3/");
    assert!(!pty.is_cooked());
    pty.press("q").hides("▶").press("echo status $?\r").shows("status 0").is_restored();
}
