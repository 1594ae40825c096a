//! Measures each instruction of each binary, summed over all the places where it was loaded.

use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::plugin::{Table, View};
use hwtrace_engine::{Analyses, DerivedColumn, Input, Value};
use hwtrace_plugin_api::{BLOCK_CONDITIONAL, Branch, Isa};
use hwtrace_program::code::InlinedCall;
use rustc_hash::FxHashMap;

use super::functions::{BinaryIndex, BinaryOffset, FunctionProfile, InstructionCounts};
use crate::aggregate::{BlockCounts, BlockRuns, Grouping};
use crate::function_finder::FunctionFinder;
use crate::legend::{unit_legend, units};

pub enum InstructionAnalysis<'a> {
    Flow(BlockCounts<'a>),
    /// Records grouped by instruction, the measures that the plugin's own report shows, and their table.
    Records(Box<Grouping<'a>>, Vec<String>, &'a Table),
}

impl<'a> InstructionAnalysis<'a> {
    /// `None` if the trace has no code addresses.
    pub fn new(input: &'a Input<'a>, trace: usize, rank: Option<&str>) -> Result<Option<Self>> {
        if input.traces[trace].has_flow() {
            if rank.is_some_and(|rank| rank != "executions") {
                return Err(Error::lacking(
                    "instruction flow is ranked by executions; leave out --sort, and name a function as in `annotate NAME`",
                ));
            }
            input.require_instruction_addresses("annotate");
            return Ok(Some(Self::Flow(BlockCounts::new(input, trace, &[]))));
        }
        let Some((index, table)) = input.traces[trace].schema.code_table() else { return Ok(None) };
        let keys = BinaryIndex::KEYS.into_iter().chain([DerivedColumn::DSO_OFFSET]);
        let (sort, measures) =
            (keys.map(|key| key.name().into()).collect(), ranked_measures(table, rank)?);
        let view = View { sort, measures, ..View::default() };
        let mut shown = table.views.first().map(|view| view.measures.clone()).unwrap_or_default();
        shown.extend(rank.filter(|_| !shown.is_empty()).map(String::from));
        Ok(Some(Self::Records(Box::new(Grouping::new(input, trace, index, &view)?), shown, table)))
    }

    pub fn analyses(&mut self) -> Analyses<'_, 'a> {
        vec![match self {
            Self::Flow(counts) => counts,
            Self::Records(grouping, ..) => &mut **grouping,
        }]
    }

    /// Chooses the functions called `name`, or else the busiest.
    pub fn finish(self, input: &'a Input<'a>, name: Option<&str>) -> FunctionProfile<'a> {
        let binaries = BinaryIndex::new(&input.machine);
        match self {
            Self::Flow(counts) => of_flow(input, &binaries, &counts, name),
            Self::Records(grouping, shown, table) => {
                let (rows, measures) = (grouping.rows(), grouping.measure_names().to_vec());
                let site = |mut row: Vec<Value>| {
                    let values = row.split_off(row.len() - measures.len());
                    let place = match row.pop() {
                        Some(Value::Hex(offset)) => binaries.with_keys(&row).zip(Some(offset)),
                        _ => None,
                    };
                    (place, InstructionCounts { isa: None, values })
                };
                let sites = Vec::from_iter(rows.into_iter().map(site));
                let counts = sites.iter().map(|(place, site)| (*place, site.count()));
                let mut profile = FunctionProfile::new(&binaries, (measures, shown), counts, name);
                let is_shown = |(name, _): &(&str, _)| {
                    profile.shown.is_empty() || profile.shown.iter().any(|it| it == name)
                };
                profile.legend = unit_legend(units(table, &table.measures).filter(is_shown));
                for (place, site) in sites.into_iter().filter_map(|(at, it)| Some((at?, it))) {
                    if profile.may_want(place, 1) {
                        profile.add_site(&binaries, place, site);
                    }
                }
                profile
            }
        }
    }
}

/// The names of all the measures of `table`, with `rank` first. It must be one that adds up.
fn ranked_measures(table: &Table, rank: Option<&str>) -> Result<Vec<String>> {
    let sums = table.measures.iter().filter(|it| it.adds_up()).map(|it| it.name.as_str());
    if let Some(rank) = rank.filter(|&rank| !sums.clone().any(|it| it == rank)) {
        return Err(Error::lacking(unknown_name("count or total", rank, sums)));
    }
    let others = table.measures.iter().map(|it| it.name.as_str()).filter(|&it| Some(it) != rank);
    Ok(rank.into_iter().chain(others).map(String::from).collect())
}

#[derive(Default)]
struct Executions {
    isa: u8,
    runs: u64,
    taken: u64,
    is_branch: bool,
    is_conditional: bool,
}

fn of_flow<'a>(
    input: &'a Input<'a>,
    binaries: &BinaryIndex<'a>,
    counts: &BlockCounts<'a>,
    name: Option<&str>,
) -> FunctionProfile<'a> {
    let Input { machine, selection, tuning, .. } = input;
    let measures = ["executions", "taken", "taken_rate"].map(String::from).into();
    let shown = ["executions", "taken_rate"].map(String::from).into();
    let totals = tuning.map(counts.parts(), |runs| by_function(input, binaries, runs));
    let mut profile =
        FunctionProfile::new(binaries, (measures, shown), totals.into_iter().flatten(), name);

    let is_wanted = |&BlockRuns { block, .. }: &BlockRuns<'_>| {
        let place = machine.mapping_of(block.region).map(|it| binaries.place(it, block.start));
        place.is_some_and(|place| profile.may_want(place, block.end - block.start))
    };
    let wanted = tuning.map(counts.parts(), |runs| Vec::from_iter(runs.filter(is_wanted)));
    let mut sites = FxHashMap::<_, Executions>::default();
    for BlockRuns { block, runs, taken, .. } in wanted.into_iter().flatten() {
        let Some(mapping) = machine.mapping_of(block.region) else { continue };
        let addresses = (1..).zip(machine.instruction_addresses(block));
        for (number, address) in addresses.filter(|it| selection.admits_code(Some(mapping), it.1)) {
            let site = sites.entry(binaries.place(mapping, address)).or_default();
            site.isa = site.isa.max(block.isa.0);
            site.runs += runs;
            if number == block.instructions && block.branch != Branch::NONE {
                site.taken += taken;
                site.is_branch = true;
                site.is_conditional |= block.flags & BLOCK_CONDITIONAL != 0;
            }
        }
    }
    for (place, Executions { isa, runs, taken, is_branch, is_conditional }) in sites {
        let only_if = |applies, value| if applies { value } else { Value::Absent };
        let rate = only_if(is_conditional, Value::percent(taken as f64 / runs as f64));
        let values = vec![Value::Unsigned(runs), only_if(is_branch, taken.into()), rate];
        profile.add_site(binaries, place, InstructionCounts { isa: Some(Isa(isa)), values });
    }
    profile
}

/// For each function that passes the filters, a place in it and how many instructions it ran.
fn by_function<'a>(
    input: &Input<'_>,
    binaries: &BinaryIndex<'_>,
    runs: impl Iterator<Item = BlockRuns<'a>>,
) -> Vec<(Option<BinaryOffset>, u64)> {
    let (mut functions, mut totals) = (FunctionFinder::default(), FxHashMap::default());
    for BlockRuns { block, runs, .. } in runs {
        let Some(mapping) = input.machine.mapping_of(block.region) else { continue };
        // With `--inline`, the filters tell a function from those that were inlined into it.
        let inlined_until = mapping.inlined_at(block.start).1;
        let is_whole = block.end <= functions.at(mapping, block.start).1.end.min(inlined_until);
        let mut add = |address, count| {
            let inlined = mapping.inlined_at(address).0.map(InlinedCall::id);
            let key = (mapping.id, functions.at(mapping, address).0, inlined);
            totals.entry(key).or_insert((mapping, address, 0)).2 += count;
        };
        match is_whole {
            true => add(block.start, runs * u64::from(block.instructions)),
            false => input.machine.instruction_addresses(block).for_each(|at| add(at, runs)),
        }
    }
    let totals = totals.into_values().filter(|it| input.selection.admits_code(Some(it.0), it.1));
    totals
        .map(|(mapping, address, count)| (Some(binaries.place(mapping, address)), count))
        .collect()
}
