//! perf reads what the perf.data and ELF writers write, and they write what perf does.

use std::collections::BTreeSet;
use std::fs;

use hwtrace_tests::coresight::{PidField, Setup};
use hwtrace_tests::model::Recorder;
use hwtrace_tests::perf::{Attr, Header, Sample, record, records, sample_type};
use hwtrace_tests::programs::{Walk, random_program};
use hwtrace_tests::ptt::{Format, Tlp};
use hwtrace_tests::{Case, Elf, board, tool};

fn write_every_record(case: &Case, pipe: bool) {
    let program = Elf::assemble(0x40_0100, "main: bl leaf; ret; leaf: nop; ret");
    let mut cycles = Attr::cycles(10);
    cycles.sample_type |= sample_type::ADDR;
    let header = Header::new(vec![cycles, Attr::tracking()]).cpus(4).numa(&["0-1", "2-3"]);
    let mut perf = Header { pipe, ..header }.create(case.data()).unwrap();

    perf.process(40).cpu(3).exec("parent").mmap(&case.install("/prog", &program));
    perf.time(2000).fork(41, 41).switch_to(41, 41).comm("child");
    perf.text_poke(0xffff_8000_0000_1000, &[1; 4], &[2; 4]);
    let sample = Sample { ip: program.address_of("leaf"), period: 10, ..Sample::default() };
    perf.time(3000).sample(0, &sample).time(4000).exit();
    perf.finish().unwrap();
}

#[test]
fn perf_reads_the_sideband_from_a_file_and_a_pipe() {
    let perf = tool("perf");
    for pipe in [false, true] {
        let case = Case::new();
        write_every_record(&case, pipe);
        let shown = "--show-task-events --show-switch-events --show-text-poke-events";
        let fields = "-F comm,tid,cpu,period,ip,sym,dso";
        let run =
            case.run_tool(&perf, format!("script --symfs symfs --header -I {shown} {fields}"));
        let text = Vec::from_iter(run.success().stdout.split_whitespace()).join(" ");
        for expected in [
            "node1 cpu list : 2-3",
            "COMM exec: parent:40/40",
            "FORK(41:41):(40:40)",
            "SWITCH_CPU_WIDE IN prev pid/tid: 40/40",
            "TEXT_POKE ffff800000001000 old len 4 new len 4",
            "child 41 [003] 10 400108 leaf (/prog)",
            "EXIT(41:41)",
        ] {
            assert!(text.contains(expected), "no {expected:?} in {text}");
        }
    }
}

#[test]
fn perf_reads_ptt_entries() {
    let perf = tool("perf");
    let case = Case::new();
    Format::Dw8.capture(&case, &[Tlp::write(0x0100, 0x4_0000_1000, 16).at(0x77)]);
    case.run_tool(perf, "report -D").success().prints("HISI PTT data: size 32 bytes");
}

/// What does not depend on the program: each attr but for its type, its number of IDs, and the sizes
/// of the records that have no text.
fn layout(file: &[u8]) -> (Vec<Vec<u8>>, BTreeSet<(u32, usize)>) {
    use record::*;
    let word = |at: usize| usize::from_le_bytes(*file[at..].first_chunk().unwrap());
    let attrs = file[word(24)..][..word(32)].chunks(word(16));
    let attrs =
        attrs.map(|entry| [&entry[4..entry.len() - 16], &entry[entry.len() - 8..]].concat());
    let kinds = [EXIT, AUX, ITRACE_START, SWITCH, SWITCH_CPU_WIDE, AUX_OUTPUT_HW_ID, ID_INDEX];
    let kinds =
        [&kinds[..], &[AUXTRACE_INFO, THREAD_MAP, CPU_MAP, TIME_CONV, FINISHED_INIT]].concat();
    let fixed = records(file).filter(|(kind, _)| kinds.contains(kind));
    (attrs.collect(), fixed.map(|(kind, bytes)| (kind, bytes.len())).collect())
}

#[test]
fn the_model_lays_out_coresight_captures_as_perf_does() {
    let board = board();
    let cpus = vec![0, 1, 2, 3];
    let usual = Setup { cpus, pid_field: PidField::Vmid, timestamps: true, ..Setup::ete() };
    let per_thread = Setup { per_thread: true, pid_field: PidField::None, ..usual.clone() };
    for (name, recorder) in [
        ("ete-vhe/fork", Recorder::new(usual.clone())),
        ("ete-vhe/user-all", Recorder { all_cpus: true, ..Recorder::new(usual) }),
        ("ete-vhe/timestamp", Recorder::new(per_thread)),
    ] {
        let (case, program) = (Case::new(), Walk::new("prog", random_program(0x40_0000, 1), 1));
        Recorder { instruction_limit: 1000, ..recorder }.capture(&case, &[&program]);
        let real = fs::read(board.join(format!("{name}.data"))).unwrap();
        assert_eq!(layout(&fs::read(case.data()).unwrap()), layout(&real), "{name}");
    }
}
