//! Profiles from sampled branches.

use hwtrace_tests::spe::{Packets, Record, Setup, branch, encode, event};
use hwtrace_tests::{Case, Elf, board_input};

use super::record_walk;

const MAIN: u64 = 0x40_0000;
const LEAF: u64 = MAIN + 0x18;

fn program() -> Elf {
    Elf::assemble(MAIN, "main: nop 2; b.ne main; nop; bl leaf; b main\nleaf: nop; ret")
}

fn capture(records: &[Record]) -> Case {
    let (case, mut packets) = (Case::new(), Packets::default());
    records.iter().zip(1..).for_each(|(record, time)| record.at(time).encode(&mut packets));
    Setup::default().capture(&case, &program(), &packets.0);
    case
}

fn after(previous: u64, record: Record) -> Record {
    Record { previous_target: Some(previous), ..record }
}

fn untaken() -> Record {
    Record::branch(MAIN + 8, MAIN + 12, branch::CONDITIONAL).with(event::NOT_TAKEN)
}

#[test]
fn a_previous_target_gives_the_range_before_a_taken_branch() {
    let call = after(MAIN, Record::branch(MAIN + 16, LEAF, branch::CALL));
    let missed = after(MAIN, Record::branch(MAIN + 8, MAIN, branch::CONDITIONAL));
    let case =
        capture(&[call, call, missed, missed.with(event::MISPREDICTED), after(MAIN, untaken())]);
    assert_eq!(
        case.every_path("profile --format bolt").success().stdout,
        "B 400008 400000 2 1\nB 400010 400018 2 0\nF 400000 400008 2\nF 400000 400010 2\n"
    );
    case.run("profile --format lcov").exits(1).says("coverage needs an instruction trace");
}

#[test]
fn without_a_previous_target_only_the_branch_is_known_to_have_run() {
    let case = capture(&[untaken(), Record::branch(MAIN + 20, MAIN, 0), Record::load(MAIN, 8)]);
    assert_eq!(
        case.every_path("profile --format bolt").success().stdout,
        "B 400014 400000 1 0\nF 400008 400008 1\nF 400008 40000c 1\nF 400014 400014 1\n"
    );
}

#[test]
fn a_previous_target_that_cannot_lead_here_gives_no_range() {
    let back = Record::branch(LEAF + 4, MAIN + 20, branch::INDIRECT | branch::RETURN);
    let case = capture(&[0, MAIN, LEAF + 8].map(|previous| after(previous, back)));
    assert_eq!(case.run("profile --format llvm").success().stdout, "1\n1c-1c:3\n1\n1c->14:3\n");
}

#[test]
fn an_empty_profile_says_why() {
    capture(&[Record::load(MAIN, 8)])
        .run("profile --format llvm")
        .exits(1)
        .says("no records of branches");
    let case = capture(&[untaken()]);
    std::fs::remove_file(case.path("symfs/prog")).unwrap();
    case.run("profile --format llvm").exits(1).says("prog is left out: not found");
}

#[test]
fn samples_do_not_add_to_an_instruction_trace() {
    let case = capture(&[untaken()]);
    record_walk(&case, "flow.data", "prog", &program(), 1);
    for inputs in ["perf.data flow.data", "flow.data perf.data perf.data"] {
        case.run(format!("profile {inputs} -o sum.counts")).exits(1).says("do not add up");
    }
}

#[test]
fn samples_weigh_as_much_as_their_period() {
    let case = Case::new();
    case.write("symfs/prog", program().to_bytes());
    let back = Record::branch(MAIN + 20, MAIN, 0);
    for (name, period) in [("a", 1024), ("b", 4096), ("c", 1536), ("unknown", 0)] {
        Setup { period, ..Setup::default() }.capture(&case, &program(), &encode(&[back]));
        std::fs::rename(case.data(), case.path(name)).unwrap();
        case.run(format!("profile {name} -o {name}.counts")).success();
    }
    let counts = |inputs: &str, count: u32| {
        let run = case.run(format!("profile --format bolt {inputs}")).success();
        run.prints(&format!("B 400014 400000 {count} 0"))
    };
    counts("b b.counts", 2);
    counts("a b", 1 + 4);
    case.run("profile b.counts a -o ab.counts").success();
    for inputs in ["a b c", "c.counts b a.counts", "ab.counts c"] {
        counts(inputs, 2 + 8 + 3);
    }
    // The first release's counts files have no period either.
    for inputs in ["unknown.counts a b", "b unknown.counts a"] {
        counts(inputs, 1 + 4 + 1).says("taken to be 1024");
    }
}

#[test]
fn a_cpu_that_does_not_mark_calls_gives_the_same_counts() {
    let program = Elf::assemble(MAIN, "main: bl main; blr; br; ret");
    let counts = |kinds: [u8; 4]| {
        let case = Case::new();
        let records = (MAIN..).step_by(4).zip(kinds).map(|(pc, it)| Record::branch(pc, MAIN, it));
        Setup::default().capture(&case, &program, &encode(&Vec::from_iter(records)));
        case.run("profile --format bolt").success().stdout
    };
    let (call, indirect) = (branch::CALL, branch::INDIRECT);
    let unmarked = counts([0, indirect, indirect, indirect]);
    assert_eq!(unmarked, counts([call, indirect | call, indirect, indirect | branch::RETURN]));
    assert!(
        unmarked.starts_with("B 400000 400000 1 0\nB 400004 400000 1 0\nB 400008 400000 1 0\n")
    );
}

#[test]
fn a_function_that_calls_itself_keeps_those_calls() {
    let input = board_input("spe-vhe/spe-branches");
    let run = Case::new().run(format!("profile {input} --binary work --format clang"));
    run.success().prints("fib:840:69\n").prints(" 69 fib:69\n");
}
