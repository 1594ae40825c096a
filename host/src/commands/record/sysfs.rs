//! This machine's trace PMUs, and the plugin that records each.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hwtrace_api::plugin_api::{Pmu, RecorderTable};
use hwtrace_api::{Error, PciDevices, Plugin, Registry, Result, procfs, sysfs};

/// A plugin that can record, and its PMUs on this machine.
pub struct PmuGroup<'r> {
    pub plugin: &'r Plugin,
    pub recorder: &'static RecorderTable,
    /// Names and folders, sorted. There may be none.
    found: Vec<(String, PathBuf)>,
}

impl PmuGroup<'_> {
    pub fn is_present(&self) -> bool {
        !self.found.is_empty()
    }

    pub fn pmus(&self) -> impl Iterator<Item = Pmu<'_>> {
        self.found.iter().map(|(name, folder)| Pmu {
            name: name.as_str().into(),
            folder: folder.as_os_str().as_bytes().into(),
        })
    }
}

fn devices() -> PathBuf {
    sysfs().join("bus/event_source/devices")
}

/// Every plugin that can record. A PMU goes to the best of those that claim it.
pub fn groups<'r>(registry: &'r Registry, wanted: Option<&glob::Pattern>) -> Vec<PmuGroup<'r>> {
    let entries = devices().read_dir().into_iter().flatten().flatten();
    let mut pmus: Vec<_> = entries
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
        .filter(|(name, _)| wanted.is_none_or(|wanted| wanted.matches(name)))
        .collect();
    pmus.sort();
    let group = |plugin: &'r Plugin| {
        let is_its_own = |(name, _): &&(String, PathBuf)| {
            let claimants = registry.ranked(|plugin| plugin.recorder.and(plugin.claim(name)));
            claimants.first().is_some_and(|best| best.name == plugin.name)
        };
        let found = pmus.iter().filter(is_its_own).cloned().collect();
        Some(PmuGroup { plugin, recorder: plugin.recorder?, found })
    };
    registry.plugins().iter().filter_map(group).collect()
}

/// Lists this machine's PCI devices beside `capture`, where a decode looks for them. perf keeps the
/// last capture as `.old`, so its list is kept beside that.
pub fn save_pci_devices(capture: &Path) -> Result<()> {
    let [last, old] = [capture, &capture.with_added_extension("old")].map(PciDevices::path_beside);
    if last.exists() {
        std::fs::rename(last, &old).map_err(Error::writing(&old))?;
    }
    PciDevices::of_machine(&sysfs(), &procfs()).save_beside(capture)
}

/// Says that none of these groups has a PMU here.
pub fn no_pmu<'f>(groups: impl IntoIterator<Item = &'f PmuGroup<'f>>) -> Error {
    let patterns: Vec<_> = groups.into_iter().flat_map(|it| it.plugin.patterns()).collect();
    Error::Input(if patterns.is_empty() {
        "none of the plugins in use can record; load one with --plugin-dir".to_owned()
    } else {
        format!(
            "found no trace PMU ({}) in {}; check any --pmu, that the hardware has one, that its \
             driver is loaded, and that no firmware or hypervisor hides it",
            patterns.join(", "),
            devices().display()
        )
    })
}
