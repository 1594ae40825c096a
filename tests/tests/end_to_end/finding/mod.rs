//! Finding the code wherever users keep it, and naming it.

mod android;
mod by_build_id;
mod debuginfod;
mod huge_pages;
mod jit;
mod kernel;
mod packed;
mod split_dwarf;
mod stripped;

use hwtrace_tests::coresight::{Context, Packets, Setup};
use hwtrace_tests::perf::PerfData;
use hwtrace_tests::{Case, Elf, Run};

const START: u64 = 0x40_0000;

/// A loop of three instructions.
fn looping(address: u64, name: &str) -> Elf {
    Elf::assemble(address, &format!("{name}: ldr; str; b.ne {name}"))
}

/// A capture in which process 1000 turns ten times through a loop at `address`, in the memory that
/// `map` gives it.
fn ten_turns(address: u64, map: impl FnOnce(&Case, &mut PerfData)) -> Case {
    traced(Packets::new().start(address, Context::user(1000)).atoms("EEEEEEEEEE"), map)
}

fn traced(packets: &mut Packets, map: impl FnOnce(&Case, &mut PerfData)) -> Case {
    let (case, setup) = (Case::new(), Setup::ete());
    let mut perf = setup.create(case.data()).unwrap();
    map(&case, perf.time(1).exec("prog"));
    setup.write(perf.itrace_start().time(1_000_000), packets.bytes(), 0);
    perf.finish().unwrap();
    case
}

/// The rows of a report by `keys`, which is the same on every path.
#[track_caller]
fn report(case: &Case, keys: &str) -> Vec<String> {
    rows(&case.every_path(format!("report --format csv --sort {keys}")).success())
}

/// The keys and the first measure of each row of a report in CSV, separated by spaces.
fn rows(run: &Run) -> Vec<String> {
    let mut table = csv::Reader::from_reader(run.stdout.as_bytes());
    let is_count = |name| ["instructions", "records"].contains(&name);
    let last = table.headers().unwrap().iter().position(is_count).expect("there is a count");
    let row = |row: csv::StringRecord| Vec::from_iter(row.iter().take(last + 1)).join(" ");
    table.records().flatten().map(row).collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
