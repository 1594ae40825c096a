//! `diff`: two runs of builds that differ in their names, their addresses and their work.

use hwtrace_tests::model::{Pmu, Recorder, Truth};
use hwtrace_tests::programs::cross_compile;
use hwtrace_tests::ptt::{Format, Tlp};
use hwtrace_tests::{Browser, Case, Run, board, coresight, spe};
use serde_json::{Value, json};

/// `spin` runs two instructions for each turn, and one more to return.
const PROGRAM: &str = r#"
__asm__(".type " SPIN ",%function\n" SPIN ": subs w0, w0, 1\nb.ne " SPIN "\nret\n.size " SPIN ",12");
void spin(int turns) __asm__(SPIN);
__attribute__((noinline)) void steady(void) { spin(10); __asm__(""); }
__attribute__((noinline)) void CHANGED(void) { spin(TURNS); __asm__(""); }
int main(void) { steady(); CHANGED(); }
"#;

/// Records `old.data` and `new.data`. The new build spins 500 more turns, from another caller.
fn two_builds(case: &Case, pmus: [Pmu; 2]) -> [Truth; 2] {
    let [old, new] = pmus;
    let builds = [
        ("old", old, r#"-DSPIN="spin.constprop.0" -DCHANGED=before -DTURNS=20000"#),
        (
            "new",
            new,
            r#"-DSPIN="spin.llvm.123" -DCHANGED=after -DTURNS=20500 -Wl,-Ttext-segment=0x800000"#,
        ),
    ];
    builds.map(|(name, pmu, flags)| {
        let flags = format!("-O1 -g -static {flags}");
        let program = cross_compile(case, &format!("{name}.c"), PROGRAM, &flags);
        let data = case.path(format!("{name}.data"));
        Recorder::new(pmu).record(&[&program], &data, &case.symfs()).unwrap()
    })
}

fn traced() -> (Case, [Truth; 2]) {
    let case = Case::new();
    let truths = two_builds(&case, [(); 2].map(|()| coresight::Setup::ete().into()));
    (case, truths)
}

fn row<'v>(diff: &'v Value, symbol: &str) -> &'v Value {
    let mut rows = diff["rows"].as_array().unwrap().iter();
    rows.find(|row| row["symbol"] == symbol).unwrap_or_else(|| panic!("no {symbol} in {diff}"))
}

#[test]
fn functions_match_across_builds_and_the_largest_change_comes_first() {
    let (case, [old, new]) = traced();
    let diff = case.every_path("diff old.data new.data --format json").success().json();
    let (before, after) = (old.instructions, new.instructions);
    let totals = ["old", "new", "delta"].map(|name| diff["totals"][name].as_u64().unwrap());
    assert_eq!(totals, [before, after, after - before]);
    let spin =
        json!({ "symbol": "spin", "old": 40_022, "new": 41_022, "delta": 1000, "change": 2.5 });
    assert_eq!(diff["rows"][0], spin);
    assert_eq!(
        (&row(&diff, "before")["new"], &row(&diff, "steady")["delta"]),
        (&json!(0), &json!(0))
    );

    let text = case.run("diff new.data old.data").success().prints("-1,000").stdout;
    assert!(text.contains("rows did not change") && !text.contains("steady"), "{text}");
    let children = case.run("diff old.data new.data --children --format json").success().json();
    assert_eq!(row(&children, "main")["delta"], 1000);
    assert_eq!(children["totals"]["delta"], diff["totals"]["delta"]);
    let filtered = case.run("diff old.data new.data -S steady --sort +dso --format csv").success();
    assert_eq!(filtered.stdout.lines().count(), 3, "{}", filtered.stdout);
}

#[test]
fn counts_files_give_what_their_captures_do() {
    let (case, _) = traced();
    case.run("profile old.data -o old.counts").success();
    case.run("profile new.data -o new.counts").success();
    for sort in ["symbol", "dso,srcline"] {
        let diff = |inputs| case.run(format!("diff {inputs} --sort {sort} --format csv")).success();
        let expected = diff("old.data new.data").stdout;
        for inputs in ["old.counts new.counts", "old.counts new.data", "old.data new.counts"] {
            assert_eq!(diff(inputs).stdout, expected, "{inputs} by {sort}");
        }
    }
    case.run("diff old.counts new.data --sort tid").exits(2).says("--sort tid needs two captures");
    case.run("diff old.counts new.data --sort time").exits(2).says("--sort time needs two");
    case.run("diff old.data new.data new.data -o d.svg").exits(2).says("a sum of several runs");
    case.run("diff old.data new.data --itrace=b").success().says("--itrace is ignored");
    case.run("diff old.counts new.data -o d.svg").exits(2).says("stacks need two captures");
    case.run("diff old.counts new.data -o old.counts --format csv").exits(2).says("is the input");
    case.write("empty/file", "");
    case.run("diff old.counts new.counts --old-symfs empty").success().says("was not found");
}

#[test]
fn the_gate_fails_on_growth_and_refuses_a_trace_with_losses() {
    let (case, _) = traced();
    case.run("diff old.data new.data --fail-above 1")
        .exits(4)
        .says("instructions grew")
        .prints("spin");
    case.run("diff old.data new.data --fail-above 1 -o d.svg").exits(4);
    case.run("diff old.data new.data --fail-above 3%").success();
    case.run("diff new.data old.data --fail-above 0").success();
    case.run("diff new.data new.data --fail-above 0").success();

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut unread = case.hwtrace("diff old.data new.data --symfs symfs --fail-above 1");
    assert_eq!(unread.stdout(writer).output().unwrap().status.code(), Some(4));

    let output = "command = 'diff'\nold = 'old.data'\nfail_above = 1\npath = 'd.json'";
    case.write("gate.toml", format!("symfs = 'symfs'\ninput = 'new.data'\n[[output]]\n{output}"));
    for _ in 0..2 {
        case.run("batch gate.toml").exits(1).prints("instructions grew");
    }

    let whole = std::fs::read(case.path("new.data")).unwrap();
    case.write("cut.data", &whole[..whole.len() / 2]);
    case.run("diff old.data cut.data --fail-above 50").exits(1).says("cut.data");
}

#[test]
fn with_children_the_gate_judges_what_the_chosen_functions_called() {
    let (case, _) = traced();
    let gate = |options| case.every_path(format!("diff old.data new.data --children {options}"));
    gate("--fail-above 0 --symbols steady").success();
    gate("--fail-above 0 --symbols steady --sort caller").success();
    gate("--fail-above 0 --symbols main").exits(4);
    // `main` calls `steady`, whose instructions must not count twice.
    let diff = gate("--symbols main,steady --format json").success().json();
    assert_eq!(
        [&diff["totals"]["old"], &diff["totals"]["new"]],
        ["old", "new"].map(|it| &row(&diff, "main")[it])
    );
}

/// Runs `line` with the files of one of the board's boots, for which `BOOT` stands.
fn on_board(case: &Case, boot: &str, line: &str) -> Run {
    let line = format!("{line} --symfs BOOT/symfs --buildid-dir BOOT/.debug");
    case.run(line.replace("BOOT", &board().join(boot).to_string_lossy()))
}

#[test]
fn the_gate_refuses_counts_that_leave_out_the_kernel() {
    let case = Case::new();
    let run = |line| on_board(&case, "ete-vhe", line);
    run("profile BOOT/user-kernel.data -o old.counts").success();
    run("diff old.counts BOOT/kernel-all.data --fail-above 1")
        .exits(1)
        .says("that counts leave out");
    run("diff BOOT/user-kernel.data BOOT/kernel-all.data --fail-above 1").exits(4);
    run("diff old.counts BOOT/kernel-all.data").success().says("is left out");
}

#[test]
fn counts_with_a_small_loss_can_be_the_gates_baseline() {
    let case = Case::new();
    let run = |line| on_board(&case, "ete-vhe", line);
    run("profile BOOT/jit.data -o old.counts").success();
    run("diff old.counts BOOT/jit.data --fail-above 1 --max-loss 5").success();
    run("diff old.counts BOOT/jit.data --fail-above 1").exits(1).says("a trace that lost");
}

#[test]
fn samples_that_were_recorded_with_other_filters_get_a_note() {
    let case = Case::new();
    let run = |line| on_board(&case, "spe-vhe", line).success();
    run("diff BOOT/spe.data BOOT/spe-branches.data").says("different settings");
    assert!(!run("diff BOOT/spe.data BOOT/spe.data").stderr.contains("different settings"));
    on_board(&case, "spe-vhe", "diff BOOT/../ptt/ptt-4dw.data BOOT/spe.data")
        .exits(1)
        .says("compare two traces of one kind");
}

#[test]
fn stacks_are_compared_below_the_thread() {
    let (case, _) = traced();
    let folded = case.every_path("diff old.data new.data --format folded").success().stdout;
    for end in [";main;after;spin 0 41001", ";main;before;spin 40001 0", ";main;steady;spin 21 21"]
    {
        assert!(
            folded.lines().any(|it| it.starts_with("_start;") && it.ends_with(end)),
            "{folded}"
        );
    }
    case.run("diff old.data new.data -o d.svg").success();
    assert!(case.read("d.svg").contains("<title>spin (41,001 instructions"));
}

#[test]
fn a_page_shows_which_caller_made_a_function_grow() {
    let (case, _) = traced();
    case.every_path("diff old.data new.data -o d.html").success();
    let mut page = Browser::open(&case, "d.html");
    assert_eq!(page.texts("[aria-sort=other]"), ["Difference"]);
    assert_eq!(page.texts("td")[..5], ["spin", "40,022", "41,022", "+1,000", "+2.50%"]);
    page.click_text(".subject button", "spin");
    let callers = [
        ["after", "0", "41,001", "+41,001", "0", "1"],
        ["before", "40,001", "0", "-40,001", "1", "0"],
        ["steady", "21", "21", "0", "1", "1"],
    ];
    assert_eq!(page.texts("dialog td"), callers.concat());

    // The stack that grew is red. The one that went away is blue, and has only an old width.
    case.run("diff old.data new.data -o d.svg").success();
    let colour = "[...document.querySelectorAll('.frames div div')].find(it => it.textContent == 'spin')\
                  .style.getPropertyValue('--colour')";
    for file in ["d.html", "d.svg"] {
        page.visit(&case, file);
        assert_eq!(page.evaluate(colour), "hsl(4,90%,66%)");
        page.click_text("button", "Widths of the old run");
        assert_eq!(page.evaluate(colour), "hsl(215,90%,66%)");
        page.click_text(".frames div div", "spin");
        assert!(page.text(".readout").starts_with("spin: 40,001 → 0 instructions (-40,001)"));
    }
    page.assert_faultless();
}

#[test]
fn samples_are_compared_only_at_one_period_and_only_with_samples() {
    let every = |period| Pmu::from(spe::Setup { period, ..spe::Setup::default() });
    let case = Case::new();
    let [old, new] = two_builds(&case, [every(32), every(32)]);
    let diff = case.every_path("diff old.data new.data --format json").success().json();
    assert_eq!(
        [&diff["totals"]["old"], &diff["totals"]["new"]],
        [old.spe.records, new.spe.records]
    );
    let report = case.run("report -i old.data --sort symbol --format json").success().json();
    assert_eq!(row(&diff, "spin")["old"], row(&report, "spin.constprop.0")["records"]);
    let loads = case.run("diff old.data new.data --sort loads --format json").success().json();
    assert_eq!(loads["totals"]["new"], new.spe.loads);
    assert!(loads["rows"][0]["symbol"].is_string());

    two_builds(&case, [every(32), every(64)]);
    case.run("diff old.data new.data").exits(1).says("record both with the same period");
    two_builds(&case, [every(32), coresight::Setup::ete().into()]);
    case.run("diff old.data new.data").exits(1).says("compare two traces of one kind");
}

#[test]
fn any_plugins_columns_and_measures_can_be_compared_in_a_page() {
    let case = Case::new();
    let writes = |requester, count| vec![Tlp::write(requester, 0x1000, 16); count];
    Format::Dw8.capture(&case, &[writes(0x100, 2000), writes(0x200, 5)].concat());
    std::fs::rename(case.data(), case.path("perf.data.old")).unwrap();
    Format::Dw8.capture(&case, &[writes(0x100, 20), writes(0x200, 9)].concat());
    let run = case.run("diff --sort requester,total_payload_bytes --format csv").success();
    let expected = "requester,old,new,delta,change\n01:00.0,128000,1280,-126720,-99.00\n02:00.0,320,576,256,80.00\n";
    assert_eq!(run.stdout, expected);

    case.run("diff --sort requester -o diff.html").success();
    let mut page = Browser::open(&case, "diff.html");
    assert!(page.texts("td").contains(&"-1,980".to_owned()), "{:?}", page.texts("td"));
    assert_eq!(page.texts("th")[..3], ["Requester", "Packets, old", "Packets, new"]);
    page.assert_faultless();
}
