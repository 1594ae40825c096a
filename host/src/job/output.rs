//! Formatters, and the outputs that they start.

use std::cell::Cell;
use std::path::PathBuf;

use clap::{Arg, ArgMatches, FromArgMatches};

use super::{Destination, JobOptions, Readers, WriteCounts};
use crate::config::Location;
use crate::engine::{Analysis, AnyAnalysis, Health, Input};
use crate::itrace::Itrace;
use crate::{Error, Result};

pub type StartFn = for<'a> fn(Start<'a, '_>) -> Result<Box<dyn Output<'a> + 'a>>;

/// One format of one command. Submit it to `inventory`, and flags and configs can both choose it.
pub struct Formatter {
    pub command: &'static str,
    pub format: &'static str,
    /// An output file with this extension, or with the format's name for one, chooses the format.
    pub extension: &'static str,
    pub about: &'static str,
    /// Adds the flags that only this format has.
    pub flags: fn(clap::Command) -> clap::Command,
    /// Whether it passes the trace on item by item as the decode runs, and does not sum it up.
    /// Its file then holds the capture's data, and is no more readable than the capture.
    pub streams: bool,
    /// Set if it is made from counts alone, and so can merge many inputs.
    pub from_counts: Option<WriteCounts>,
    start: StartFn,
}

inventory::collect!(Formatter);

impl Formatter {
    pub const fn new(
        command: &'static str,
        format: &'static str,
        about: &'static str,
        start: StartFn,
    ) -> Self {
        Self {
            command,
            format,
            extension: format,
            about,
            flags: |command| command,
            streams: false,
            from_counts: None,
            start,
        }
    }

    #[must_use]
    pub const fn with_flags<Flags: clap::Args>(self) -> Self {
        Self { flags: Flags::augment_args, ..self }
    }

    #[must_use]
    pub const fn with_extension(self, extension: &'static str) -> Self {
        Self { extension, ..self }
    }

    #[must_use]
    pub const fn streaming(self) -> Self {
        Self { streams: true, ..self }
    }

    #[must_use]
    pub const fn merging(self, write: WriteCounts) -> Self {
        Self { from_counts: Some(write), ..self }
    }

    pub fn answers_to(&self, name: &str) -> bool {
        [self.format, self.extension].contains(&name)
    }

    pub fn own_flags(&self) -> Vec<Arg> {
        (self.flags)(clap::Command::new("")).get_arguments().cloned().collect()
    }

    /// The formats of a command, by name.
    pub fn of(command: &str) -> Vec<&'static Self> {
        let mut formats: Vec<_> =
            inventory::iter::<Self>().filter(|format| format.command == command).collect();
        formats.sort_by_key(|formatter| formatter.format);
        formats
    }
}

/// An output that a job is asked for.
#[derive(Clone)]
pub struct OutputSpec {
    pub formatter: &'static Formatter,
    /// The command's own flags, from the command line or a config.
    pub settings: ArgMatches,
    /// `None` for stdout.
    pub path: Option<PathBuf>,
    /// The place in a config that all its settings come from.
    pub origin: Option<Location>,
}

impl OutputSpec {
    pub(super) fn streams_to_stdout(&self) -> bool {
        self.formatter.streams && self.path.is_none()
    }

    pub(super) fn start<'a>(
        &self,
        input: &'a Input<'a>,
        options: &JobOptions,
        samples: &Cell<bool>,
    ) -> Result<Box<dyn Output<'a> + 'a>> {
        (self.formatter.start)(Start { input, options, spec: self, samples }).map_err(|error| {
            // Names of columns and tables can be checked only against a trace.
            match (&self.origin, error) {
                (Some(origin), Error::Usage(fault)) => origin.error(fault),
                (_, error) => error,
            }
        })
    }
}

/// What a formatter gets to start an output.
#[derive(Clone, Copy)]
pub struct Start<'a, 's> {
    pub input: &'a Input<'a>,
    pub spec: &'s OutputSpec,
    pub options: &'s JobOptions,
    /// Whether any of the job's outputs has asked for `--itrace`.
    samples: &'s Cell<bool>,
}

impl<'s> Start<'_, 's> {
    pub fn itrace(&self) -> Option<&'s Itrace> {
        self.samples.set(true);
        self.options.itrace.as_ref()
    }

    /// The command's flags, or the format's.
    pub fn settings<Flags: FromArgMatches>(&self) -> Result<Flags> {
        crate::cli::parsed(&self.spec.settings)
    }

    /// As [`destination`](Self::destination), for a format that would garble a terminal.
    pub fn binary_destination(&self) -> Result<Destination> {
        let destination = self.destination()?;
        destination.refuse_terminal(self.spec.formatter.format)?;
        Ok(destination)
    }

    /// Opens the output's file, or stdout.
    pub fn destination(&self) -> Result<Destination> {
        let capture = self.input.capture;
        let is_guarded = self.spec.formatter.streams && !self.options.demo;
        let readers = if is_guarded { Readers::of_capture(capture) } else { Readers::Everyone };
        Destination::open(self.spec.path.as_deref(), &[&capture.path], readers)
    }
}

/// What an output says of the decode, so that stderr need not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stated {
    Nothing,
    /// The plugins' notes.
    Notes,
    NotesAndLosses,
}

/// An output in the making.
pub trait Output<'a> {
    /// The analyses to feed. Those of all outputs share a decode where their needs allow.
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>>;

    /// Whether a trace of which nothing decodes is an error, rather than something to describe.
    fn needs_decoded_trace(&self) -> bool {
        true
    }

    fn states(&self) -> Stated {
        Stated::Nothing
    }

    /// Writes what is left, and commits the destination.
    fn finish(self: Box<Self>, health: &Health) -> Result<()>;
}

/// An output that runs some analyses of one type, and then hands them to `finish`.
pub fn when_done<'a, A: Analysis<'a> + 'a>(
    analyses: Vec<A>,
    finish: impl FnOnce(Vec<A>, &Health) -> Result<()> + 'a,
) -> Box<dyn Output<'a> + 'a> {
    struct WhenDone<A, F>(Vec<A>, F);

    impl<'a, A: Analysis<'a>, F: FnOnce(Vec<A>, &Health) -> Result<()>> Output<'a> for WhenDone<A, F> {
        fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
            self.0.iter_mut().map(|analysis| analysis as _).collect()
        }

        fn finish(self: Box<Self>, health: &Health) -> Result<()> {
            (self.1)(self.0, health)
        }
    }

    Box::new(WhenDone(analyses, finish))
}
