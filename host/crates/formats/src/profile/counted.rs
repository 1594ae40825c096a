//! The formats that are made from [`Counts`], of one capture or of many inputs.

use std::io::Write;
use std::path::{Path, PathBuf};

use hwtrace_analysis::counts::{BuildCounts, Counts, HotContexts, stored};
use hwtrace_analysis::coverage::Coverage;
use hwtrace_analysis::source_profile::{Dialect, SourceProfile};
use hwtrace_capture::{Error, Result};
use hwtrace_engine::Tuning;

use super::compilers::{self, AutofdoBase};
use super::selection::{self, Capacity};
use super::{clang, gcc, lcov};
use crate::destination::Destination;
use crate::readers::Readers;

const LOWER_BOUND: &str = "some of what ran is not in the trace, so this coverage is a lower bound";
const NO_CONTEXTS: &str = "--context-sensitive needs a capture with an instruction trace; samples and counts files have no calling contexts";
const FLOW_SENSITIVE: &str =
    "the code has flow-sensitive discriminators; give clang -mllvm -profile-isfs with this profile";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountsFormat {
    /// For `create_llvm_prof --profiler=text`.
    Autofdo(AutofdoBase),
    /// For clang's `-fprofile-sample-use`, and rustc's.
    Clang {
        context_sensitive: bool,
    },
    /// For `-fauto-profile`, in the GCC of this major version, or else in the one that built the binary.
    Gcc {
        version: Option<u32>,
    },
    /// For `llvm-profgen --unsymbolized-profile`.
    Llvm {
        context_sensitive: bool,
    },
    /// For `perf2bolt --pa`.
    Bolt,
    Lcov,
    /// hwtrace's own, to merge and convert later.
    Stored,
}

impl CountsFormat {
    /// Whether it needs counts that were made with their calling contexts.
    pub fn is_context_sensitive(self) -> bool {
        matches!(
            self,
            Self::Clang { context_sensitive: true } | Self::Llvm { context_sensitive: true }
        )
    }

    fn extension_and_capacity(self) -> (&'static str, Capacity) {
        match self {
            Self::Autofdo(_) => ("autofdo", Capacity::OneBuild),
            Self::Clang { .. } => ("prof", Capacity::OneBuild),
            Self::Gcc { .. } => ("afdo", Capacity::OneBuild),
            Self::Llvm { .. } => ("llvm", Capacity::OneBuild),
            Self::Bolt => ("bolt", Capacity::OneBuild),
            Self::Lcov => ("info", Capacity::OneBuildOfEach),
            Self::Stored => ("counts", Capacity::AnyBuilds),
        }
    }
}

/// Writes the builds that `binary` picks, by name, path or build ID. Returns notes for the user, and
/// the files that it wrote.
///
/// `path` is a file, a folder for a file each, or `None` for stdout. It is never one of `inputs`.
pub fn write_counts(
    counts: &Counts,
    format: CountsFormat,
    binary: Option<&str>,
    path: Option<&Path>,
    inputs: &[PathBuf],
    tuning: &Tuning,
) -> Result<(Vec<String>, Vec<PathBuf>)> {
    let mut builds = selection::builds(counts, binary)?;
    let mut notes = Vec::new();
    let (mut coverages, mut profiles) = (Vec::new(), Vec::new());
    match format {
        CountsFormat::Lcov => {
            let make = |build: &BuildCounts| Coverage::of(build, tuning);
            coverages = keep_having("coverage", &mut builds, make, &mut notes)?;
            notes.extend(counts.has_gaps().then(|| LOWER_BOUND.to_owned()));
        }
        CountsFormat::Clang { .. }
        | CountsFormat::Gcc { .. }
        | CountsFormat::Llvm { context_sensitive: true } => {
            if format.is_context_sensitive() && counts.contexts.is_none() {
                return Err(Error::Input(NO_CONTEXTS.to_owned()));
            }
            let make = |build: &BuildCounts| source_profile(build, counts, format, tuning);
            profiles = keep_having("profile", &mut builds, make, &mut notes)?;
            let is_flow_sensitive =
                profiles.iter().any(|it| it.dialect == Dialect::LlvmFlowSensitive);
            notes.extend(is_flow_sensitive.then(|| FLOW_SENSITIVE.to_owned()));
        }
        CountsFormat::Autofdo(base) => {
            notes.extend(builds.iter().filter_map(|build| compilers::autofdo_misfit(build, base)));
        }
        _ => {}
    }
    notes.extend(builds.iter().filter_map(|build| guessed_period(build)));
    let (extension, capacity) = format.extension_and_capacity();
    let (mut coverages, mut profiles) = (coverages.iter(), profiles.into_iter());
    let mut written = Vec::new();
    // The files have the builds in their original order, so what was made of them lines up.
    for (path, builds) in selection::files(path, extension, builds, capacity, binary.is_some())? {
        let mut out = Destination::open(path.as_deref(), inputs, Readers::Everyone)?;
        let mut profile = || profiles.next().expect("each build that was kept has one");
        match format {
            CountsFormat::Autofdo(base) => compilers::autofdo(builds[0], base, &mut out),
            CountsFormat::Clang { context_sensitive: false } => clang::write(&profile(), &mut out),
            CountsFormat::Clang { .. } => clang::write_contexts(&profile(), &mut out),
            CountsFormat::Gcc { .. } => gcc::write(&profile(), &mut out),
            CountsFormat::Llvm { context_sensitive: false } => compilers::llvm(builds[0], &mut out),
            CountsFormat::Llvm { .. } => compilers::llvm_contexts(builds[0], &profile(), &mut out),
            CountsFormat::Bolt => compilers::bolt(builds[0], &mut out),
            CountsFormat::Stored => stored::write(&builds, counts.worst_loss, &mut out),
            CountsFormat::Lcov => {
                if counts.has_gaps() {
                    writeln!(out, "# {LOWER_BOUND}")?;
                }
                coverages
                    .by_ref()
                    .take(builds.len())
                    .try_for_each(|it| lcov::write(it, tuning, &mut out))
            }
        }?;
        out.commit()?;
        written.extend(path);
    }
    Ok((notes, written))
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

fn source_profile(
    build: &BuildCounts,
    counts: &Counts,
    format: CountsFormat,
    tuning: &Tuning,
) -> Result<SourceProfile, String> {
    let (none, hot) = (HotContexts::default(), counts.contexts.as_ref());
    let hot = hot.and_then(|all| all.get(&build.identity)).unwrap_or(&none);
    let profile = match format {
        CountsFormat::Gcc { version } => SourceProfile::for_gcc(build, version, tuning),
        _ if format.is_context_sensitive() => SourceProfile::with_contexts(build, hot, tuning),
        _ => SourceProfile::for_llvm(build, tuning),
    }?;
    match (format, profile.dialect) {
        (CountsFormat::Llvm { .. }, Dialect::LlvmProbes) => Err(
            "llvm-profgen cannot read contexts for its pseudo-probes from a file; use --format clang".into(),
        ),
        _ => Ok(profile),
    }
}

/// Returns what `make` gives for each build. A build for which it fails is dropped, with a note.
fn keep_having<T>(
    what: &str,
    builds: &mut Vec<&BuildCounts>,
    make: impl Fn(&BuildCounts) -> Result<T, String>,
    notes: &mut Vec<String>,
) -> Result<Vec<T>> {
    let mut made = Vec::new();
    builds.retain(|build| {
        let kept = make(build).map(|it| made.push(it));
        kept.map_err(|why| notes.push(format!("{} has no {what}: {why}", build.name()))).is_ok()
    });
    if builds.is_empty() { Err(Error::Input(notes.join("; "))) } else { Ok(made) }
}
