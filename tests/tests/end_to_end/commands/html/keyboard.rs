//! A page, used with the keyboard alone.

use hwtrace_tests::Browser;

use super::{SYMBOLS, open, sampled, traced};

/// Presses Tab until the focus is on an element that `selector` finds, and says how often.
#[track_caller]
fn tab_to(page: &mut Browser, selector: &str) -> usize {
    let is_there = format!("document.activeElement.matches({selector:?})");
    let presses = (1..=20).find(|_| {
        page.press("Tab");
        page.evaluate(&is_there) == true
    });
    presses.unwrap_or_else(|| panic!("Tab does not reach {selector}"))
}

#[test]
fn the_flame_graph_is_one_stop_and_keeps_the_focus() {
    let case = traced();
    let mut page = open(&case, "report");
    assert_eq!(tab_to(&mut page, ".frames"), 2);
    while page.text(".readout b") != "descend" {
        let before = page.text(".readout");
        page.press("ArrowDown");
        assert_ne!(page.text(".readout"), before);
    }
    page.press("ArrowRight");
    page.press("Enter");
    assert_eq!(page.texts(":focus .cursor"), ["handle"]);
    assert_eq!(page.evaluate("document.querySelector('.cursor').style.width"), "100%");
    page.press("c");
    assert_eq!(page.texts("dialog[open] .subject"), ["main", "spin"]);

    // The first Escape closes the dialog, and only the second zooms out.
    page.press("Escape");
    assert_eq!(page.texts(":focus .cursor"), ["handle"]);
    page.press("Escape");
    assert_eq!(page.texts(":focus .cursor"), ["all"]);
    assert_eq!(tab_to(&mut page, "th button"), 4);
    page.assert_faultless();
}

#[test]
fn the_arrow_keys_go_through_rows_and_pages() {
    let case = traced();
    let mut page = open(&case, "report");
    tab_to(&mut page, ".subject button");
    assert_eq!(page.texts(":focus"), ["spin"]);
    (0..15).for_each(|_| page.press("ArrowDown"));
    assert!(page.text(".table [role=status]").starts_with("16–30"));
    let name = page.texts(SYMBOLS).remove(0);
    page.press("Enter");
    assert!(page.text("dialog[open] :focus").ends_with(&name));
    page.press("Escape");
    assert_eq!(page.texts(":focus"), [name]);
    assert_eq!(tab_to(&mut page, "footer button"), 1);
    page.press("Enter");
    assert_eq!(
        (page.texts(":focus"), page.texts(SYMBOLS).remove(0)),
        (vec!["Previous".into()], "spin".into())
    );
    page.press("/");
    assert_eq!(page.evaluate("document.querySelector('search :focus').value"), "");
}

#[test]
fn the_arrow_keys_read_a_chart() {
    let case = sampled([("main", vec![2, 3, 4])].into_iter());
    let mut page = open(&case, "report");
    tab_to(&mut page, ".bars");
    page.press("ArrowRight");
    assert_eq!(page.text(".chart [role=status]"), "From 2 to 3 cycles. Samples: 2.");
    page.press("ArrowRight");
    assert_eq!(page.text(".chart [role=status]"), "From 4 to 7 cycles. Samples: 1.");
}
