//! `hwtrace annotate`: a function's instructions and source, with what the trace says of each.

mod functions;
mod listing;
mod table;
mod tally;
mod text;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use crate::cli::{Action, Command};
use crate::code::SourcePaths;
use crate::engine::{AnyAnalysis, Health, Input};
use crate::job::{Destination, Formatter, Output, Start};
use crate::table::{write_csv, write_json};
use crate::{Error, Result};
use listing::{Listing, Sources};
use tally::Tally;

const NAME: &str = "annotate";

inventory::submit!(Command {
    name: NAME,
    rank: 70,
    about: "Show a function's instructions and source, with counts, latency or misses for each",
    examples: "hwtrace annotate --demo crc_byte\n\
               hwtrace annotate memcpy --dsos libc.so.6 --source-dir ~/src/glibc",
    flags: Settings::augment_args,
    action: Action::Decode { default_format: Some("text") },
});

inventory::submit!(
    Formatter::new(NAME, "text", "A listing for a terminal", |start| {
        output(start, |listings, settings, _, out| text::write(listings, settings.all, out))
    })
    .with_extension("txt")
);

inventory::submit!(Formatter::new(NAME, "json", "One object, with a row for each instruction", {
    |start| output(start, |all, _, health, out| write_json(&table::summary(all), health, out))
}));

inventory::submit!(Formatter::new(NAME, "csv", "A row for each instruction", |start| {
    output(start, |listings, _, _, out| write_csv(&table::summary(listings), out))
}));

#[derive(Args)]
struct Settings {
    /// The function, as `report` or the linker names it [default: the one that ran most]
    symbol: Option<String>,
    /// Look for source files under this folder
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// In text, also show long stretches that did not run
    #[arg(long)]
    all: bool,
    /// Accepted as in perf; the listing is always plain
    #[arg(long)]
    stdio: bool,
}

type Writer = fn(&[Listing<'_>], &Settings, &Health, &mut dyn Write) -> io::Result<()>;

struct Annotate<'a> {
    input: &'a Input<'a>,
    settings: Settings,
    sources: Sources,
    /// One for each trace that has code addresses.
    tallies: Vec<Tally<'a>>,
    write: Writer,
    /// Whether the format has a place for notes, which otherwise go to stderr.
    holds_notes: bool,
    out: Destination,
}

fn output<'a>(start: Start<'a, '_>, write: Writer) -> Result<Box<dyn Output<'a> + 'a>> {
    let (input, settings) = (start.input, start.settings::<Settings>()?);
    for folder in &settings.source_dir {
        folder
            .read_dir()
            .map_err(Error::io(format!("cannot read --source-dir {}", folder.display())))?;
    }
    let tallies = (0..input.traces.len()).filter_map(|trace| Tally::new(input, trace).transpose());
    let tallies: Vec<_> = tallies.collect::<Result<_>>()?;
    if tallies.is_empty() {
        let trace = input.trace_name();
        return Err(Error::Input(format!("{NAME} needs code addresses, and {trace} has none")));
    }
    let (folders, symfs) = (settings.source_dir.clone(), start.options.symfs.clone());
    let sources = Sources::new(SourcePaths { folders, symfs });
    let holds_notes = start.spec.formatter.format != "csv";
    Ok(Box::new(Annotate {
        input,
        settings,
        sources,
        tallies,
        write,
        holds_notes,
        out: start.destination()?,
    }))
}

impl<'a> Output<'a> for Annotate<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        self.tallies.iter_mut().map(Tally::analysis).collect()
    }

    fn finish(self: Box<Self>, health: &Health) -> Result<()> {
        let Self { input, settings, mut sources, tallies, write, holds_notes, mut out } = *self;
        let profiles: Vec<_> = tallies.into_iter().map(|tally| tally.finish(input)).collect();
        let chosen = functions::choose(input, &profiles, settings.symbol.as_deref())?;
        let list = |(profile, function)| Listing::new(profile, function, &mut sources);
        let listings = Vec::from_iter(chosen.into_iter().map(list));
        if !holds_notes {
            listings.iter().flat_map(|listing| &listing.notes).for_each(|note| input.note(note));
        }
        write(&listings, &settings, health, &mut out)?;
        input.consult(sources.into_searched_places());
        out.commit()
    }
}
