//! Histograms, and traffic over time.

use hwtrace_tests::Case;
use hwtrace_tests::ptt::{Format, Tlp};
use serde_json::Value;

use super::{data, open, sampled};

fn bars(data: &Value, title: &str) -> Vec<f64> {
    let chart = data["charts"].as_array().unwrap().iter().find(|chart| chart["title"] == title);
    let bars = chart.unwrap_or_else(|| panic!("no {title}"))["bars"].as_array().unwrap();
    bars.iter().map(|bar| bar["value"].as_f64().unwrap()).collect()
}

#[test]
fn the_histogram_has_every_power_of_two_between_its_ends() {
    let case = sampled([("main", vec![2, 3, 4, 16, 31])].into_iter());
    let page = data(&case.every_path("report --format html").success().stdout);
    assert_eq!(bars(&page, "Latency histogram"), [2.0, 1.0, 0.0, 2.0]);
    let chart = &page["charts"][0];
    assert_eq!(chart["bars"][3]["range"], "16 to 31 cycles");
    assert_eq!([&chart["xTitle"], &chart["yTitle"]], ["Latency (cycles)", "Samples"]);
}

#[test]
fn traffic_over_time_adds_up_and_has_its_pause() {
    let case = Case::new();
    let write = |time| Tlp::write(0x100, 0x1000, 16).at(time);
    Format::Dw8.capture(&case, &Vec::from_iter((0..100).chain(900..960).map(write)));
    let mut page = open(&case, "report");
    let traffic = bars(&data(&case.read("page.html")), "Traffic over time");
    assert_eq!(traffic, [vec![640.0; 10], vec![0.0; 80], vec![640.0; 6]].concat());
    assert_eq!(page.texts(".bars > div").len(), 96);
    let titles = ["Payload (bytes)", "Time since the first record (ticks)"];
    assert_eq!(page.texts(".y-title, .x-title"), titles);
    assert_eq!(page.texts(".bars span"), ["0", "200", "400", "600", "800"]);
    assert_eq!(page.texts(".totals dd")[..2], ["160", "10,240 bytes"]);
    page.assert_faultless();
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
    let mut page = open(&case, "report");
    assert_eq!(bars(&data(&case.read("page.html")), "Traffic over time")[94..], [640.0, 128.0]);
    let [whole, last] = ["first", "last"].map(|bar| {
        let style = format!("document.querySelector('.bars > div:{bar}-of-type').style");
        [".getPropertyValue('--height')", ".flexGrow"]
            .map(|it| page.evaluate(&(style.clone() + it)))
    });
    assert_eq!(last, [whole[0].clone(), "0.2".into()]);
}
