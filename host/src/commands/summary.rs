//! The text, JSON and CSV formats of any command whose result is a [`Summary`].

use std::io::{self, Write};

use crate::Result;
use crate::engine::{AnyAnalysis, Health};
use crate::job::{Destination, Formatter, Output, Start, Stated};
use crate::table::{Summary, write_csv, write_json, write_text};

/// The analyses of a command that sums up a capture.
pub trait Summarise<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>>;
    fn summarise(self: Box<Self>, health: &Health) -> Result<Summary>;
}

/// A command whose result is a [`Summary`]. `summary_formats!` gives it the three formats.
pub trait SummaryCommand {
    const NAME: &str;
    /// Whether a trace of which nothing decodes is an error.
    const NEEDS_DECODED_TRACE: bool = true;
    /// What its summary says of the decode.
    const STATES: Stated = Stated::Notes;

    fn start<'a>(start: Start<'a, '_>) -> Result<Box<dyn Summarise<'a> + 'a>>;
}

type Writer = fn(&Summary, &Health, &mut dyn Write) -> io::Result<()>;

pub const fn text<C: SummaryCommand>() -> Formatter {
    Formatter::new(C::NAME, "text", "Tables for a terminal", |start| {
        output::<C>(start, C::STATES, |summary, _, out| write_text(summary, out))
    })
    .with_extension("txt")
}

pub const fn json<C: SummaryCommand>() -> Formatter {
    Formatter::new(C::NAME, "json", "One object with totals, rows and problems", |start| {
        output::<C>(start, C::STATES, write_json)
    })
}

pub const fn csv<C: SummaryCommand>() -> Formatter {
    Formatter::new(C::NAME, "csv", "The main table", |start| {
        output::<C>(start, Stated::Nothing, |summary, _, out| write_csv(summary, out))
    })
}

macro_rules! summary_formats {
    ($command:ty) => {
        inventory::submit!($crate::commands::summary::text::<$command>());
        inventory::submit!($crate::commands::summary::json::<$command>());
        inventory::submit!($crate::commands::summary::csv::<$command>());
    };
}
pub(crate) use summary_formats;

fn output<'a, C: SummaryCommand>(
    start: Start<'a, '_>,
    states: Stated,
    write: Writer,
) -> Result<Box<dyn Output<'a> + 'a>> {
    let (work, out) = (C::start(start)?, start.destination()?);
    Ok(Box::new(SummaryOutput {
        work,
        write,
        out,
        states,
        needs_decoded_trace: C::NEEDS_DECODED_TRACE,
    }))
}

struct SummaryOutput<'a> {
    work: Box<dyn Summarise<'a> + 'a>,
    write: Writer,
    out: Destination,
    states: Stated,
    needs_decoded_trace: bool,
}

impl<'a> Output<'a> for SummaryOutput<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        self.work.analyses()
    }

    fn needs_decoded_trace(&self) -> bool {
        self.needs_decoded_trace
    }

    fn states(&self) -> Stated {
        self.states
    }

    fn finish(mut self: Box<Self>, health: &Health) -> Result<()> {
        (self.write)(&self.work.summarise(health)?, health, &mut self.out)?;
        self.out.commit()
    }
}
