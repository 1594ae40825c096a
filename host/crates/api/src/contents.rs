//! What a capture's traces decode to.

use hwtrace_analysis::mem::{MemOptions, mem};
use hwtrace_engine::Input;

/// What there is to ask about in a capture.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// Whether it has an instruction trace, which stacks and calls need.
    pub has_flow: bool,
    /// Whether it has samples of loads and stores, which `mem` and `c2c` need.
    pub has_accesses: bool,
    /// The names of its plugins' tables of records.
    pub tables: Vec<String>,
}

impl Contents {
    pub(crate) fn of<'a>(input: &'a Input<'a>) -> Self {
        let mut tables = Vec::new();
        for table in input.traces.iter().flat_map(|trace| &trace.schema.tables) {
            tables.extend((!tables.contains(&table.name)).then(|| table.name.clone()));
        }
        let has_accesses = mem(input, &MemOptions::default()).is_ok();
        Self { has_flow: input.flow_trace().is_some(), has_accesses, tables }
    }
}
