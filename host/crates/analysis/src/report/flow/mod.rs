//! The report of an instruction trace.

mod arrivals;

use hwtrace_capture::Result;
use hwtrace_engine::{DerivedColumn, Input, Query, Value};

use super::options::ReportOptions;
use crate::aggregate::{BlockCounts, BlockRuns, CodeSites, SiteSums};
use crate::summary::{Section, Summary};

const MEASURES: [&str; 2] = ["instructions", "taken_branches"];
const BLOCKS_PER_PART: usize = 4096;

pub fn report<'a>(
    input: &'a Input<'a>,
    trace: usize,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    let keys = options.place_keys()?;
    let counts = Query::of(BlockCounts::new(input, trace, &keys));
    Ok(counts.and(arrivals::arrivals(input, trace)).map(move |(counts, arrivals)| {
        let mut summary = summarise(input, &keys, &counts);
        summary.sections.extend(arrivals);
        summary
    }))
}

fn summarise<'a>(
    input: &'a Input<'a>,
    keys: &[DerivedColumn],
    counts: &BlockCounts<'a>,
) -> Summary {
    let sites = CodeSites::new(input, keys);
    let sum = |runs: &mut dyn Iterator<Item = BlockRuns<'_>>| {
        let (mut sites, mut sums) = (sites.clone(), SiteSums::default());
        for BlockRuns { context, block, runs, taken, .. } in runs {
            sites.split(block, |part| {
                let taken = if part.end == block.end { taken } else { 0 };
                sums.add(context, part.site, [runs * u64::from(part.instructions), taken]);
            });
        }
        sums
    };
    let tuning = &input.tuning;
    let sums = if keys.iter().any(|key| key.is_finer_than_symbol()) {
        // Line tables are far larger than the CPU's caches, so it pays to visit them in order.
        let keyed = |runs: BlockRuns<'a>| ((runs.block.region, runs.block.start), runs);
        let mut all = tuning.map(counts.parts(), |runs| Vec::from_iter(runs.map(keyed))).concat();
        tuning.sort_by(&mut all, |a, b| a.0.cmp(&b.0));
        tuning.map(all.chunks(BLOCKS_PER_PART), |part| sum(&mut part.iter().map(|it| it.1)))
    } else {
        tuning.map(counts.parts(), |mut runs| sum(&mut runs))
    };
    let (rows, total) = sites.rows(sums);
    let section = Section::ranked("", keys.iter().map(|key| key.name()), MEASURES, rows, tuning);
    Summary {
        totals: MEASURES.map(String::from).into_iter().zip(total.map(Value::Unsigned)).collect(),
        sections: vec![Section { primary: true, ..section }],
        notes: Vec::new(),
    }
}
