//! `hwtrace archive`: a capture and its code in one tar file.

use std::path::PathBuf;

use clap::{ArgMatches, Command, arg, value_parser};
use hwtrace_api::{Outcome, Result, archive_names};

use super::decode::refuse_several;
use super::help::described;
use crate::flags::job;
use crate::globals::Globals;
use crate::job::Job;
use crate::terminal;

/// The flags of a job that say where a capture and its code are, and how it decodes.
const JOB_FLAGS: [&str; 7] =
    ["input", "plugin", "plugin-option", "symfs", "buildid-dir", "vmlinux", "kallsyms"];

pub fn definition() -> Command {
    let job_flags = job::flags().into_iter().filter(|flag| JOB_FLAGS.contains(&flag.name()));
    let command = Command::new("archive")
        .arg(
            arg!(-o --output <PATH> "A .tar file, or - for stdout [default: the input's name and .hwtrace.tar]")
                .value_parser(value_parser!(PathBuf)),
        )
        .arg(arg!(--"all-code" "Decode nothing, and take every file that is mapped as code, whether or not it ran"))
        .args(job_flags.map(|flag| flag.arg));
    described(
        command,
        "Bundle a capture with the code that it needs, to decode on another machine",
        "hwtrace archive -i perf.data -o run.tar\n\
         hwtrace archive --symfs ./sysroot -o - | zstd > run.tar.zst",
    )
}

pub fn run(globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let host = globals.host()?;
    let mut job = Job { settings: globals.job_settings(matches, &host)?, outputs: Vec::new() };
    refuse_several(&job.settings.inputs)?;
    // The archive holds the whole capture, whichever PMUs a config has options for.
    job.settings.options.per_pmu.clear();
    let output = matches.get_one("output").map(PathBuf::as_path);
    let (path, _) = archive_names(&job.input(), output)?;
    terminal::refuse_as_output(Some(&path), "tar")?;
    globals.watchdog(&host).only_job(&job.input(), || {
        let capture = job.open(&host)?;
        if matches.get_flag("all-code") {
            capture.archive_all_code(&path)
        } else {
            capture.archive(&path)
        }
    })
}
