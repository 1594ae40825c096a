//! The formats that are made from [`Counts`](crate::counts::Counts), of one capture or of many inputs.

use std::io::{self, Write};

use clap::Args;

use super::choice::{self, Holds};
use super::compilers::{self, AutofdoBase};
use crate::cli::parsed;
use crate::counts::{BuildCounts, Counting, stored};
use crate::coverage::Coverage;
use crate::engine::{AnyAnalysis, Health, Input};
use crate::job::{
    Counted, Destination, Formatter, Output, OutputSpec, Readers, Start, WriteCounts,
};
use crate::{Error, Result};

inventory::submit!(
    counted("autofdo", "Ranges and branches for create_llvm_prof --profiler=text", |counted| {
        let base = parsed::<AutofdoSettings>(&counted.spec.settings)?.autofdo_base;
        one_by_one(counted, |build, out| compilers::autofdo(build, base, out))
    })
    .with_flags::<AutofdoSettings>()
);
inventory::submit!(counted(
    "llvm",
    "Ranges and branches for llvm-profgen --unsymbolized-profile",
    |counted| one_by_one(counted, compilers::llvm)
));
inventory::submit!(counted("bolt", "Branches and fall-throughs for perf2bolt --pa", |counted| {
    one_by_one(counted, compilers::bolt)
}));
inventory::submit!(
    counted("lcov", "Line, function and branch coverage for genhtml", lcov).with_extension("info")
);
inventory::submit!(counted("counts", "Compact counts, to merge and convert later", counts));

#[derive(Args)]
struct Settings {
    /// Only this binary, by name, path or build ID; in autofdo, llvm, bolt, lcov and counts
    #[arg(long, value_name = "NAME")]
    binary: Option<String>,
}

#[derive(Args)]
struct AutofdoSettings {
    #[command(flatten)]
    common: Settings,
    /// What the addresses in autofdo count from
    #[arg(long, value_name = "BASE", value_enum, default_value_t = AutofdoBase::File)]
    autofdo_base: AutofdoBase,
}

const fn counted(format: &'static str, about: &'static str, write: WriteCounts) -> Formatter {
    Formatter::new("profile", format, about, start).with_flags::<Settings>().merging(write)
}

/// The output for a job with one capture, which can share its decode with others.
struct OfCapture<'a> {
    input: &'a Input<'a>,
    spec: OutputSpec,
    counting: Counting<'a>,
}

fn start<'a>(Start { input, spec, .. }: Start<'a, '_>) -> Result<Box<dyn Output<'a> + 'a>> {
    Ok(Box::new(OfCapture { input, spec: spec.clone(), counting: Counting::new(input)? }))
}

impl<'a> Output<'a> for OfCapture<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        self.counting.analyses()
    }

    fn finish(self: Box<Self>, health: &Health) -> Result<()> {
        let Self { input, spec, counting } = *self;
        let write = spec.formatter.from_counts.expect("these formats are made from counts");
        // `--binary` may be a path, which picks the build that is there.
        input.consult(parsed::<Settings>(&spec.settings)?.binary.map(Into::into));
        let (counts, inputs) =
            (&counting.finish(health)?, std::slice::from_ref(&input.capture.path));
        write(Counted { counts, spec: &spec, inputs })?.into_iter().for_each(|it| input.note(it));
        Ok(())
    }
}

/// The builds that the user wants, and whether they were named.
fn wanted<'c>(counted: Counted<'c>) -> Result<(Vec<&'c BuildCounts>, bool)> {
    let wish = parsed::<Settings>(&counted.spec.settings)?.binary;
    Ok((choice::builds(counted.counts, wish.as_deref())?, wish.is_some()))
}

/// Returns lines for stderr.
fn write_files(
    counted: Counted<'_>,
    (builds, picked): (Vec<&BuildCounts>, bool),
    holds: Holds,
    write: impl Fn(&[&BuildCounts], &mut Destination) -> Result<()>,
) -> Result<Vec<String>> {
    let guess = |build: &&BuildCounts| {
        format!(
            "an input does not give the period of its samples of {}, so it is taken to be {}",
            build.name(),
            build.period
        )
    };
    let notes = builds.iter().filter(|build| build.has_guessed_period()).map(guess).collect();
    for (path, builds) in choice::files(counted, builds, holds, picked)? {
        let mut out = Destination::open(path.as_deref(), counted.inputs, Readers::Everyone)?;
        write(&builds, &mut out)?;
        out.commit()?;
    }
    Ok(notes)
}

fn one_by_one(
    counted: Counted<'_>,
    write: impl Fn(&BuildCounts, &mut dyn Write) -> io::Result<()>,
) -> Result<Vec<String>> {
    write_files(counted, wanted(counted)?, Holds::OneBuild, |builds, out| {
        Ok(write(builds[0], out)?)
    })
}

fn counts(counted: Counted<'_>) -> Result<Vec<String>> {
    write_files(counted, wanted(counted)?, Holds::AnyBuilds, |builds, out| {
        out.refuse_terminal("counts")?;
        Ok(stored::write(builds, counted.counts.has_gaps, out)?)
    })
}

fn lcov(counted: Counted<'_>) -> Result<Vec<String>> {
    const LOWER_BOUND: &str = "the trace has gaps, so this coverage is a lower bound";
    let ((builds, picked), mut notes) = (wanted(counted)?, Vec::new());
    let mut covered = Vec::new();
    for build in builds {
        match Coverage::of(build) {
            Ok(coverage) => covered.push((build, coverage)),
            Err(why) => notes.push(format!("{} has no coverage: {why}", build.name())),
        }
    }
    if covered.is_empty() {
        return Err(Error::Input(notes.join("; ")));
    }
    let builds = covered.iter().map(|(build, _)| *build).collect();
    write_files(counted, (builds, picked), Holds::OneBuildOfEach, |builds, out| {
        if counted.counts.has_gaps {
            writeln!(out, "# {LOWER_BOUND}")?;
        }
        let own =
            covered.iter().filter(|(it, _)| builds.iter().any(|own| own.identity == it.identity));
        own.into_iter().try_for_each(|(_, coverage)| Ok(coverage.write_lcov(out)?))
    })?;
    notes.extend(counted.counts.has_gaps.then(|| LOWER_BOUND.to_owned()));
    Ok(notes)
}
