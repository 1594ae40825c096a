//! The SPE plugin beside perf 7.3, on every encoding that there is.

use hwtrace_tests::spe::{Operation, Packets, Record, Setup, branch, encode};
use hwtrace_tests::{Case, Elf, Random, tool};

const PC: u64 = 0x40_0000;
const TRANSACTIONAL: u64 = 1 << 16;
const NEOVERSE_N1: u64 = 0x413f_d0c1;
const UNKNOWN_CPU: u64 = 0x460f_0030;
/// Neoverse N1, AmpereOne and HiSilicon HIP12, with the codes of their data sources.
const KNOWN_CPUS: [(u64, &[u16]); 3] = [
    (NEOVERSE_N1, &[0, 8, 9, 10, 11, 12, 13, 14]),
    (0xc00f_ac40, &[0, 3, 5, 7, 8, 9]),
    (0x480f_d060, &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, 18]),
];

fn capture(midr: u64, bytes: &[u8]) -> Case {
    let case = Case::new();
    let setup = Setup { midrs: vec![midr], ..Setup::default() };
    setup.capture(&case, &Elf::assemble(PC, "main: ldr; str; ret"), bytes);
    case
}

#[track_caller]
fn assert_same_lines(ours: &str, theirs: &str, keep: impl Fn(&&str) -> bool) {
    let lines = |text: &str| text.lines().filter(&keep).map(String::from).collect::<Vec<_>>();
    let (ours, theirs) = (lines(ours), lines(theirs));
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    assert_eq!(ours.len(), theirs.len());
    assert!(!ours.is_empty());
}

#[test]
fn every_packet_is_listed_in_perfs_words() {
    let perf = tool("perf");
    let mut out = Packets::new();
    for payload in 0..=255 {
        for class in 0..3 {
            // perf has no words for these, and repeats the last packet's.
            if class != 0 || payload < 8 || payload & 9 == 8 {
                out.operation(class, payload);
            }
        }
    }
    for index in 0..32 {
        let payload = u64::from(index).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        out.address(index, payload).counter(index, payload as u16).events(payload, 8).end();
        out.events(payload, 1 << (index % 4)).data_source(payload, 1 << (index % 4));
        out.context(index % 2 == 1, payload as u32).padding(index.into()).timestamp(payload);
    }
    out.operation(3, 7).0.extend([0xff, 0x21, 0x48, 0x00]);
    out.0.resize(out.0.len().next_multiple_of(8), 0x01);
    let case = capture(NEOVERSE_N1, &out.0);
    let theirs = case.run_tool(perf, "report -D").success().stdout;
    let ours = case.every_path("dump").success().stdout;
    let is_packet = |line: &&str| line.starts_with(".  ") && line.get(11..12) == Some(":");
    assert_same_lines(&ours, &theirs, is_packet);
}

#[test]
fn samples_of_random_records_are_perfs_on_every_cpu() {
    let perf = tool("perf");
    let mut random = Random::new(6);
    let mut record = |time| {
        let record = match random.below(4) {
            0 => Record::load(PC, random.below(1 << 40)),
            1 => Record::store(PC + 4, random.below(1 << 40)),
            2 => Record::branch(PC + 8, PC, random.below(32) as u8),
            _ => Record::other(PC),
        };
        let is_load = record.operation == Operation::Memory(0);
        Record {
            // perf 7.3 shows the flag for a transaction as `()`.
            events: random.below(1 << 26) & random.below(1 << 26) & !TRANSACTIONAL,
            context: Some(1000),
            total_latency: Some(random.below(500) as u16),
            data_source: is_load.then(|| random.below(20) as u16),
            ..record.at(time)
        }
    };
    let records: Vec<_> = (10..1500).map(&mut record).collect();
    let compare = |midr, records: &[Record], line: &str| {
        let case = capture(midr, &encode(records));
        let theirs = case.run_tool(&perf, format!("{line} --symfs symfs")).success().stdout;
        assert_same_lines(&case.run(line).success().stdout, &theirs, |_| true);
    };
    compare(NEOVERSE_N1, &records, "script --itrace=b -F flags,ip,addr");

    // perf takes calls and returns for vector operations, and makes memory samples of them.
    let links = |record: &Record| matches!(record.operation, Operation::Branch(kind) if kind >= branch::CALL);
    let records: Vec<_> = records.into_iter().filter(|record| !links(record)).collect();
    compare(NEOVERSE_N1, &records, "script --itrace=bl -F ip,brstack");
    let line = "script --itrace=i1ibfmtaM --ns -F tid,time,event,ip,addr,weight";
    // Without a known source, perf gives levels that the events do not prove.
    compare(UNKNOWN_CPU, &records, line);
    for (midr, codes) in KNOWN_CPUS {
        let is_known =
            |record: &Record| record.data_source.is_none_or(|code| codes.contains(&code));
        let known: Vec<_> = records.iter().copied().filter(is_known).collect();
        compare(midr, &known, &format!("{line},data_src"));
    }
}
