//! Files that are cut short, damaged, or not captures at all.

use std::fs;

use hwtrace_tests::coresight::{Context, Packets, Setup};
use hwtrace_tests::damage::{Specimen, effort, mutant};
use hwtrace_tests::perf::{Attr, Header};
use hwtrace_tests::ptt::{Format, Traffic};
use hwtrace_tests::{Case, Elf, Random, spe, workspace_root};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, bytes_of};

use super::{assert_refused, bounded};

#[test]
fn a_cut_capture_gives_exit_3_and_a_result_or_exit_1_and_none() {
    for specimen in Specimen::ALL {
        let (case, commands) = (specimen.case(), specimen.commands());
        let whole = fs::read(case.data()).unwrap();
        let lens = (0..whole.len()).rev().step_by(61_usize.div_ceil(effort()));
        let mut results = 0;
        for (len, command) in lens.zip(commands.iter().cycle()) {
            case.write("perf.data", &whole[..len]);
            let run = bounded(&case, format!("{command} -o out"));
            let has_result = fs::remove_file(case.path("out"))
                .or_else(|_| fs::remove_dir_all(case.path("out")))
                .is_ok();
            results += usize::from(has_result);
            let place = format!("{specimen:?} cut at {len}, {command}:\n{}", run.stderr);
            assert_eq!(run.code, Some(if has_result { 3 } else { 1 }), "{place}");
            assert!(run.stderr.contains("cut short") || len < 8, "{place}");
        }
        assert!(results > 5, "{specimen:?}");
    }
}

#[test]
fn no_mutant_panics_hangs_or_fills_memory() {
    for specimen in Specimen::ALL {
        let (case, mut random) = (specimen.case(), Random::new(1));
        let whole = fs::read(case.data()).unwrap();
        for command in specimen.commands().repeat(2 * effort()) {
            case.write("perf.data", mutant(&whole, &mut random));
            let run = bounded(&case, command);
            assert!(run.code == Some(0) || !run.stderr.is_empty(), "{command} gave no reason");
        }
    }
}

/// A total of the report, and the bytes that its problems cost.
fn total_and_loss(case: &Case, total: &str) -> (u64, u64) {
    let report = case.every_path("report --format json").success().says("did not decode").json();
    let losses = report["problems"].as_array().unwrap().iter();
    let lost = losses.map(|problem| problem["bytes"].as_u64().unwrap()).sum();
    (report["totals"][total].as_u64().unwrap(), lost)
}

#[test]
fn damaged_flow_costs_only_the_stretch_to_the_next_sync_point() {
    const RESERVED_HEADER: u8 = 0x08;
    let program = Elf::assemble(0x40_0000, "main: nop; b main");
    let stretch = |damage: &[u8]| {
        let mut trace = Packets::new();
        trace.start(program.address, Context::user(1000)).atoms("E").raw(damage);
        trace.raw(&Packets::new().atoms("E").take().repeat(4)).take()
    };
    let trace = [stretch(&[]), stretch(&[RESERVED_HEADER]), stretch(&[])].concat();
    for setup in [Setup::ete(), Setup::etm4()] {
        let case = Case::new();
        setup.capture(&case, &program, &trace);
        assert_eq!(total_and_loss(&case, "taken_branches"), (5 + 1 + 5, 5));
    }
}

#[test]
fn a_damaged_record_costs_only_itself() {
    const RESERVED_HEADER: u8 = 0xff;
    let (case, program) = (Case::new(), Specimen::program());
    let record = spe::encode(&[spe::Record::load(program.address, 0x1000).at(5)]);
    let mut records = record.repeat(9);
    records[4 * record.len()] = RESERVED_HEADER;
    spe::Setup::default().capture(&case, &program, &records);
    let (kept, lost) = total_and_loss(&case, "records");
    assert!(kept == 8 && (1..=record.len() as u64).contains(&lost), "{kept} {lost}");

    let mut entries = Format::Dw8.encode(&Vec::from_iter(Traffic::new(1).take(9)));
    entries[4 * 32..][..4].fill(0x55);
    let mut perf = Format::Dw8.create(case.data()).unwrap();
    perf.trace(&entries, 0);
    perf.finish().unwrap();
    assert_eq!(total_and_loss(&case, "tlps"), (8, 32));
}

#[test]
fn a_file_that_holds_no_trace_gets_one_line() {
    let case = Case::new();
    case.write("text", "not a capture\n");
    case.write("empty", "");
    Header::new(vec![Attr::tracking()]).create(case.data()).unwrap().finish().unwrap();
    let mut commands = Specimen::ALL.map(Specimen::commands).concat();
    commands.sort_unstable();
    commands.dedup_by_key(|line| line.split(' ').next());
    for command in commands {
        assert_refused(bounded(&case, format!("{command} -i text")), "is not a perf.data");
        assert_refused(bounded(&case, format!("{command} -i empty")), "is empty");
        assert_refused(bounded(&case, format!("{command} -i .")), "is a folder");
        assert_refused(bounded(&case, command), "holds no AUX trace");
    }
}

#[test]
fn a_decompression_bomb_is_refused_within_the_bounds() {
    const COMPRESSED: u32 = 81;
    // Each frame is a MiB of unknown records. Together they hold 100 GiB.
    let record = [&200_u32.to_le_bytes()[..], &[0, 0, 0, 0x80], &[0; 0x8000 - 8]].concat();
    let frame = zstd::encode_all(&record.repeat(32)[..], 1).unwrap();
    let case = Case::new();
    let mut perf = Setup::ete().create(case.data()).unwrap();
    for _ in 0..1024 {
        perf.record(COMPRESSED, 0, &frame.repeat(100));
    }
    perf.finish().unwrap();
    assert_refused(bounded(&case, "report"), "expands past the limit");
}

#[test]
fn an_empty_debug_section_may_claim_any_offset() {
    let (case, demo) = (Case::new(), workspace_root().join("host/demo"));
    let mut program = fs::read(demo.join("demo")).unwrap();
    let elf = ElfFile64::<Endianness>::parse(&*program).unwrap();
    let section = elf.section_by_name(".debug_abbrev").unwrap();
    let at = program.element_offset(&bytes_of(section.elf_section_header())[0]).unwrap();
    // `sh_offset` and `sh_size`.
    program[at + 24..][..16].copy_from_slice(&[1 << 40, 0].map(u64::to_le_bytes).concat());
    case.write("symfs/demo", program);
    fs::copy(demo.join("demo.data"), case.data()).unwrap();
    bounded(&case, "report --sort srcline").success();
}
