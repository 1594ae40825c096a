//! The web pages and the flame graphs in SVG, as a browser shows them.

mod charts;
mod flame;
mod keyboard;
mod losses;
mod phone;
mod tables;

use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::cross_compile;
use hwtrace_tests::spe::{Record, Setup, encode};
use hwtrace_tests::{Browser, Case, Elf, coresight};
use serde_json::Value;

const MAIN: u64 = 0x40_0000;
const SYMBOLS: &str = "main tbody .subject";

/// `spin` runs two instructions for each turn, and one more to return. `tiny` is one instruction,
/// which is too little to be drawn, `brief` is twelve, and `descend` goes 41 frames deep.
const PROGRAM: &str = r#"
__asm__(".type spin,%function\nspin: subs w0, w0, 1\nb.ne spin\nret\n.size spin,12\n"
        ".type tiny,%function\ntiny: ret\n.size tiny,4\n"
        ".type brief,%function\nbrief: .rept 11\nnop\n.endr\nret\n.size brief,48");
void spin(int turns), tiny(void), brief(void);
__attribute__((noinline)) void handle(void) { spin(100); __asm__(""); }
__attribute__((noinline)) void descend(int left) { left ? descend(left - 1) : spin(20000); __asm__(""); }
int main(void) { for (int id = 0; id < 50; id++) handle(); descend(40); tiny(); brief(); }
"#;

fn traced() -> Case {
    let case = Case::new();
    let program = cross_compile(&case, "prog.c", PROGRAM, "-O1 -static");
    Recorder::new(coresight::Setup::ete()).capture(&case, &[&program]);
    case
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

/// Runs `command` on every path, and opens the page that it writes.
fn open(case: &Case, command: &str) -> Browser {
    case.every_path(format!("{command} -o page.html")).success();
    Browser::open(case, "page.html")
}

/// What the page's script is given.
fn data(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once('<').unwrap().0).unwrap()
}

/// The value of `expression` as the page is laid out for a printer.
fn on_paper(page: &mut Browser, expression: &str) -> Value {
    page.evaluate(&format!("addEventListener('beforeprint', () => window.printed = {expression})"));
    page.call("Page.printToPDF", serde_json::json!({ "pageRanges": "1" }));
    page.evaluate("printed")
}
