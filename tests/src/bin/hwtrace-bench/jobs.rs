//! What to time, against which peer, and how many times faster it should be.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::inputs::{Input, Kind, Size, run};
use crate::path_from_env;

pub struct Job {
    pub line: &'static str,
    kinds: &'static [Kind],
    peer: Peer,
    /// On a capture of the usual size.
    goal: Option<f64>,
}

#[derive(Clone, Copy)]
enum Peer {
    None,
    Perf(&'static str),
    OpenCsd,
}

/// For `report` on a small instruction trace, which is mostly the cost of starting.
const SMALL_GOAL: f64 = 4.0;

const FLOW: &[Kind] = &[Kind::Ete, Kind::Frames];
const ANY_FLOW: &[Kind] = &[Kind::Ete, Kind::Frames, Kind::Snapshot];
const SPE: &[Kind] = &[Kind::Spe];
const PTT: &[Kind] = &[Kind::Ptt];
const ALL: &[Kind] = &[Kind::Ete, Kind::Frames, Kind::Snapshot, Kind::Spe, Kind::Ptt];
const REPORT: Peer = Peer::Perf("report --stdio");
const DUMP: Peer = Peer::Perf("report -D");
const INJECT: Peer = Peer::Perf("inject --itrace=i100000il --strip -o /dev/null");

const fn versus(line: &'static str, kinds: &'static [Kind], peer: Peer, goal: u8) -> Job {
    Job { line, kinds, peer, goal: Some(goal as f64) }
}

const fn alone(line: &'static str, kinds: &'static [Kind]) -> Job {
    Job { line, kinds, peer: Peer::None, goal: None }
}

pub const JOBS: &[Job] = &[
    versus("report", &[Kind::Ete], REPORT, 250),
    versus("report", &[Kind::Frames], REPORT, 150),
    versus("report", SPE, REPORT, 60),
    versus("report", PTT, DUMP, 80),
    alone("report", &[Kind::Snapshot]),
    versus("report -j 1", &[Kind::Ete], Peer::OpenCsd, 50),
    alone("report --format json", ALL),
    alone("report --format csv", ALL),
    alone("report --format html", ALL),
    alone("report --children", FLOW),
    alone("info", ALL),
    versus("script --itrace=b", FLOW, Peer::Perf("script --itrace=b"), 25),
    versus("script --itrace=i1i", SPE, Peer::Perf("script --itrace=i1i"), 15),
    alone("script", &[Kind::Spe, Kind::Ptt]),
    alone("script --time 1%/50", SPE),
    versus("dump", &[Kind::Ete, Kind::Frames, Kind::Spe, Kind::Ptt], DUMP, 15),
    alone("export --format csv", ALL),
    alone("export --format jsonl", ALL),
    alone("export --format parquet", ALL),
    versus("profile --format llvm -o FOLDER", FLOW, INJECT, 80),
    alone("profile --format autofdo -o FOLDER", FLOW),
    alone("profile --format bolt -o FOLDER", FLOW),
    alone("profile --format counts", FLOW),
    versus("profile --format flamegraph", FLOW, REPORT, 40),
    alone("profile --format folded", ANY_FLOW),
    alone("profile --format pprof", FLOW),
    versus("inject --itrace=i100000il --strip -o /dev/null", FLOW, INJECT, 30),
    alone("timeline -o /dev/null", ALL),
    versus("mem", SPE, Peer::Perf("mem report --stdio"), 25),
    versus("c2c", SPE, Peer::Perf("c2c report --stdio"), 10),
];

impl Job {
    pub fn suits(&self, input: &Input) -> bool {
        // The OpenCSD counter knows one configuration: a thread with no timestamps.
        self.kinds.contains(&input.kind)
            && (!matches!(self.peer, Peer::OpenCsd) || input.name.ends_with("-thread"))
    }

    pub fn has_goal(&self) -> bool {
        self.goal.is_some()
    }

    pub fn goal(&self, input: &Input) -> Option<f64> {
        match input.size {
            Size::Small => (self.line == "report" && input.kind == Kind::Ete).then_some(SMALL_GOAL),
            _ => self.goal,
        }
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
