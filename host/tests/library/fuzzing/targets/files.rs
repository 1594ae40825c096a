//! Targets for the binary files besides a capture.

use std::fs;

use hwtrace_tests::apk::package;
use hwtrace_tests::bytes::Fields;
use hwtrace_tests::damage::Specimen;
use hwtrace_tests::jitdump::JitDump;
use hwtrace_tests::perf::Mapping;
use hwtrace_tests::{Case, Elf};

use super::traces::{install, trace_of};
use super::{Choice, Target, read};

/// The program that a sound capture traced.
pub const ELF: Target = Target {
    name: "elf",
    seeds: || {
        let stripped = Elf { symbols: Vec::new(), ..Specimen::program() };
        vec![Specimen::program().to_bytes(), stripped.to_bytes()]
    },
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
        let lines = [
            "report --sort srcline",
            "profile --format lcov",
            "profile --format clang --context-sensitive",
            "profile --format gcc --gcc-version 16",
            "annotate",
            "timeline",
        ];
        choice.run(case, "perf.data", choice.pick(&lines))
    },
};

/// The pseudo-probes of the traced program.
pub const PROBES: Target = Target {
    name: "probes",
    seeds: || {
        // A function with a probe at an address and one inlined call, which has a probe 4 bytes on.
        let outer =
            Vec::new().words(&[7]).bytes(&[1, 1, 1, 0]).words(&[Specimen::program().address]);
        vec![outer.u8(2).words(&[7]).bytes(&[1, 0, 1, 0x80, 4])]
    },
    run: |case, choice, probes| {
        let descriptors = Vec::new().words(&[7, 99]).u8(4).bytes(b"main");
        let mut program = Specimen::program();
        program.unloaded =
            vec![(".pseudo_probe", probes.to_vec()), (".pseudo_probe_desc", descriptors)];
        install(case, Specimen::Ete);
        case.write("symfs/prog", program.to_bytes());
        let lines = ["profile --format clang", "profile --format clang --context-sensitive"];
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

/// Writes a capture of the specimen's trace, in a process that has only `mappings`.
fn with_maps(case: &Case, mappings: &[Mapping]) {
    let setup = Specimen::ete();
    let mut perf = setup.create(case.data()).expect("cannot create the capture");
    mappings.iter().fold(perf.time(1).exec("prog"), |perf, mapping| perf.mmap(mapping));
    setup.write(perf.itrace_start().time(1_000_000), &trace_of(Specimen::Ete), 0);
    perf.finish().expect("cannot write the capture");
}

fn look_at_code(case: &Case, choice: Choice) -> bool {
    let lines = ["report --sort symbol,srcline", "annotate", "script", "timeline"];
    choice.run(case, "perf.data", choice.pick(&lines))
}

/// The file in which a JIT logged the traced code.
pub const JITDUMP: Target = Target {
    name: "jitdump",
    seeds: || {
        let (program, mut dump) = (Specimen::program(), JitDump::new(1, 0, 0));
        dump.lines(
            2,
            program.address,
            &[(program.address, "a.js", 1), (program.address + 8, "b.js", 2)],
        );
        dump.load(2, &program).relocate(3, 0, &program, 0x9000).load(4, &program);
        vec![dump.0]
    },
    run: |case, choice, dump| {
        with_maps(case, &[Mapping::code("/jit-1000.dump", 0x1000, 0x1000)]);
        case.write("symfs/jit-1000.dump", dump);
        look_at_code(case, choice)
    },
};

/// The package that the traced code was mapped from.
pub const APK: Target = Target {
    name: "apk",
    seeds: || {
        let library = Specimen::program().to_bytes();
        Vec::from(
            [false, true].map(|is_deflated| package(&[("lib/x.so", &library)], is_deflated).0),
        )
    },
    run: |case, choice, apk| {
        let mapping = Specimen::program().mapping("/base.apk");
        with_maps(case, &[Mapping { file_offset: 0x1000 + mapping.file_offset, ..mapping }]);
        case.write("symfs/base.apk", apk);
        look_at_code(case, choice)
    },
};

/// An archive, which may be compressed.
pub const TAR: Target = Target {
    name: "tar",
    seeds: || {
        let (case, host) = (Specimen::Ete.case(), hwtrace_api::Host::new());
        let mut options = hwtrace_api::Options::default();
        options.code.symfs = Some(case.symfs());
        let capture = host.open(case.data(), options).expect("the specimen is sound");
        capture.archive(&case.path("run.tar")).expect("it has a place to go");
        let tar = fs::read(case.path("run.tar")).expect("it was written");
        vec![zstd::encode_all(&*tar, 1).expect("memory has room"), tar]
    },
    run: |case, choice, tar| {
        case.write("run.tar", tar);
        choice.run(case, "run.tar", choice.pick(&["report", "info"]))
    },
};
