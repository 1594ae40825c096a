//! What tests of bad files start from: small sound captures, the commands that read them, and damage.

use crate::coresight::{self, PidField};
use crate::model::{Pmu, Recorder};
use crate::programs::{Walk, random_program};
use crate::ptt::{Format, Traffic};
use crate::spe::{self, Record, event};
use crate::{Case, Elf, Random};

const FOR_ANY_TRACE: &[&str] = &[
    "diff perf.data --format csv",
    "report",
    "report --format json --sort cpu,comm",
    "report --format csv",
    "report --format html",
    "info",
    "info --format json",
    "dump",
    "timeline",
];
const FOR_CODE: &[&str] = &[
    "diff perf.data --format flamegraph",
    "report --sort mode,srcline,ip",
    "script",
    "inject",
    "annotate",
    "annotate --format csv",
    "profile --format llvm",
    "profile --format autofdo",
    "profile --format bolt",
    "profile --format counts",
    "profile --format folded",
    "profile --format flamegraph",
    "profile --format pprof",
];
const FOR_FLOW: &[&str] = &[
    "report --children",
    "report --inline -g --sort time:1us,caller,symbol",
    "report --call 2",
    "calls *",
    "calls * --format json",
    "calls * --format csv",
    "backtrace",
    "backtrace --format json",
    "script --itrace=b --last 3 --graph-function *",
    "export --table calls --format csv",
    "export --table branches --columns +depth,to_symbol",
    "report --itrace=i10i",
    "script --itrace=i7igle -F +brstack,+insn,+flags",
    "script --call-trace --show-mmap-events --show-task-events",
    "inject --itrace=i10il --strip",
    "export --table ranges --columns +time,symbol --format csv",
    "export --table branches --columns +comm,dso --format jsonl",
    "export --table transfers --format parquet",
];
const FOR_RECORDS: &[&str] =
    &["export --format csv", "export --format jsonl", "export --format parquet"];
const FOR_MEMORY: &[&str] = &["mem", "c2c", "script --itrace=fmtaM -F +addr,+data_src,+weight"];

/// A sound capture of a few kilobytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specimen {
    /// Raw trace, with times, cycle counts, a return stack and speculation.
    Ete,
    /// Two CPUs in formatter frames.
    Etm4,
    Spe,
    Ptt,
}

impl Specimen {
    pub const ALL: [Self; 4] = [Self::Ete, Self::Etm4, Self::Spe, Self::Ptt];

    /// `/prog`, which all but [`Specimen::Ptt`] trace.
    pub fn program() -> Elf {
        random_program(0x40_0000, 3)
    }

    /// The trace units of [`Specimen::Ete`].
    pub fn ete() -> coresight::Setup {
        coresight::Setup {
            timestamps: true,
            cycle_counts: true,
            return_stack: true,
            speculation_depth: 4,
            ..coresight::Setup::ete()
        }
    }

    /// The trace units of [`Specimen::Etm4`].
    pub fn etm4() -> coresight::Setup {
        coresight::Setup {
            cpus: vec![0, 1],
            timestamps: true,
            pid_field: PidField::Vmid,
            ..coresight::Setup::etm4()
        }
    }

    pub fn case(self) -> Case {
        let case = Case::new();
        match self {
            Self::Ete => walk(&case, Self::ete().into()),
            Self::Etm4 => walk(&case, Self::etm4().into()),
            Self::Spe => share_a_line(&case),
            Self::Ptt => {
                Traffic::new(1).record(Format::Dw8, 24, &case.data()).expect("cannot write")
            }
        }
        case
    }

    /// Command lines that succeed on it. Those of all specimens cover each decoding command.
    pub fn commands(self) -> Vec<&'static str> {
        match self {
            Self::Ete | Self::Etm4 => [FOR_ANY_TRACE, FOR_CODE, FOR_FLOW].concat(),
            Self::Spe => [FOR_ANY_TRACE, FOR_CODE, FOR_RECORDS, FOR_MEMORY].concat(),
            Self::Ptt => [FOR_ANY_TRACE, FOR_RECORDS].concat(),
        }
    }
}

fn walk(case: &Case, pmu: Pmu) {
    let walks = [1, 2].map(|seed| Walk::new("prog", Specimen::program(), seed));
    let recorder = Recorder {
        chunk_bytes: 200,
        sync_bytes: 100,
        timestamp_bytes: 30,
        instruction_limit: 600,
        ..Recorder::new(pmu)
    };
    recorder.capture(case, &[&walks[0], &walks[1]]);
}

/// Two CPUs load, store and branch, and contend for one cache line.
fn share_a_line(case: &Case) {
    let program = Specimen::program();
    let mut perf = spe::Setup::cpus(2).create(case.data()).expect("cannot create the capture");
    perf.exec("prog").mmap(&case.install("/prog", &program));
    for cpu in 0..2 {
        let (pc, address) = (program.address, 0x1000 + 8 * u64::from(cpu));
        let records = [
            Record::load(pc, address).with(event::L1D_REFILL | event::MODIFIED | event::SNOOPED),
            Record::store(pc + 4, address).with(event::TLB_WALK),
            Record::branch(pc + 8, pc, spe::branch::CONDITIONAL),
            Record::other(pc + 12),
        ];
        let timed = (100..)
            .zip(records.repeat(2))
            .map(|(time, record)| Record { total_latency: Some(time as u16), ..record.at(time) });
        perf.cpu(cpu).time(2).itrace_start();
        perf.time(1000).trace(&spe::encode(&Vec::from_iter(timed)), 0);
    }
    perf.finish().expect("cannot write the capture");
}

/// How many times the usual number of damaged inputs to try: `HWTRACE_EFFORT`, or 1.
pub fn effort() -> usize {
    std::env::var("HWTRACE_EFFORT").map_or(1, |text| text.parse().expect("a number"))
}

/// `bytes` with a few changes, of the kinds that find unchecked sizes and counts.
pub fn mutant(bytes: &[u8], random: &mut Random) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..=random.below(4) {
        let len = bytes.len() as u64;
        let Some(last) = len.checked_sub(1) else { break };
        let [at, from] = [(); 2].map(|()| random.below(last + 1) as usize);
        let end = |start: usize, len: u64| (start + len as usize).min(last as usize + 1);
        match random.below(8) {
            0 => drop(bytes.drain(at..end(at, random.below(16)))),
            1 => drop(bytes.splice(at..at, bytes[from..end(from, random.below(64))].to_vec())),
            2..5 => bytes[at] ^= 1 << random.below(8),
            _ => {
                let width = 1 << random.below(4);
                let values = [0, u64::MAX, u64::MAX >> 1, 1 << 31, random.below(u64::MAX)];
                let field = bytes[at / width * width..].iter_mut().take(width);
                field.zip(random.pick(&values).to_le_bytes()).for_each(|(old, new)| *old = new);
            }
        }
    }
    bytes
}
