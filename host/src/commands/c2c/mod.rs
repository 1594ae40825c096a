//! `hwtrace c2c`: the cache lines that CPUs fight over.
//!
//! A first decode finds the lines that a load got from another CPU's cache. A second one, if there
//! are any, gathers every access to them. So memory follows the contention, not the trace's size.

mod access;
mod lines;
mod tables;
mod users;
mod verdict;

use clap::Args;

use self::access::Reader;
use self::lines::Search;
use self::users::Census;
use super::accesses::Accesses;
use super::summary::{Summarise, SummaryCommand, summary_formats};
use crate::Result;
use crate::cli::{Action, Command};
use crate::engine::{self, AnyAnalysis, Health, Input};
use crate::job::Start;
use crate::table::Summary;

inventory::submit!(Command {
    name: C2c::NAME,
    rank: 41,
    about: "Find the cache lines that CPUs fight over, and tell true sharing from false",
    examples: "hwtrace c2c -i perf.data --symfs ./sysroot\n\
               hwtrace c2c --line-size 128 --format json -o lines.json",
    flags: Settings::augment_args,
    action: Action::Decode { default_format: Some("text") },
});

summary_formats!(C2c<'_>);

#[derive(Clone, Debug, Args)]
struct Settings {
    /// The size of a cache line
    #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = line_size)]
    line_size: u64,
    /// Show at most this many lines in text
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// perf's word for what this command does anyway
    #[arg(hide = true, value_parser = ["report"])]
    action: Option<String>,
    /// Accepted as in perf; the report is always plain
    #[arg(long)]
    stdio: bool,
}

fn line_size(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|size: &u64| size.is_power_of_two()).ok_or("expected a power of two")
}

struct C2c<'a> {
    input: &'a Input<'a>,
    search: Search<'a>,
    limit: usize,
}

impl SummaryCommand for C2c<'_> {
    const NAME: &'static str = "c2c";

    fn start<'a>(start: Start<'a, '_>) -> Result<Box<dyn Summarise<'a> + 'a>> {
        let Settings { line_size, limit, .. } = start.settings()?;
        let reader = Reader::new(start.input, Accesses::find(start.input, Self::NAME)?, line_size)?;
        Ok(Box::new(C2c { input: start.input, search: Search::new(reader), limit }))
    }
}

impl<'a> Summarise<'a> for C2c<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        vec![&mut self.search]
    }

    fn summarise(self: Box<Self>, _: &Health) -> Result<Summary> {
        let (reader, counts) = (self.search.reader, self.search.counts);
        if counts.records == 0 {
            return Err(Accesses::none_found(self.input));
        }
        let mut census = Census::new(reader, self.search.into_lines());
        if counts.hits > 0 {
            engine::run(self.input, vec![&mut census])?;
        }
        let mut summary = tables::summary(&self.input.machine, counts, census, self.limit);
        summary.notes.extend_from_slice(&self.input.traces[reader.accesses.trace].schema.notes);
        Ok(summary)
    }
}
