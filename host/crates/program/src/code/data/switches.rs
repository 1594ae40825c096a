//! Reads the jump tables of a function's `switch` statements.

use super::body::FunctionBody;
use super::graph::{FlowGraph, JumpTargets};
use super::values::{Definition, FunctionValues, NodeOffset};
use crate::code::ObjectFile;
use crate::isa::a64::{NextInstruction, switch_cases};

/// The most entries that are read of a table whose length is not known.
const MAX_CASES: u64 = 4096;

pub(super) fn jump_targets(
    image: &ObjectFile,
    body: &FunctionBody,
    graph: &FlowGraph,
    values: &FunctionValues<'_>,
) -> JumpTargets {
    let targets = |jump: usize| {
        let NextInstruction::Indirect(register) = body.effects[jump].next else { return None };
        let (_, target) = values.held(register, jump..jump + 1).next()?;
        let entries = table_entries(image, values, target)?.map_while(|it| body.index_of(it));
        let checks = graph.block_at(jump).predecessors.iter().map(|&block| {
            switch_cases(body.words[graph.blocks[block].instructions.clone()].iter().copied())
        });
        let starts_block = |&target: &usize| graph.block_at(target).instructions.start == target;
        let mut targets: Vec<_> = match checks.max().flatten() {
            Some(cases) => entries.take(cases as usize).collect(),
            // A match that covers all cases has no check, so the table ends where it makes no sense.
            None => entries.take(MAX_CASES as usize).take_while(starts_block).collect(),
        };
        targets.sort_unstable();
        targets.dedup();
        Some((jump, targets))
    };
    (0..body.effects.len()).filter_map(targets).collect()
}

/// The addresses that `target` can be, if it is a constant plus an entry of a constant table.
fn table_entries<'i>(
    image: &'i ObjectFile,
    values: &FunctionValues<'_>,
    target: NodeOffset,
) -> Option<impl Iterator<Item = u64> + use<'i>> {
    let definition = |value| Some(values.node(value)?.definition);
    let Definition::Sum { base, index, scale, is_signed } = definition(target)? else {
        return None;
    };
    let Definition::Load(entry, size @ 1..=4) = definition(index)? else { return None };
    let Definition::Sum { base: table, .. } = definition(entry)? else { return None };
    let (base, table) = (values.as_constant(base?)?, image.bytes_at(values.as_constant(table?)?)?);
    Some(table.chunks_exact(size as usize).map(move |bytes| {
        // Entries of a whole word are sign-extended by their load.
        let is_negative = (is_signed || size == 4) && bytes[bytes.len() - 1].cast_signed() < 0;
        let entry =
            bytes.iter().rfold(-i64::from(is_negative), |all, &it| all << 8 | i64::from(it));
        base.wrapping_add_signed(entry.wrapping_mul(scale))
    }))
}
