//! The software trace of an ITM or an STM.

use std::fmt::Write;

use hwtrace_tests::coresight::{Itm, Stm, frames, interleave};
use hwtrace_tests::{Case, Random, Run, args, plugin_dir, tool};

const SCRIPT: &str = "script -i trace.bin --input-format coresight";
const TEXT: &str = "script --table text -i trace.bin --input-format coresight";

fn run(trace: &[u8], command: &str) -> Run {
    let case = Case::new();
    case.write("trace.bin", trace);
    case.every_path(command).success()
}

#[track_caller]
fn assert_lines(run: &Run, expected: &[&str]) {
    assert_eq!(Vec::from_iter(run.stdout.lines()), expected);
}

fn itm() -> Itm {
    Itm::default()
}

fn stm() -> Stm {
    Stm::default().sync(false)
}

#[test]
fn each_packet_of_an_itm_and_its_dwt_is_a_record() {
    let trace = (itm().sync().write(3, &[7]).write(31, &[1, 2]).write(0, &[1, 2, 3, 4]))
        .raw(&[0x28])
        .write(1, &[9])
        .sync()
        .write(1, &[8])
        .pc(0x800_0100)
        .hardware(2, &[0])
        .exception(15, 1)
        .exception(44, 2)
        .exception(0, 3)
        .hardware(0, &[0x20])
        .hardware(10, &[2, 1, 0, 8])
        .hardware(11, &[0x10, 0x20])
        .hardware(12, &[1])
        .hardware(22, &[5])
        .hardware(23, &[6, 0]);
    let run = run(&trace.0, SCRIPT);
    assert_lines(
        &run,
        &[
            "kind=write port=3 bits=8 value=0x7",
            "kind=write port=31 bits=16 value=0x201",
            "kind=write port=0 bits=32 value=0x4030201",
            "kind=write port=65 bits=8 value=0x9",
            "kind=write port=1 bits=8 value=0x8",
            "kind=pc pc=0x8000100",
            "kind=sleep bits=8 value=0x0",
            "kind=exception_entry exception=systick",
            "kind=exception_exit exception=44 irq=28",
            "kind=exception_return exception=thread",
            "kind=counter bits=8 value=0x20",
            "kind=data_pc comparator=1 pc=0x8000102",
            "kind=data_address comparator=1 bits=16 value=0x2010",
            "kind=data_match comparator=2 bits=8 value=0x1",
            "kind=data_read comparator=3 bits=8 value=0x5",
            "kind=data_write comparator=3 bits=16 value=0x6",
        ],
    );
    assert_eq!(run.stderr, "");
}

#[test]
fn a_local_timestamp_dates_the_records_before_it_but_none_across_a_loss() {
    let trace = itm().sync().pc(2).pc(4).local_timestamp(300).pc(6).overflow().pc(8);
    let run = run(&trace.local_timestamp(5).pc(10).0, SCRIPT).says("the ITM dropped packets");
    assert_lines(
        &run,
        &[
            "ticks=300 kind=pc pc=0x2",
            "ticks=300 kind=pc pc=0x4",
            "kind=pc pc=0x6",
            "ticks=305 kind=pc pc=0x8 flags=after_loss",
            "kind=pc pc=0xa",
        ],
    );
}

#[test]
fn a_global_timestamp_counts_once_both_halves_are_known() {
    let trace = itm().sync().raw(&[0x94, 0x85, 0x80, 0x80, 0]).pc(2).raw(&[0xb4, 1]).pc(4);
    let wrapped = trace.raw(&[0x94, 9]).pc(6).raw(&[0x94, 0x81, 0x80, 0x80, 0x40]).pc(8);
    let run = run(&wrapped.raw(&[0xb4, 2]).pc(10).0, SCRIPT);
    let line = |ticks: u64, pc: u32| format!("global_ticks={ticks} kind=pc pc={pc:#x}");
    let expected = [(1 << 26 | 5, 4), (1 << 26 | 9, 6), (1 << 26 | 9, 8), (2 << 26 | 1, 10)];
    assert_eq!(
        Vec::from_iter(run.stdout.lines().skip(1)),
        expected.map(|(ticks, pc)| line(ticks, pc))
    );
}

#[test]
fn each_port_has_lines_of_its_own_however_they_are_written() {
    let trace = (itm().print(0, "boot ").pc(2).print(1, "irq\r\n").print(0, "ok: 5 °C\n"))
        .write(2, b"pack")
        .write(2, b"ed\na")
        .write(2, b"\nb\n\0")
        .write(3, b"w\0\0\0")
        .write(3, b"\n\0\0\0")
        .write(4, &65_u32.to_le_bytes())
        .write(4, &66_u32.to_le_bytes())
        .write(4, &[1, 2, 3, 4])
        .print(5, "\x1b[1mno end");
    let expected = [
        "port=1 text=irq",
        "port=0 text=boot ok: 5 °C",
        "port=2 text=packed",
        "port=2 text=a\\nb",
        "port=3 text=w",
        "port=5 text=\\u{1b}[1mno end",
    ];
    assert_lines(&run(&trace.0, TEXT), &expected);
    run(&trace.0, SCRIPT).prints("value=0xa text=boot ok: 5 °C\n");
}

#[test]
fn text_is_a_column_like_any_other() {
    let case = Case::new();
    case.write("trace.bin", itm().print(0, "tick\n=1,\"2\"\ntick\ntock\n").0);
    let run = |line: &str| case.every_path(format!("{line} -i trace.bin --input-format coresight"));
    let report = run("report --table text --sort text --format json").success().json();
    assert_eq!(
        (&report["rows"][0]["text"], &report["rows"][0]["lines"]),
        (&"tick".into(), &2.into())
    );
    assert_eq!(run("report --format json").json()["totals"]["records"], 22);
    let csv = run("export --format csv --columns text --where text&&text!=tick").success();
    assert_lines(&csv, &["text", "\"'=1,\"\"2\"\"\"", "tock"]);
    run("export --format csv --where text>tick").exits(2).says("holds text");
}

#[test]
fn texts_of_several_sources_pass_the_plugin_check() {
    let case = Case::new();
    let [one, other] = ["a\nb\n", "c\nb\na\n"].map(|text| itm().print(0, &text.repeat(50)).0);
    stm_snapshot(&case, &[]);
    case.write("trace.bin", interleave(&[(1, &one), (2, &other)], || 7));
    for (file, id) in [("one", 1), ("other", 2)] {
        let device = format!("[device]\nname={file}\nclass=trace_source\ntype=ITM\n");
        case.write(format!("{file}.ini"), format!("{device}[regs]\nITMTCR={}\n", id << 16));
    }
    let devices = case.read("snapshot.ini").replace("stm.ini", "one.ini\ndevice1=other.ini");
    case.write("snapshot.ini", devices);
    case.write("trace.ini", case.read("trace.ini").replace("stm=ETB", ""));
    case.every_path("report -i . --table text").success().prints("250");
    let library = plugin_dir().join("libhwtrace_cs_etm.so");
    case.run(args!["plugins", "check", library, "-i", "."]).success().prints("table text: 250");
}

#[test]
fn a_line_ends_at_a_long_pause_or_a_loss() {
    let pause = |itm: Itm, len| (0..len).fold(itm, |itm, _| itm.pc(2));
    let trace = pause(pause(itm().print(0, "one"), 1023).print(0, "two"), 1024).print(0, "three");
    let trace = pause(trace.overflow().print(0, "four"), 6000);
    let expected = ["port=0 text=onetwo", "port=0 text=three", "port=0 text=four"];
    assert_lines(&run(&trace.0, TEXT), &expected);
}

#[test]
fn an_itm_with_no_sync_is_picked_up_after_damage_and_invents_nothing() {
    let samples = |itm: Itm| (0..100).fold(itm, |itm, _| itm.pc(0x800_0218));
    let cut_at_the_start = samples(itm()).0[1..].to_vec();
    let damaged = samples(samples(itm()).raw(&[0x84, 0x0b, 0x17])).0;
    for (trace, least, cause) in
        [(cut_at_the_start, 90, "whole packet"), (damaged, 190, "malformed")]
    {
        let run = run(&trace, SCRIPT).says(cause);
        assert!(run.stdout.lines().all(|line| line.starts_with("kind=pc pc=0x8000218")));
        assert!(run.stdout.lines().count() >= least);
    }
}

#[test]
fn zeros_around_software_trace_are_no_loss() {
    for trace in [itm().print(0, "hello\n").0, stm().write(b"hell").write(b"o\n").bytes()] {
        let run = run(&[&[0; 3][..], &trace, &[0; 700]].concat(), TEXT).prints("text=hello");
        assert_eq!(run.stderr, "");
    }
}

#[test]
fn each_packet_of_an_stm_that_says_something_is_a_record() {
    let trace = stm()
        .hex("f08 0124f800, 1 41, f3 1234, 3 56, c 7, 8 01 e 0000000100000010, f6 00000002 2 20")
        .hex("fb 0102030405060708, e 0, f07 09 1 5, f1 0102, fe, 2 03, f2 04, 4 05");
    let run = run(&trace.bytes(), SCRIPT).says("the STM dropped writes");
    assert_lines(
        &run,
        &[
            "kind=frequency bits=32 value=0x124f800",
            "kind=write master=65 port=4694 bits=4 value=0x7",
            "ticks=4294967312 kind=write master=65 port=4694 bits=8 value=0x1 flags=marked",
            "ticks=4294967328 kind=write master=65 port=4694 bits=32 value=0x2",
            "kind=write master=65 port=4694 bits=64 value=0x102030405060708 flags=marked",
            "ticks=4294967328 kind=flag master=65 port=4694",
            "ticks=4294967333 kind=trigger master=65 port=4694 bits=8 value=0x9",
            "kind=flag master=258 port=0",
            "kind=error master=258 bits=8 value=0x3 flags=after_loss",
            "kind=error bits=8 value=0x4 flags=after_loss",
            "kind=write port=0 bits=8 value=0x5",
        ],
    );
}

#[test]
fn masters_that_share_an_stm_keep_their_messages_apart() {
    let trace = stm().hex("1 40").write(b"from cor").hex("1 41").write(b"anot").hex("1 40");
    let trace = trace.write(b"e ").write(b"0").hex("fe, 1 41").write(b"her\0");
    let expected = ["master=64 port=0 text=from core 0", "master=65 port=0 text=another"];
    assert_lines(&run(&trace.bytes(), TEXT), &expected);
}

#[test]
fn an_stm_resumes_at_the_next_sync_on_either_nibble() {
    for (damage, cause) in
        [("f03 4 99", "malformed"), ("7 12", "cut short"), ("7 123", "cut short")]
    {
        let trace = stm().write(&[1]).hex(damage).sync(false).write(&[2]).hex("fff").sync(false);
        let run = run(&trace.write(&[3]).bytes(), SCRIPT).says(cause).says("(once");
        let values = run.stdout.lines().filter_map(|line| line.split("value=").nth(1));
        assert_eq!(Vec::from_iter(values), ["0x1", "0x2 flags=after_loss", "0x3"], "{damage}");
    }
}

/// A snapshot of one STM whose trace ID is 0x20.
fn stm_snapshot(case: &Case, trace: &[u8]) {
    let index =
        "[snapshot]\nversion=1.0\n[device_list]\ndevice0=stm.ini\n[trace]\nmetadata=trace.ini\n";
    case.write("snapshot.ini", index);
    case.write(
        "stm.ini",
        "[device]\nname=stm\nclass=trace_source\ntype=STM\n[regs]\nSTMTCSR=0x200007\n",
    );
    let buffer = "[b]\nname=ETB\nfile=trace.bin\nformat=coresight\n";
    case.write(
        "trace.ini",
        format!("[trace_buffers]\nbuffers=b\n{buffer}[source_buffers]\nstm=ETB\n"),
    );
    case.write("trace.bin", frames(&[(0x20, trace)]));
}

/// Random writes, and the CSV of their master, port, value and ticks.
fn random_writes(random: &mut Random, is_gray: bool) -> (Stm, String) {
    let (mut trace, mut csv) = (Stm::default(), String::from("master,port,value,ticks\n"));
    let (mut master, mut port, mut ticks, mut code) = (0, 0, 1 << 40, 0);
    for count in 0..6000 {
        if count % 500 == 0 {
            (master, port) = (random.below(256), 0);
            trace = trace.sync(is_gray).hex(&format!("1 {master:02x}"));
        }
        if random.one_in(4) {
            port = random.below(1 << 16);
            trace = trace.hex(&format!("0 f3 {port:04x}"));
        }
        let (size, is_timed) = (random.below(4), random.one_in(2));
        let value = random.below(u64::MAX) >> (64 - (8 << size));
        let header = if is_timed { 0xf4 } else { 4 } + size;
        trace = trace.hex(&format!("{header:x} {value:0width$x}", width = 2 << size));
        write!(csv, "{master},{port},{value:#x},").unwrap();
        if is_timed {
            ticks += random.below(5000);
            let old =
                std::mem::replace(&mut code, if is_gray { ticks ^ ticks >> 1 } else { ticks });
            let width = 16 - (old ^ code | 1).leading_zeros() as usize / 4;
            trace = trace.hex(&format!("{width:x} {:0width$x}", code & !(u64::MAX << (4 * width))));
            write!(csv, "{ticks}").unwrap();
        }
        csv.push('\n');
    }
    (trace, csv)
}

#[test]
fn random_writes_come_back_from_among_other_sources() {
    for seed in 0..2 {
        let mut random = Random::new(seed);
        let ((trace, csv), case) = (random_writes(&mut random, seed == 1), Case::new());
        stm_snapshot(&case, &[]);
        let streams = [(0x20, &trace.bytes()[..]), (0x21, &[0x55; 3000][..])];
        case.write("trace.bin", interleave(&streams, || 1 + random.below(40) as usize));
        let run = case.every_path("export -i . --format csv --columns master,port,value,ticks");
        assert!(run.success().says("no known source").stdout == csv, "seed {seed}");
        case.every_path("dump -i .").success().prints("D64TS 0x");
    }
}

/// The encoder above and the decoder could share a misreading; OpenCSD does not.
#[test]
fn opencsd_reads_the_same_random_writes() {
    let (lister, case) = (tool("trc_pkt_lister"), Case::new());
    let (trace, csv) = random_writes(&mut Random::new(5), true);
    stm_snapshot(&case, &trace.bytes());
    let listing = case.run_tool(lister, "-ss_dir . -decode_only -logstdout").success().stdout;
    let theirs = listing.lines().filter_map(super::snapshots::software_element);
    assert_eq!(Vec::from_iter(theirs), Vec::from_iter(csv.lines().skip(1)));
}
