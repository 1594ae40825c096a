//! Tables: their headings, order, search and printing.

use hwtrace_tests::ptt::{Format, Tlp};
use hwtrace_tests::{Browser, Case};
use serde_json::json;

use super::{SYMBOLS, on_paper, open, sampled, traced};

const HOSTILE: [&str; 4] = [
    "</script><img src=x onerror=alert(1)>",
    "<!--<script>",
    "\"'&amp;{data}\\u003c",
    "]]><a>`\u{ffff}`",
];

#[test]
fn thirty_thousand_rows_sort_search_and_turn_pages() {
    let names: Vec<_> = (0..30_000).map(|number| format!("f{number}")).collect();
    let case = sampled(names.iter().zip(1..30_001).map(|(name, latency)| (&**name, vec![latency])));
    case.run("report --sort symbol -o page.html").success();
    let mut page = Browser::open(&case, "page.html");
    assert_eq!(page.text(".table [role=status]"), "1–15 of 30,000");
    page.click_text("th button", "Mean latency (cycles)");
    assert_eq!(page.texts(SYMBOLS)[..2], ["f29999", "f29998"]);
    page.click_text("button", "Next");
    assert_eq!(page.texts(SYMBOLS)[0], "f29984");
    page.click_text("th button", "Mean latency (cycles)");
    assert_eq!(page.texts(SYMBOLS)[..3], ["f0", "f1", "f2"]);

    page.fill("search input", "9999");
    assert_eq!(page.texts(SYMBOLS), ["f9999", "f19999", "f29999"]);
    // The samples and the total latency add up, and the mean does not.
    assert_eq!(page.texts("tfoot td")[..5], ["0.01%", "Sum of 3 matches", "3", "60,000", ""]);
    assert_eq!(page.text(".found"), "Matches in 3 functions: 3 samples (0.01%).");
    page.fill("search input", "9999 f2");
    assert_eq!(page.texts(SYMBOLS), ["f29999"]);
    page.fill("search input", "nothing");
    assert_eq!(page.text(".table [role=status]"), "Nothing matches");
    page.assert_faultless();
}

#[test]
fn counts_that_overlap_are_not_summed() {
    let case = Case::new();
    let mut page = open(&case, "report --demo --children --sort symbol");
    // `sort_round` calls both sorts.
    page.fill("search input", "sort");
    assert_eq!(
        page.texts("th")[..4],
        ["Share", "Function", "Instructions with callees", "Instructions"]
    );
    assert_eq!(page.texts("tfoot td")[..4], ["", "Sum of 4 matches", "", "39,763"]);
}

#[test]
fn shares_that_look_alike_sort_by_their_exact_values() {
    let functions = [("hot", 60_000), ("two", 2), ("one", 1)];
    let case = sampled(functions.map(|(name, samples)| (name, vec![1; samples])).into_iter());
    case.run("report --sort symbol -o page.html").success();
    let mut page = Browser::open(&case, "page.html");
    assert_eq!(page.texts("[aria-sort=descending]"), ["Samples"]);
    assert_eq!(page.texts("td.share"), ["100.00%", "<0.01%", "<0.01%"]);
    page.click_text("th button", "Share");
    page.click_text("th button", "Share");
    assert_eq!(page.texts(SYMBOLS), ["one", "two", "hot"]);
    assert_eq!(page.texts("[aria-sort]"), ["Share"]);
}

#[test]
fn columns_are_spelled_out_with_their_units() {
    let case = sampled([("main", vec![10, 30])].into_iter());
    let mut page = open(&case, "report");
    let measures = ["Samples", "Total latency (cycles)", "Mean latency (cycles)", "L1 miss rate"];
    assert_eq!(
        page.texts("th")[..8],
        [["Share", "Thread", "Binary", "Function"], measures].concat()
    );
    assert_eq!(page.texts("td")[4..7], ["2", "40", "20.00"]);
    assert!(page.texts(".totals div").contains(&"Total latency40 cycles".to_owned()));
    assert!(page.texts("details dd").contains(&"The binary's base name dso".to_owned()));

    Format::Dw8.capture(&case, &[Tlp::write(0x100, 0x1000, 16)]);
    case.every_path("report -o page.html").success();
    page.visit(&case, "page.html");
    assert_eq!(page.texts("th")[..4], ["Share", "Packet type", "Packets", "Payload (bytes)"]);
    assert!(page.texts("details dd").iter().any(|it| it.starts_with("Transaction layer packets")));
    let visible = page.evaluate("document.querySelector('.totals').innerText + [...document.querySelectorAll('th, .notes')].map(it => it.innerText)");
    assert!(!["tlps", "payload_bytes"].iter().any(|raw| visible.to_string().contains(raw)));
}

#[test]
fn paper_gets_more_than_one_page_of_rows() {
    let names: Vec<_> = (0..40).map(|number| format!("f{number}")).collect();
    let case = sampled(names.iter().map(|name| (&**name, vec![1])));
    let mut page = open(&case, "report");
    let rows = format!("document.querySelectorAll('{SYMBOLS}').length");
    let folded = "document.querySelectorAll('details:not([open])').length";
    assert_eq!(on_paper(&mut page, &format!("[{rows}, {folded}]")), json!([40, 0]));
    assert_eq!(page.evaluate(&format!("[{rows}, {folded}]")), json!([15, 1]));
}

#[test]
fn the_page_of_calls_has_a_histogram_and_the_costliest() {
    let case = traced();
    let mut page = open(&case, "calls spin");
    assert_eq!(page.texts(".totals dd")[..5], ["51", "0", "201", "40,001", "40,001"]);
    assert_eq!(page.texts(".x-title, .y-title"), ["Calls", "Instructions with callees"]);
    page.click(".bars > div");
    assert_eq!(
        page.text(".chart [role=status]"),
        "From 128 to 255 instructions with callees. Calls: 50."
    );
    assert_eq!(page.texts("[aria-sort]"), ["Instructions with callees", "Extra instructions"]);
    assert_eq!(page.texts("tbody td")[1..3], ["spin", "descend"]);
    assert_eq!(page.texts(".grew"), ["+39,800"]);

    for command in ["calls", "report --table calls"] {
        case.run(format!("{command} -o page.html")).success();
        page.visit(&case, "page.html");
        page.fill("search input", "descend");
        assert_eq!(page.texts("tbody td")[2..4], ["descend", "41"]);
    }
    page.assert_faultless();
}

#[test]
fn hostile_names_stay_text() {
    let names = [HOSTILE[0], HOSTILE[1], HOSTILE[2], HOSTILE[3], "a\u{202e}b"];
    let case = sampled(names.into_iter().zip([5, 4, 3, 2, 1]).map(|(name, n)| (name, vec![1; n])));
    let mut page = open(&case, "report");
    assert_eq!(page.texts(SYMBOLS), [&HOSTILE[..], &[r"a\u{202e}b"]].concat());
    case.run("profile -o flame.svg").success();
    for file in ["page.html", "flame.svg"] {
        assert!(!HOSTILE.iter().any(|name| case.read(file).contains(name)));
        page.visit(&case, file);
        let frames = page.texts(".frames div div");
        assert!(HOSTILE.iter().all(|name| frames.iter().any(|frame| frame == name)), "{frames:?}");
        assert!(page.texts("img, a, parsererror").is_empty());
    }
    page.assert_faultless();

    // The policy is a second guard: a script that did get into the page would not run.
    let added = "<body><script>document.documentElement.id = 'ran'</script>";
    case.write("changed.html", case.read("page.html").replace("<body>", added));
    page.visit(&case, "changed.html");
    assert_eq!(page.evaluate("document.documentElement.id"), "");
    assert!(!page.faults().is_empty());
}

#[test]
fn the_demo_has_its_totals_in_light_and_dark() {
    let case = Case::new();
    let mut page = open(&case, "report --demo");
    assert_eq!(page.texts(".totals dd"), ["345,979", "70,145"]);
    assert_eq!(page.texts(".table h2")[0], "By thread, binary and function");
    assert_eq!(page.texts(SYMBOLS)[0], "crc_byte");
    let [light, dark] = ["light", "dark"].map(|scheme| {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        page.call("Emulation.setEmulatedMedia", json!({ "features": features }));
        page.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(light, dark);
    page.assert_faultless();
}
