//! `hwtrace batch`: the jobs of a config, over many captures.

mod isolation;
mod plan;
mod stamp;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use clap::{ArgMatches, Args, Command};
use hwtrace_api::text::printable;
use hwtrace_api::{
    Error, Health, Host, Outcome, Result, Section, Summary, SummaryFormat, Value,
    remove_stale_partial_files,
};
use serde::{Deserialize, Serialize};

use super::help::{described, parsed};
use crate::flags::{Layer, job};
use crate::globals::Globals;
use crate::job::{Job, create_folders};
use crate::signals::abort;
use crate::watchdog::Watchdog;
use isolation::{JobNews, run_isolated};
use plan::{PlannedJob, Shard};
use stamp::Stamp;

pub fn definition() -> Command {
    let job_flags = job::flags().into_iter().filter(|it| !["input", "demo"].contains(&it.name()));
    described(
        BatchFlags::augment_args(Command::new("batch")).args(job_flags.map(|flag| flag.arg)),
        "Run the jobs of a TOML config over many captures",
        "hwtrace batch nightly.toml --dry-run\nhwtrace batch nightly.toml --shard 3/16",
    )
}

#[derive(Args)]
struct BatchFlags {
    /// The config
    #[arg(value_name = "CONFIG")]
    batch_config: PathBuf,
    /// Show what would be written, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Take only part K of N of the captures, counted from 1
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,
    /// Write the outputs that are up to date, too
    #[arg(long)]
    force: bool,
}

/// How one capture's job went.
#[derive(Serialize, Deserialize)]
enum JobResult {
    Written(Vec<String>),
    UpToDate,
    Damaged(Vec<String>),
    Failed { reason: String, is_misuse: bool },
}

impl From<Error> for JobResult {
    fn from(error: Error) -> Self {
        Self::Failed { reason: error.to_string(), is_misuse: matches!(error, Error::Usage(_)) }
    }
}

impl JobResult {
    const NAMES: [&str; 4] = ["written", "up to date", "damaged", "failed"];

    fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Written(_) => 0,
            Self::UpToDate => 1,
            Self::Damaged(_) => 2,
            Self::Failed { .. } => 3,
        }]
    }

    fn remarks(&self) -> String {
        match self {
            Self::Written(notes) | Self::Damaged(notes) => {
                let notes: Vec<_> = notes.iter().map(|note| note.trim()).collect();
                notes.join("; ").replace(":; ", ": ")
            }
            Self::UpToDate => String::new(),
            Self::Failed { reason, .. } => reason.clone(),
        }
    }
}

struct Runner {
    /// What identifies the program and its plugins in a stamp.
    program: String,
    started: SystemTime,
    force: bool,
    watchdog: Watchdog,
}

pub fn run(globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let settings: BatchFlags = parsed(matches)?;
    let globals = globals.with_config(&settings.batch_config)?;
    let host = globals.host()?;
    let flags = Layer::typed(&job::flags(), matches)?;
    let mut tasks = plan::tasks(&globals.config, &settings.batch_config, &flags, host.registry())?;
    tasks.retain(|task| settings.shard.is_none_or(|shard| shard.takes(task)));
    let batch = Runner {
        program: stamp::program(host.registry()),
        started: SystemTime::now(),
        force: settings.force,
        watchdog: globals.watchdog(&host),
    };
    if settings.dry_run {
        return batch.show_plan(&tasks).map(|()| Outcome::default());
    }
    remove_stale_partial_files(tasks.iter().flat_map(PlannedJob::paths));
    let results = batch.run_all(&tasks, &host)?;
    // The outputs are the result, so nobody reading the summary does not hide a failure.
    let summary = summary(&tasks, &results);
    SummaryFormat::Text
        .write(&summary, &Health::default(), &host.tuning, &mut io::stdout().lock())
        .or_else(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(error),
        })?;
    let failures =
        results.iter().filter(|result| matches!(result, JobResult::Failed { .. })).count();
    if failures > 0 && failures == tasks.len() {
        let is_misused =
            results.iter().all(|it| matches!(it, JobResult::Failed { is_misuse: true, .. }));
        let error = if is_misused { Error::Usage } else { Error::Input };
        return Err(error("every job failed".to_owned()));
    }
    let incomplete = results
        .iter()
        .any(|result| matches!(result, JobResult::Failed { .. } | JobResult::Damaged(_)));
    let notes = Vec::from_iter(
        (failures > 0).then(|| format!("{failures} of {} jobs failed", tasks.len())),
    );
    Ok(Outcome { notes, incomplete, ..Outcome::default() })
}

impl Runner {
    /// The stamp of each output that need not be written again.
    fn fresh_stamps(&self, task: &PlannedJob) -> Vec<Option<Stamp>> {
        let fresh = |(path, recipe)| {
            Stamp::read(path).filter(|stamp| !self.force && stamp.holds(&self.program, recipe))
        };
        task.paths()
            .zip(&task.recipes)
            .map(|(path, recipe)| fresh((path, recipe.as_str())))
            .collect()
    }

    fn show_plan(&self, tasks: &[PlannedJob]) -> Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        for task in tasks {
            writeln!(out, "{}", printable(&task.input.path.to_string_lossy()))?;
            for ((named, path), stamp) in
                task.job.outputs.iter().zip(task.paths()).zip(self.fresh_stamps(task))
            {
                let state = if stamp.is_some() { "keep " } else { "write" };
                writeln!(
                    out,
                    "  {state} {} ({} {})",
                    printable(&path.to_string_lossy()),
                    named.command,
                    named.format
                )?;
            }
        }
        Ok(out.flush()?)
    }

    fn run_all(&self, tasks: &[PlannedJob], host: &Host) -> Result<Vec<JobResult>> {
        let mut any_lost = false;
        let lost = |reason| {
            any_lost = true;
            Error::Input(reason).into()
        };
        let results =
            run_isolated(tasks.len(), |some, tell| self.run_some(tasks, some, host, tell), lost);
        if any_lost {
            remove_stale_partial_files(tasks.iter().flat_map(PlannedJob::paths));
        }
        results.map_err(Error::io("cannot start a process for the jobs"))
    }

    /// Runs the tasks with these `numbers`, and `tell`s of each.
    fn run_some(
        &self,
        tasks: &[PlannedJob],
        numbers: &[usize],
        host: &Host,
        tell: &(dyn Fn(JobNews<JobResult>) + Sync),
    ) {
        let inputs = Vec::from_iter(numbers.iter().map(|&it| tasks[it].input.path.as_path()));
        let run = |place: usize, host: &Host| {
            let number = numbers[place];
            tell(JobNews::Started(number));
            let work = || self.run_one(&tasks[number], host);
            let result = self.watchdog.job(number, inputs[place], work);
            tell(JobNews::Finished(number, result.unwrap_or_else(JobResult::from)));
        };
        let end = |number, reason: &str| {
            tell(JobNews::Fatal(number, Error::Input(reason.to_owned()).into()));
            abort(&[reason])
        };
        if let Err(error) = self.watchdog.during(true, end, || host.for_each_input(&inputs, run)) {
            abort(&[&error.to_string()]);
        }
    }

    fn run_one(&self, task: &PlannedJob, host: &Host) -> Result<JobResult> {
        let stamps = self.fresh_stamps(task);
        let stale: Vec<_> = (0..stamps.len()).filter(|&place| stamps[place].is_none()).collect();
        if stale.is_empty() {
            return Ok(stamps
                .into_iter()
                .find_map(|stamp| stamp?.damage)
                .map_or(JobResult::UpToDate, JobResult::Damaged));
        }
        let outputs = stale.iter().map(|&place| task.job.outputs[place].clone()).collect();
        let job = Job { outputs, settings: task.job.settings.clone() };
        create_folders(&job.outputs)?;
        // Taken first, so that a capture which changes during the decode counts as changed.
        let input = stamp::states(&task.input.path);
        let Outcome { notes, incomplete, consulted, regression } = job.run(host)?;
        // It gets no stamp, so that the next run fails too.
        if let Some(growth) = regression {
            return Err(Error::Input(growth));
        }
        let consulted = consulted.iter().flat_map(|path| stamp::states(path));
        let consulted = consulted.map(|state| state.if_settled_by(self.started));
        let sources = Vec::from_iter(input.into_iter().chain(consulted));
        for (place, path) in task.paths().enumerate().filter(|(place, _)| stale.contains(place)) {
            let damage = incomplete.then(|| notes.clone());
            Stamp::write(path, &self.program, &task.recipes[place], &sources, damage)?;
        }
        Ok(if incomplete { JobResult::Damaged(notes) } else { JobResult::Written(notes) })
    }
}

/// The count of each result, and a row for each job that has something to say.
fn summary(tasks: &[PlannedJob], results: &[JobResult]) -> Summary {
    let count = |name: &str| results.iter().filter(|result| result.name() == name).count() as u64;
    let row = |(task, result): (&PlannedJob, &JobResult)| {
        let (path, remarks) = (task.input.path.to_string_lossy(), result.remarks());
        (!remarks.is_empty()).then(|| [result.name(), &path, &remarks].map(Value::from).into())
    };
    let rows: Vec<_> = tasks.iter().zip(results).filter_map(row).collect();
    let section = Section {
        keys: ["result", "capture", "remarks"].map(String::from).into(),
        rows,
        ..Section::default()
    };
    Summary {
        totals: JobResult::NAMES.map(|name| (name.to_owned(), count(name).into())).into(),
        sections: Vec::from_iter((!section.rows.is_empty()).then_some(section)),
        notes: Vec::new(),
    }
}
