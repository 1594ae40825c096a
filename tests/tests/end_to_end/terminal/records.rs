//! Browsing tables of records, and what every view says of losses and does with hostile names.

use std::fs;

use hwtrace_tests::damage::Specimen;
use hwtrace_tests::key::*;
use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::cross_compile;
use hwtrace_tests::ptt::{Format, Tlp};
use hwtrace_tests::spe::Setup;
use hwtrace_tests::{Case, Pty, args, board, tool, workspace_root};

use super::{browse, sampled};

#[test]
fn eighty_columns_keep_the_names_and_scroll_the_measures() {
    let long = "a_function_with_a_name_that_is_far_too_long_for_a_narrow_terminal";
    let case = sampled(&["short", long]);
    let mut pty = browse(&case, "");
    pty.selects("66.67% 2 14 7.00").selects("a_function_with_a_name").hides(long);
    // Both rows have the same thread and binary, so those give way to the measures.
    pty.shows("more columns").hides("prog").hides("mispredict_rate");
    pty.press("V").shows("mispredict_rate").press("q").hides("mispredict_rate");
    pty.press("6").shows("▼mispredict_rate").selects("a_function_with_a_name");
    pty.resize(240, 50).selects(&format!("prog prog {long}")).hides("+ callers");
    pty.press("+").shows("Only an instruction trace has calls");
}

#[test]
fn a_contended_offset_shows_its_function_and_leads_to_its_code() {
    let (case, boot) = (Case::new(), board().join("spe-vhe"));
    let mut pty = browse(&case, &format!("-i {0}/spe-c2c.data --symfs {0}/symfs", boot.display()));
    pty.press("v3")
        .shows("Contended lines")
        .shows("verdict")
        .press("\t/one_line\r")
        .selects("share_falsely");
    pty.press("f").shows("no data_type with fields");
    pty.press("a").shows("Annotated code of share_falsely").selects("ldr").shows("% of all");
    pty.press("qz").shows("] [cacheline == 0x").shows("1 row").hides("[kernel");
}

#[test]
fn code_with_no_name_leads_to_the_missing_file() {
    let case = sampled(&["main"]);
    fs::remove_file(case.symfs().join("prog")).unwrap();
    let mut pty = browse(&case, "");
    pty.selects("[unknown]").shows("1 more (l)").press("a").shows("This code has no name");
    pty.press("l").shows("/prog has no symbols: not found");
}

#[test]
fn a_row_with_a_type_leads_to_its_fields() {
    let case = Case::new();
    let source = "struct order { long id, price; } order;\n\
                  void _start(void) { order.price = 1; __asm__(\"mov x0, 0; mov x8, 93; svc 0\"); }";
    let program = cross_compile(&case, "prog.c", source, "-g -O0 -static -nostdlib");
    Recorder::new(Setup { period: 1, ..Setup::default() }).capture(&case, &[&program]);
    let mut pty = browse(&case, "--sort data_type,data_field");
    pty.press("/price\r").shows("f fields").press("f").shows("Fields of struct order");
    pty.selects("price");
}

#[test]
fn mem_c2c_and_threads_are_views_of_sampled_accesses() {
    let case = Specimen::Spe.case();
    let mut pty = browse(&case, "");
    pty.press("v").shows("2 Memory accesses").hides("with all that they call");
    pty.press("2").shows("▶ 1/").shows("By level").shows("records 8").shows("p99 105 max 105");
    pty.press("\t").shows("▶ 2/").selects("miss").press("z").shows("[tlb == \"miss\"]");
    pty.shows("records 4").press("w\x15\r").shows("records 8");
    pty.press("v3").shows("Contended lines").selects("0x1000");
    pty.press("T").shows("Threads").selects("1000 1000 prog");
    pty.press("t").shows("[thread 1000] Contended cache lines");
    pty.press("t").shows("perf.data: Contended cache lines");
    pty.press("wop == lod\r").shows("did you mean");
}

#[test]
fn a_row_of_any_plugins_table_can_be_zoomed_into() {
    let case = Specimen::Ptt.case();
    let report = case.run("report --sort type --format json").success().json();
    let (kind, count) = (report["rows"][0]["type"].as_str().unwrap(), &report["rows"][0]["tlps"]);
    let mut pty = browse(&case, "");
    pty.shows("tlps 24").shows("Traffic by type").selects(kind);
    pty.press("\r").shows("z Zoom into this row").hides("Annotate").press("\r");
    pty.shows(&format!("[type == \"{kind}\"]")).shows(&format!("tlps {count} "));
    pty.press(ESCAPE).shows("tlps 24");

    let read = Tlp::read(0x100, 1, 0x1000, 1);
    Format::Dw4.capture(&case, &[read, read.refusal(0).at(5)]);
    let mut pty = browse(&case, "");
    pty.resize(200, 50).press("v").shows("3 Table of transactions");
    pty.press("3").shows("perf.data: Table of transactions").press(ESCAPE).shows("data: Report");
    // The report has this section from the table of transactions, and no packet has an `outcome`.
    pty.press("\t").selects("failed").press("z").shows("[outcome == \"failed\"");
    pty.shows("] Table of transactions").shows("transactions 1 failed 1");
}

#[test]
fn a_loaded_plugins_table_is_browsed_too() {
    let (case, examples) = (Case::new(), workspace_root().join("plugins/examples"));
    let (source, include) =
        (examples.join("c/acme_dma.c"), workspace_root().join("plugin-api/include"));
    case.run_tool(tool("cc"), args!["-shared", "-fPIC", "-o", "dma.so", "-I", include, source])
        .success();
    let mut pty = browse(&case, &format!("--plugin-dir . -i {}/dma.data", examples.display()));
    pty.shows("transfers 600").shows("Transfers by channel").selects("100 39,680 0 read");
    pty.press("z").shows("transfers 100 moved 39,680");
}

#[test]
fn names_never_reach_the_terminal_as_control_codes() {
    let hostile = ["\x1b]0;title\x07", "\u{9b}31m\u{202e}\r\n", "漢字\x1b[41m"];
    let case = sampled(&hostile);
    let mut pty = browse(&case, "--sort symbol");
    pty.resize(200, 30).selects("漢字\\u{1b}[41m").shows("\\u{1b}]0;title\\u{7}");
    for _ in hostile {
        pty.press("\r").shows("This row").press("a").shows("Tab next hottest");
        pty.press("qV").shows("The row").press("qz").shows("[function");
        pty.press(LEFT).hides("[function").press(DOWN);
    }
    assert!(pty.press("q").end().success());
    let output = String::from_utf8(pty.output.clone()).unwrap();
    for code in ["\x1b]", "\x07", "\u{9b}", "\u{202e}", "\x1b[41m"] {
        assert!(!output.contains(code), "{code:?}");
    }
}

#[test]
fn losses_are_in_the_title_and_explained() {
    let case = Specimen::Ete.case();
    let whole = fs::read(case.data()).unwrap();
    case.write("perf.data", &whole[..whole.len() * 3 / 4]);
    let said = case.run("report").exits(3).stderr;
    let start = &said["hwtrace: ".len()..][..30];
    let mut pty = browse(&case, "");
    pty.shows("cut short or damaged (l)").hides("100% decoded").press("l").shows("•").shows(start);
    assert!(
        pty.lines().iter().find(|line| line.contains('•')).unwrap().contains("of unknown size")
    );
    pty.press("qi").shows("The recording and its losses");
    assert_eq!(pty.press(CTRL_C).end().code(), Some(3));
    pty.is_restored().shows(start);
}

#[test]
fn no_color_leaves_the_selection_visible() {
    let case = Case::new();
    let is_coloured = |pty: &Pty| pty.screen().cell(5, 2).unwrap().fgcolor() != Default::default();
    assert!(is_coloured(&browse(&case, "--demo")));
    let mut pty = Pty::start(case.hwtrace("report --demo --tui").env("NO_COLOR", "1"));
    assert!(!is_coloured(pty.selects("crc_byte")));
}
