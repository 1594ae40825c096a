//! Times every command and format on emulated captures, beside perf and OpenCSD.

mod big_program;
mod inputs;
mod jobs;
mod keys;
mod scale;
mod timing;

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use anyhow::{Result, ensure};
use clap::Parser;
use hwtrace_tests::plugin_dir;

use inputs::{Input, Size};
use jobs::{JOBS, Job, command};
use timing::{Stopwatch, Timing};

const HEADING: &str = "\
| Input | Job | ms | Loaded | Second thread | MiB | MiB, -j 192 | Alone | Main thread | Peer, ms | Times faster | Goal | Missed |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|---|";

/// The cores of a large server, and the memory that any job may take with a thread for each.
const MANY_THREADS: usize = 192;
const MAX_MIB: u64 = 400;
/// How many times faster two threads should be than one.
const SECOND_THREAD: f64 = 1.8;
/// The share of the CPU time that may be serial, at ten times the usual size.
const MAX_SERIAL: f64 = 0.02;

/// Times hwtrace as whole processes, and prints Markdown tables.
///
/// HWTRACE_PERF names perf 7.3, and HWTRACE_OPENCSD_COUNT a program that takes a capture and its
/// symfs and counts the instructions with OpenCSD. HWTRACE_CAPTURES, HWTRACE_LARGE and HWTRACE_BOARD
/// add the folders of the standard, the large and the board's captures.
///
/// Two columns give the serial share of the CPU time, and each errs on the high side. "Alone" is
/// the share with -j 2 during which one thread was idle, so the machine must be quiet. "Main thread" is
/// the first thread's share with -j 192, which also counts work that it does in order while the
/// others decode.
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
    /// Only the jobs and the inputs that have a goal, and no loaded plugins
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
    fn names_job(&self, line: &str) -> bool {
        self.jobs.is_empty() || self.jobs.iter().any(|start| line.starts_with(start))
    }

    fn wants_input(&self, name: &str) -> bool {
        let is_named = |name: &str| self.inputs.iter().any(|part| name.contains(part));
        let is_control =
            scale::JOBS.iter().any(|it| it.control() == Some(name) && is_named(it.input));
        is_named(name)
            || is_control
            || self.inputs.is_empty() && (!self.goals || inputs::has_goals(name))
    }
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    if !cli.prepare {
        // A job's peak memory would include ours, so another process makes the captures.
        let mut maker = Command::new(env::current_exe()?);
        let status = maker.args(env::args_os().skip(1)).arg("--prepare").status()?;
        ensure!(status.success(), "cannot make the captures: {status}");
    }
    let inputs = inputs::prepare(&cli.folder, |name| cli.wants_input(name))?;
    if cli.prepare {
        return Ok(());
    }
    std::fs::create_dir_all(jobs::output_folder())?;
    let print = |cells: Vec<String>| println!("| {} |", cells.join(" | "));
    let mut stopwatch = Stopwatch::new(cli.runs);
    println!("{HEADING}");
    for input in &inputs {
        // The page cache may not hold all the inputs at once, and a job must not time the disk.
        if input.path.is_file() {
            io::copy(&mut File::open(&input.path)?, &mut io::sink())?;
        }
        jobs::write_config(input)?;
        let wanted = |job: &&Job| cli.names_job(job.line) && (job.has_goal() || !cli.goals);
        for job in JOBS.iter().filter(wanted).filter(|job| job.suits(input)) {
            print(row(&cli, input, job, &mut stopwatch)?);
        }
    }
    println!("\n{}", scale::HEADING);
    for job in scale::JOBS.iter().filter(|job| cli.names_job(job.line)) {
        job.row(&inputs, &mut stopwatch)?.into_iter().for_each(print);
    }
    if let Some(input) =
        inputs.iter().find(|it| it.name == keys::INPUT && cli.names_job(keys::LINE))
    {
        println!("\n{}", keys::HEADING);
        keys::rows(input, cli.runs)?.into_iter().for_each(print);
    }
    Ok(())
}

fn row(cli: &Cli, input: &Input, job: &Job, stopwatch: &mut Stopwatch) -> Result<Vec<String>> {
    let cores = std::thread::available_parallelism()?.get();
    let has_threads = !job.line.contains(" -j ");
    let ours = |threads| command(job.line, input, has_threads.then_some(threads));
    let mut time = |threads| stopwatch.time(&mut ours(threads));
    let (usual, one, two, many) = (time(cores)?, time(1)?, time(2)?, time(MANY_THREADS)?);
    let loaded = (!cli.goals && !job.is_library()).then(|| {
        stopwatch.time(ours(cores).args(["--no-builtin-plugins", "--plugin-dir"]).arg(plugin_dir()))
    });
    let (loaded, goal) = (loaded.transpose()?, job.goal(input));
    let wants_peer = !cli.no_peers && (goal.is_some() || !cli.goals);
    let peer = if wants_peer { job.peer(input, &cli.folder)? } else { None };
    let peer = peer.map(|mut peer| stopwatch.time(&mut peer)).transpose()?;

    let ratio = |slower: Timing| slower.seconds / usual.seconds;
    let scales = has_threads && input.size != Size::Small;
    let second = scales.then_some(one.seconds / two.seconds);
    let serial = [two.alone_share(), many.main_share()].map(|share| scales.then_some(share));
    let missed = [
        ("goal", peer.zip(goal).is_some_and(|(peer, goal)| ratio(peer) < goal)),
        ("second thread", second.is_some_and(|gain| gain < SECOND_THREAD)),
        ("memory", many.peak_mib > MAX_MIB),
        ("serial", input.size == Size::Large && serial.iter().flatten().any(|&it| it > MAX_SERIAL)),
    ];
    let shown =
        |number: Option<f64>, places| number.map(|it| format!("{it:.places$}")).unwrap_or_default();
    let [alone, main] =
        serial.map(|it| it.map(|share| format!("{:.1}%", 100.0 * share)).unwrap_or_default());
    Ok(vec![
        input.name.clone(),
        format!("`{}`", job.line.replace(" -o /dev/null", "")),
        shown(Some(1e3 * usual.seconds), 0),
        shown(loaded.map(ratio), 2),
        shown(second, 2),
        usual.peak_mib.to_string(),
        many.peak_mib.to_string(),
        alone,
        main,
        shown(peer.map(|peer| 1e3 * peer.seconds), 0),
        shown(peer.map(ratio), 1),
        shown(goal, 0),
        Vec::from_iter(missed.iter().filter(|(_, is_missed)| *is_missed).map(|it| it.0)).join("; "),
    ])
}
