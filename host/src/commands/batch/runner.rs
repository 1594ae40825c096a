//! Runs the jobs of a batch, and writes only the outputs that are out of date.

use std::io::{self, Write};
use std::time::SystemTime;

use hwtrace_api::text::printable;
use hwtrace_api::{Error, Host, Outcome, Registry, Result, remove_stale_partial_files};

use super::isolation::{JobNews, run_isolated};
use super::plan::PlannedJob;
use super::results::JobResult;
use super::stamp::{self, Stamp};
use crate::job::{Job, create_folders};
use crate::signals::abort;
use crate::watchdog::Watchdog;

pub struct Runner {
    /// What identifies the program and its plugins in a stamp.
    program: String,
    started: SystemTime,
    force: bool,
    watchdog: Watchdog,
}

impl Runner {
    pub fn new(registry: &Registry, force: bool, watchdog: Watchdog) -> Self {
        Self { program: stamp::program(registry), started: SystemTime::now(), force, watchdog }
    }

    /// The stamp of each output that need not be written again.
    fn fresh_stamps(&self, planned: &PlannedJob) -> Vec<Option<Stamp>> {
        let fresh = |(path, recipe): (_, &String)| {
            Stamp::read(path).filter(|stamp| !self.force && stamp.holds(&self.program, recipe))
        };
        planned.paths().zip(&planned.recipes).map(fresh).collect()
    }

    pub fn show_plan(&self, jobs: &[PlannedJob]) -> Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        for planned in jobs {
            writeln!(out, "{}", printable(&planned.input.path.to_string_lossy()))?;
            for ((named, path), stamp) in
                planned.job.outputs.iter().zip(planned.paths()).zip(self.fresh_stamps(planned))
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

    pub fn run_all(&self, jobs: &[PlannedJob], host: &Host) -> Result<Vec<JobResult>> {
        let mut any_lost = false;
        let lost = |reason| {
            any_lost = true;
            Error::Input(reason).into()
        };
        let results =
            run_isolated(jobs.len(), |some, tell| self.run_some(jobs, some, host, tell), lost);
        if any_lost {
            remove_stale_partial_files(jobs.iter().flat_map(PlannedJob::paths));
        }
        results.map_err(Error::io("cannot start a process for the jobs"))
    }

    /// Runs the jobs with these `numbers`, and `tell`s of each.
    fn run_some(
        &self,
        jobs: &[PlannedJob],
        numbers: &[usize],
        host: &Host,
        tell: &(dyn Fn(JobNews<JobResult>) + Sync),
    ) {
        let inputs = Vec::from_iter(numbers.iter().map(|&it| jobs[it].input.path.as_path()));
        let run = |place: usize, host: &Host| {
            let number = numbers[place];
            tell(JobNews::Started(number));
            let work = || self.run_one(&jobs[number], host);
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

    fn run_one(&self, planned: &PlannedJob, host: &Host) -> Result<JobResult> {
        let stamps = self.fresh_stamps(planned);
        let stale: Vec<_> = (0..stamps.len()).filter(|&place| stamps[place].is_none()).collect();
        if stale.is_empty() {
            return Ok(stamps
                .into_iter()
                .find_map(|stamp| stamp?.damage)
                .map_or(JobResult::UpToDate, JobResult::Damaged));
        }
        let outputs = stale.iter().map(|&place| planned.job.outputs[place].clone()).collect();
        let job = Job { outputs, settings: planned.job.settings.clone() };
        create_folders(&job.outputs)?;
        // Taken first, so that a capture which changes during the decode counts as changed.
        let input = stamp::states(&planned.input.path);
        let Outcome { notes, incomplete, consulted, profiles, regression } = job.run(host)?;
        // It gets no stamp, so that the next run fails too.
        if let Some(growth) = regression {
            return Err(Error::Input(growth));
        }
        let consulted = consulted.iter().flat_map(|path| stamp::states(path));
        let consulted = consulted.map(|state| state.if_settled_by(self.started));
        let sources = Vec::from_iter(input.into_iter().chain(consulted));
        for (place, path) in planned.paths().enumerate().filter(|(place, _)| stale.contains(place))
        {
            let damage = incomplete.then(|| notes.clone());
            Stamp::remove_stale_profiles(path)?;
            Stamp::write(
                path,
                &profiles,
                &self.program,
                (&planned.recipes[place], &planned.patterns[place]),
                &sources,
                damage,
            )?;
        }
        Ok(if incomplete { JobResult::Damaged(notes) } else { JobResult::Written(notes) })
    }
}
