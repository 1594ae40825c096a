//! Finds the cache lines that CPUs contend for, as `perf c2c` does.
//!
//! A first decode finds the lines that a load got from another CPU's cache. A second one, if there
//! are any, gathers every access to them. So memory use depends on the
//! number of contended lines, not on the trace's size.

mod access;
mod accessors;
mod lines;
mod tables;
mod verdict;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query};

use self::access::AccessReader;
use self::accessors::AccessorSearch;
use self::lines::ContentionSearch;
use self::tables::LineTables;
use crate::accesses::Accesses;
use crate::report::ReportDetail;
use crate::summary::Summary;

#[derive(Clone, Copy, Debug)]
pub struct C2cOptions {
    /// The bytes in a cache line: a power of two.
    pub line_size: u64,
    /// How many lines text shows.
    pub limit: usize,
    pub detail: ReportDetail,
}

impl Default for C2cOptions {
    fn default() -> Self {
        Self { line_size: 64, limit: 20, detail: ReportDetail::default() }
    }
}

pub fn c2c<'a>(input: &'a Input<'a>, options: C2cOptions) -> Result<Query<'a, Summary>> {
    let line_size = options.line_size;
    if !line_size.is_power_of_two() {
        return Err(Error::Usage(format!("the line size {line_size} is not a power of two")));
    }
    let reader = AccessReader::new(input, Accesses::find(input, "c2c")?, line_size)?;
    Ok(Query::of(ContentionSearch::new(reader)).then(move |search, _| {
        let counts = search.counts;
        if counts.records == 0 {
            return Err(Accesses::none_found(input));
        }
        let mut search = AccessorSearch::new(input, reader, search.into_lines());
        if counts.hits > 0 {
            hwtrace_engine::run(input, vec![&mut search])?;
        }
        let accessors = search.finish(&input.machine);
        let tables = LineTables { input, reader, accessors: &accessors };
        let mut summary = tables.summary(counts, options.limit, options.detail);
        summary.notes.extend_from_slice(&input.traces[reader.accesses.trace].schema.notes);
        Ok(summary)
    }))
}
