//! Which plugin imports a capture, and which decodes each of its traces.

use std::path::Path;

use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{AuxTrace, CaptureFile, Error, Result};
use hwtrace_engine::plugin::{Plugin, Registry};

use crate::options::Options;

/// Opens a perf.data, or else whatever the importer of `format`, or any that knows it, reads.
pub fn open_capture(path: &Path, format: Option<&str>, registry: &Registry) -> Result<CaptureFile> {
    let mut importers =
        registry.plugins().iter().filter_map(|plugin| Some((plugin, plugin.importer?)));
    let chosen = match format {
        Some(format) => {
            let known: Vec<_> =
                importers.clone().map(|(_, importer)| importer.format().text()).collect();
            let unknown = unknown_name("input format", format, known.iter().map(AsRef::as_ref));
            let named = importers.find(|(_, importer)| importer.format() == format);
            Some(named.ok_or(Error::Usage(unknown))?)
        }
        None if CaptureFile::is_perf_data(path) => None,
        None => importers.find(|(_, importer)| importer.recognises(path)),
    };
    match chosen {
        Some((plugin, importer)) => CaptureFile::import(path, &plugin.name, importer),
        None => CaptureFile::open(path),
    }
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
