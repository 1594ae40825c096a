//! The jobs of a config, one for each capture, checked before any runs.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use hwtrace_api::{Error, Registry, Result, file_of};
use rustc_hash::{FxHashMap, FxHashSet};

use super::stamp::Stamp;
use crate::config::{Config, FoundCapture};
use crate::flags::Layer;
use crate::flags::job::JobSettings;
use crate::job::Job;

pub struct PlannedJob {
    pub input: FoundCapture,
    /// Each of its outputs has a path.
    pub job: Job,
    /// For each output, all the settings that decide what it holds.
    pub recipes: Vec<String>,
    /// For each output, its path with the placeholders.
    pub patterns: Vec<PathBuf>,
}

impl PlannedJob {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.job.outputs.iter().filter_map(|named| named.output.path.as_deref())
    }
}

/// The jobs of the `config` that was read from `path`, under the user's job `flags`.
pub fn jobs(
    config: &Config,
    path: &Path,
    flags: &Layer<JobSettings>,
    registry: &Registry,
) -> Result<Vec<PlannedJob>> {
    let no_flags = Layer::default();
    let plugin_values = config.plugin_values(registry)?;
    // Recipes hold paths, which must not depend on the folder that the batch is run from.
    let anchored = config.moved_to(
        &identity(&path.with_file_name(".")).join(path.file_name().unwrap_or_default()),
    )?;
    let anchored_values = anchored.plugin_values(registry)?;
    let mut jobs = Vec::new();
    for (configured, anchored) in config.batch_jobs().iter().zip(anchored.batch_jobs()) {
        let (inputs, settings) =
            (configured.find_inputs()?, configured.settings(flags, &plugin_values));
        if inputs.is_empty() || configured.outputs.is_empty() {
            return Err(Error::Usage(
                "each job of a batch needs an `input` and an [[output]]".to_owned(),
            ));
        }
        let mut options = anchored.settings(flags, &anchored_values).options;
        // A line that only moves in the config changes no output.
        options.filters.condition_origin = None;
        options.per_pmu.iter_mut().for_each(|(_, own)| own.filters.condition_origin = None);
        let (mut outputs, mut recipes, mut patterns) = (Vec::new(), Vec::new(), Vec::new());
        for (output, anchored) in configured.outputs.iter().zip(&anchored.outputs) {
            let named = output.output(&no_flags, &inputs[0], registry)?;
            if named.output.path.is_none() {
                return Err(output.location.error("an output of a batch needs a `path`"));
            }
            let content = anchored.output(&no_flags, &inputs[0], registry)?.output.content;
            patterns.extend(anchored.pattern());
            recipes.push(format!("{content:?} {options:?}"));
            outputs.push(named);
        }
        jobs.extend(inputs.into_iter().map(|input| {
            let settings = JobSettings { inputs: vec![input.path.clone()], ..settings.clone() };
            let mut job = Job { settings, outputs: outputs.clone() };
            for (named, output) in job.outputs.iter_mut().zip(&configured.outputs) {
                named.output.path = output.path(&input);
            }
            let capture = identity(&input.path);
            let recipes = recipes.iter().map(|recipe| format!("{capture:?} {recipe}")).collect();
            PlannedJob { input, job, recipes, patterns: patterns.clone() }
        }));
    }
    drop_own_outputs(&mut jobs);
    check_paths(&jobs, path)?;
    Ok(jobs)
}

/// Drops the jobs for what a glob found only because an earlier run wrote it. Any other file may
/// be the user's own capture or another batch's result, so it stays an input, and nothing is written
/// over it.
fn drop_own_outputs(jobs: &mut Vec<PlannedJob>) {
    let patterns = FxHashSet::from_iter(jobs.iter().flat_map(|planned| planned.patterns.clone()));
    jobs.retain(|PlannedJob { input: FoundCapture { path, is_matched, .. }, .. }| {
        !(*is_matched && Stamp::pattern_of(path).is_some_and(|it| patterns.contains(&it)))
    });
}

/// Refuses two outputs with one path, and an output that is an input or the `config`.
fn check_paths(jobs: &[PlannedJob], config: &Path) -> Result<()> {
    let inputs: FxHashSet<_> = (jobs.iter())
        .flat_map(|planned| {
            [identity(&planned.input.path), identity(&file_of(&planned.input.path))]
        })
        .chain([identity(config)])
        .collect();
    let mut writers = FxHashMap::default();
    for (planned, path) in
        jobs.iter().flat_map(|planned| planned.paths().map(move |path| (planned, path)))
    {
        let (place, input, path) = (identity(path), planned.input.path.display(), path.display());
        if inputs.contains(&place) {
            return Err(Error::Usage(format!("{path} is both an input and an output")));
        }
        if let Some(other) = writers.insert(place, planned) {
            return Err(Error::Usage(match std::ptr::eq(other, planned) {
                true => format!("two outputs of {input} would both write {path}"),
                false => {
                    let advice = planned.input.placeholder_against(&other.input);
                    let advice = advice.map(|name| format!("; add {{{name}}} to the path"));
                    let (other, advice) = (other.input.path.display(), advice.unwrap_or_default());
                    format!("the jobs for {other} and {input} would both write {path}{advice}")
                }
            }));
        }
    }
    Ok(())
}

/// One spelling for each file, whether or not it exists yet.
fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| {
        let parent = || {
            identity(
                path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")),
            )
        };
        match path.components().next_back() {
            Some(Component::Normal(name)) => parent().join(name),
            Some(Component::ParentDir) => parent().parent().map(Path::to_owned).unwrap_or_default(),
            _ => path.to_owned(),
        }
    })
}

/// One part of the captures. A capture stays in its part when others come and go.
#[derive(Clone, Copy)]
pub struct Shard {
    part: u32,
    parts: u32,
}

impl Shard {
    pub fn takes(self, planned: &PlannedJob) -> bool {
        // A CRC's low bits follow patterns in the names; the multiplication mixes them all in.
        let hash = crc32fast::hash(planned.input.relative.as_os_str().as_bytes())
            .wrapping_mul(0x9e37_79b1);
        (u64::from(hash) * u64::from(self.parts)) >> 32 == u64::from(self.part - 1)
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(part, parts)| (part.parse(), parts.parse())) {
            Some((Ok(part), Ok(parts))) if (1..=parts).contains(&part) => Ok(Self { part, parts }),
            _ => Err("expected K/N with K from 1 to N, such as 3/16"),
        }
    }
}
