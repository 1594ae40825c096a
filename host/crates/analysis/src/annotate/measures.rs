//! Measures each instruction of each binary, summed over all the places where it was loaded.

use hwtrace_capture::Result;
use hwtrace_engine::plugin::View;
use hwtrace_engine::{Analyses, DerivedColumn, Input, Value};
use hwtrace_plugin_api::{BLOCK_CONDITIONAL, Branch, Isa, Role};
use rustc_hash::FxHashMap;

use super::functions::{BinaryIndex, FunctionProfile, InstructionCounts};
use crate::Section;
use crate::aggregate::{BlockCounts, BlockRuns, CodeSites, Grouping};

pub enum InstructionAnalysis<'a> {
    Flow(BlockCounts<'a>),
    /// Records grouped by instruction, and the measures that the plugin's own report shows.
    Records(Box<Grouping<'a>>, Vec<String>),
}

impl<'a> InstructionAnalysis<'a> {
    /// `None` if the trace has no code addresses.
    pub fn new(input: &'a Input<'a>, trace: usize) -> Result<Option<Self>> {
        if input.traces[trace].has_flow() {
            return Ok(Some(Self::Flow(BlockCounts::new(input, trace, &[]))));
        }
        let main = input.traces[trace].schema.tables.first();
        let Some(table) = main.filter(|table| table.role(Role::CODE_ADDRESS).is_some()) else {
            return Ok(None);
        };
        let keys = BinaryIndex::KEYS.into_iter().chain([DerivedColumn::DSO_OFFSET]);
        let view = View { sort: keys.map(|key| key.name().into()).collect(), ..View::default() };
        let shown = table.views.first().map(|view| view.measures.clone()).unwrap_or_default();
        Ok(Some(Self::Records(Box::new(Grouping::new(input, trace, 0, &view)?), shown)))
    }

    pub fn analyses(&mut self) -> Analyses<'_, 'a> {
        vec![match self {
            Self::Flow(counts) => counts,
            Self::Records(grouping, _) => &mut **grouping,
        }]
    }

    pub fn finish(self, input: &'a Input<'a>) -> FunctionProfile<'a> {
        let binaries = BinaryIndex::new(&input.machine);
        match self {
            Self::Flow(counts) => of_flow(input, &binaries, &counts),
            Self::Records(grouping, shown) => {
                let Section { keys, measures, rows, .. } = grouping.into_section("");
                let site = |mut row: Vec<Value>| {
                    let values = row.split_off(keys.len());
                    let place = match row.pop() {
                        Some(Value::Hex(offset)) => binaries.with_keys(&row).zip(Some(offset)),
                        _ => None,
                    };
                    (place, InstructionCounts { isa: None, values })
                };
                FunctionProfile::new(&binaries, measures, shown, rows.into_iter().map(site))
            }
        }
    }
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
) -> FunctionProfile<'a> {
    let mut sites = FxHashMap::<_, Executions>::default();
    // Each instruction has its own offset, so this key splits blocks into single instructions.
    let mut code = CodeSites::new(input, &[DerivedColumn::DSO_OFFSET]);
    for BlockRuns { step, block, runs, taken, .. } in counts.runs() {
        let mapping = input.machine.mapping_of(block.region);
        for part in code.parts(step) {
            let place = mapping.map(|it| (binaries.of(it), it.file_offset(part.start)));
            let site = sites.entry(place).or_default();
            site.isa = site.isa.max(block.isa.0);
            site.runs += runs * u64::from(part.instructions);
            if part.end == block.end && block.branch != Branch::NONE {
                site.taken += taken;
                site.is_branch = true;
                site.is_conditional |= block.flags & BLOCK_CONDITIONAL != 0;
            }
        }
    }
    let site = |(place, Executions { isa, runs, taken, is_branch, is_conditional })| {
        let only_if = |applies, value| if applies { value } else { Value::Absent };
        let rate = only_if(is_conditional, Value::percent(taken as f64 / runs as f64));
        let values = vec![Value::Unsigned(runs), only_if(is_branch, taken.into()), rate];
        (place, InstructionCounts { isa: Some(Isa(isa)), values })
    };
    let measures = ["executions", "taken", "taken_rate"].map(String::from).into();
    let shown = ["executions", "taken_rate"].map(String::from).into();
    FunctionProfile::new(binaries, measures, shown, sites.into_iter().map(site))
}
