//! Annotated code in the browser.

use hwtrace_tests::Case;
use hwtrace_tests::key::*;

use super::browse;

#[test]
fn a_listing_has_the_lines_of_annotate() {
    let case = Case::new();
    let text = case.run("annotate --demo crc_byte").success().stdout;
    let mut pty = browse(&case, "--demo");
    pty.resize(160, 40).press("a").selects("17.39% 19,200 400450: ands");
    for line in text.lines() {
        pty.shows(&Vec::from_iter(line.trim_start_matches('#').split_whitespace()).join(" "));
    }
}

#[test]
fn keys_find_hot_lines_and_follow_branches() {
    let case = Case::new();
    let mut pty = browse(&case, "--demo");
    pty.press("/checksum\ra").selects("400488: ldr").shows("demo.c:91");
    pty.press("\t").selects("40048c:").press(BACK_TAB).press(BACK_TAB).selects("4004b4: ret");
    pty.press("\r").shows("not a direct branch");
    pty.press("s").hides("demo.c:").selects("4004b4: ret").press("H").selects("400488:");
    pty.press("/B.NE\r").selects("4004a0: b.ne").press("\r").selects("400488:");
    pty.press("/crc_byte\r").selects("400490: bl").press("n").selects("400498: bl");
    pty.press("N").selects("400490: bl").shows("Enter follows to crc_byte");
    pty.press("\r").shows("crc_byte in /demo");
    pty.press("q").selects("400490: bl").press("/nothing\r").shows("No line holds");
    pty.press("+").selects("sort_round");
}

#[test]
fn long_lines_scroll_into_sight() {
    let case = Case::new();
    let mut pty = browse(&case, "--demo");
    pty.press("a").shows("demo.c:85").hides("0xedb88320 : 0);");
    for _ in 0..4 {
        let frames = pty.frames;
        pty.press(RIGHT).until("a frame", |it| it.frames > frames);
    }
    pty.shows("0xedb88320 : 0);");
}
