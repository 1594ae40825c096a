//! A function's instructions and source, with what the trace says of each.

mod functions;
mod listing;
mod table;
mod tally;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Health, Input, Query};
use hwtrace_program::code::SourcePaths;

use listing::Sources;
use tally::Tally;

pub use listing::{Line, Listing};
pub use table::summary;

/// Lends `take` the listing of each function called `symbol`, or else of the one that ran most.
pub fn annotate<'a, T: 'a>(
    input: &'a Input<'a>,
    symbol: Option<String>,
    paths: SourcePaths,
    take: impl FnOnce(&[Listing<'_>], &Health) -> Result<T> + 'a,
) -> Result<Query<'a, T>> {
    for folder in &paths.folders {
        let action = format!("cannot read --source-dir {}", folder.display());
        folder.read_dir().map_err(Error::io(action))?;
    }
    let tallies = (0..input.traces.len()).filter_map(|trace| Tally::new(input, trace).transpose());
    let tallies: Vec<_> = tallies.collect::<Result<_>>()?;
    if tallies.is_empty() {
        let trace = input.trace_name();
        return Err(Error::Input(format!("annotate needs code addresses, and {trace} has none")));
    }
    let profile = |tally| Query::new(tally, Tally::analyses, |tally, _| Ok(tally.finish(input)));
    Ok(Query::from_iter(tallies.into_iter().map(profile)).then(move |profiles, health| {
        let chosen = functions::choose(input, &profiles, symbol.as_deref())?;
        let mut sources = Sources::new(paths);
        let list = |(profile, function)| Listing::new(profile, function, &mut sources);
        let listings = Vec::from_iter(chosen.into_iter().map(list));
        input.remarks.consult(sources.into_searched_places());
        take(&listings, health)
    }))
}
