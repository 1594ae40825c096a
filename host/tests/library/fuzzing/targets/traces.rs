//! Targets for perf.data, and for what it holds.

use std::fs;
use std::sync::LazyLock;

use hwtrace_tests::bytes::Fields;
use hwtrace_tests::coresight::{Context, Packets, exception};
use hwtrace_tests::damage::Specimen;
use hwtrace_tests::perf::{Header, Mapping, PMU_TYPE, Sample, TimeConv, aux_bytes, aux_flag};
use hwtrace_tests::ptt::{Format, Traffic};
use hwtrace_tests::{Case, Elf, spe};

use super::{Choice, Target, board, take_u32};

static PROGRAM: LazyLock<Elf> = LazyLock::new(Specimen::program);
static KERNEL: LazyLock<Elf> =
    LazyLock::new(|| Elf::assemble(0xffff_8000_0000_0000, "_text: nop 2; b _text"));
/// In the order of [`Specimen::ALL`].
static FILES: LazyLock<[Vec<u8>; 4]> =
    LazyLock::new(|| Specimen::ALL.map(|it| fs::read(it.case().data()).expect("it was written")));

pub fn trace_of(specimen: Specimen) -> Vec<u8> {
    aux_bytes(&FILES[specimen as usize])
}

/// Puts a specimen's files in `case`.
pub fn install(case: &Case, specimen: Specimen) {
    case.write("perf.data", &FILES[specimen as usize]);
    case.install("/prog", &PROGRAM);
}

/// A whole file.
pub const PERF_DATA: Target = Target {
    name: "perf_data",
    seeds: || [FILES.to_vec(), [false, true].map(rarer_records).into(), board::captures()].concat(),
    run: |case, choice, file| {
        case.write("perf.data", file);
        case.install("/prog", &PROGRAM);
        case.install("/vmlinux", &KERNEL);
        let mut commands = Specimen::ALL.map(Specimen::commands).concat();
        commands.sort_unstable();
        commands.dedup();
        choice.run(case, "perf.data", choice.pick(&commands))
    },
};

/// What the specimens lack: two PMUs, a snapshot, samples, and changes to threads and the kernel.
fn rarer_records(pipe: bool) -> Vec<u8> {
    let (case, setup) = (Case::new(), Specimen::ete());
    let header = Header { pipe, ..setup.header().pmu("arm_spe_0", 1) };
    let mut perf = header.create(case.data()).expect("cannot create the capture");
    setup.preamble(&mut perf);
    perf.auxtrace_info(4, &[(PMU_TYPE + 1).into(), 1]);
    let kernel = case.install("/vmlinux", &KERNEL);
    perf.mmap(&kernel).text_poke(kernel.start, b"old!", b"new!");
    perf.exec("prog").mmap_with_build_id(&PROGRAM.mapping("/prog"));
    perf.mmap(&Mapping::data("//anon", 0x1000, 0x1000)).fork(1001, 1001).itrace_start();
    perf.time(50).sample(1, &Sample { ip: PROGRAM.address, ..Sample::default() });
    perf.time(9000).switch_to(1001, 1001).exit();
    let (trace, place) = (trace_of(Specimen::Ete), perf.reserve(256));
    perf.aux(256, 256, aux_flag::RAW | aux_flag::OVERWRITE);
    perf.auxtrace(place, &trace[..192]).auxtrace(place, &trace[..256]);
    let mut in_kernel = Packets::new();
    in_kernel.start(KERNEL.address, setup.context(1, 1000)).atoms("EEE").commit(3);
    setup.write(&mut perf, in_kernel.bytes(), 0);
    perf.aux_event(2).cpu(1).trace(&trace_of(Specimen::Spe)[..128], 0);
    perf.finish().expect("cannot write the capture");
    fs::read(case.data()).expect("it was written")
}

/// A byte that picks the PMU, and the words of its `AUXTRACE_INFO`.
pub const INFO: Target = Target {
    name: "info",
    seeds: || {
        let [ete, mut etm4] = [Specimen::ete(), Specimen::etm4()];
        etm4.info_version = 0;
        let infos = [ete.info(), etm4.info(), spe::Setup::cpus(2).info(), vec![PMU_TYPE.into()]];
        (0..).zip(infos).map(|(pmu, info)| vec![pmu].words(&info)).collect()
    },
    run: |case, choice, input| {
        let Some((&pmu, info)) = input.split_first() else { return false };
        let specimen = Choice(pmu).pick(&Specimen::ALL);
        let (header, kind, flags) = match specimen {
            Specimen::Ete => (Specimen::ete().header(), 3, aux_flag::RAW),
            Specimen::Etm4 => (Specimen::etm4().header(), 3, 0),
            Specimen::Spe => (spe::Setup::cpus(2).header(), 4, 0),
            Specimen::Ptt => (Format::Dw8.header(), 6, 0),
        };
        let words = info.as_chunks().0.iter().take(1000).copied().map(u64::from_le_bytes);
        let mut perf = header.create(case.data()).expect("cannot create the capture");
        perf.time_conv(TimeConv::default()).auxtrace_info(kind, &Vec::from_iter(words));
        case.capture(perf, &PROGRAM, &trace_of(specimen), flags);
        choice.decode(case, specimen)
    },
};

/// Formatter frames: in memory, from a trace port, or from a DSTREAM probe.
pub const FRAMES: Target = Target {
    name: "frames",
    seeds: || {
        let frames = trace_of(Specimen::Etm4);
        let from_port = [&[0xff, 0xff, 0xff, 0x7f][..], &frames].concat();
        [vec![frames, from_port], board::traces(&["etm4-etr/ls.data"])].concat()
    },
    run: |case, choice, frames| {
        let (setup, line) = (Specimen::etm4(), choice.pick(&["report", "dump", "script", "info"]));
        let Some(format) = choice.pick(&[None, Some("coresight"), Some("dstream_coresight")])
        else {
            case.capture(setup.create(case.data()).expect("cannot create"), &PROGRAM, frames, 0);
            return choice.run(case, "perf.data", line);
        };
        setup.snapshot(case, &PROGRAM, frames);
        let metadata = case.read("snapshot/trace.ini").replace("coresight", format);
        case.write("snapshot/trace.ini", metadata);
        choice.run(case, "snapshot", line)
    },
};

/// Where TRCCONFIGR, TRCIDR0, TRCIDR1, TRCIDR2, TRCIDR8 and TRCDEVARCH are in `AUXTRACE_INFO`.
const ETE_REGISTERS: [usize; 6] = [6, 8, 9, 10, 11, 13];

/// The registers that shape ETMv4 and ETE, and then trace.
pub const ETM4: Target = Target {
    name: "etm4",
    seeds: || {
        let (info, start) = (Specimen::ete().info(), PROGRAM.address);
        let registers = ETE_REGISTERS.map(|at| (info[at] as u32).to_le_bytes()).concat();
        let mut rarer = Packets::new();
        rarer.start(start, Context::user(1000)).q(Some(2), start).source_address(start + 8);
        rarer.transaction_start().atoms("EN").transaction_failure().address(start).event(1);
        rarer.exception(exception::CALL, start + 4).address(start).instrumentation(1, 7).commit(4);
        rarer.mispredict(1).discard().overflow().trace_on().address(start).atoms("EEEE").commit(4);
        let real = board::traces(&["ete-vhe/cycacc.data", "ete-vhe/broadcast.data"]);
        let traces = [trace_of(Specimen::Ete), rarer.take()].into_iter().chain(real);
        traces.map(|trace| registers.clone().bytes(&trace)).collect()
    },
    run: |case, choice, mut input| {
        let setup = Specimen::ete();
        let mut info = setup.info();
        ETE_REGISTERS.iter().for_each(|&at| info[at] = take_u32(&mut input).into());
        let mut perf = setup.header().create(case.data()).expect("cannot create the capture");
        perf.time_conv(TimeConv::default()).auxtrace_info(3, &info);
        case.capture(perf, &PROGRAM, input, aux_flag::RAW);
        choice.decode(case, Specimen::Ete)
    },
};

/// Records.
pub const SPE: Target = Target {
    name: "spe",
    seeds: || [vec![trace_of(Specimen::Spe)], board::traces(&["spe-vhe/spe.data"])].concat(),
    run: |case, choice, records| {
        spe::Setup::default().capture(case, &PROGRAM, records);
        choice.decode(case, Specimen::Spe)
    },
};

const PTT_FORMATS: [Format; 2] = [Format::Dw4, Format::Dw8];

/// A byte that picks the format, and entries.
pub const PTT: Target = Target {
    name: "ptt",
    seeds: || {
        let tlps = Vec::from_iter(Traffic::new(1).take(24));
        let real = board::traces(&["ptt/ptt-4dw.data", "ptt/ptt-8dw.data"]);
        let traces = PTT_FORMATS.map(|format| format.encode(&tlps)).into_iter().chain(real);
        (0..).zip(traces).map(|(format, trace)| vec![format].bytes(&trace)).collect()
    },
    run: |case, choice, input| {
        let Some((&format, entries)) = input.split_first() else { return false };
        let mut perf =
            Choice(format).pick(&PTT_FORMATS).create(case.data()).expect("cannot create");
        perf.trace(entries, 0);
        perf.finish().expect("cannot write the capture");
        choice.decode(case, Specimen::Ptt)
    },
};
