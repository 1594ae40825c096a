//! What to decode, and how: the options that all of a job's outputs share.

use std::path::PathBuf;

use hwtrace_plugin_api::{OPTION_TRUST_TIMESTAMPS, OptionSpec, OptionType};

use crate::capture::{AuxTrace, DEFAULT_NAME};
use crate::code::CodePaths;
use crate::itrace::Itrace;
use crate::plugin::{Plugin, Registry};
use crate::query::Filters;
use crate::text::unknown_name;
use crate::{Error, Result};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Input")]
pub struct JobOptions {
    /// The capture: a perf.data, - for a pipe, or a folder [default: perf.data]
    #[arg(short, long, value_name = "PATH")]
    pub input: Option<PathBuf>,
    /// Read the bundled capture of an emulated program
    #[arg(long, conflicts_with = "input")]
    pub demo: bool,
    /// Read the input with a plugin's importer; `hwtrace plugins` lists them
    #[arg(long, value_name = "FORMAT")]
    pub input_format: Option<String>,
    /// Decode only the trace of this PMU; * stands for any text
    #[arg(long, value_name = "NAME")]
    pub pmu: Option<String>,
    /// Prefer this plugin where several claim a PMU
    #[arg(long, value_name = "NAME")]
    pub plugin: Option<String>,
    /// Set one of a plugin's own options
    #[arg(long, value_name = "PLUGIN.NAME=VALUE", value_parser = PluginValue::parse)]
    pub plugin_option: Vec<PluginValue>,
    /// Look for the traced binaries under this folder
    #[arg(long, value_name = "DIR")]
    pub symfs: Option<PathBuf>,
    /// perf's build-ID cache [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    pub buildid_dir: Option<PathBuf>,
    /// The traced kernel's image
    #[arg(short = 'k', long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
    /// The traced kernel's symbols
    #[arg(long, value_name = "FILE")]
    pub kallsyms: Option<PathBuf>,
    /// Synthesise perf's samples, such as b for branches or i1000i for every 1000th instruction
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, default_missing_value = "")]
    pub itrace: Option<Itrace>,
    /// Exit with 1 if more than this share of the trace did not decode, or if it has a gap of unknown size
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub max_loss: Option<f64>,
    #[command(flatten)]
    pub filters: Filters,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).trim().parse().ok();
    number.filter(|it| (0.0..=100.0).contains(it)).ok_or("expected a number from 0 to 100")
}

impl JobOptions {
    pub fn input(&self) -> PathBuf {
        let default = if self.demo { super::demo::NAME } else { DEFAULT_NAME };
        self.input.clone().unwrap_or_else(|| default.into())
    }

    pub fn code_paths(&self) -> CodePaths {
        let Self { symfs, buildid_dir, vmlinux, kallsyms, .. } = self.clone();
        CodePaths { symfs, buildid_dir, vmlinux, kallsyms, bundle: None }
    }

    pub(super) fn wants(&self, trace: &AuxTrace, registry: &Registry) -> bool {
        self.pmu.as_ref().is_none_or(|pattern| {
            glob::Pattern::new(pattern).is_ok_and(|pattern| registry.picks(&pattern, trace))
        })
    }

    /// The plugins' options, checked against what the plugins declare.
    pub(super) fn plugin_values(&self, registry: &Registry) -> Result<Vec<PluginValue>> {
        self.plugin_option
            .iter()
            .try_for_each(|value| value.check(registry))
            .map_err(Error::Usage)?;
        let trust = |plugin: &Plugin| PluginValue {
            plugin: plugin.name.clone(),
            name: OPTION_TRUST_TIMESTAMPS.to_owned(),
            value: true.to_string(),
        };
        let trusts = self.itrace.as_ref().is_some_and(|itrace| itrace.has('T'));
        let implied =
            registry.plugins().iter().map(trust).filter(|it| trusts && it.check(registry).is_ok());
        Ok(PluginValue::last_of_each(implied.chain(self.plugin_option.iter().cloned())))
    }
}

/// The user's value for one of a plugin's options.
#[derive(Clone, Debug)]
pub struct PluginValue {
    pub plugin: String,
    pub name: String,
    pub value: String,
}

impl PluginValue {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let parts =
            text.split_once('=').and_then(|(key, value)| Some((key.rsplit_once('.')?, value)));
        let ((plugin, name), value) = parts.ok_or("expected PLUGIN.NAME=VALUE")?;
        Ok(Self { plugin: plugin.to_owned(), name: name.to_owned(), value: value.to_owned() })
    }

    /// The last value of each option. A plugin gets no other, whichever match it would take.
    pub fn last_of_each(values: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut kept: Vec<Self> = Vec::new();
        for value in values {
            kept.retain(|earlier| earlier.plugin != value.plugin || earlier.name != value.name);
            kept.push(value);
        }
        kept
    }

    /// The plugin's declaration of the option.
    pub fn spec(&self, registry: &Registry) -> Result<&'static OptionSpec<'static>, String> {
        self.spec_among(registry.named(&self.plugin)?.decoder.options())
    }

    fn spec_among<'s>(&self, specs: &'s [OptionSpec<'s>]) -> Result<&'s OptionSpec<'s>, String> {
        specs.iter().find(|spec| spec.name == self.name.as_str()).ok_or_else(|| {
            let names: Vec<_> = specs.iter().map(|spec| spec.name.text()).collect();
            unknown_name(
                &format!("{} option", self.plugin),
                &self.name,
                names.iter().map(AsRef::as_ref),
            )
        })
    }

    pub(super) fn is_path(&self, registry: &Registry) -> bool {
        self.spec(registry).is_ok_and(|spec| spec.kind == OptionType::PATH)
    }

    fn check(&self, registry: &Registry) -> Result<(), String> {
        self.check_among(registry.named(&self.plugin)?.decoder.options())
    }

    /// Checks that it is one of `specs`, and has that one's type.
    pub fn check_among(&self, specs: &[OptionSpec<'_>]) -> Result<(), String> {
        let wanted = match self.spec_among(specs)?.kind {
            OptionType::BOOL if self.value.parse::<bool>().is_err() => "true or false",
            OptionType::INTEGER if self.value.parse::<i128>().is_err() => "a decimal integer",
            _ => return Ok(()),
        };
        Err(format!("{}.{} takes {wanted}, not `{}`", self.plugin, self.name, self.value))
    }
}
