//! Targets for the binary files besides a capture.

use std::fs;

use hwtrace_tests::bytes::Fields;
use hwtrace_tests::damage::Specimen;
use hwtrace_tests::workspace_root;

use super::Target;
use super::traces::install;

fn read(path: &str) -> Vec<u8> {
    fs::read(workspace_root().join(path)).expect("the file is in the repository")
}

/// The program that a sound capture traced.
pub const ELF: Target = Target {
    name: "elf",
    seeds: || vec![Specimen::program().to_bytes()],
    run: |case, choice, program| {
        install(case, Specimen::Ete);
        case.write("symfs/prog", program);
        choice.decode(case, Specimen::Ete)
    },
};

/// The demo's program, which has debug information.
pub const DWARF: Target = Target {
    name: "dwarf",
    seeds: || vec![read("host/demo/demo")],
    run: |case, choice, program| {
        // The start of the capture is enough, and much quicker.
        case.write("perf.data", &read("host/demo/demo.data")[..4096]);
        case.write("symfs/demo", program);
        let lines = ["report --sort srcline", "profile --format lcov", "annotate", "timeline"];
        choice.run(case, "perf.data", choice.pick(&lines))
    },
};

/// A counts file without its checksum, which no mutation would get past.
pub const COUNTS: Target = Target {
    name: "counts",
    seeds: || {
        let file = read("tests/fixtures/version-1.counts");
        vec![file[..file.len() - 4].to_vec()]
    },
    run: |case, choice, body| {
        case.write("stored", body.to_vec().u32(crc32fast::hash(body)));
        let format = choice.pick(&["counts", "llvm", "autofdo", "bolt", "lcov"]);
        choice.run(case, "stored", ["profile", "--format", format])
    },
};
