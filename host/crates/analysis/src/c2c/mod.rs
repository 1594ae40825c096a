//! The cache lines that CPUs fight over.
//!
//! A first decode finds the lines that a load got from another CPU's cache. A second one, if there
//! are any, gathers every access to them. So memory follows the contention, not the trace's size.

mod access;
mod lines;
mod tables;
mod users;
mod verdict;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query};

use self::access::Reader;
use self::lines::Search;
use self::users::Census;
use crate::accesses::Accesses;
use crate::summary::Summary;

#[derive(Clone, Copy, Debug)]
pub struct C2cOptions {
    /// The bytes in a cache line: a power of two.
    pub line_size: u64,
    /// How many lines text shows.
    pub limit: usize,
}

impl Default for C2cOptions {
    fn default() -> Self {
        Self { line_size: 64, limit: 20 }
    }
}

pub fn c2c<'a>(input: &'a Input<'a>, options: C2cOptions) -> Result<Query<'a, Summary>> {
    let C2cOptions { line_size, limit } = options;
    if !line_size.is_power_of_two() {
        return Err(Error::Usage(format!("the line size {line_size} is not a power of two")));
    }
    let reader = Reader::new(input, Accesses::find(input, "c2c")?, line_size)?;
    Ok(Query::of(Search::new(reader)).then(move |search, _| {
        let counts = search.counts;
        if counts.records == 0 {
            return Err(Accesses::none_found(input));
        }
        let mut census = Census::new(reader, search.into_lines());
        if counts.hits > 0 {
            hwtrace_engine::run(input, vec![&mut census])?;
        }
        let mut summary = tables::summary(&input.machine, counts, census, limit);
        summary.notes.extend_from_slice(&input.traces[reader.accesses.trace].schema.notes);
        Ok(summary)
    }))
}
