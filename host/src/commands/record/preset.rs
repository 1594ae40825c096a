//! The choice of a preset, and the events that its plugin makes of it.

use hwtrace_api::plugin_api::{
    BAD_OPTION, OPTION_SAVE_PCI_DEVICES, RECORD_KERNEL, RECORD_PROCESSES, RecordRequest, Recording,
    RecordingTarget, Str,
};
use hwtrace_api::text::{printable, unknown_name};
use hwtrace_api::{Error, PluginValue, Result};

use super::flags::RecordFlags;
use super::sysfs::{PmuGroup, no_pmu};

/// A plugin's part of a recording.
#[derive(Default)]
pub struct Events {
    /// For `perf record`.
    pub arguments: Vec<String>,
    /// The largest AUX buffer that is of any use, as perf spells sizes.
    pub largest_aux: Option<String>,
    pub needs_whole_cpus: bool,
    pub needs_kernel_access: bool,
    pub saves_pci_devices: bool,
    pub notes: Vec<String>,
    has_event: bool,
}

impl RecordingTarget<'_> for Events {
    fn event(&mut self, event: Str<'_>) {
        self.arguments.extend(["-e".to_owned(), event.to_string()]);
        self.has_event = true;
    }

    fn argument(&mut self, argument: Str<'_>) {
        match argument.text().strip_prefix("-m,") {
            Some(size) => self.largest_aux = Some(size.to_owned()),
            None => self.arguments.push(argument.to_string()),
        }
    }

    fn needs_whole_cpus(&mut self) {
        self.needs_whole_cpus = true;
    }

    fn needs_kernel_access(&mut self) {
        self.needs_kernel_access = true;
    }

    fn note(&mut self, note: Str<'_>) {
        self.notes.push(note.to_string());
    }
}

impl Events {
    pub fn build(groups: &[PmuGroup<'_>], settings: &RecordFlags) -> Result<Self> {
        match &settings.preset {
            Some(name) => Self::of(named(groups, name)?, settings),
            None => Self::of_default(groups, settings),
        }
    }

    /// Tries the first preset of each kind of PMU. One that follows a program is better than one
    /// that does not, and then the plugins' order decides.
    fn of_default(groups: &[PmuGroup<'_>], settings: &RecordFlags) -> Result<Self> {
        let present = groups.iter().filter(|group| group.is_present());
        let choices: Vec<_> = present.filter_map(|group| presets(group).next()).collect();
        let tried = choices.iter().map(|&choice| (choice, Self::of(choice, settings)));
        let best = tried.min_by_key(|((group, _), events)| {
            let knows = |name: &str| group.recorder.options().iter().any(|it| it.name == name);
            let unknown = settings.set.iter().filter(|(name, _)| !knows(name)).count();
            (unknown, events.as_ref().map_or((true, true), |it| (false, it.needs_whole_cpus)))
        });
        let ((_, preset), events) = best.ok_or_else(|| no_pmu(groups))?;
        let mut events = events?;
        let others = choices.iter().map(|(_, name)| name.text()).filter(|name| preset != &**name);
        let others = others.collect::<Vec<_>>().join(" or ");
        if !others.is_empty() {
            events.notes.insert(0, format!("recording {preset}; --preset can choose {others}"));
        }
        Ok(events)
    }

    fn of((group, preset): Candidate<'_>, settings: &RecordFlags) -> Result<Self> {
        let PmuGroup { plugin, recorder, .. } = group;
        let values = PluginValue::last_of_each(
            settings.set.iter().cloned().map(|(name, value)| PluginValue {
                plugin: plugin.name.clone(),
                name,
                value,
            }),
        );
        values
            .iter()
            .try_for_each(|it| it.check_among(recorder.options()))
            .map_err(Error::Usage)?;
        let options = PluginValue::settings_of(&values, &plugin.name);
        let pmus: Vec<_> = group.pmus().collect();
        let follows_processes =
            !settings.pid.is_empty() || (settings.trigger.is_some() && !settings.names_cpus());
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let request = RecordRequest {
            preset,
            pmus: pmus.as_slice().into(),
            options: options.as_slice().into(),
            flags: flag(settings.kernel, RECORD_KERNEL) | flag(follows_processes, RECORD_PROCESSES),
        };
        let saves_pci_devices =
            recorder.options().iter().any(|it| it.name == OPTION_SAVE_PCI_DEVICES)
                && request.option(OPTION_SAVE_PCI_DEVICES).is_none_or(|value| value != "false");
        let mut events = Self { saves_pci_devices, ..Self::default() };
        let refusal = |reason: String| match reason.strip_prefix(BAD_OPTION) {
            Some(fault) => Error::Usage(format!("cannot record {preset}: {fault}")),
            None => Error::Input(format!("cannot record {preset}: {reason}")),
        };
        recorder.build(&request, &mut Recording::new(&mut events)).map_err(refusal)?;
        if !events.has_event {
            // perf would quietly record its default event instead.
            return Err(plugin.error(format!("the preset {preset} gave no event")));
        }
        // Quotes keep text from a shell, but not from the terminal that shows it.
        match events.arguments.iter().find(|argument| printable(argument) != **argument) {
            Some(argument) => Err(refusal(format!("`{argument}` has a control character"))),
            None => Ok(events),
        }
    }
}

type Candidate<'f> = (&'f PmuGroup<'f>, Str<'static>);

fn presets<'f>(group: &'f PmuGroup<'f>) -> impl Iterator<Item = Candidate<'f>> {
    group.recorder.presets().iter().map(move |preset| (group, preset.name))
}

fn named<'f>(groups: &'f [PmuGroup<'f>], name: &str) -> Result<Candidate<'f>> {
    let all = || groups.iter().flat_map(presets);
    let offers = all().filter(|(_, preset)| *preset == name);
    match offers.min_by_key(|(group, _)| !group.is_present()) {
        Some(choice @ (group, _)) if group.is_present() => Ok(choice),
        Some((group, _)) => Err(no_pmu([group])),
        None => {
            let known: Vec<_> = all().map(|(_, preset)| preset.text()).collect();
            Err(Error::Usage(unknown_name("preset", name, known.iter().map(AsRef::as_ref))))
        }
    }
}
