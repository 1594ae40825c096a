//! What to decode, and how: the options that all questions about a capture share.

use hwtrace_analysis::itrace::Itrace;
use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{AuxTrace, CaptureFile, Error, PlacedElf, Result};
use hwtrace_engine::plugin::{Plugin, Registry};
use hwtrace_engine::select::Filters;
use hwtrace_plugin_api::{OPTION_TRUST_TIMESTAMPS, OptionSpec, OptionType, Setting, Str};
use hwtrace_program::code::CodePaths;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The importer that reads the input, for one that is not a perf.data.
    pub input_format: Option<String>,
    /// The programs that ran, for a capture that has no maps. A later one covers an earlier one.
    pub elf: Vec<PlacedElf>,
    /// Only the trace of this PMU is decoded. `*` stands for any text.
    pub pmu: Option<String>,
    /// The plugin to prefer where several claim a PMU.
    pub plugin: Option<String>,
    /// Of two values for one option, the last counts.
    pub plugin_options: Vec<PluginValue>,
    pub code: CodePaths,
    /// Whether inlined functions count as functions: in `symbol`, in stacks and in calls.
    pub inline: bool,
    /// The samples that reports, scripts and injected files are made from, as in perf.
    pub itrace: Option<Itrace>,
    /// A decode fails if more than this percentage did not decode, or a gap has an unknown size.
    pub max_loss: Option<f64>,
    pub filters: Filters,
    /// The options that take the place of these for a capture whose PMU matches. The first match
    /// counts.
    pub per_pmu: Vec<(glob::Pattern, Self)>,
}

impl Options {
    /// These options, or those of [`per_pmu`](Self::per_pmu) that `capture` calls for.
    pub(crate) fn for_capture(
        mut self,
        capture: &CaptureFile,
        registry: &Registry,
    ) -> Result<Self> {
        let wanted = capture.traces.iter().filter(|trace| self.wants(trace, registry));
        let mut choices: Vec<_> = wanted
            .map(|trace| self.per_pmu.iter().position(|(pmu, _)| registry.picks(pmu, trace)))
            .collect();
        choices.dedup();
        match choices[..] {
            [] | [None] => Ok(self),
            [Some(choice)] => Ok(self.per_pmu.swap_remove(choice).1),
            _ => Err(Error::Usage(format!(
                "the config gives the PMUs of {} different options; choose one with --pmu",
                capture.path.display()
            ))),
        }
    }

    /// A copy with `edit` made, whichever PMU it is for.
    pub(crate) fn edited(&self, edit: &dyn Fn(&mut Self)) -> Self {
        let per_pmu = self.per_pmu.iter().map(|(pmu, it)| (pmu.clone(), it.edited(edit))).collect();
        let mut options = Self { per_pmu, ..self.clone() };
        edit(&mut options);
        options
    }

    pub(crate) fn wants(&self, trace: &AuxTrace, registry: &Registry) -> bool {
        self.pmu.as_ref().is_none_or(|pattern| {
            glob::Pattern::new(pattern).is_ok_and(|pattern| registry.picks(&pattern, trace))
        })
    }

    /// `--itrace=T` alone asks for no samples: it tells the decoder to trust the timestamps.
    pub(crate) fn asks_for_samples(&self) -> bool {
        self.itrace.as_ref().is_some_and(|it| it.letters != "T")
    }

    /// The plugins' options, checked against what the plugins declare.
    pub(crate) fn plugin_values(&self, registry: &Registry) -> Result<Vec<PluginValue>> {
        self.plugin_options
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
        Ok(PluginValue::last_of_each(implied.chain(self.plugin_options.iter().cloned())))
    }
}

pub(crate) const IGNORES_ITRACE: &str = "--itrace is ignored, because this output counts the whole \
                                         trace; to make samples, use report, script or inject";

/// The user's value for one of a plugin's options.
#[derive(Clone, Debug)]
pub struct PluginValue {
    pub plugin: String,
    pub name: String,
    pub value: String,
}

impl std::str::FromStr for PluginValue {
    type Err = &'static str;

    /// Reads `PLUGIN.NAME=VALUE`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts =
            text.split_once('=').and_then(|(key, value)| Some((key.rsplit_once('.')?, value)));
        let ((plugin, name), value) = parts.ok_or("expected PLUGIN.NAME=VALUE")?;
        Ok(Self { plugin: plugin.to_owned(), name: name.to_owned(), value: value.to_owned() })
    }
}

impl PluginValue {
    /// The last value of each option. A plugin gets only these, so it cannot pick an earlier one.
    pub fn last_of_each(values: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut kept: Vec<Self> = Vec::new();
        for value in values {
            kept.retain(|earlier| earlier.plugin != value.plugin || earlier.name != value.name);
            kept.push(value);
        }
        kept
    }

    /// Those of `values` that are for `plugin`, as it gets them.
    pub fn settings_of<'v>(values: &'v [Self], plugin: &str) -> Vec<Setting<'v>> {
        let own = values.iter().filter(|value| value.plugin == plugin);
        own.map(|own| Setting { name: Str::new(&own.name), value: Str::new(&own.value) }).collect()
    }

    /// The plugin's declaration of the option.
    pub fn spec<'r>(&self, registry: &'r Registry) -> Result<&'r OptionSpec<'r>, String> {
        self.spec_among(&registry.named(&self.plugin)?.options)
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

    pub(crate) fn is_path(&self, registry: &Registry) -> bool {
        self.spec(registry).is_ok_and(|spec| spec.kind == OptionType::PATH)
    }

    fn check(&self, registry: &Registry) -> Result<(), String> {
        self.check_among(&registry.named(&self.plugin)?.options)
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
