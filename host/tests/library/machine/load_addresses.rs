//! Processes share a build's blocks, and each result must still have the addresses that ran.

use std::collections::BTreeSet;

use hwtrace_api::{Host, Options};
use hwtrace_tests::coresight::{Context, Packets, Setup, exception};
use hwtrace_tests::perf::Mapping;
use hwtrace_tests::{Case, Elf};

const LINKED: u64 = 0x40_0000;
const PROGRAM: &str = "main: nop; bl leaf; blr; svc\nleaf: nop; ret";
/// Each process, where its `main` is, and the copy of the program that its `blr` calls into. The
/// last has loaded the program twice.
const PROCESSES: [(u32, u64, u64); 3] = [
    (1000, 0x5500_0000, 0x5500_0000),
    (1001, 0x10_0000, 0x10_0000),
    (1002, 0x7f12_3456_0000, 0x9_0000),
];

fn case() -> Case {
    let (case, setup) = (Case::new(), Setup::ete());
    let linked = case.install("/prog", &Elf::assemble(LINKED, PROGRAM));
    let (mut perf, mut packets) = (setup.create(case.data()).unwrap(), Packets::new());
    for (pid, own, other) in PROCESSES {
        perf.time(1).process(pid).exec("prog");
        for base in [own, other] {
            perf.mmap(&Mapping { start: linked.start + base - LINKED, ..linked.clone() });
        }
        packets.start(own, Context::user(pid)).atoms("EE").address(own + 8);
        packets.atoms("E").address(other + 16).atoms("E").address(own + 12);
        packets.exception(exception::CALL, own + 16);
    }
    perf.itrace_start().time(9).trace(&setup.sink_bytes(0, packets.bytes()), setup.aux_flags());
    perf.finish().unwrap();
    case
}

/// The start and end of each block that ran, and its function.
fn blocks() -> impl Iterator<Item = (u64, u64, &'static str)> {
    PROCESSES.into_iter().flat_map(|(_, own, other)| {
        let leaf = |base| (base + 16, base + 24, "leaf");
        let main = |start, end| (own + start, own + end, "main");
        [main(0, 8), leaf(own), main(8, 12), leaf(other), main(12, 16)]
    })
}

/// The taken branches, from and to, and the functions of both.
fn branches() -> impl Iterator<Item = (u64, u64, &'static str, &'static str)> {
    let pairs = blocks().zip(blocks().skip(1)).enumerate().filter(|(index, _)| index % 5 < 4);
    pairs.map(|(_, ((_, end, from), (start, _, to)))| (end - 4, start, from, to))
}

fn lines(case: &Case, command: &str) -> Vec<String> {
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    case.every_path(command).success().stdout.lines().map(words).collect()
}

#[test]
fn samples_have_the_addresses_that_ran() {
    let case = case();
    let instructions = blocks().flat_map(|(start, end, name)| {
        (start..end).step_by(4).map(move |at| format!("{at:x} {name}"))
    });
    assert_eq!(lines(&case, "script --itrace=i1i -F ip,sym"), Vec::from_iter(instructions));
    let mut found = lines(&case, "script --itrace=b -F ip,sym,addr");
    found.retain(|line| !line.contains("[unknown]"));
    let line = |(from, to, caller, callee)| format!("{from:x} {caller} => {to:x} {callee}");
    assert_eq!(found, Vec::from_iter(branches().map(line)));
}

#[test]
fn tables_have_the_addresses_that_ran() {
    let case = case();
    let whole = Vec::from_iter(blocks().map(|(start, end, _)| format!("{start:#x},{end:#x}")));
    assert_eq!(lines(&case, "export --format csv --columns start,end")[1..], whole);
    let named = Vec::from_iter(blocks().map(|(start, _, name)| format!("{start:#x},{name}")));
    assert_eq!(lines(&case, "export --format csv --columns start,symbol")[1..], named);
    let taken = Vec::from_iter(branches().map(|(from, to, ..)| format!("{from:#x},{to:#x}")));
    assert_eq!(lines(&case, "export --format csv --table branches --columns from,to")[1..], taken);
}

#[test]
fn a_report_by_address_keeps_the_copies_apart() {
    let addresses = blocks().flat_map(|(start, end, _)| (start..end).step_by(4));
    let expected = BTreeSet::from_iter(addresses.map(|at| format!("{at:#x}")));
    let rows = lines(&case(), "report --sort ip --format csv");
    let found = rows[1..].iter().filter_map(|row| Some(row.split_once(',')?.0.to_owned()));
    assert_eq!(BTreeSet::from_iter(found), expected);
}

#[test]
fn a_profile_adds_up_all_the_copies() {
    let ranges =
        ["F 400000 400004 3", "F 400008 400008 3", "F 40000c 40000c 3", "F 400010 400014 6"];
    let calls = ["B 400004 400010 3 0", "B 400008 400010 3 0"];
    let returns = ["F 400004 400008 3", "F 400008 40000c 3"];
    let mut expected = [&ranges[..], &calls, &returns].concat();
    expected.sort_unstable();
    assert_eq!(lines(&case(), "profile --format bolt"), expected);
}

#[test]
fn the_library_gives_blocks_and_mappings_where_they_ran() {
    let (case, mut options, mut found) = (case(), Options::default(), Vec::new());
    options.code.symfs = Some(case.symfs());
    let answer = Host::new().open(case.data(), options).unwrap().blocks(|run| {
        for (block, _) in run.blocks() {
            let symbol = run.mapping(&block).unwrap().symbol(block.start).unwrap();
            found.push((block.start, block.end, symbol.name.to_string()));
        }
        Ok(())
    });
    answer.unwrap();
    assert_eq!(found, Vec::from_iter(blocks().map(|(start, end, name)| (start, end, name.into()))));
}
