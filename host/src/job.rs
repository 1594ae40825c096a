//! What flags and configs both resolve to: some inputs, decoded for any number of outputs.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use hwtrace_api::{
    Capture, Content, DEFAULT_NAME, Error, Host, Outcome, Output, Result, is_counts_file,
};

use crate::demo;
use crate::flags::job::JobSettings;
use crate::outputs::NamedOutput;
use crate::terminal::{self, Terminal};

#[derive(Clone)]
pub struct Job {
    pub settings: JobSettings,
    pub outputs: Vec<NamedOutput>,
}

impl Job {
    /// What messages and output paths call its first input.
    pub fn input(&self) -> PathBuf {
        let default = if self.settings.demo { demo::NAME } else { DEFAULT_NAME };
        self.settings.inputs.first().cloned().unwrap_or_else(|| default.into())
    }

    pub fn run(&self, host: &Host) -> Result<Outcome> {
        for NamedOutput { format, output, .. } in &self.outputs {
            if output.content.is_binary() {
                terminal::refuse_as_output(output.path.as_deref(), format)?;
            }
        }
        let JobSettings { inputs, demo, options } = &self.settings;
        if inputs.len() > 1 {
            return self.merge(host, inputs);
        }
        if !demo && is_counts_file(&self.input()) {
            return self.merge(host, &[self.input()]);
        }
        let outputs = Vec::from_iter(self.outputs.iter().map(|named| named.output.clone()));
        let mut host = host.clone();
        // A progress bar would be drawn among the lines.
        let streams_to_stdout = |output: &Output| output.path.is_none() && output.content.streams();
        if outputs.iter().any(streams_to_stdout) && std::io::stdout().is_terminal() {
            host.monitor = Arc::new(Terminal::new(false));
        }
        if !demo {
            return Ok(self.open(&host)?.write(&outputs)?.outcome);
        }
        let (files, mut options) = (demo::unpack()?, options.clone());
        files.give_code_to(&mut options);
        let mut capture = host.open(files.capture(), options)?;
        capture.set_name(demo::NAME);
        Ok(capture.write(&outputs)?.outcome)
    }

    pub fn open(&self, host: &Host) -> Result<Capture> {
        terminal::refuse_as_input(&self.input())?;
        host.open(self.input(), self.settings.options.clone())
    }

    fn merge(&self, host: &Host, inputs: &[PathBuf]) -> Result<Outcome> {
        if let Some(named) = self.outputs.iter().find(|named| !named.output.content.merges()) {
            return Err(cannot_merge(named, inputs));
        }
        inputs.iter().try_for_each(|input| terminal::refuse_as_input(input))?;
        let has_contexts = |it: &NamedOutput| match it.output.content {
            Content::Counts { format, .. } => format.is_context_sensitive(),
            _ => false,
        };
        let merge = if self.outputs.iter().any(has_contexts) {
            Host::merge_with_contexts
        } else {
            Host::merge
        };
        let mut merged = merge(host, inputs, &self.settings.options)?;
        for Output { content, path, .. } in self.outputs.iter().map(|named| &named.output) {
            match content {
                Content::Counts { format, binary } => {
                    merged.write(*format, binary.as_deref(), path.as_deref())?
                }
                Content::Diff(own, format) => merged.write_diff(own, *format, path.as_deref())?,
                _ => {}
            }
        }
        Ok(merged.into_outcome())
    }
}

fn cannot_merge(NamedOutput { command, format, .. }: &NamedOutput, inputs: &[PathBuf]) -> Error {
    Error::Usage(match inputs {
        [only] => {
            let path = only.display();
            format!("{path} holds only counts, and {command} as {format} needs the capture")
        }
        _ => format!(
            "{command} as {format} reads one capture, not {}; choose one with -i, or use `hwtrace batch`",
            inputs.len()
        ),
    })
}

/// Makes the folders that a config's outputs go into.
pub fn create_folders(outputs: &[NamedOutput]) -> Result<()> {
    let mut folders = outputs.iter().filter_map(|named| named.output.path.as_ref()?.parent());
    folders.try_for_each(|folder| {
        std::fs::create_dir_all(folder)
            .map_err(Error::io(format_args!("cannot create {}", folder.display())))
    })
}
