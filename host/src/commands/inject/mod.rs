//! `hwtrace inject`: a perf.data in which samples stand for the trace.

mod container;
mod events;
mod injector;
mod records;

use clap::Args;

use crate::Result;
use crate::cli::{Action, Command};
use crate::itrace::{Plan, Synthesis};
use crate::job::{Formatter, Output, Start};
use injector::Injector;

const NAME: &str = "inject";

inventory::submit!(Command {
    name: NAME,
    rank: 65,
    about: "Write a perf.data of synthesised samples, for tools that cannot decode a trace",
    examples: "hwtrace inject -i perf.data --itrace=i100000il --strip -o samples.data\n\
               hwtrace inject --itrace=L -o with-branches.data",
    flags: Settings::augment_args,
    action: Action::Decode { default_format: Some("perf") },
});

inventory::submit!(
    Formatter::new(NAME, "perf", "A perf.data", start).with_extension("data").streaming()
);

#[derive(Clone, Debug, Args)]
pub struct Settings {
    /// Keep only the samples that --itrace makes or adds to, and the records that they need
    #[arg(long)]
    strip: bool,
    /// Accepted as in perf; a capture may belong to anyone
    #[arg(short, long)]
    force: bool,
}

fn start<'a>(start: Start<'a, '_>) -> Result<Box<dyn Output<'a> + 'a>> {
    let settings: Settings = start.settings()?;
    let mut plan = Plan::new(start.input, start.itrace(), "ib", None)?;
    plan.wants_details = true;
    plan.keep_events_with_code("inject")?;
    let injector = Injector::new(&plan, settings.strip, start.binary_destination()?);
    Ok(Synthesis::new(&plan, injector)?.into_output(Injector::finish))
}
