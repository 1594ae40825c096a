//! The formats that are made from [`Counts`], of one capture or of many inputs.

use std::io::Write;
use std::path::{Path, PathBuf};

use hwtrace_analysis::counts::{BuildCounts, Counts, stored};
use hwtrace_analysis::coverage::Coverage;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::Tuning;

use super::compilers::{self, AutofdoBase};
use super::lcov;
use super::selection::{self, Capacity};
use crate::destination::Destination;
use crate::readers::Readers;

const LOWER_BOUND: &str = "the trace has gaps, so this coverage is a lower bound";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountsFormat {
    /// For `create_llvm_prof --profiler=text`.
    Autofdo(AutofdoBase),
    /// For `llvm-profgen --unsymbolized-profile`.
    Llvm,
    /// For `perf2bolt --pa`.
    Bolt,
    Lcov,
    /// hwtrace's own, to merge and convert later.
    Stored,
}

impl CountsFormat {
    fn extension_and_capacity(self) -> (&'static str, Capacity) {
        match self {
            Self::Autofdo(_) => ("autofdo", Capacity::OneBuild),
            Self::Llvm => ("llvm", Capacity::OneBuild),
            Self::Bolt => ("bolt", Capacity::OneBuild),
            Self::Lcov => ("info", Capacity::OneBuildOfEach),
            Self::Stored => ("counts", Capacity::AnyBuilds),
        }
    }
}

/// Writes the builds that `binary` picks, by name, path or build ID, and returns notes for the user.
///
/// `path` is a file, a folder for a file each, or `None` for stdout. It is never one of `inputs`.
pub fn write_counts(
    counts: &Counts,
    format: CountsFormat,
    binary: Option<&str>,
    path: Option<&Path>,
    inputs: &[PathBuf],
    tuning: &Tuning,
) -> Result<Vec<String>> {
    let mut builds = selection::builds(counts, binary)?;
    let (coverages, notes) = match format {
        CountsFormat::Lcov => keep_covered(&mut builds, counts.has_gaps, tuning)?,
        _ => (Vec::new(), builds.iter().filter_map(|build| guessed_period(build)).collect()),
    };
    let (extension, capacity) = format.extension_and_capacity();
    let mut coverages = coverages.iter();
    // The files have the builds in their original order, so the coverages line up with them.
    for (path, builds) in selection::files(path, extension, builds, capacity, binary.is_some())? {
        let mut out = Destination::open(path.as_deref(), inputs, Readers::Everyone)?;
        match format {
            CountsFormat::Autofdo(base) => compilers::autofdo(builds[0], base, &mut out),
            CountsFormat::Llvm => compilers::llvm(builds[0], &mut out),
            CountsFormat::Bolt => compilers::bolt(builds[0], &mut out),
            CountsFormat::Stored => stored::write(&builds, counts.has_gaps, &mut out),
            CountsFormat::Lcov => {
                if counts.has_gaps {
                    writeln!(out, "# {LOWER_BOUND}")?;
                }
                coverages
                    .by_ref()
                    .take(builds.len())
                    .try_for_each(|it| lcov::write(it, tuning, &mut out))
            }
        }?;
        out.commit()?;
    }
    Ok(notes)
}

fn guessed_period(build: &BuildCounts) -> Option<String> {
    build.has_guessed_period().then(|| {
        format!(
            "an input does not give the period of its samples of {}, so it is taken to be {}",
            build.name(),
            build.period
        )
    })
}

/// Drops the builds that have no coverage. Returns that of each other build, and notes for the user.
fn keep_covered(
    builds: &mut Vec<&BuildCounts>,
    has_gaps: bool,
    tuning: &Tuning,
) -> Result<(Vec<Coverage>, Vec<String>)> {
    let (mut coverages, mut notes) = (Vec::new(), Vec::new());
    builds.retain(|build| {
        let coverage = Coverage::of(build, tuning).map(|coverage| coverages.push(coverage));
        coverage
            .map_err(|why| notes.push(format!("{} has no coverage: {why}", build.name())))
            .is_ok()
    });
    if builds.is_empty() {
        return Err(Error::Input(notes.join("; ")));
    }
    notes.extend(has_gaps.then(|| LOWER_BOUND.to_owned()));
    Ok((coverages, notes))
}
