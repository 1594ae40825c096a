//! What `report` does on a terminal, tested through a real pseudo-terminal.

mod annotation;
mod flow;
mod pager;
mod records;
mod restoring;

use hwtrace_tests::spe::{Record, Setup, encode};
use hwtrace_tests::{Case, Elf, Pty};

/// The browser, once it shows its first view.
fn browse(case: &Case, flags: &str) -> Pty {
    let symfs = if case.symfs().exists() { "--symfs symfs" } else { "" };
    let mut pty = Pty::start(&case.hwtrace(format!("report --tui {symfs} {flags}")));
    pty.shows("? keys");
    pty
}

/// A sampled function for each name. The first has one load, the second has two, and so on.
fn sampled(names: &[&str]) -> Case {
    const START: u64 = 0x40_0000;
    let (mut program, mut records) = (Elf::new(START, vec![0; 4 * names.len()]), Vec::new());
    for ((name, count), pc) in names.iter().zip(1..).zip((START..).step_by(4)) {
        program = program.symbol(name, pc, 4);
        records.extend(vec![Record { total_latency: Some(7), ..Record::load(pc, 8) }; count]);
    }
    let case = Case::new();
    Setup::default().capture(&case, &program, &encode(&records));
    case
}
