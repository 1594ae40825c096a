//! `report --format html`, as a browser shows it.

use hwtrace_tests::coresight::{self, Context, Packets};
use hwtrace_tests::ptt::{Format, Tlp};
use hwtrace_tests::spe::{Record, Setup, encode};
use hwtrace_tests::{Browser, Case, Elf};
use serde_json::{Value, json};

const MAIN: u64 = 0x40_0000;
const HOSTILE: [&str; 3] =
    ["</script><img src=x onerror=alert(1)>", "<!--<script>", "\"'&amp;{data}\\u003c"];
const SYMBOLS: &str = "td.text:not(:has(+ .text))";

/// What the page's script is given.
fn data(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once('<').unwrap().0).unwrap()
}

fn bars(data: &Value, title: &str) -> Vec<f64> {
    let chart = data["charts"].as_array().unwrap().iter().find(|chart| chart["title"] == title);
    let bars = chart.unwrap_or_else(|| panic!("no {title}"))["bars"].as_array().unwrap();
    bars.iter().map(|bar| bar["value"].as_f64().unwrap()).collect()
}

/// A function for each name, with a load of each of its latencies.
fn sampled<'n>(functions: impl ExactSizeIterator<Item = (&'n str, Vec<u16>)>) -> Case {
    let (mut program, mut records) = (Elf::new(MAIN, vec![0; 4 * functions.len()]), Vec::new());
    for ((name, latencies), pc) in functions.zip((MAIN..).step_by(4)) {
        program = program.symbol(name, pc, 4);
        let load = |latency| Record { total_latency: Some(latency), ..Record::load(pc, 8) };
        records.extend(latencies.into_iter().map(load));
    }
    let case = Case::new();
    Setup::default().capture(&case, &program, &encode(&records));
    case
}

#[test]
fn the_demos_flame_graph_zooms_and_searches_in_light_and_dark() {
    let case = Case::new();
    case.every_path("report --demo -o report.html").success();
    assert_eq!(data(&case.read("report.html"))["flames"][0]["nodes"][0][1], 345_979);
    let mut page = Browser::open(&case, "report.html");
    assert_eq!(page.texts(".totals dd"), ["345,979", "70,145"]);
    assert!(page.texts(".badge")[0].ends_with("100% decoded"));
    assert_eq!(page.texts(SYMBOLS)[0], "crc_byte");

    let row = page.texts(".table tbody tr:first-child td");
    page.fill(".flame input", "CRC_BYTE");
    assert_eq!(
        page.texts(".flame footer"),
        [format!("Matches: {} instructions, {}", row[4], row[0])]
    );
    let frame = ".frames [title^=crc_byte]";
    page.click(frame);
    assert_eq!(page.evaluate(&format!("document.querySelector({frame:?}).style.width")), "100%");

    let [light, dark] = ["light", "dark"].map(|scheme| {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        page.call("Emulation.setEmulatedMedia", json!({ "features": features }));
        page.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(light, dark);
    assert!(page.faults().is_empty(), "{:?}", page.faults());
}

#[test]
fn thirty_thousand_rows_sort_search_and_turn_pages() {
    let names: Vec<_> = (0..30_000).map(|number| format!("f{number}")).collect();
    let case = sampled(names.iter().zip(1..30_001).map(|(name, latency)| (&**name, vec![latency])));
    case.run("report --sort symbol -o report.html").success();
    let mut page = Browser::open(&case, "report.html");
    assert_eq!(page.texts(".table [role=status]"), ["1–15 of 30,000"]);
    assert_eq!(page.texts(".table th")[4], "mean latency");
    page.click(".table th:nth-child(5) button");
    assert_eq!(page.texts(SYMBOLS)[..2], ["f29999", "f29998"]);
    page.click(".table footer button:last-child");
    assert_eq!(page.texts(SYMBOLS)[0], "f29984");
    page.click(".table th:nth-child(5) button");
    assert_eq!(page.texts(SYMBOLS)[..3], ["f0", "f1", "f2"]);
    page.fill(".table input", "9999");
    assert_eq!(page.texts(SYMBOLS), ["f9999", "f19999", "f29999"]);
    page.fill(".table input", "9999 f2");
    assert_eq!(page.texts(SYMBOLS), ["f29999"]);
    page.fill(".table input", "g");
    assert_eq!(page.texts(".table [role=status]"), ["Nothing matches"]);
}

#[test]
fn hostile_names_stay_text() {
    let names = [HOSTILE[0], HOSTILE[1], HOSTILE[2], "a\u{202e}b"];
    let case = sampled(names.into_iter().zip([4, 3, 2, 1]).map(|(name, n)| (name, vec![1; n])));
    case.run("report -o report.html").success();
    assert!(!HOSTILE.iter().any(|name| case.read("report.html").contains(name)));
    let mut page = Browser::open(&case, "report.html");
    assert_eq!(page.texts(SYMBOLS), [HOSTILE[0], HOSTILE[1], HOSTILE[2], r"a\u{202e}b"]);
    let frames = page.texts(".frames button");
    assert!(HOSTILE.iter().all(|name| frames.iter().any(|frame| frame == name)), "{frames:?}");
    assert_eq!((page.texts("img").len(), page.texts("script").len()), (0, 2));
    assert!(page.faults().is_empty(), "{:?}", page.faults());

    // The policy is a second guard: a script that did get into the page would not run.
    let added = "<body><script>document.documentElement.id = 'ran'</script>";
    case.write("changed.html", case.read("report.html").replace("<body>", added));
    page.visit(&case, "changed.html");
    assert_eq!(page.evaluate("document.documentElement.id"), "");
    assert!(!page.faults().is_empty());
}

#[test]
fn the_histogram_has_every_power_of_two_between_its_ends() {
    let case = sampled([("main", vec![2, 3, 4, 16, 31])].into_iter());
    let page = data(&case.every_path("report --format html").success().stdout);
    assert_eq!(bars(&page, "Latency histogram"), [2.0, 1.0, 0.0, 2.0]);
    assert_eq!(page["charts"][0]["bars"][3]["range"], "16 to 31");
}

#[test]
fn traffic_over_time_adds_up_and_has_its_pause() {
    let case = Case::new();
    let write = |time| Tlp::write(0x100, 0x1000, 16).at(time);
    Format::Dw8.capture(&case, &Vec::from_iter((0..100).chain(900..960).map(write)));
    case.every_path("report -o report.html").success();
    let traffic = bars(&data(&case.read("report.html")), "Traffic over time");
    assert_eq!(traffic, [vec![640.0; 10], vec![0.0; 80], vec![640.0; 6]].concat());
    let mut page = Browser::open(&case, "report.html");
    assert_eq!(page.texts(".bars > div").len(), 96);
    assert_eq!(page.texts(".totals dd")[..2], ["160", "10,240"]);
    assert!(page.faults().is_empty(), "{:?}", page.faults());
}

#[test]
fn lost_trace_shows_with_its_cause() {
    let (case, mut trace) = (Case::new(), Packets::new());
    trace.start(MAIN, Context::user(1000)).atoms("E").address(0x9000).atoms("EEEEEEEE");
    coresight::Setup::ete().capture(&case, &Elf::assemble(MAIN, "main: br"), trace.bytes());
    case.every_path("report -o report.html").success();
    let mut page = Browser::open(&case, "report.html");
    assert_eq!(page.texts(".lossy b"), ["cs_etm"]);
    assert!(page.texts(".problems li")[0].contains("the capture has no map for"));
}

#[test]
fn a_condition_may_name_the_columns_of_another_table() {
    let (case, reads) = (Case::new(), [1, 2].map(|tag| Tlp::read(0x100, tag, 0x1000, 1)));
    let answers = [reads[0].completion(0).at(5), reads[1].completion(0).at(300)];
    Format::Dw4.capture(&case, &[reads, answers].concat());
    let run = case.run("report --format html --table transactions --where latency>100").success();
    assert_eq!(bars(&data(&run.stdout), "Latency histogram"), [1.0]);
}

#[test]
fn steady_traffic_does_not_drop_in_the_last_bar() {
    let case = Case::new();
    let write = |time| Tlp::write(0x100, 0x1000, 16).at(time);
    Format::Dw8.capture(&case, &Vec::from_iter((0..952).map(write)));
    case.run("report -o report.html").success();
    assert_eq!(bars(&data(&case.read("report.html")), "Traffic over time")[94..], [640.0, 128.0]);
    let mut page = Browser::open(&case, "report.html");
    let [whole, last] = ["first", "last"].map(|bar| {
        let style = format!("document.querySelector('.bars > :{bar}-child').style");
        [".getPropertyValue('--height')", ".flexGrow"]
            .map(|it| page.evaluate(&(style.clone() + it)))
    });
    assert_eq!(last, [whole[0].clone(), "0.2".into()]);
}
