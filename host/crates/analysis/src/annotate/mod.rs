//! A function's instructions and source, or a type's members, with the trace's measures for each.

mod field_counts;
mod functions;
mod layout;
mod listing;
mod measures;
mod table;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Health, Input, Query};
use hwtrace_program::code::SourcePaths;

use listing::SourceFiles;
use measures::InstructionAnalysis;

pub use field_counts::FieldCounts;
pub use layout::{LayoutItem, LayoutLine, LayoutMember, TypeLayout, layout_summary, layouts};
pub use listing::{BranchTarget, Listing, ListingLine};
pub use table::summary;

/// Calls `take` with the listing of each function called `symbol`, or else of the hottest. A
/// measure of records can `rank` them in place of their count.
pub fn annotate<'a, T: 'a>(
    input: &'a Input<'a>,
    symbol: Option<String>,
    rank: Option<&str>,
    paths: SourcePaths,
    take: impl FnOnce(&[Listing<'_>], &Health) -> Result<T> + 'a,
) -> Result<Query<'a, T>> {
    for folder in &paths.folders {
        let action = format!("cannot read --source-dir {}", folder.display());
        folder.read_dir().map_err(Error::io(action))?;
    }
    let analyses = (0..input.traces.len())
        .filter_map(|trace| InstructionAnalysis::new(input, trace, rank).transpose());
    let analyses: Vec<_> = analyses.collect::<Result<_>>()?;
    if analyses.is_empty() {
        let trace = input.trace_name();
        return Err(Error::Input(format!("annotate needs code addresses, and {trace} has none")));
    }
    let profile = |analysis| {
        let symbol = symbol.clone();
        Query::new(analysis, InstructionAnalysis::analyses, move |analysis, _| {
            Ok(analysis.finish(input, symbol.as_deref()))
        })
    };
    Ok(Query::from_iter(analyses.into_iter().map(profile)).then(move |profiles, health| {
        let chosen = functions::choose(input, &profiles, symbol.as_deref())?;
        let mut sources = SourceFiles::new(paths);
        let list =
            |(profile, function)| Listing::new(&input.machine, profile, function, &mut sources);
        let listings = Vec::from_iter(chosen.into_iter().map(list));
        input.remarks.consult(sources.into_searched_places());
        take(&listings, health)
    }))
}
