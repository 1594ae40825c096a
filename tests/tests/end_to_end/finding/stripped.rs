//! Programs with no symbols.

use std::collections::BTreeMap;

use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::cross_compile;
use hwtrace_tests::tool;

use super::*;

/// It calls directly, through a pointer and from a tail, and has a jump table.
const SOURCE: &str = r#"
#define APART static __attribute__((noipa))
volatile int sink;
APART void leaf(int n) { while (n--) sink += n; }
APART void only_from_a_tail(int n) { sink ^= n; }
APART void by_pointer(int n) { if (n & 1) return; leaf(n); only_from_a_tail(n); }
APART void choose(int n) {
  switch (n) {
    case 0: sink++; return;     case 1: sink *= 3; return;  case 2: sink -= 9; return;
    case 3: sink <<= 2; return; case 4: sink |= 64; return; case 5: sink /= 7; return;
    case 6: sink %= 5; return;  case 7: sink = 1; return;   case 8: sink &= 6; return;
    case 9: sink >>= 1; return; case 10: sink ^= 3; return; case 11: sink = -sink; return;
  }
}
void (*volatile pointer)(int) = by_pointer;
APART int work(void) { for (int i = 0; i < 12; i++) pointer(i), choose(i); return 0; }
int main(void) { work(); return sink & 0; }
"#;
const FUNCTIONS: [&str; 5] = ["leaf", "only_from_a_tail", "by_pointer", "choose", "work"];

/// A capture of [`SOURCE`], and the name that each function has once it is stripped.
fn recorded(flags: &str) -> (Case, BTreeMap<&'static str, String>) {
    let case = Case::new();
    let program =
        cross_compile(&case, "prog.c", SOURCE, &format!("-O2 -fno-toplevel-reorder {flags}"));
    Recorder::new(Setup::ete()).capture(&case, &[&program]);
    let symbols = case.run_tool(tool("aarch64-linux-gnu-nm"), "prog").success().stdout;
    let unnamed = |name| {
        let address = symbols.lines().find_map(|line| line.strip_suffix(&format!(" t {name}")));
        (name, format!("fn_0x{}", address.unwrap().trim_start_matches('0')))
    };
    (case, FUNCTIONS.map(unnamed).into())
}

fn objcopy(case: &Case, args: &str) {
    case.run_tool(tool("aarch64-linux-gnu-objcopy"), args).success();
}

#[test]
fn functions_and_stacks_are_those_that_symbols_give() {
    for flags in ["", "-fno-asynchronous-unwind-tables -fno-unwind-tables"] {
        let (case, unnamed) = recorded(flags);
        let stacks = || {
            let folded = case.every_path("profile --format folded").success().stdout;
            let own = folded.lines().filter_map(|line| {
                Some(
                    line[line.find(";work").or(line.find(&format!(";{}", unnamed["work"])))?..]
                        .to_owned(),
                )
            });
            std::collections::BTreeSet::from_iter(own)
        };
        let renamed = |text: &String| {
            unnamed.iter().fold(text.clone(), |text, (old, new)| text.replace(old, new))
        };
        let (named_rows, named_stacks) = (report(&case, "symbol --dsos prog"), stacks());
        objcopy(&case, "--strip-all symfs/prog");
        let rows = report(&case, "symbol --dsos prog");
        for name in FUNCTIONS {
            let row = named_rows.iter().find(|row| row.starts_with(name)).unwrap();
            assert!(rows.contains(&renamed(row)), "{flags}: {row} is not in {rows:?}");
        }
        assert!(!rows.iter().any(|row| row.contains("[unknown]")), "{rows:?}");
        assert_eq!(stacks(), named_stacks.iter().map(renamed).collect(), "{flags}");
        case.run(["annotate", &unnamed["leaf"]]).success().prints("ldr");
    }
}

#[test]
fn gnu_debugdata_names_functions() {
    let (case, _) = recorded("");
    let named = report(&case, "symbol --dsos prog");
    objcopy(&case, "--only-keep-debug prog mini");
    case.run_tool(tool("xz"), "mini").success();
    objcopy(&case, "--strip-all --add-section .gnu_debugdata=mini.xz symfs/prog");
    assert_eq!(report(&case, "symbol --dsos prog"), named);
}

fn stripped_loop(address: u64) -> (Case, Elf) {
    let program = looping(address, "spin");
    let case = ten_turns(address, |case, perf| {
        perf.mmap(&case.install("/prog", &Elf { symbols: Vec::new(), ..program.clone() }));
    });
    (case, program)
}

#[test]
fn a_note_names_the_debug_files_that_would_help() {
    let (case, program) = stripped_loop(START);
    let id = hex(&program.build_id);
    assert_eq!(report(&case, "symbol"), ["fn_0x400000 30"]);
    case.run("report")
        .says(&format!("debug files would give names and lines to /prog (build ID {id})"));
    assert_eq!(case.run("report --sort comm").success().stderr, "");

    case.write(
        format!("symfs/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]),
        program.to_bytes(),
    );
    assert_eq!(case.run("report").prints("spin").stderr, "");
    case.run("report --sort srcline").says("debug files would give");
}

#[test]
fn diff_does_not_take_a_function_that_moved_for_a_new_one() {
    let ((old, _), (new, _)) = (stripped_loop(START), stripped_loop(START + 0x40));
    let old_side =
        hwtrace_tests::args!["diff", old.data(), "perf.data", "--old-symfs", old.symfs()];
    let run = new.run([&old_side[..], &hwtrace_tests::args!["--format", "csv"]].concat()).success();
    assert_eq!(run.prints("[unknown],30,30").stdout.lines().count(), 2);
}
