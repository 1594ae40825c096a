//! What to time, against which peer, and how many times faster it should be.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use hwtrace_tests::binary;

use crate::inputs::{Input, Kind, Size, path_from_env, run};

pub struct Job {
    pub line: &'static str,
    kinds: &'static [Kind],
    /// If there are any, it runs only on the inputs whose names end with one of these.
    endings: &'static [&'static str],
    peer: Peer,
    /// How many times faster than its peer it should be, on the inputs whose names hold the text.
    /// The first that fits counts.
    goals: Goals,
}

type Goals = &'static [(&'static str, u16)];

#[derive(Clone, Copy)]
enum Peer {
    None,
    Perf(&'static str),
    OpenCsd,
}

/// The job that runs the library's example, in place of the program.
const LIBRARY: &str = "count_instructions";

const FLOW: &[Kind] = &[Kind::Ete, Kind::Frames];
const ANY_FLOW: &[Kind] = &[Kind::Ete, Kind::Frames, Kind::Snapshot];
const SPE: &[Kind] = &[Kind::Spe];
const PTT: &[Kind] = &[Kind::Ptt];
const ALL: &[Kind] = &[Kind::Ete, Kind::Frames, Kind::Snapshot, Kind::Spe, Kind::Ptt];
const REPORT: Peer = Peer::Perf("report --stdio");
const DUMP: Peer = Peer::Perf("report -D");
const INJECT: Peer = Peer::Perf("inject --itrace=i100000il --strip -o /dev/null");

const STACKS: Goals = &[("large/", 250), ("standard/", 40)];

const fn versus(line: &'static str, kinds: &'static [Kind], peer: Peer, goals: Goals) -> Job {
    Job { line, kinds, endings: &[], peer, goals }
}

const fn alone(line: &'static str, kinds: &'static [Kind]) -> Job {
    versus(line, kinds, Peer::None, &[])
}

/// A job that needs the source lines of the traced programs.
const fn with_dwarf(line: &'static str) -> Job {
    Job { endings: &["ete-small", "ete-cpus", "large/python"], ..alone(line, FLOW) }
}

pub const JOBS: &[Job] = &[
    versus(
        "report",
        &[Kind::Ete],
        REPORT,
        &[("ete-small", 4), ("large/", 500), ("standard/", 600), ("", 250)],
    ),
    versus("report", &[Kind::Frames], REPORT, &[("standard/", 400), ("", 150)]),
    versus("report", SPE, REPORT, &[("", 100)]),
    versus("report", PTT, DUMP, &[("", 80)]),
    alone("report", &[Kind::Snapshot]),
    // The OpenCSD counter knows one configuration: a thread with no timestamps.
    Job {
        endings: &["-thread"],
        ..versus("report -j 1", &[Kind::Ete], Peer::OpenCsd, &[("standard/", 90)])
    },
    alone("report --format json", ALL),
    alone("report --format csv", ALL),
    alone("report --format html", ALL),
    versus("report --children", FLOW, REPORT, STACKS),
    alone("report -g", FLOW),
    alone("report --symbols *alloc*", &[Kind::Ete, Kind::Frames, Kind::Spe]),
    with_dwarf("report --sort srcline"),
    with_dwarf("report --children --inline"),
    alone("report --table calls", FLOW),
    alone("calls *alloc", FLOW),
    alone("backtrace", FLOW),
    alone("script --call-trace", FLOW),
    alone("script --last 10", ALL),
    alone("script --insn-trace --last 100", FLOW),
    alone("script --insn-trace --symbols *alloc", FLOW),
    alone("info", ALL),
    alone("annotate", &[Kind::Ete, Kind::Frames, Kind::Spe]),
    alone("diff INPUT", ALL),
    alone("diff INPUT --format html", ALL),
    versus("script --itrace=b", FLOW, Peer::Perf("script --itrace=b"), &[("standard/", 75)]),
    versus("script --itrace=i1i", SPE, Peer::Perf("script --itrace=i1i"), &[("standard/", 25)]),
    alone("script", &[Kind::Spe, Kind::Ptt]),
    alone("script --time 1%/50", SPE),
    versus("dump", &[Kind::Ete, Kind::Frames, Kind::Spe, Kind::Ptt], DUMP, &[("standard/", 15)]),
    alone("export --format csv", ALL),
    alone("export --format jsonl", ALL),
    alone("export --format parquet", ALL),
    alone("export --table calls --format csv", FLOW),
    versus("profile --format llvm -o FOLDER", FLOW, INJECT, &[("standard/", 170)]),
    alone("profile --format autofdo -o FOLDER", FLOW),
    alone("profile --format bolt -o FOLDER", FLOW),
    with_dwarf("profile --format clang -o FOLDER"),
    with_dwarf("profile --format clang --context-sensitive -o FOLDER"),
    with_dwarf("profile --format gcc -o FOLDER"),
    with_dwarf("profile --format lcov"),
    alone("profile --format counts", FLOW),
    versus("profile --format flamegraph", FLOW, REPORT, STACKS),
    alone("profile --format folded", ANY_FLOW),
    alone("profile --format pprof", FLOW),
    versus("inject --itrace=i100000il --strip -o /dev/null", FLOW, INJECT, &[("standard/", 30)]),
    alone("timeline -o /dev/null", ALL),
    versus("mem", SPE, Peer::Perf("report --mem-mode --stdio"), &[("standard/", 40)]),
    versus("c2c", SPE, Peer::Perf("c2c report --stdio"), &[("standard/", 10)]),
    alone("archive -o -", &[Kind::Ete, Kind::Frames, Kind::Spe, Kind::Ptt]),
    alone("batch CONFIG --force", ALL),
    alone(LIBRARY, FLOW),
];

/// What `FOLDER` stands for in a job's line.
pub fn output_folder() -> PathBuf {
    binary().with_file_name("bench-output")
}

/// What `CONFIG` stands for in a job's line. It names the input, since no command line is timed twice.
fn config_path(input: &Input) -> PathBuf {
    output_folder().join(format!("{}.toml", input.name.replace('/', "-")))
}

/// Makes `CONFIG` ask for a page and a health check of `input`, as a nightly batch would.
pub fn write_config(input: &Input) -> Result<()> {
    let config = format!(
        "input = {:?}\noutput = [\
         {{ command = 'report', path = 'batch.html' }}, {{ command = 'info', path = 'batch.json' }}]",
        std::path::absolute(&input.path)?
    );
    Ok(fs::write(config_path(input), config)?)
}

/// The command that runs the job `line` on `input`.
pub fn command(line: &str, input: &Input, threads: Option<usize>) -> Command {
    let threads = threads.map(|threads| threads.to_string());
    if line == LIBRARY {
        let mut command = Command::new(binary().with_file_name("examples").join(LIBRARY));
        command.args([&input.path, &input.symfs]).args(threads);
        return command;
    }
    let mut command = Command::new(binary());
    command.args(line.split(' ').map(|word| match word {
        "CONFIG" => config_path(input),
        "FOLDER" => output_folder(),
        "INPUT" => input.path.clone(),
        word => word.into(),
    }));
    command.args(threads.iter().flat_map(|threads| ["-j", threads]));
    if !line.contains("CONFIG") {
        command.arg("-i").arg(&input.path);
    }
    command.arg("--symfs").arg(&input.symfs);
    command.arg("--buildid-dir").arg(input.path.with_file_name(".debug"));
    command
}

impl Job {
    pub fn suits(&self, input: &Input) -> bool {
        let is_named = self.endings.iter().any(|ending| input.name.ends_with(ending));
        self.kinds.contains(&input.kind) && (is_named || self.endings.is_empty())
    }

    pub fn has_goal(&self) -> bool {
        !self.goals.is_empty() || self.is_library()
    }

    pub fn is_library(&self) -> bool {
        self.line == LIBRARY
    }

    /// How many times faster than its peer it should be on `input`.
    pub fn goal(&self, input: &Input) -> Option<f64> {
        let fits = |part: &str| {
            input.name.contains(part) && (input.size == Size::Usual || part.ends_with("-small"))
        };
        self.goals.iter().find(|(part, _)| fits(part)).map(|&(_, goal)| goal.into())
    }

    /// The peer's command, if the peer is at hand.
    pub fn peer(&self, input: &Input, folder: &Path) -> Result<Option<Command>> {
        let program = match self.peer {
            Peer::Perf(_) => path_from_env("HWTRACE_PERF"),
            Peer::OpenCsd => path_from_env("HWTRACE_OPENCSD_COUNT"),
            Peer::None => None,
        };
        let Some(program) = program.filter(|_| input.size != Size::Large) else { return Ok(None) };
        let mut command = Command::new(&program);
        match self.peer {
            Peer::Perf(line) if line.starts_with("inject") => {
                let cache = build_id_cache(&program, &input.symfs, folder)?;
                command
                    .arg("--buildid-dir")
                    .arg(cache)
                    .args(line.split(' '))
                    .arg("-i")
                    .arg(&input.path)
            }
            Peer::Perf(line) if line.starts_with("c2c") => {
                command.args(line.split(' ')).arg("-i").arg(&input.path)
            }
            Peer::Perf(line) => command
                .args(line.split(' '))
                .arg("-i")
                .arg(&input.path)
                .arg("--symfs")
                .arg(&input.symfs),
            _ => command.args([&input.path, &input.symfs]),
        };
        Ok(Some(command))
    }
}

/// `perf inject` has no `--symfs`, so it gets the programs through a build-ID cache.
fn build_id_cache(perf: &Path, symfs: &Path, folder: &Path) -> Result<PathBuf> {
    let cache = std::path::absolute(folder.join("build-ids"))?;
    let mut folders = vec![symfs.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
            if kind.is_dir() && !path.ends_with("usr") {
                folders.push(path);
            } else if kind.is_file() && fs::read(&path)?.starts_with(b"\x7fELF") {
                run(Command::new(perf)
                    .arg("--buildid-dir")
                    .arg(&cache)
                    .args(["buildid-cache", "-u"])
                    .arg(path))?;
            }
        }
    }
    Ok(cache)
}
