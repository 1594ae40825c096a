//! `--inline`, on a program whose inlined functions GCC keeps apart.

use serde_json::json;

use super::{by_symbol, exported, folded, rows, traced};

/// A call of `inner` is three instructions, and one of `outer` is one more besides its two calls.
const PROGRAM: &str = r#"
#define INLINE static inline __attribute__((always_inline))
__attribute__((noinline)) void leaf(void) { __asm__ volatile("nop"); }
INLINE void inner(void) { __asm__ volatile("nop\nnop\nnop"); }
INLINE void outer(void) { __asm__ volatile("nop"); inner(); leaf(); }
__attribute__((noinline)) void work(void) { outer(); __asm__ volatile("nop"); inner(); }
int main(void) { for (volatile int turn = 0; turn < 100; turn++) work(); }
"#;

#[test]
fn filters_pick_inlined_functions_or_say_that_they_do_not() {
    let case = traced(PROGRAM, "-O1");
    let own = by_symbol(&rows(case.run("report --inline --format json")), "instructions");
    for name in ["inner", "outer", "work"] {
        let listing = case.every_path(format!("annotate work --inline -S {name} --format json"));
        assert_eq!(listing.success().json()["totals"]["executions"], own[name], "{name}");
    }
    let profile = |flags| case.run(format!("profile --format llvm -S work {flags}")).success();
    assert_eq!(profile("--inline").says("--inline is ignored").stdout, profile("").stdout);
}

#[test]
fn inlined_functions_are_rows_and_frames() {
    let case = traced(PROGRAM, "-O1");
    let report = |flags: &str| rows(case.every_path(format!("report --format json {flags}")));
    let (plain, own) =
        (by_symbol(&report(""), "instructions"), by_symbol(&report("--inline"), "instructions"));
    assert_eq!((own["inner"], own["outer"], own["work"] + 800), (600, 200, plain["work"]));
    assert_eq!(
        by_symbol(&report("--inline -S inner"), "instructions"),
        [("inner".into(), 600)].into()
    );

    let inclusive = report("--inline --children");
    assert_eq!(by_symbol(&inclusive, "instructions"), own);
    let [totals, calls] = ["total_instructions", "calls"].map(|it| by_symbol(&inclusive, it));
    assert_eq!(
        (totals["outer"], calls["outer"], calls["inner"], calls["work"]),
        (700, 100, 200, 100)
    );

    let stacks = folded(case.every_path("profile --format folded --inline"));
    let below_main = stacks
        .iter()
        .filter_map(|(stack, &weight)| Some((stack.split_once(";main;work;")?.1, weight)));
    let expected = [("inner", 300), ("outer", 200), ("outer;inner", 300), ("outer;leaf", 200)];
    assert_eq!(Vec::from_iter(below_main), expected);
    let callers = report("--inline --sort caller -S leaf");
    assert_eq!(callers, [json!({ "caller": "outer", "instructions": 200, "calls": 100 })]);

    case.run("profile -o run.counts").success();
    for old in ["perf.data", "run.counts"] {
        case.run(format!("diff {old} perf.data --inline --format csv"))
            .success()
            .prints("inner,600,600,0");
    }
    case.run("report -S inner").exits(1).says("add --inline");
    case.run("script --inline").success().says("--inline only lets --symbols");
}

#[test]
fn inlined_functions_have_calls_whose_ids_leave_the_others_alone() {
    let case = traced(PROGRAM, "-O1");
    let calls = exported(&case, "--table calls --inline");
    let own = by_symbol(&rows(case.run("report --inline --format json")), "instructions");
    assert_eq!(by_symbol(&calls, "instructions"), own);
    let named = |name: &str| Vec::from_iter(calls.iter().filter(|call| call["symbol"] == name));
    let (outer, inner) = (named("outer"), named("inner"));
    assert!(
        outer.len() == 100
            && outer.iter().all(|it| it["total_instructions"] == 7 && it["caller"] == "work")
    );
    assert!(inner.len() == 200 && inner.iter().all(|it| it["total_instructions"] == 3));
    let plain = exported(&case, "--table calls -S leaf");
    assert!(plain.iter().map(|it| &it["call"]).eq(named("leaf").iter().map(|it| &it["call"])));

    // This call starts and ends in the middle of a block.
    let narrowed = format!("report --format json --call {}", inner[50]["call"]);
    let report = rows(case.every_path(format!("{narrowed} --inline")));
    assert_eq!(by_symbol(&report, "instructions"), [("inner".into(), 3)].into());
    case.run(narrowed).exits(2).says("needs --inline");
}

#[test]
fn an_inlined_function_with_no_instructions_of_its_own_is_known() {
    let shell = "INLINE void shell(void) { inner(); }\nINLINE void outer(void) { shell();";
    let case = traced(&PROGRAM.replace("INLINE void outer(void) {", shell), "-O1");
    case.run("report --inline -S shell").exits(1).says("`shell` is inlined").says("--children");
    let inclusive = rows(case.run("report --inline -S shell --children --format json"));
    assert_eq!(by_symbol(&inclusive, "total_instructions")["shell"], 300);
    case.run("report --inline -S absent").exits(1).says("no symbol is called `absent`");
}
