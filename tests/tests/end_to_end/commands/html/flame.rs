//! Flame graphs in a page and in SVG, and a function's callers and callees.

use std::collections::BTreeMap;

use hwtrace_tests::coresight::{self, Context, Packets};
use hwtrace_tests::{Browser, Case, Elf};
use serde_json::{Value, json};

use super::{MAIN, SYMBOLS, data, on_paper, open, sampled, traced};

const FRAMES: &str = ".frames div div";
const LEVELS: &str = "document.querySelectorAll('.frames > div').length";

#[test]
fn a_search_counts_what_is_too_small_to_draw_at_any_zoom() {
    let case = traced();
    let mut page = open(&case, "report");
    case.every_path("profile -o flame.svg").success();
    for file in ["page.html", "flame.svg"] {
        page.visit(&case, file);
        page.fill("search input", "TINY");
        let one = "1 instruction (<0.01%)";
        let expected =
            format!("in 1 function: {one} in their own code, and {one} with their callees");
        assert!(page.text(".found").contains(&expected), "{}", page.text(".found"));
        assert!(page.texts(".match").is_empty());

        page.fill("search input", "spin");
        let found = page.text(".found");
        assert!(found.contains(": 50,051 instructions"), "{found}");
        page.click_text(FRAMES, "handle");
        assert_eq!((page.text(".found"), page.texts(".match").len()), (found.clone(), 1));
        assert!(page.texts(FRAMES).ends_with(&["main", "handle", "spin"].map(String::from)));
        page.press("Escape");
        assert_eq!(page.text(".found"), found);
        assert!(page.text(".readout").starts_with("all: "));

        // Its 0.02% is too thin to be drawn until it is searched for.
        page.fill("search input", "brief");
        assert_eq!(page.texts(".match").len(), 1);
    }
    page.assert_faultless();
}

#[test]
fn a_deep_graph_ends_at_a_whole_level_and_unfolds() {
    let case = traced();
    let mut page = open(&case, "report");
    assert_eq!(page.evaluate(LEVELS), 22);
    let all = on_paper(&mut page, LEVELS);
    assert!(all.as_u64() > Some(43) && page.evaluate(LEVELS) == 22);
    page.click_text("button", &format!("Show all {all} levels"));
    assert_eq!((page.evaluate(LEVELS), page.texts(FRAMES).pop()), (all, Some("spin".into())));
}

#[test]
fn a_row_leads_to_its_callers_and_callees() {
    let case = traced();
    let mut page = open(&case, "report");
    page.click_text(".subject button", "spin");
    let callers =
        ["79.92%", "descend", "prog", "40,001", "1", "20.08%", "handle", "prog", "10,050", "50"];
    assert_eq!(page.texts("dialog td"), callers);
    page.click_text("dialog td button", "handle");
    assert_eq!(page.texts("dialog .subject"), ["main", "spin"]);
    page.click_text("dialog button", "Back");
    assert_eq!(page.texts("dialog td"), callers);
    page.press("Escape");
    assert!(page.texts("dialog[open]").is_empty());
    page.assert_faultless();
}

#[test]
fn the_callers_in_a_page_are_those_of_the_report() {
    let case = traced();
    let page = data(&case.every_path("report --format html").success().stdout);
    let profile = &page["profiles"][0];
    let (functions, edges) =
        (profile["functions"].as_array().unwrap(), profile["edges"].as_array().unwrap());
    let report = |keys: &str| {
        let run = case.run(format!("report --children --sort {keys} --format json"));
        let counts = |row: &Value| {
            let names = json!([row["caller"], row["symbol"]]).to_string();
            (names, json!([row["total_instructions"], row["calls"]]))
        };
        BTreeMap::from_iter(run.success().json()["rows"].as_array().unwrap().iter().map(counts))
    };
    let of_function = |it: &Value| (json!([null, it[0]]).to_string(), json!([it[4], it[5]]));
    let not_threads = functions.iter().filter(|it| it[2] == 0);
    assert_eq!(BTreeMap::from_iter(not_threads.map(of_function)), report("symbol"));
    let of_edge = |edge: &Value| {
        let [caller, callee] = [0, 1].map(|end| &functions[edge[end].as_u64().unwrap() as usize]);
        let caller = if caller[2] == 0 { &caller[0] } else { &json!("[unknown]") };
        (json!([caller, callee[0]]).to_string(), json!([edge[2], edge[3]]))
    };
    assert_eq!(BTreeMap::from_iter(edges.iter().map(of_edge)), report("caller,symbol"));
}

#[test]
fn code_with_no_symbol_has_one_name_and_is_explained() {
    let (case, mut trace) = (Case::new(), Packets::new());
    let code = Elf::assemble(MAIN, &format!("main: nop; b {}; nop 5; b main", MAIN + 8)).code;
    trace.start(MAIN, Context::user(1000)).atoms("EE");
    let program = Elf::new(MAIN, code).symbol("main", MAIN, 8);
    coresight::Setup::ete().capture(&case, &program, trace.bytes());
    let mut page = open(&case, "report");
    assert_eq!(page.texts(SYMBOLS), ["fn_0x400008", "main"]);
    assert!(page.text(".table div.hint").starts_with("fn_0x… is a function of a stripped binary"));
    page.click_text(".subject button", "fn_0x");
    assert_eq!(page.texts("dialog dd")[0], "6 instructions (75.00%)");

    let case = sampled([("main", vec![1])].into_iter());
    std::fs::remove_file(case.symfs().join("prog")).unwrap();
    let mut page = open(&case, "report");
    assert_eq!(page.texts(SYMBOLS), ["[unknown]"]);
    assert!(page.texts(FRAMES).contains(&"[unknown] in prog".to_owned()));
    for part in [".flame", ".table"] {
        assert!(page.text(&format!("{part} div.hint")).starts_with("[unknown] has no name"));
    }

    // As a pattern, this would match every name with one of its letters.
    case.run("profile -o flame.svg").success();
    page.visit(&case, "flame.svg");
    page.fill("search input", "[prog]");
    assert_eq!(page.texts(".match"), ["[unknown] in prog"]);
}

#[test]
fn an_svg_is_a_picture_where_no_script_runs() {
    let case = Case::new();
    case.run("profile --demo -o flame.svg").success();
    let mut page = Browser::open(&case, "flame.svg");
    assert!(page.texts("svg").is_empty());
    page.call("Emulation.setScriptExecutionDisabled", json!({ "value": true }));
    page.visit(&case, "flame.svg");
    let titles = page.texts("g title");
    let place = titles.iter().position(|it| it == "crc_byte (110,400 instructions, 31.91%)");
    let width =
        format!("document.querySelectorAll('g rect')[{}].width.baseVal.value", place.unwrap());
    assert_eq!(page.evaluate(&format!("Math.round(1000 * {width} / 1180)")), 319);
}

#[test]
fn under_a_code_filter_a_page_says_what_its_stacks_count() {
    let case = traced();
    let found = |command| {
        let mut page = open(&case, command);
        page.fill("search input", "descend");
        page.text(".found")
    };
    let report = case.run("report --children --symbols descend --format json").success().json();
    let total = report["rows"][0]["total_instructions"].as_u64().unwrap();
    let whole = found("report --children --symbols descend");
    assert!(whole.replace(',', "").contains(&format!("and {total} instructions (")), "{whole}");
    let narrowed = found("report --symbols descend");
    assert!(narrowed.ends_with("with their callees. descend"), "{narrowed}");
    assert_eq!(narrowed.matches("selected instructions (100.00%)").count(), 2, "{narrowed}");
}

#[test]
fn the_caller_of_a_sampled_function_is_its_thread() {
    let case = sampled([("one", vec![5]), ("two", vec![7, 9])].into_iter());
    let page = data(&case.every_path("report --format html").success().stdout);
    let profile = &page["profiles"][0];
    let names = |edge: &Value| {
        json!([0, 1].map(|end| &profile["functions"][edge[end].as_u64().unwrap() as usize][0]))
    };
    let edges = Vec::from_iter(profile["edges"].as_array().unwrap().iter().map(names));
    assert_eq!(edges, [json!(["prog", "one"]), json!(["prog", "two"])]);
}
