//! Targets for raw buffers, and for the software trace that they can hold.

use hwtrace_tests::Case;
use hwtrace_tests::coresight::{Itm, Stm, frames};
use hwtrace_tests::damage::Specimen;

use super::traces::trace_of;
use super::{Choice, Target};

const COMMANDS: [&str; 7] = [
    "report",
    "script",
    "dump",
    "info",
    "export --table text --format csv",
    "annotate",
    "timeline",
];

fn itm() -> Vec<u8> {
    let timestamps = [0x94, 0x85, 0x80, 0x80, 0x40, 0xb4, 0x81, 1];
    let start = Itm::default().sync().raw(&timestamps).print(0, "a line\n").write(1, b"word");
    start.pc(0x40_0000).exception(15, 1).local_timestamp(300).overflow().raw(&[0x18, 0x8c, 1]).0
}

fn stm() -> Vec<u8> {
    let start = Stm::default().sync(true).hex("f08 0124f800, 1 41, f3 1234").write(b"a line\n\0");
    start.hex("8 01 e 0000000100000010, f6 00000002 2 20, fe, 2 03").sync(false).write(&[1]).bytes()
}

pub const ITM: Target = Target {
    name: "itm",
    seeds: || vec![itm()],
    run: |case, choice, trace| decode(case, choice, trace, "cs-etm.protocol=itm"),
};

pub const STM: Target = Target {
    name: "stm",
    seeds: || vec![stm()],
    run: |case, choice, trace| decode(case, choice, trace, "cs-etm.protocol=stm"),
};

/// A buffer whose framing and protocols have to be found.
pub const RAW: Target = Target {
    name: "raw",
    seeds: || vec![frames(&[(1, &itm()), (2, &stm()), (3, &trace_of(Specimen::Ete))])],
    run: |case, choice, trace| decode(case, choice, trace, "cs-etm.core=armv9,a15,a7,m7"),
};

/// The file of `--elf`, which both the host and the plugin read.
pub const FIRMWARE: Target = Target {
    name: "firmware",
    seeds: || vec![Specimen::program().to_bytes()],
    run: |case, choice, program| {
        let trace = frames(&[(1, &itm()), (3, &trace_of(Specimen::Ete))]);
        run(case, choice, &trace, program, "cs-etm.format=coresight")
    },
};

/// A file whose format has to be recognised, such as a bare buffer of SPE or PTT.
pub const ANY_FILE: Target = Target {
    name: "any_file",
    seeds: || [Specimen::Spe, Specimen::Ptt].map(trace_of).into(),
    run: |case, choice, file| {
        case.write("trace.bin", file);
        choice.run(case, "trace.bin", choice.pick(&["report", "script", "dump", "info", "mem"]))
    },
};

fn decode(case: &Case, choice: Choice, trace: &[u8], option: &str) -> bool {
    run(case, choice, trace, &Specimen::program().to_bytes(), option)
}

fn run(case: &Case, choice: Choice, trace: &[u8], program: &[u8], option: &str) -> bool {
    case.write("trace.bin", trace);
    let (command, program) = (choice.pick(&COMMANDS), case.write("fw.elf", program));
    let line = format!("{command} --plugin-option {option} --elf {}", program.display());
    choice.run(case, "trace.bin", line)
}
