//! `hwtrace batch`: the jobs of a config, over many captures.

mod isolation;
mod plan;
mod results;
mod runner;
mod stamp;

use std::io;
use std::path::PathBuf;

use clap::{ArgMatches, Args, Command};
use hwtrace_api::{Health, Outcome, Result, SummaryFormat, remove_stale_partial_files};

use super::help::{described, parsed};
use crate::flags::{Layer, job};
use crate::globals::Globals;
use plan::{PlannedJob, Shard};
use runner::Runner;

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

pub fn run(globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let settings: BatchFlags = parsed(matches)?;
    let globals = globals.with_config(&settings.batch_config)?;
    let host = globals.host()?;
    let flags = Layer::typed(&job::flags(), matches)?;
    let mut jobs = plan::jobs(&globals.config, &settings.batch_config, &flags, host.registry())?;
    jobs.retain(|planned| settings.shard.is_none_or(|shard| shard.takes(planned)));
    let batch = Runner::new(host.registry(), settings.force, globals.watchdog(&host));
    if settings.dry_run {
        return batch.show_plan(&jobs).map(|()| Outcome::default());
    }
    remove_stale_partial_files(jobs.iter().flat_map(PlannedJob::paths));
    let results = batch.run_all(&jobs, &host)?;
    // If nobody reads the summary, the exit status must still tell of a failure.
    let summary = results::summary(&jobs, &results);
    SummaryFormat::Text
        .write(&summary, &Health::default(), &host.tuning, &mut io::stdout().lock())
        .or_else(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(error),
        })?;
    results::outcome(&results)
}
