//! The report of an instruction trace.

use hwtrace_capture::Result;
use hwtrace_engine::{DerivedColumn, Input, Query, Value};

use super::options::ReportOptions;
use crate::aggregate::{BlockCounts, BlockRuns, CodeSites, SiteSums};
use crate::summary::{Section, Summary};

const MEASURES: [&str; 2] = ["instructions", "taken_branches"];

pub fn report<'a>(
    input: &'a Input<'a>,
    trace: usize,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    let keys = options.place_keys()?;
    let counts = Query::of(BlockCounts::new(input, trace, &keys));
    Ok(counts.map(move |counts| summarise(input, &keys, &counts)))
}

fn summarise<'a>(
    input: &'a Input<'a>,
    keys: &[DerivedColumn],
    counts: &BlockCounts<'_>,
) -> Summary {
    let (mut sites, mut sums) = (CodeSites::new(input, keys), SiteSums::default());
    for BlockRuns { context, step, block, runs, taken } in counts.runs() {
        for part in sites.parts(step) {
            let taken = if part.end == block.end { taken } else { 0 };
            sums.add(context, part.site, [runs * u64::from(part.instructions), taken]);
        }
    }
    let (rows, total) = sums.into_rows(&sites);
    let section = Section::ranked("", keys.iter().map(|key| key.name()), MEASURES, rows);
    Summary {
        totals: MEASURES.map(String::from).into_iter().zip(total.map(Value::Unsigned)).collect(),
        sections: vec![Section { primary: true, ..section }],
        notes: Vec::new(),
    }
}
