//! The report of an instruction trace.

use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_engine::{Input, PerBlock, Place, PlaceKey, Query, Value};
use hwtrace_plugin_api::Block;
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

use super::options::ReportOptions;
use crate::query::{BlockCounts, BlockRuns};
use crate::summary::{Section, Summary};

const MEASURES: [&str; 2] = ["instructions", "taken_branches"];

/// Instructions, and taken branches.
type Counts = [u64; 2];

pub fn report<'a>(
    input: &'a Input<'a>,
    trace: usize,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    let keys = options.place_keys()?;
    let counts = Query::of(BlockCounts::new(input, trace, &keys));
    Ok(counts.map(move |counts| FlowReport { input, keys, counts }.summarise()))
}

struct FlowReport<'a> {
    input: &'a Input<'a>,
    keys: Vec<PlaceKey>,
    counts: BlockCounts<'a>,
}

impl FlowReport<'_> {
    /// The counts for each set of keys. Names are resolved once for each site: an address that
    /// stands for a whole function where the keys allow, else an instruction.
    fn by_keys(&self) -> FxHashMap<Vec<Value>, Counts> {
        let machine = &self.input.machine;
        let by_instruction = self.keys.iter().any(|key| key.is_finer_than_symbol());
        let (mut functions, mut site_of) = (FunctionSites::default(), PerBlock::default());
        let mut sites: FxHashMap<_, Counts> = FxHashMap::default();
        for BlockRuns { context, step, block, runs, taken } in self.counts.runs() {
            let mut count = |address, counts| {
                add(sites.entry((context, block.region, address)).or_default(), counts)
            };
            let shared_site = site_of.get_or_insert_with(step, || {
                let mapping = machine.mapping_of(block.region).filter(|_| !by_instruction)?;
                functions.site(mapping, block)
            });
            match *shared_site {
                Some(address) => count(address, [runs * u64::from(block.instructions), taken]),
                None => {
                    machine
                        .instruction_addresses(block)
                        .for_each(|address| count(address, [runs, 0]));
                    count(block.last_address(), [0, taken]);
                }
            }
        }
        let mut rows: FxHashMap<_, Counts> = FxHashMap::default();
        for ((context, region, address), counts) in sites {
            let mapping = machine.mapping_of(region);
            let place =
                Place { mapping, address: Some(address), ..Place::new(machine, context, None) };
            if self.input.selection.admits_code(mapping, address) {
                add(
                    rows.entry(self.keys.iter().map(|key| key.value(place)).collect()).or_default(),
                    counts,
                );
            }
        }
        rows
    }
}

/// One address for each function, which stands for all of it.
#[derive(Default)]
struct FunctionSites {
    by_start: FxHashMap<(u32, Option<u64>), u64>,
    /// A region, the addresses in it that are known to have one symbol, and that symbol's site.
    latest: (u32, Range<u64>, u64),
}

impl FunctionSites {
    /// `None` if `block` runs through several symbols.
    fn site(&mut self, mapping: &Mapping, block: &Block) -> Option<u64> {
        if self.latest.0 != block.region || !self.latest.1.contains(&block.start) {
            let (start, symbol) = (block.start, mapping.symbol(block.start));
            let next = mapping.distance_to_next_symbol(start).map(|gap| start.saturating_add(gap));
            let end = next.into_iter().chain(symbol.map(|symbol| symbol.end)).min();
            let function = (block.region, symbol.map(|symbol| symbol.start));
            let site = *self.by_start.entry(function).or_insert(start);
            self.latest = (block.region, start..end.unwrap_or(u64::MAX), site);
        }
        let (_, addresses, site) = &self.latest;
        (block.end <= addresses.end).then_some(*site)
    }
}

pub(super) fn add(sum: &mut Counts, counts: Counts) {
    *sum = [sum[0] + counts[0], sum[1] + counts[1]];
}

impl FlowReport<'_> {
    fn summarise(self) -> Summary {
        let mut total = Counts::default();
        let row = |(mut row, counts): (Vec<Value>, Counts)| {
            add(&mut total, counts);
            row.extend(counts.map(Value::Unsigned));
            row
        };
        let rows = self.by_keys().into_iter().map(row).collect();
        let section = Section::ranked("", self.keys.iter().map(|key| key.name()), MEASURES, rows);
        Summary {
            totals: MEASURES
                .map(String::from)
                .into_iter()
                .zip(total.map(Value::Unsigned))
                .collect(),
            sections: vec![Section { primary: true, ..section }],
            notes: Vec::new(),
        }
    }
}
