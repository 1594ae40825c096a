//! Snapshot folders as users have them.

use hwtrace_tests::coresight::{Context, Packets, Setup, frames};
use hwtrace_tests::{Case, Elf, Run};

pub const RANGES: &str = "export --table ranges --format csv -i .";
pub const ASYNC: &[u8] = &[0, 0, 0, 0, 0, 0x80];
pub const PTM_1_1: u32 = 0x411c_f312;

/// A32 code at 0x8000.
pub const PROGRAM: [u32; 6] = [
    0xe1a0_0000, // 8000 nop
    0xeb00_0001, // 8004 bl 8010
    0x1aff_fffc, // 8008 bne 8000
    0xeaff_fffe, // 800c b 800c
    0xe1a0_0000, // 8010 nop
    0xe12f_ff1e, // 8014 bx lr
];

/// A snapshot of one core that runs [`PROGRAM`], with one source in an unformatted buffer.
pub fn folder(etmidr: u32, etmcr: u32, trace: &[&[u8]]) -> Case {
    let case = Case::new();
    let devices = "[device_list]\ndevice0=core.ini\ndevice1=source.ini\n";
    case.write(
        "snapshot.ini",
        format!("[snapshot]\nversion=1.0\n{devices}[trace]\nmetadata=trace.ini\n"),
    );
    case.write(
        "trace.ini",
        "[trace_buffers]\nbuffers=b\n[b]\nname=ETB\nfile=trace.bin\nformat=source_data\n\
         [source_buffers]\nsource=ETB\n[core_trace_sources]\ncore=source\n",
    );
    case.write(
        "core.ini",
        "[device]\nname=core\nclass=core\ntype=Cortex-A15\n[dump]\nfile=code.bin\naddress=0x8000\n",
    );
    let model = if etmidr == PTM_1_1 { "PTM1.1" } else { "ETM3.5" };
    case.write(
        "source.ini",
        format!(
            "[device]\nname=source\nclass=trace_source\ntype={model}\n[regs]\nETMCR(0x0)={etmcr:#x}\n\
             ETMIDR(id:0x79)={etmidr:#x}\nETMCCER=0x34c00000\nETMTRACEIDR=0x10\n"
        ),
    );
    case.write("code.bin", PROGRAM.map(u32::to_le_bytes).concat());
    case.write("trace.bin", trace.concat());
    case
}

/// The exported ranges, as `start-end` in hex.
pub fn ranges(run: &Run) -> String {
    let mut rows = run.stdout.lines().map(|row| row.split(',').collect::<Vec<_>>());
    let header = rows.next().unwrap_or_default();
    let column = |name| header.iter().position(|&column| column == name).unwrap();
    let range =
        |row: Vec<&str>| format!("{}-{}", &row[column("start")][2..], &row[column("end")][2..]);
    rows.map(range).collect::<Vec<_>>().join(" ")
}

/// Trace on at 0x8000 in secure state, the call, and the return.
const CALL: &[u8] = &[0x08, 0x00, 0x80, 0, 0, 0x21, 0x84, 0x05];
const CALL_RANGES: &str = "8000-8008 8010-8018";

fn call() -> Case {
    folder(PTM_1_1, 0, &[ASYNC, CALL])
}

fn edit(case: &Case, file: &str, from: &str, to: &str) {
    let text = case.read(file);
    assert!(text.contains(from));
    case.write(file, text.replace(from, to));
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let case = call();
    case.write("code dumps/a.bin", std::fs::read(case.path("code.bin")).unwrap());
    edit(&case, "core.ini", "file=code.bin", "  File = code dumps\\a.bin ; the kernel");
    edit(&case, "trace.ini", "source=ETB", "SOURCE=ETB");
    for file in ["snapshot.ini", "trace.ini", "core.ini", "source.ini"] {
        case.write(file, format!("\u{feff}; saved\r\n{}", case.read(file).replace('\n', "\r\n")));
    }
    assert_eq!(ranges(&case.run(RANGES).success()), CALL_RANGES);
}

#[test]
fn the_index_file_stands_for_its_folder() {
    let run = call().run(RANGES.replace(" .", " snapshot.ini")).success();
    assert_eq!(ranges(&run), CALL_RANGES);
}

#[test]
fn a_block_runs_across_two_dumps_of_one_file() {
    let case = call();
    let second = "length=4\n[dump2]\nfile=code.bin\noffset=4\naddress=0x8004\n";
    case.write("core.ini", case.read("core.ini") + second);
    assert_eq!(ranges(&case.run(RANGES).success()), "8000-8004 8004-8008 8010-8018");
}

#[test]
fn each_security_state_sees_its_own_dumps() {
    let non_secure = [0x08, 0x00, 0x80, 0, 0, 0x29, 0x84];
    let case = folder(PTM_1_1, 0, &[ASYNC, CALL, &non_secure]);
    let other = "space=S\n[dump2]\nfile=code.bin\noffset=12\naddress=0x8000\nspace=N\n";
    case.write("core.ini", case.read("core.ini") + other);
    assert_eq!(ranges(&case.run(RANGES).success()), format!("{CALL_RANGES} 8000-8004"));
}

#[test]
fn frames_from_a_trace_port_are_recognised() {
    let case = call();
    edit(&case, "trace.ini", "source_data", "coresight");
    let (fsync, hsync) = ([0xff, 0xff, 0xff, 0x7f], [0xff, 0x7f]);
    let frame = [0x21, 0, 0, 0, 0, 0, 0x80, 0x08, 0x00, 0x80, 0, 0, 0x20, 0x84, 0x04, 0xc0];
    case.write("trace.bin", [&[0x33, 0x44][..], &fsync, &frame[..8], &hsync, &frame[8..]].concat());
    assert_eq!(ranges(&case.every_path(RANGES).success()), CALL_RANGES);
}

#[test]
fn a_missing_memory_file_is_named_and_leaves_the_packets() {
    let case = call();
    edit(&case, "core.ini", "code.bin", "gone.bin");
    case.run(RANGES).exits(1).says("gone.bin is missing");
    case.run("dump -i .").success().prints("I-sync 0x00008000");
}

#[test]
fn a_dump_that_is_shorter_than_its_length_is_named() {
    let case = call();
    case.write("core.ini", case.read("core.ini") + "length=25\n");
    case.run(RANGES).success().says("code.bin has only 24 of its 25 bytes");
}

#[test]
fn a_trace_id_that_two_sources_have_or_none_has_is_named() {
    let case = call();
    edit(&case, "trace.ini", "source_data", "coresight");
    case.write("trace.bin", frames(&[(0x10, &[ASYNC, CALL].concat()), (0x11, &[0x84; 20])]));
    case.write("twin.ini", case.read("source.ini").replace("name=source", "name=twin"));
    edit(&case, "snapshot.ini", "device1", "device2=twin.ini\ndevice1");
    edit(&case, "trace.ini", "source=ETB", "source=ETB\ntwin=ETB");
    case.run(RANGES)
        .success()
        .says("twin and source both have the trace ID 0x10")
        .says("no known source; give each source of the buffer a device file");
}

#[test]
fn an_undefined_source_is_named_and_the_rest_decode() {
    let case = call();
    edit(&case, "trace.ini", "source=ETB", "source=ETB\nETM_9=ETB");
    case.run("report -i .").success().prints("no device file defines the trace sources ETM_9");
    assert_eq!(ranges(&case.run(RANGES).success()), CALL_RANGES);
}

#[test]
fn a_source_needs_its_core_named_only_among_several() {
    let case = call();
    edit(&case, "trace.ini", "core=source", "");
    assert_eq!(ranges(&case.run(RANGES).success()), CALL_RANGES);
    case.write("other.ini", "[device]\nname=other\nclass=core\n");
    edit(&case, "snapshot.ini", "device1", "device2=other.ini\ndevice1");
    case.run(RANGES).exits(1).says("source has no core");
}

/// A snapshot of a program that is linked at 0x400000 and runs at `address`, with its ELF file.
fn with_elf(address: u64) -> Case {
    let (case, mut trace) = (Case::new(), Packets::new());
    let source = "main: nop; bl leaf; b main; leaf: ret";
    trace.start(address, Context::at(1)).atoms("EE").address(address + 8).atoms("E");
    Setup::ete().snapshot(&case, &Elf::assemble(address, source), trace.bytes());
    case.write("snapshot/prog.elf", Elf::assemble(0x40_0000, source).to_bytes());
    case
}

const FOLDED: &str = "profile --format folded -i snapshot";
const STACKS: &str = "cpu;main 3\ncpu;main;leaf 1\n";

#[test]
fn elf_names_the_code_of_a_dump_and_stands_in_for_a_missing_one() {
    let (case, line) = (with_elf(0x40_0000), format!("{FOLDED} --elf snapshot/prog.elf"));
    let run = case.every_path(line.as_str()).success();
    assert_eq!((&*run.stdout, &*run.stderr), (STACKS, ""));
    case.write("snapshot/code.bin", [0x1f, 0x20, 0x03, 0xd5, 0, 0, 0, 0]);
    case.run(line.as_str()).success().says("differs from it at 0x400004");
    std::fs::remove_file(case.path("snapshot/code.bin")).unwrap();
    assert_eq!(case.run(line).success().stdout, STACKS);
}

#[test]
fn a_dump_can_be_an_elf_file() {
    for (address, keys) in [
        (0x40_0000, ""),
        (0x40_0000, "address=0x400000"),
        (0x9000, "address=0x9000"),
        (0x9000, "address=0x9000\noffset=0x1000\nlength=16"),
    ] {
        let case = with_elf(address);
        let core = "[device]\nname=cpu\nclass=core\n[dump]\nfile=prog.elf\n";
        case.write("snapshot/cpu.ini", format!("{core}{keys}"));
        assert_eq!(case.every_path(FOLDED).success().stdout, STACKS, "{keys}");
        std::fs::remove_file(case.path("snapshot/prog.elf")).unwrap();
        case.run(FOLDED).exits(1).says("prog.elf");
    }
}

#[test]
fn a_bad_file_is_refused_with_the_place_and_the_cause() {
    for (file, from, to, message) in [
        ("core.ini", "0x8000", "8000h", "core.ini: [dump] `address` is `8000h`, not decimal"),
        ("core.ini", "0x8000", "00008000", "without leading zeros"),
        ("trace.ini", "source_data", "dstream_coresight", "has no frame sync"),
        ("core.ini", "[dump]", "dump", "core.ini: line 5 is neither"),
        ("source.ini", "ETMCR", "ETMCX", "source.ini: [regs] has no ETMCR"),
        ("trace.ini", "source_data", "zip", "trace.ini: [b] has the format `zip`"),
        ("trace.ini", "trace.bin", "lost.bin", "lost.bin"),
        ("trace.ini", "trace.bin", "a.bin, b.bin", "names several files"),
        ("snapshot.ini", "1.0", "2.0", "version 2.0 is not supported"),
    ] {
        let case = call();
        edit(&case, file, from, to);
        case.run(RANGES).exits(1).says(message);
    }
}
