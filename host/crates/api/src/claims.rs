//! Which plugin imports a capture, and which decodes each of its traces.

use std::path::Path;

use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{AuxTrace, CaptureFile, Error, PlacedElf, Result};
use hwtrace_engine::plugin::{Plugin, PluginTask, Registry};
use hwtrace_plugin_api::{ElfFile, ImportRequest};

use crate::options::{Options, PluginValue};

/// Opens a perf.data, or else whatever the importer of `--input-format`, or any that knows it, reads.
pub fn open_capture(path: &Path, options: &Options, registry: &Registry) -> Result<CaptureFile> {
    let format = options.input_format.as_deref();
    if format.is_none() && hwtrace_capture::is_perf_data(path) {
        let capture = CaptureFile::open(path)?;
        if !options.elf.is_empty() {
            return Err(Error::Usage(format!(
                "--elf is for a capture with no maps, and {} is a perf.data; give its files with --symfs",
                path.display()
            )));
        }
        return Ok(capture);
    }
    for PlacedElf { path, .. } in &options.elf {
        let hint =
            if path.to_string_lossy().contains('@') { " (an address starts with 0x)" } else { "" };
        path.metadata()
            .map_err(Error::io(format!("cannot read --elf {}{hint}", path.display())))?;
    }
    let elf_files = Vec::from_iter(options.elf.iter().map(|it| ElfFile::new(&it.path, it.address)));
    let values = options.plugin_values(registry)?;
    let plugins = registry.plugins().iter();
    let mut importers = Vec::from_iter(
        plugins.flat_map(|plugin| plugin.importers.iter().map(move |&it| (plugin, it))),
    );
    // An importer of raw bytes would take a compressed file for trace.
    let is_packed = format.is_none() && hwtrace_capture::is_packed(path);
    importers.retain(|(_, importer)| !(is_packed && importer.is_last_resort()));
    importers.sort_by_key(|(_, importer)| importer.is_last_resort());
    for &(plugin, importer) in &importers {
        let settings = PluginValue::settings_of(&values, &plugin.name);
        let request = ImportRequest::new(path, &elf_files, &settings);
        let task = PluginTask::new(&plugin.name, path);
        let recognises = || task.call(|| importer.recognises(&request));
        if format.map_or_else(recognises, |it| importer.format() == it) {
            return task.call(|| CaptureFile::import(&request, &plugin.name, importer));
        }
    }
    let Some(format) = format else { return CaptureFile::open(path) };
    let known = Vec::from_iter(importers.iter().map(|(_, importer)| importer.format().text()));
    Err(Error::Usage(unknown_name("input format", format, known.iter().map(AsRef::as_ref))))
}

impl Options {
    /// The traces to decode, each with its plugin.
    pub(crate) fn claim<'c>(
        &self,
        capture: &'c CaptureFile,
        registry: &'c Registry,
        notes: &mut Vec<String>,
    ) -> Result<Vec<(&'c AuxTrace, &'c Plugin)>> {
        let path = capture.path.display();
        self.plugin
            .iter()
            .try_for_each(|name| registry.named(name).map(drop))
            .map_err(Error::Usage)?;
        let (mut claimed, mut unclaimed) = (Vec::new(), Vec::new());
        for trace in capture.traces.iter().filter(|trace| self.wants(trace, registry)) {
            let pmu = match (trace.pmu.as_str(), trace.info_type) {
                ("", Some(number)) => format!("AUX trace of type {number}"),
                ("", None) => "AUX trace".to_owned(),
                (name, _) => format!("{name} trace"),
            };
            let mut claimants = registry.claimants(trace);
            // The user's choice settles a dispute, and leaves the other PMUs to their plugins.
            if let Some(chosen) =
                claimants.iter().find(|plugin| Some(&plugin.name) == self.plugin.as_ref())
            {
                claimants = vec![chosen];
            }
            let Some((chosen, others)) = claimants.split_first() else {
                unclaimed.push(format!(
                    "no plugin decodes the {pmu} in {path}; load one with --plugin-dir"
                ));
                continue;
            };
            notes.extend(others.iter().map(|other| {
                format!(
                    "{} decodes the {pmu}, which {} also claims; choose with --plugin",
                    chosen.name, other.name
                )
            }));
            claimed.push((trace, *chosen));
        }
        if !claimed.is_empty() {
            notes.append(&mut unclaimed);
            return Ok(claimed);
        }
        Err(Error::Input(unclaimed.pop().unwrap_or_else(|| match &self.pmu {
            Some(pmu) if !capture.traces.is_empty() => {
                let names = capture.traces.iter().map(|trace| match registry.claimants(trace)[..] {
                    [plugin, ..] if trace.pmu.is_empty() => plugin.name.as_str(),
                    _ => trace.pmu.as_str(),
                });
                unknown_name("PMU", pmu, names)
            }
            _ => format!("{path} holds no AUX trace; record one with `hwtrace record`, or read its samples with perf"),
        })))
    }
}
