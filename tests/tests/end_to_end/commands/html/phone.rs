//! Pages on a phone's screen, and on a desktop's.

use hwtrace_tests::ptt::{Format, Tlp};
use hwtrace_tests::{Browser, Case};
use serde_json::json;

use super::{open, sampled, traced};

const PHONE: u32 = 390;
const DESKTOP: u32 = 1280;

/// The text of each cell that is cut or off the screen, and of each axis label that touches the next.
const MISFITS: &str = "{
    const box = it => it.getBoundingClientRect();
    const isCut = it => it.scrollWidth > it.clientWidth + 1 || box(it).right > screen.width;
    const touches = (it, at, all) => all[at + 1] && box(it).right > box(all[at + 1]).left;
    const labels = [...document.querySelectorAll('.bars')].map(it => [...it.querySelectorAll('span')]);
    const cut = [...document.querySelectorAll('html, td, dd')].filter(isCut);
    [...cut, ...labels.flatMap(it => it.filter(touches))].map(it => it.textContent.slice(0, 50))
}";

#[track_caller]
fn assert_fits(page: &mut Browser) {
    for width in [DESKTOP, PHONE] {
        page.resize(width);
        assert_eq!(page.evaluate(MISFITS), json!([]), "at {width} px");
    }
}

#[test]
fn long_names_and_every_latency_fit() {
    let name = format!("std::vector<{}>::push_back", "basic_string_of_some_length".repeat(6));
    let case = sampled([(&*name, (0..16).map(|power| 1 << power).collect())].into_iter());
    let mut page = open(&case, "report");
    assert_fits(&mut page);
    assert_eq!(page.texts(".subject"), [name]);
}

#[test]
fn labels_of_long_times_do_not_overlap() {
    let case = Case::new();
    let write = |step: u32| Tlp::write(0x100, 0x1000, 16).at(step * 1_234_567);
    Format::Dw8.capture(&case, &Vec::from_iter((0..1000).map(write)));
    let mut page = open(&case, "report");
    assert_eq!(page.texts(".bars span"), ["0", "500M", "1B"]);
    assert_fits(&mut page);
}

#[test]
fn a_tap_gives_a_frames_numbers_and_its_callers() {
    let case = traced();
    let mut page = open(&case, "report");
    assert_fits(&mut page);
    page.tap_text(".frames div div", "spin");
    assert!(page.text(".readout").starts_with("spin in prog: 10,050 instructions"));
    page.tap_text("button", "Callers and callees");
    assert_eq!(page.texts("dialog[open] .subject"), ["descend", "handle"]);
    assert_fits(&mut page);

    case.run("profile -o flame.svg").success();
    page.visit(&case, "flame.svg");
    assert_fits(&mut page);
    assert_eq!(page.evaluate("document.documentElement.clientWidth"), PHONE);
}
