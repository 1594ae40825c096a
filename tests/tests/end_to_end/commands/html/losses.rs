//! What a page says of trace that did not decode.

use hwtrace_tests::coresight::{self, Context, Packets};
use hwtrace_tests::{Browser, Case, Elf};

use super::{MAIN, open, traced};

#[test]
fn lost_trace_shows_with_its_cause_and_advice() {
    let (case, mut trace) = (Case::new(), Packets::new());
    trace.start(MAIN, Context::user(1000)).atoms("E").address(0x9000).atoms("EEEEEEEE");
    coresight::Setup::ete().capture(&case, &Elf::assemble(MAIN, "main: br"), trace.bytes());
    let mut page = open(&case, "report");
    assert_eq!(page.texts(".lossy b"), ["cs_etm"]);
    assert!(page.text(".losses li").contains("the capture has no map for"));
    assert!(page.text(".losses li p").starts_with("Advice: record with -a"));
}

#[test]
fn no_page_of_a_cut_capture_looks_whole() {
    let case = traced();
    let mut page = open(&case, "report");
    assert!(page.text(".badge:not(.lossy)").ends_with("100% decoded"));
    assert!(page.texts(".losses").is_empty());

    let whole = std::fs::read(case.data()).unwrap();
    case.write("cut.data", &whole[..whole.len() * 59 / 100]);
    let pages = [
        ("report -i cut.data", "page.html", "cs"),
        ("calls -i cut.data", "page.html", "cs"),
        ("profile -i cut.data", "flame.svg", "cs"),
        ("diff perf.data cut.data", "page.html", "new run: cs"),
        ("diff cut.data perf.data", "flame.svg", "old run: cs"),
    ];
    for (command, file, trace) in pages {
        case.run(format!("{command} -o {file}")).exits(3);
        page.visit(&case, file);
        let badge = page.text(".lossy");
        assert!(badge.starts_with(trace) && badge.contains("incomplete"), "{command}: {badge}");
        assert!(page.text("main > :first-child").contains("Advice: copy or record it again"));
    }
    page.assert_faultless();
}

#[test]
fn a_diff_of_counts_tells_of_their_losses() {
    let case = traced();
    let whole = std::fs::read(case.data()).unwrap();
    case.write("cut.data", &whole[..whole.len() * 59 / 100]);
    case.run("profile cut.data -o cut.counts").exits(3);
    case.run("diff cut.counts perf.data -o page.html").success();
    let notes = Browser::open(&case, "page.html").texts(".notes li");
    assert!(
        notes.iter().any(|note| note.ends_with("some of what ran is not in its trace")),
        "{notes:?}"
    );
}
