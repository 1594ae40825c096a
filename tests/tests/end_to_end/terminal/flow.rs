//! Browsing an instruction trace. The demo's counts are checked against its truth elsewhere.

use hwtrace_tests::key::*;
use hwtrace_tests::{Case, Pty, Random, board, workspace_root};

use super::browse;

#[test]
fn it_opens_on_the_rows_of_the_plain_report() {
    let case = Case::new();
    let text = case.run("report --demo").success().stdout;
    let squeezed = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let rows = Vec::from_iter(text.lines().skip(4).map(squeezed));
    let mut pty = browse(&case, "--demo");
    pty.selects("31.91% 110,400 19,200 demo demo crc_byte").shows("100% decoded");
    assert_eq!(pty.lines()[4..4 + rows.len()], rows);
    pty.press(DOWN).selects(&rows[1]).press(END).selects(rows.last().unwrap());
    assert!(pty.press("q").end().success());
    pty.is_restored();
}

#[test]
fn the_manual_has_its_screens() {
    let manual = std::fs::read_to_string(workspace_root().join("docs/tui.md")).unwrap();
    let is_in_manual = |pty: &Pty| {
        let screen: String =
            pty.screen().rows(0, 80).map(|line| format!("{}\n", line.trim_end())).collect();
        manual.contains(&format!("```text\n{screen}```"))
    };
    let case = Case::new();
    let mut pty = browse(&case, "--demo");
    pty.resize(80, 12).until("the manual's first screen", is_in_manual);
    pty.press(DOWN).press("+").shows("Callers and callees of partition");
    pty.until("the manual's second screen", is_in_manual);
}

#[test]
fn it_searches_sorts_and_limits() {
    let case = Case::new();
    let mut pty = browse(&case, "--demo --percent-limit 7");
    pty.shows("is_attacked").hides("ascending").press("L0\r").shows("ascending");

    // 23,424 and 11,643 of 345,979 instructions.
    pty.press("/SCEND dem").shows("2 of").shows("10.14% in all").hides("crc_byte");
    pty.press("\r").shows("? keys").press(DOWN).selects("descending");
    pty.press(ESCAPE).shows("crc_byte").selects("descending");

    pty.press("1").shows("▼taken_branches").press(DOWN).press(DOWN).selects("7,808");
    pty.press("4").shows("▲symbol").selects("_start").press("R").selects("sort_round");
    pty.press("Lmuch\r").shows("from 0 to 100");
    pty.press("gsrcline\r").shows("By srcline").selects("demo.c:85");
    pty.press("g\x15symbl\r").shows("did you mean `symbol`?");
    pty.press("x").hides("did you mean").press(ESCAPE).shows("▼symbol");
}

#[test]
fn it_walks_up_to_callers_and_down_to_callees() {
    let case = Case::new();
    // Callers are found whatever code the report is of.
    let mut pty = browse(&case, "--demo --symbols partition");
    pty.press("+").shows("Callers and callees of partition");
    pty.selects("35.70% 123,530 96,974 246 demo quicksort");
    pty.press("\t").selects("5.14% 17,793 17,793 5,931 demo ascending");
    pty.press("\r").shows("Annotate").press("+").shows("Callers and callees of ascending");
    pty.selects("5,931 demo partition").shows("1,079 demo insertion_sort").shows("Callees: none");
    pty.press(LEFT).shows("Callers and callees of partition").selects("ascending");
    pty.press("q").shows("demo.data: Report");
}

#[test]
fn a_costly_call_can_be_zoomed_into() {
    let case = Case::new();
    let mut pty = browse(&case, "--demo");
    pty.press("/checksum\rc").shows("Costliest calls of checksum").selects("39,613");
    pty.selects("4425 checksum").resize(40, 24).selects("checksum").resize(80, 24);
    pty.press("z").shows("[call 4425] Report").shows("instructions 39,613");
    pty.selects("36,800").shows("2 rows");
    pty.press("q").shows("Costliest calls of checksum");
}

#[test]
fn inlining_switches_on_and_off() {
    let case = Case::new();
    let mut pty = browse(&case, "--demo");
    pty.press("I").shows("[inline]").shows("30,122 4,892 demo demo swap").shows("71,284");
    pty.press("I").hides("swap").shows("96,974");
    browse(&case, "--demo --inline").shows("swap").press("I").hides("swap");
}

#[test]
fn a_zoom_shows_what_the_same_filter_does() {
    let (case, boot) = (Case::new(), board().join("ete-vhe"));
    let flags = format!("-i {0}/kernel-all.data --symfs {0}/symfs", boot.display());
    let total = |filter: &str| {
        let text = case.run(format!("report {flags} {filter}")).success().stdout;
        Vec::from_iter(text.split_whitespace().skip(1).take(2)).join(" ")
    };
    let mut pty = browse(&case, &flags);
    pty.press("k").shows("[binary [kernel.kallsyms]]").shows(&total("--dsos [kernel.kallsyms]"));
    pty.press("d").hides("[binary").shows(&total(""));
}

#[test]
fn any_keys_at_any_size_leave_it_working() {
    let letters = "\r\t afmvlie+czdtkTI/Lgw019<>RVHnNs?é";
    let mut keys = Vec::from_iter(letters.chars().map(String::from));
    keys.extend([UP, DOWN, DOWN, LEFT, RIGHT, END, HOME, PAGE_DOWN, BACK_TAB].map(String::from));
    let (case, mut random) = (Case::new(), Random::new(23));
    let mut pty = browse(&case, "--demo");
    for _ in 0..400 {
        if random.below(8) == 0 {
            pty.resize(2 + random.below(100) as u16, 2 + random.below(30) as u16);
        }
        let frames = pty.frames;
        pty.press(&keys[random.below(keys.len() as u64) as usize]);
        pty.until("a frame", |it| it.frames > frames);
    }
    assert!(pty.press(CTRL_C).end().success(), "{}", pty.screen().contents());
}

#[test]
fn the_help_fits_the_smallest_usual_screen() {
    let case = Case::new();
    let mut pty = browse(&case, "--demo");
    pty.press("?").shows("Menu of what").shows("quit at once");
    pty.resize(80, 12).shows("↓ more").hides("quit at once").press(END).shows("quit at once");
    pty.press("q").hides("quit at once").press("x").shows("x does nothing here");
}

#[test]
fn it_needs_a_terminal_and_writes_no_file() {
    let case = Case::new();
    case.run("report --demo --tui").exits(2).says("--tui needs a terminal");
    case.run("report --demo --tui -o report.html").exits(2).says("cannot be used with");
    let mut pty = Pty::start(case.hwtrace("report --demo --tui").env("TERM", "dumb"));
    assert_eq!(pty.end().code(), Some(2));
}

#[test]
fn it_takes_the_report_of_a_config() {
    let case = Case::new();
    case.write("job.toml", "[[output]]\ncommand = 'report'\nsort = ['srcline']\npath = 'out.json'");
    browse(&case, "--demo --config job.toml").shows("By srcline");
    assert!(!case.path("out.json").exists());
}
