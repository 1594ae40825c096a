//! Times every command and format on emulated captures, beside perf and OpenCSD.

mod inputs;
mod jobs;
mod timing;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::env;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::Parser;
use hwtrace_tests::{binary, plugin_dir};

use inputs::Input;
use jobs::{JOBS, Job};
use timing::{Timing, time};

/// Times hwtrace as whole processes, and prints a Markdown table.
///
/// HWTRACE_PERF names perf 7.3, and HWTRACE_OPENCSD_COUNT a program that takes a capture and its
/// symfs and counts the instructions with OpenCSD. HWTRACE_CAPTURES adds a folder of captures.
#[derive(Parser)]
struct Cli {
    /// Only the inputs whose names hold one of these
    #[arg(long, value_delimiter = ',')]
    inputs: Vec<String>,
    /// Only the jobs that start with one of these
    #[arg(long, value_delimiter = ',')]
    jobs: Vec<String>,
    /// The best of this many runs counts; a peer runs for at most about a second, or once
    #[arg(long, default_value_t = 5)]
    runs: usize,
    /// Only the jobs that have a goal
    #[arg(long)]
    goals: bool,
    /// Leave out the peers, which take minutes
    #[arg(long)]
    no_peers: bool,
    /// Only make the captures
    #[arg(long)]
    prepare: bool,
    /// Where the captures are kept between runs
    #[arg(long, default_value = "target/bench")]
    folder: PathBuf,
}

impl Cli {
    fn wants(&self, job: &Job) -> bool {
        let is_named = self.jobs.iter().any(|start| job.line.starts_with(start));
        (is_named || self.jobs.is_empty()) && (job.has_goal() || !self.goals)
    }
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let wanted =
        |name: &str| cli.inputs.is_empty() || cli.inputs.iter().any(|part| name.contains(part));
    let inputs = inputs::prepare(&cli.folder, wanted)?;
    if cli.prepare {
        return Ok(());
    }
    println!("| Input | Job | ms | Loaded | -j 1 | MiB | Peer, ms | Times faster | Goal |");
    println!("|---|---|--:|--:|--:|--:|--:|--:|--:|");
    let mut peers = HashMap::new();
    for input in &inputs {
        if input.path.is_file() {
            // Into the page cache, or the first command would time the disk.
            io::copy(&mut File::open(&input.path)?, &mut io::sink())?;
        }
        for job in JOBS.iter().filter(|job| cli.wants(job) && job.suits(input)) {
            println!("{}", row(&cli, input, job, &mut peers)?);
        }
    }
    Ok(())
}

/// `peers` holds the commands that were already timed, since jobs share them.
fn row(cli: &Cli, input: &Input, job: &Job, peers: &mut HashMap<String, Timing>) -> Result<String> {
    let scratch = tempfile::tempdir()?;
    let ours = |flags: &[&str]| {
        let mut command = Command::new(binary());
        let words = job
            .line
            .split(' ')
            .map(|word| if word == "FOLDER" { scratch.path() } else { word.as_ref() });
        command.args(words).args(flags).arg("-i").arg(&input.path);
        time(command.arg("--symfs").arg(&input.symfs), cli.runs)
    };
    let built_in = ours(&[])?;
    let loaded = ours(&["--no-builtin-plugins", "--plugin-dir", &plugin_dir().to_string_lossy()])?;
    let alone = if job.line.contains("-j 1") { built_in } else { ours(&["-j", "1"])? };
    let peer = if cli.no_peers { None } else { job.peer(input, &cli.folder)? };
    let time_once = |mut command: Command| match peers.entry(format!("{command:?}")) {
        Entry::Occupied(known) => Ok(*known.get()),
        Entry::Vacant(new) => time(&mut command, cli.runs).map(|timing| *new.insert(timing)),
    };
    let peer = peer.map(time_once).transpose()?;
    let ratio = |slower: Timing| slower.seconds / built_in.seconds;
    let goal = peer.zip(job.goal(input)).map(|(peer, goal)| match ratio(peer) >= goal {
        true => format!("{goal}"),
        false => format!("{goal}, missed"),
    });
    let cells = [
        input.name.clone(),
        format!("`{}`", job.line.replace(" -o /dev/null", "")),
        format!("{:.0}", 1e3 * built_in.seconds),
        format!("{:.2}", ratio(loaded)),
        format!("{:.2}", ratio(alone)),
        (built_in.peak_kib >> 10).to_string(),
        peer.map(|peer| format!("{:.0}", 1e3 * peer.seconds)).unwrap_or_default(),
        peer.map(|peer| format!("{:.1}", ratio(peer))).unwrap_or_default(),
        goal.unwrap_or_default(),
    ];
    Ok(format!("| {} |", cells.join(" | ")))
}

fn path_from_env(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from)
}
