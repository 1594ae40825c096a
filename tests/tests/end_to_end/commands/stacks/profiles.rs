//! `report --children`, and `profile` as folded stacks, a flame graph and pprof.

use std::collections::{BTreeMap, BTreeSet};

use hwtrace_tests::coresight::{Packets, PidField, Setup};
use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::{Program, Walk, random_program};
use hwtrace_tests::{Case, Elf, ptt, spe, tool};

use super::folded;

const BASE: u64 = 0x40_0000;

/// Three random programs that take turns on two CPUs.
pub fn random_capture(seed: u64) -> Case {
    let case = Case::new();
    let walks =
        ["one", "two", "three"].map(|name| Walk::new(name, random_program(BASE, seed), seed));
    let setup =
        Setup { cpus: vec![0, 1], timestamps: true, pid_field: PidField::Vmid, ..Setup::ete() };
    Recorder { instruction_limit: 5000, chunk_bytes: 300, seed, ..Recorder::new(setup) }
        .capture(&case, &walks.each_ref().map(|walk| walk as &dyn Program));
    case
}

/// A program that starts at its base and takes this many branches.
fn taking(branches: usize, program: &Elf) -> Case {
    following(&"E".repeat(branches), program)
}

fn following(atoms: &str, program: &Elf) -> Case {
    let (case, setup, mut packets) = (Case::new(), Setup::ete(), Packets::new());
    packets.alignment_sync().trace_info(0, None).trace_on();
    packets.address_and_context(BASE, setup.context(0, 1000)).atoms(atoms);
    setup.capture(&case, program, packets.bytes());
    case
}

#[test]
fn folded_counts_add_up_to_the_reports_total_under_any_filter() {
    let case = random_capture(1);
    let report = case.run("report --sort symbol --format json").success().json();
    let symbol = format!("--symbols {}", report["rows"][0]["symbol"].as_str().unwrap());
    let mut totals = BTreeSet::new();
    for filter in ["", "--cpu 1", "--comms two", "--time 20%-60%", &symbol] {
        let report = case.run(format!("report --format json {filter}")).success().json();
        let stacks = folded(case.every_path(format!("profile --format folded {filter}")));
        let total: u64 = stacks.values().sum();
        assert_eq!(report["totals"]["instructions"], total, "{filter}");
        assert!(totals.insert(total), "{filter} changes nothing");
    }
}

#[test]
fn a_functions_total_is_the_weight_of_the_stacks_that_hold_it() {
    for seed in 1..=3 {
        let case = random_capture(seed);
        let mut expected = BTreeMap::<_, (u64, u64)>::new();
        for (stack, weight) in folded(case.run("profile --format folded")) {
            for name in BTreeSet::from_iter(stack.split(';').skip(1)) {
                expected.entry(name.to_owned()).or_default().0 += weight;
            }
            expected.get_mut(stack.rsplit(';').next().unwrap()).unwrap().1 += weight;
        }
        let report = case.every_path("report --children -s symbol --format json").success().json();
        let found = report["rows"].as_array().unwrap().iter().map(|row| {
            let count = |name: &str| row[name].as_u64().unwrap();
            let name = row["symbol"].as_str().unwrap().to_owned();
            (name, (count("total_instructions"), count("instructions")))
        });
        assert_eq!(BTreeMap::from_iter(found), expected);
    }
}

#[test]
fn deep_recursion_keeps_its_root_and_its_leaf() {
    let program = "main: bl dive; dive: b.ne leaf; bl dive; leaf: nop 9; b leaf";
    let case = following(&format!("E{}EEE", "NE".repeat(40_000)), &Elf::assemble(BASE, program));
    let stacks = folded(case.run("profile --format folded"));
    assert!(stacks.keys().all(|stack| stack.starts_with("prog;main")));
    assert_eq!(stacks.values().sum::<u64>(), 80_022);
    assert_eq!(stacks[&format!("prog;main{};leaf", ";dive".repeat(1023))], 20);
    let report = case.run("report --children --symbols main --format json").success().json();
    assert_eq!(report["rows"][0]["total_instructions"], 80_022);
    assert_eq!(report["totals"]["total_instructions"], 80_022);
}

#[test]
fn calls_that_never_return_do_not_grow_a_stack_without_bound() {
    let case = taking(1_200_000, &Elf::assemble(BASE, "main: bl dive; dive: bl dive"));
    let report = case.run("report --children --symbols main --format json").success().json();
    assert_eq!(report["rows"][0]["total_instructions"], 1_200_000);
}

/// Each of 20 levels calls both functions of the next, which makes two million distinct stacks. The
/// heavy one comes last, when memory has long been full.
#[test]
fn light_stacks_fold_into_their_callers_and_heavy_ones_stay_whole() {
    const LEVELS: u32 = 19;
    let mut program = "main: bl a0; bl b0; bl late\nlate: bl heavy\n".to_owned();
    for (level, name) in (0..LEVELS).flat_map(|level| [(level, 'a'), (level, 'b')]) {
        program += &format!("{name}{level}: bl a{0}; bl b{0}; ret\n", level + 1);
    }
    program += &format!("a{LEVELS}: ret\nb{LEVELS}: ret\nheavy: nop 999; b heavy");
    let program = Elf::assemble(BASE, &program);
    fn call(packets: &mut Packets, level: u32, function: u64, returns_to: u64) {
        packets.atoms("E");
        if level < LEVELS {
            let next = BASE + 16 + 24 * u64::from(level + 1);
            call(packets, level + 1, next, function + 4);
            call(packets, level + 1, next + 12, function + 8);
        }
        packets.atoms("E").address(returns_to);
    }
    let (case, setup, mut packets) = (Case::new(), Setup::ete(), Packets::new());
    packets.start(BASE, setup.context(0, 1000));
    call(&mut packets, 0, BASE + 16, BASE + 4);
    call(&mut packets, 0, BASE + 28, BASE + 8);
    setup.capture(&case, &program, packets.atoms("EEEEE").bytes());

    let run = case.run("profile --format folded -j1").says("are counted in their callers");
    assert!(run.stdout.len() < 36 << 20);
    assert!(run.stdout == case.run("profile --format folded -j3").success().stdout);
    let stacks = folded(run);
    let under = |start: &str| -> u64 {
        stacks.iter().filter(|(stack, _)| stack.starts_with(start)).map(|(_, own)| own).sum()
    };
    let subtree = |level: u32| (4 << (LEVELS - level)) - 3;
    assert_eq!(stacks["prog;main;late;heavy"], 3000);
    assert_eq!(under("prog;main"), 2 * subtree(0) + 3004);
    assert_eq!(under("prog;main;a0;b1;a2;b3"), subtree(3));
    assert_eq!(under("prog;main;b0;b1;b2;b3;b4;b5;b6;b7;b8"), subtree(8));
}

#[test]
fn names_stay_text_in_folded_stacks_and_svg() {
    let code = Elf::assemble(BASE, &format!("bl {}; b {BASE}", BASE + 4));
    let code = code.symbol("<script>&a;b\x1b[2J", BASE, 4).symbol("worker 12", BASE + 4, 4);
    let case = taking(2, &code);
    let outer = "prog;<script>&a:b\\u{1b}[2J";
    let expected = [(outer.to_owned(), 1), (format!("{outer};worker_12"), 1)];
    assert_eq!(folded(case.run("profile --format folded")), expected.into());
    case.every_path("profile -o flame.svg").success();
    let svg = case.read("flame.svg");
    assert!(svg.contains("<title>&lt;script&gt;&amp;a;b\\u{1b}[2J (2 instructions, 100.00%)"));
    assert!(svg.contains("<title>worker 12 (1 instructions, 50.00%)"));
    assert!(!svg.contains("<script>&") && !svg.contains('\x1b'));
}

#[test]
fn records_weigh_their_count_or_their_latency() {
    let (case, program) = (Case::new(), Elf::assemble(BASE, "fast: ldr; slow: ldr"));
    let load =
        |pc, latency| spe::Record { total_latency: Some(latency), ..spe::Record::load(pc, 8) };
    let records = [load(BASE, 4), load(BASE + 4, 300), load(BASE, 5)];
    spe::Setup::default().capture(&case, &program, &spe::encode(&records));
    let lines =
        |flags| case.every_path(format!("profile --format folded {flags}")).success().stdout;
    assert_eq!(lines(""), "prog;fast 2\nprog;slow 1\n");
    assert_eq!(lines("--weight latency"), "prog;fast 9\nprog;slow 300\n");
    assert_eq!(lines("--where total_lat<5"), "prog;fast 1\n");
    case.run("report --children").exits(1).says("--children needs an instruction trace");
}

#[test]
fn a_profile_that_cannot_be_made_says_why() {
    let case = taking(1, &Elf::assemble(BASE, "main: b main"));
    case.run("profile --format folded --weight latency").exits(1).says("no latencies");
    case.run("profile -o flame.svg --symbols absent").exits(1).says("passes the filters");
    assert!(!case.path("flame.svg").exists());
    case.run("report --children --sort srcline").exits(2).says("counts by function");
    ptt::Format::Dw8.capture(&case, &[ptt::Tlp::write(1, 0, 1)]);
    case.run("profile --format folded").exits(1).says("no code addresses");
}

#[test]
fn pprof_reads_the_same_stacks_as_the_folded_ones() {
    let case = random_capture(2);
    case.every_path("profile -o out.pprof").success();
    let pprof = tool("pprof");
    let traces = case.run_tool(pprof, "-traces -symbolize none out.pprof").success().stdout;
    let mut found = BTreeMap::new();
    for trace in traces.split("-----------+").skip(1) {
        let words = Vec::from_iter(trace.split_whitespace().skip(1));
        if let ["comm:", comm, weight, ref frames @ ..] = words[..] {
            let stack = Vec::from_iter([comm].into_iter().chain(frames.iter().rev().copied()));
            *found.entry(stack.join(";")).or_default() += weight.parse::<u64>().unwrap();
        }
    }
    found.retain(|_, weight| *weight > 0);
    assert_eq!(found, folded(case.run("profile --format folded")));
}
