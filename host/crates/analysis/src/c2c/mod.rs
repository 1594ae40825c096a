//! Finds the cache lines that CPUs contend for, as `perf c2c` does.
//!
//! A first decode finds the lines that a load got from another CPU's cache. A second one, if there
//! are any, gathers every access to them. So memory use depends on the number of contended lines,
//! not on the trace's size.
//!
//! Filters choose the hits. A verdict needs the line's writers whatever their thread or code, so the
//! second decode also keeps the writes that do not pass.

mod access;
mod accessors;
mod fields;
mod lines;
mod options;
mod tables;
mod verdict;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query};

use self::access::AccessReader;
use self::accessors::AccessorSearch;
use self::lines::ContentionSearch;
use self::tables::LineTables;
use crate::accesses::Accesses;
use crate::summary::Summary;

pub use self::options::C2cOptions;

pub fn c2c<'a>(input: &'a Input<'a>, options: C2cOptions) -> Result<Query<'a, Summary>> {
    let line_size = options.line_size;
    if !line_size.is_power_of_two() {
        return Err(Error::Usage(format!("the line size {line_size} is not a power of two")));
    }
    let reader = AccessReader::new(input, Accesses::find(input, "c2c")?, line_size)?;
    Ok(Query::of(ContentionSearch::new(reader)).then(move |search, _| {
        let (counts, knows_snoops) = (search.counts, search.knows_snoops);
        if counts.records == 0 {
            return Err(Accesses::none_found(input));
        }
        let mut search = AccessorSearch::new(input, reader, search.into_lines())?;
        if counts.hits > 0 {
            hwtrace_engine::run(input, vec![&mut search])?;
        }
        let accessors = search.finish(&input.machine);
        let tables = LineTables { input, reader, accessors: &accessors, knows_snoops };
        let mut summary = tables.summary(counts, options);
        summary.notes.extend_from_slice(&input.traces[reader.accesses.trace].schema.notes);
        Ok(summary)
    }))
}
