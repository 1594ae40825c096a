//! Call stacks, and the profiles and timelines made from them. `tests/scripts/calls_*` has more.

mod backtrace;
mod callers;
mod calls;
mod inlined;
mod profiles;
mod timeline;
mod unwinding;

use std::collections::BTreeMap;

use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::cross_compile;
use hwtrace_tests::{Case, Run, coresight};
use serde_json::Value;

/// The weight of each stack in folded output.
fn folded(run: Run) -> BTreeMap<String, u64> {
    let mut stacks = BTreeMap::new();
    for line in run.success().stdout.lines() {
        let (stack, weight) = line.rsplit_once(' ').unwrap();
        *stacks.entry(stack.to_owned()).or_default() += weight.parse::<u64>().unwrap();
    }
    stacks
}

/// `spin` runs two instructions for each turn, and one more to return. Of the 200 calls of `handle`,
/// one also calls `rehash`.
const SERVER: &str = r#"
__asm__(".type spin,%function\nspin: subs w0, w0, 1\nb.ne spin\nret\n.size spin,12");
void spin(int turns);
__attribute__((noinline)) void rehash(void) { spin(5000); __asm__(""); }
__attribute__((noinline)) void handle(int id) { spin(10); if (id == 150) rehash(); __asm__(""); }
int main(void) { for (int id = 0; id < 200; id++) handle(id); }
"#;

/// A capture of a C program that moves between two CPUs, with timestamps.
fn traced(source: &str, flags: &str) -> Case {
    let case = Case::new();
    let program = cross_compile(&case, "prog.c", source, &format!("-g -static {flags}"));
    let setup = coresight::Setup { cpus: vec![0, 1], timestamps: true, ..coresight::Setup::ete() };
    Recorder { chunk_bytes: 300, timestamp_bytes: 40, ..Recorder::new(setup) }
        .capture(&case, &[&program]);
    case
}

/// The rows of a report as JSON.
fn rows(run: Run) -> Vec<Value> {
    run.success().json()["rows"].as_array().unwrap().clone()
}

/// The rows of an exported table.
fn exported(case: &Case, flags: &str) -> Vec<Value> {
    let run = case.every_path(format!("export --format jsonl {flags}")).success();
    run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The sum of the column `measure` for each `symbol`.
fn by_symbol(rows: &[Value], measure: &str) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for row in rows.iter().filter(|row| row[measure] != 0) {
        *sums.entry(row["symbol"].as_str().unwrap().to_owned()).or_default() +=
            row[measure].as_u64().unwrap();
    }
    sums
}
