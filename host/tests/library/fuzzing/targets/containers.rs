//! Targets for the dialects of perf.data, which no mutation of the usual one would reach.

use std::fs;

use hwtrace_tests::Case;
use hwtrace_tests::damage::Specimen;
use hwtrace_tests::perf::{EitherEndian, Mapping, PerfData, aux_flag};

use super::Target;
use super::traces::{PERF_DATA, trace_of};

/// A capture from a big-endian machine.
pub const BIG_ENDIAN: Target = Target {
    name: "big_endian",
    seeds: || {
        let writers = [true, false].map(|has_trace| EitherEndian { is_big: true, has_trace });
        writers.iter().flat_map(|writer| [writer.file(), writer.pipe()]).collect()
    },
    run: |case, choice, file| {
        case.write("perf.data", file);
        let script = "script --no-itrace --show-mmap-events --show-task-events -F +brstack";
        choice.run(case, "perf.data", choice.pick(&["info", script, "dump", "inject"]))
    },
};

/// A capture from Android's simpleperf.
pub const SIMPLEPERF: Target =
    Target { name: "simpleperf", seeds: || [false, true].map(simpleperf).into(), ..PERF_DATA };

fn simpleperf(is_compressed: bool) -> Vec<u8> {
    const META_INFO: u32 = 129;
    const INIT_MAP: u32 = 134;
    const COMPRESSED: u32 = 81;
    const KERNEL_SYMBOL: u32 = 32769;
    let (case, setup) = (Case::new(), Specimen::ete());
    let written = |perf: PerfData| {
        perf.finish().and_then(|()| fs::read(case.data())).expect("cannot write the capture")
    };
    let records = |write: &dyn Fn(&mut PerfData)| {
        let pipe = || setup.header().pipe().create(case.data()).expect("cannot create");
        let (start, mut perf) = (written(pipe()).len(), pipe());
        write(&mut perf);
        written(perf).split_off(start)
    };
    let packed = |bytes: Vec<u8>| match is_compressed {
        true => zstd::encode_all(&*bytes, 1).expect("memory has room"),
        false => bytes,
    };
    let mut first = records(&|perf| {
        perf.exec("prog").mmap(&Specimen::program().mapping("/prog"));
        perf.mmap(&Mapping::code("[kernel.kallsyms]_stext", 0xffff_8000_0000_0000, 0x1000));
    });
    if is_compressed {
        first = records(&|perf| _ = perf.record(COMPRESSED, 0, &packed(first.clone())));
    }
    let header = setup.header().feature(INIT_MAP, &first);
    let header = header.feature(META_INFO, b"system_wide_collection\0false\0");
    let mut perf = header.create(case.data()).expect("cannot create the capture");
    setup.preamble(&mut perf);
    perf.record(KERNEL_SYMBOL, 0, &[0; 8]);
    for (time, trace) in (1000..).zip(trace_of(Specimen::Ete).chunks(400)) {
        let place = perf.reserve(trace.len() as u64);
        perf.time(time).aux(place.offset, trace.len() as u64, aux_flag::RAW);
        perf.auxtrace(place, &packed(trace.into()));
    }
    written(perf)
}
