//! Bundles a capture with its code, to decode on another machine.

use std::path::Path;
use std::sync::Arc;

use hwtrace_analysis::needed_code::needed_code;
use hwtrace_capture::{MapKind, Result};
use hwtrace_engine::select::Filters;
use hwtrace_formats::archive;
use hwtrace_program::machine::Machine;

use crate::answer::Outcome;
use crate::capture::Capture;
use crate::decode::{Decode, Traits};
use crate::options::Options;

impl Capture {
    /// Writes a tar file of the capture and the code that decoding it needs, whatever the filters.
    /// `path` is `NAME.tar`, or `-` for stdout.
    pub fn archive(&self, path: &Path) -> Result<Outcome> {
        let options =
            Options { filters: Filters::default(), pmu: None, ..self.opened.options.clone() };
        let traits = Traits { accepts_nothing: true, ..Traits::default() };
        let answer = Decode { options: &options, ..self.decode() }.answer(traits, |attempt| {
            let input = attempt.input;
            let query = needed_code(input).then(|mappings, _| {
                let has_pci_ids = input.traces.iter().any(|trace| trace.schema.has_pci_ids());
                let lines = archive::write(&self.opened.raw, &mappings, has_pci_ids, path)?;
                lines.into_iter().for_each(|line| input.remarks.note(line));
                Ok(())
            });
            attempt.run(query)
        })?;
        Ok(answer.outcome)
    }

    /// As [`archive`](Self::archive), with every file that is mapped as code, and no decode.
    pub fn archive_all_code(&self, path: &Path) -> Result<Outcome> {
        let machine = Machine::new(
            &self.opened.raw.sideband,
            &self.opened.code,
            Arc::clone(&self.host.binaries),
        );
        let mappings = Vec::from_iter(machine.mappings().filter(|it| it.kind == MapKind::Code));
        let damage = self.opened.raw.damage.clone();
        let (incomplete, has_pci_ids) =
            (!damage.is_empty(), !self.opened.raw.pci_devices.is_empty());
        let notes =
            [damage, archive::write(&self.opened.raw, &mappings, has_pci_ids, path)?].concat();
        Ok(Outcome { notes, incomplete, ..Outcome::default() })
    }
}
