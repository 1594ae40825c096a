//! Names and paths in a capture that are meant to do harm.

use std::fs;
use std::os::unix::fs::symlink;

use hwtrace_tests::coresight::{self, Context, Packets};
use hwtrace_tests::damage::Specimen;
use hwtrace_tests::perf::{Mapping, PerfData};
use hwtrace_tests::{Case, Elf, spe};

use super::bounded;

/// A formula, terminal escapes of both kinds, a line of its own, and markup.
const NAME: &str = "=A1\x1b[2J\u{9b}\r\nINJECTED <img>";
/// Where a harmless copy of the program runs too, so that there is always a result.
const ELSEWHERE: u64 = 0x80_0000;

/// Traces a program at `path` whose thread and only function are called `name`.
fn capture(case: &Case, specimen: Specimen, path: &str, name: &str) {
    let mut program = Elf::assemble(0x40_0000, "main: ldr; bl main");
    program.symbols[0].name = name.into();
    let harmless = Mapping { start: ELSEWHERE, ..case.install("/prog", &program) };
    let start = |mut perf: PerfData| {
        perf.exec(name).mmap(&program.mapping(path)).mmap(&harmless);
        perf.itrace_start().time(1000);
        perf
    };
    let mut perf;
    if specimen == Specimen::Spe {
        let setup = spe::Setup::default();
        perf = start(setup.create(case.data()).unwrap());
        let load = |pc| spe::Record {
            total_latency: Some(9),
            ..spe::Record::load(pc, 0x40_0000).with(spe::event::L1D_REFILL).at(5)
        };
        let branch = |pc| spe::Record::branch(pc + 4, pc, 0).at(6);
        let records = [0x40_0000, ELSEWHERE].map(|pc| [load(pc), branch(pc)]);
        perf.trace(&spe::encode(records.as_flattened()), 0);
    } else {
        let setup = coresight::Setup::ete();
        perf = start(setup.create(case.data()).unwrap());
        for address in [0x40_0000, ELSEWHERE] {
            let mut trace = Packets::new();
            trace.start(address, Context::user(1000)).atoms(&"E".repeat(20));
            setup.write(&mut perf, trace.bytes(), 0);
        }
    }
    perf.finish().unwrap();
}

fn is_binary(command: &str) -> bool {
    ["inject", "timeline", "parquet", "pprof", "counts"].iter().any(|word| command.contains(word))
}

#[test]
fn names_stay_text_in_each_text_format() {
    let mut faults = Vec::new();
    for (specimen, has_file) in
        [(Specimen::Ete, true), (Specimen::Ete, false), (Specimen::Spe, true)]
    {
        let (case, path) = (Case::new(), format!("/{NAME}"));
        capture(&case, specimen, &path, NAME);
        if has_file {
            fs::copy(case.path("symfs/prog"), case.path(format!("symfs{path}"))).unwrap();
        }
        bounded(&case, "report").success().prints("=A1");
        for command in specimen.commands() {
            let run = bounded(&case, command);
            let has_markup = run.stdout.starts_with('<') && run.stdout.contains("<img>");
            let text = if is_binary(command) { run.stderr } else { run.stdout + &run.stderr };
            let has_formula =
                || text.split([',', '\n']).any(|cell| cell.trim_matches('"').starts_with('='));
            let harms = [
                ("a control character", text.contains(['\x1b', '\u{9b}', '\r'])),
                ("a line", text.contains("\nINJECTED")),
                ("a formula", command.contains("csv") && has_formula()),
                ("markup", has_markup),
            ];
            faults.extend(harms.iter().filter(|it| it.1).map(|it| (specimen, command, it.0)));
        }
    }
    assert_eq!(faults, []);
}

#[test]
fn a_name_that_doubles_with_each_back_reference_stays_mangled() {
    let base_36 = |digit| char::from_digit(digit, 36).unwrap().to_ascii_uppercase();
    let pairs = (1..35).map(base_36).map(|last| format!("S0_IS{last}_S{last}_E"));
    let (case, name) = (Case::new(), format!("_Z1fI1aIiE{}Evv", String::from_iter(pairs)));
    capture(&case, Specimen::Ete, "/prog", &name);
    bounded(&case, "report --format json").success().prints(&name);
}

#[test]
fn a_fifo_or_a_device_in_place_of_a_binary_is_only_missing_code() {
    for specimen in [Specimen::Ete, Specimen::Spe] {
        let case = Case::new();
        capture(&case, specimen, "/special", "main");
        let commands = || specimen.commands().into_iter().chain(["archive -o out.tar"]);
        case.run_tool("mkfifo", "symfs/special").success();
        commands().for_each(|command| drop(bounded(&case, command).success()));
        fs::remove_file(case.path("symfs/special")).unwrap();
        symlink("/dev/zero", case.path("symfs/special")).unwrap();
        bounded(&case, "report").success();
    }
}

#[test]
fn a_fifo_in_a_snapshot_is_not_waited_for() {
    for file in ["trace.ini", "cpu.ini", "source.ini", "code.bin", "trace.bin", "snapshot.ini"] {
        let (case, program) = (Case::new(), Specimen::program());
        let mut trace = Packets::new();
        trace.start(program.address, Context::user(1000)).atoms("E");
        coresight::Setup::ete().snapshot(&case, &program, trace.bytes());
        let path = case.path("snapshot").join(file);
        fs::remove_file(&path).unwrap();
        case.run_tool("mkfifo", [path]).success();
        bounded(&case, "report -i snapshot").exits(1);
    }
}
