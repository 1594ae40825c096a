//! `hwtrace batch`: the jobs of a config, over many captures.

mod plan;
mod stamp;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use clap::{ArgMatches, Args};

use crate::cli::{Action, Command, Globals, parsed};
use crate::code::Library;
use crate::config::{Flags, Layer};
use crate::engine::Tuning;
use crate::job::{Job, JobOptions, Outcome, create_folders, for_each_input, remove_partial_files};
use crate::plugin::Registry;
use crate::table::{Section, Summary, Value, write_text};
use crate::text::printable;
use crate::{Error, Result};
use plan::{Shard, Task};
use stamp::Stamp;

inventory::submit!(Command {
    name: "batch",
    rank: 80,
    about: "Run the jobs of a TOML config over many captures",
    examples: "hwtrace batch nightly.toml --dry-run\nhwtrace batch nightly.toml --shard 3/16",
    flags: |command| Settings::augment_args(command).args(job_flags()),
    action: Action::Run(run),
});

/// The flags of a job, bar those that name its input.
fn job_flags() -> Vec<clap::Arg> {
    let all = JobOptions::augment_args(clap::Command::new(""));
    let names_input = |arg: &&clap::Arg| matches!(arg.get_long(), Some("input" | "demo"));
    all.get_arguments().filter(|arg| !names_input(arg)).cloned().collect()
}

#[derive(Args)]
struct Settings {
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
enum Verdict {
    Written(Vec<String>),
    UpToDate,
    Damaged(Vec<String>),
    Failed(Error),
}

impl Verdict {
    const NAMES: [&str; 4] = ["written", "up to date", "damaged", "failed"];

    fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Written(_) => 0,
            Self::UpToDate => 1,
            Self::Damaged(_) => 2,
            Self::Failed(_) => 3,
        }]
    }

    fn remarks(&self) -> String {
        match self {
            Self::Written(notes) | Self::Damaged(notes) => {
                let notes: Vec<_> = notes.iter().map(|note| note.trim()).collect();
                notes.join("; ").replace(":; ", ": ")
            }
            Self::UpToDate => String::new(),
            Self::Failed(error) => error.to_string(),
        }
    }
}

struct Batch {
    registry: Registry,
    library: Arc<Library>,
    /// What identifies the program and its plugins in a stamp.
    program: String,
    started: SystemTime,
    force: bool,
}

fn run(globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let settings: Settings = parsed(matches)?;
    let globals = globals.with_config(&settings.batch_config)?;
    let registry = globals.registry()?;
    let flags = Layer::typed(&Flags::of::<JobOptions>(), matches);
    let mut tasks = plan::tasks(&globals, &settings.batch_config, &flags, &registry)?;
    tasks.retain(|task| settings.shard.is_none_or(|shard| shard.takes(task)));
    let batch = Batch {
        program: stamp::program(&registry),
        started: SystemTime::now(),
        registry,
        library: Arc::default(),
        force: settings.force,
    };
    if settings.dry_run {
        return batch.show_plan(&tasks).map(|()| Outcome::default());
    }
    remove_partial_files(tasks.iter().flat_map(Task::paths));
    let verdicts = batch.run_all(&tasks, globals.tuning())?;
    // The outputs are the result, so nobody reading the summary does not hide a failure.
    write_text(&summary(&tasks, &verdicts), &mut io::stdout().lock()).or_else(
        |error| match error.kind() {
            io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(error),
        },
    )?;
    let failures = verdicts.iter().filter(|verdict| matches!(verdict, Verdict::Failed(_))).count();
    if failures > 0 && failures == tasks.len() {
        let is_misused = verdicts.iter().all(|it| matches!(it, Verdict::Failed(Error::Usage(_))));
        let error = if is_misused { Error::Usage } else { Error::Input };
        return Err(error("every job failed".to_owned()));
    }
    let incomplete =
        verdicts.iter().any(|verdict| matches!(verdict, Verdict::Failed(_) | Verdict::Damaged(_)));
    let notes = Vec::from_iter(
        (failures > 0).then(|| format!("{failures} of {} jobs failed", tasks.len())),
    );
    Ok(Outcome { notes, incomplete, ..Outcome::default() })
}

impl Batch {
    /// The stamp of each output that need not be written again.
    fn fresh_stamps(&self, task: &Task) -> Vec<Option<Stamp>> {
        let fresh = |(path, recipe)| {
            Stamp::read(path).filter(|stamp| !self.force && stamp.holds(&self.program, recipe))
        };
        task.paths()
            .zip(&task.recipes)
            .map(|(path, recipe)| fresh((path, recipe.as_str())))
            .collect()
    }

    fn show_plan(&self, tasks: &[Task]) -> Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        for task in tasks {
            writeln!(out, "{}", printable(&task.input.path.to_string_lossy()))?;
            for ((spec, path), stamp) in
                task.job.outputs.iter().zip(task.paths()).zip(self.fresh_stamps(task))
            {
                let (formatter, state) =
                    (spec.formatter, if stamp.is_some() { "keep " } else { "write" });
                writeln!(
                    out,
                    "  {state} {} ({} {})",
                    printable(&path.to_string_lossy()),
                    formatter.command,
                    formatter.format
                )?;
            }
        }
        Ok(out.flush()?)
    }

    fn run_all(&self, tasks: &[Task], tuning: Tuning) -> Result<Vec<Verdict>> {
        let inputs: Vec<_> = tasks.iter().map(|task| task.input.path.as_path()).collect();
        for_each_input(&inputs, tuning, |place, tuning| {
            self.run_one(&tasks[place], tuning).unwrap_or_else(Verdict::Failed)
        })
    }

    fn run_one(&self, task: &Task, tuning: Tuning) -> Result<Verdict> {
        let stamps = self.fresh_stamps(task);
        let stale: Vec<_> = (0..stamps.len()).filter(|&place| stamps[place].is_none()).collect();
        if stale.is_empty() {
            return Ok(stamps
                .into_iter()
                .find_map(|stamp| stamp?.damage)
                .map_or(Verdict::UpToDate, Verdict::Damaged));
        }
        let outputs = stale.iter().map(|&place| task.job.outputs[place].clone()).collect();
        let job = Job { outputs, tuning, ..task.job.clone() };
        create_folders(&job.outputs)?;
        // Taken first, so that a capture which changes during the decode counts as changed.
        let input = stamp::states(&task.input.path);
        let Outcome { notes, incomplete, consulted } = job.run(&self.registry, &self.library)?;
        let consulted = consulted.iter().flat_map(|path| stamp::states(path));
        let consulted = consulted.map(|state| state.if_settled_by(self.started));
        let sources = Vec::from_iter(input.into_iter().chain(consulted));
        for (place, path) in task.paths().enumerate().filter(|(place, _)| stale.contains(place)) {
            let damage = incomplete.then(|| notes.clone());
            Stamp::write(path, &self.program, &task.recipes[place], &sources, damage)?;
        }
        Ok(if incomplete { Verdict::Damaged(notes) } else { Verdict::Written(notes) })
    }
}

/// The count of each verdict, and a row for each job that has something to say.
fn summary(tasks: &[Task], verdicts: &[Verdict]) -> Summary {
    let count =
        |name: &str| verdicts.iter().filter(|verdict| verdict.name() == name).count() as u64;
    let row = |(task, verdict): (&Task, &Verdict)| {
        let (path, remarks) = (task.input.path.to_string_lossy(), verdict.remarks());
        (!remarks.is_empty()).then(|| [verdict.name(), &path, &remarks].map(Value::from).into())
    };
    let rows: Vec<_> = tasks.iter().zip(verdicts).filter_map(row).collect();
    let section = Section {
        keys: ["result", "capture", "remarks"].map(String::from).into(),
        rows,
        ..Section::default()
    };
    Summary {
        totals: Verdict::NAMES.map(|name| (name.to_owned(), count(name).into())).into(),
        sections: Vec::from_iter((!section.rows.is_empty()).then_some(section)),
        notes: Vec::new(),
    }
}
