//! Attaches what DWARF says about variables to the values that hold them.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::body::FunctionBody;
use super::claim::{TypeClaim, choose, hit_in_variable};
use super::graph::FlowGraph;
use super::values::{Definition, FunctionValues, NodeOffset, POINTER_SIZE};
use crate::code::dwarf::{
    DataType, FunctionData, LocationBase, RangeIndex, VariableLocation, VariableRange,
};
use crate::isa::a64::{REGISTERS, STACK_POINTER};

/// A claim, and the sorted ranges in which it holds.
type BoundedClaim<'a, T> = (TypeClaim<'a>, Vec<Range<T>>);

/// A cast holds from where the program makes it, so a claim about a value counts in the blocks
/// that are dominated by one in which a variable has that value. A slot of the stack is reused, so
/// a claim about it counts only while its variable is there.
pub(super) struct VariableFacts<'a> {
    /// The claims about each node, each with the dominance intervals in which it holds.
    of_nodes: FxHashMap<u32, Vec<BoundedClaim<'a, u32>>>,
    /// The nodes that the stack pointer holds.
    frames: FxHashSet<u32>,
    /// The objects on the stack by their addresses, with the instructions that they are there for.
    on_stack: RangeIndex<BoundedClaim<'a, usize>>,
}

/// Orders values by their nodes, and then by their offsets.
fn position(value: NodeOffset) -> u64 {
    u64::from(value.node) << 32 | u64::from(value.offset.cast_unsigned() ^ 1 << 31)
}

impl<'a> VariableFacts<'a> {
    pub fn new(
        function: &FunctionData<'a>,
        body: &FunctionBody,
        graph: &FlowGraph,
        values: &FunctionValues<'_>,
    ) -> Self {
        let frames = values.all_held(STACK_POINTER, graph.blocks.len()).map(|it| it.node).collect();
        let mut found =
            FactCollector { graph, values, frames, order: Default::default(), found: Vec::new() };
        let frame_base = function.frame_base.and_then(|base| found.frame_base(base));
        for variable in &function.variables {
            found.add_variable(variable, body, frame_base);
        }
        let (stack, others): (Vec<_>, Vec<_>) = (std::mem::take(&mut found.found).into_iter())
            .partition(|(node, ..)| found.frames.contains(node));
        let object = |(node, claim, mut code): (u32, TypeClaim<'a>, Vec<Range<usize>>)| {
            let start = position(NodeOffset { node, offset: 0 }.plus(claim.offset.wrapping_neg()));
            code.sort_unstable_by_key(|range| range.start);
            (start..start.saturating_add(claim.object.size()), (claim, merged(code)))
        };
        let on_stack = RangeIndex::new(stack.into_iter().map(object).collect());
        let mut facts =
            Self { of_nodes: FxHashMap::default(), frames: found.frames.clone(), on_stack };

        // A value that comes back from a slot has the type of the variable that is there.
        found.order.clear();
        for &(instruction, slot, value) in &values.reloads {
            let claims = Vec::from_iter(facts.of_stack(slot, instruction));
            if let Some(pointee) = choose(&claims, POINTER_SIZE).ok().and_then(|it| it.pointee()) {
                let claim = TypeClaim::of_pointer(pointee, -i64::from(value.offset));
                found.add(value, claim, instruction..instruction + 1);
            }
        }
        for (node, claim, code) in others.into_iter().chain(found.found) {
            let mut intervals =
                Vec::from_iter(code.iter().map(|it| graph.block_at(it.start).interval.clone()));
            intervals.sort_unstable_by_key(|interval| interval.start);
            facts.of_nodes.entry(node).or_default().push((claim, merged(intervals)));
        }
        facts
    }

    pub fn is_on_stack(&self, value: NodeOffset) -> bool {
        self.frames.contains(&value.node)
    }

    /// The claims about an address on the stack, just before an instruction.
    pub fn of_stack(
        &self,
        address: NodeOffset,
        instruction: usize,
    ) -> impl Iterator<Item = TypeClaim<'a>> {
        let objects = self.on_stack.at(position(address)).map(|(_, object)| object);
        let present = objects.filter(move |(_, code)| covers(code, instruction));
        present.map(move |(claim, _)| claim.moved(address.offset.into()))
    }

    /// The claims about any other value, in the block whose dominance interval starts at `block`.
    pub fn of_value(&self, value: NodeOffset, block: u32) -> impl Iterator<Item = TypeClaim<'a>> {
        let all = self.of_nodes.get(&value.node).into_iter().flatten();
        let holding = all.filter(move |(_, intervals)| covers(intervals, block));
        holding.map(move |(claim, _)| claim.moved(value.offset.into()))
    }
}

/// Joins the sorted `ranges` that overlap or touch.
fn merged<T: Copy + Ord>(mut ranges: Vec<Range<T>>) -> Vec<Range<T>> {
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    ranges
}

fn covers<T: Copy + Ord>(ranges: &[Range<T>], point: T) -> bool {
    ranges.get(ranges.partition_point(|it| it.end <= point)).is_some_and(|it| it.start <= point)
}

struct FactCollector<'a, 'f> {
    graph: &'f FlowGraph,
    values: &'f FunctionValues<'f>,
    frames: FxHashSet<u32>,
    /// Where each node and claim is in `found`, whose order does not depend on any address.
    order: FxHashMap<(u32, TypeClaim<'a>), usize>,
    /// Each node and claim about it, with the instructions at which a variable says so.
    found: Vec<(u32, TypeClaim<'a>, Vec<Range<usize>>)>,
}

impl<'a> FactCollector<'a, '_> {
    /// Clang's frame base is a register, as the prologue leaves it. That is the lowest value which
    /// it takes in the frame, or in a realigned one if there is one.
    fn frame_base(&self, location: VariableLocation) -> Option<NodeOffset> {
        let base = match location.base {
            LocationBase::CallFrame => NodeOffset::CALL_FRAME,
            LocationBase::Register(register @ ..REGISTERS) => {
                let is_join = |it| {
                    self.values
                        .node(it)
                        .is_some_and(|it| matches!(it.definition, Definition::Join { .. }))
                };
                let held = self.values.all_held(register, self.graph.reached);
                let in_frame = held.filter(|&it| self.frames.contains(&it.node) && !is_join(it));
                in_frame.min_by_key(|it| (it.node == NodeOffset::CALL_FRAME.node, it.offset))?
            }
            _ => return None,
        };
        Some(base.plus(location.offset))
    }

    fn add_variable(
        &mut self,
        variable: &VariableRange<'a>,
        body: &FunctionBody,
        frame_base: Option<NodeOffset>,
    ) -> Option<()> {
        let VariableRange { data_type, location, is_home, .. } = *variable;
        let pointer = || hit_in_variable(data_type, location.piece.unwrap_or(0), POINTER_SIZE);
        let is_aggregate = data_type.is_record() || data_type.elements().is_some();
        let (object, claim): (_, fn(DataType<'a>, i64) -> TypeClaim<'a>) = match location {
            VariableLocation { is_in_memory: false, .. } => {
                (pointer()?.pointee()?, TypeClaim::of_pointer)
            }
            VariableLocation { piece: None, .. } if is_home || is_aggregate => {
                (data_type, TypeClaim::of_variable)
            }
            _ => (pointer()?.pointer?, TypeClaim::of_spill),
        };
        let mut code = body.within(&variable.code);
        if variable.code.is_empty() {
            // Where paths join, the moment may belong to the end of just one of them.
            let at = body.index_of(variable.code.start)?;
            let block = self.graph.block_at(at);
            let follows = |&before: &usize| self.graph.blocks[before].instructions.end == at;
            let is_certain =
                block.instructions.start < at || block.predecessors.iter().all(follows);
            code = is_certain.then_some(at..at + 1)?;
        }
        let add = |facts: &mut Self, base: NodeOffset, code| {
            let address = base.plus(location.offset);
            facts.add(address, claim(object, -i64::from(address.offset)), code);
        };
        match location.base {
            LocationBase::Frame if !code.is_empty() => add(self, frame_base?, code),
            LocationBase::Register(register @ ..REGISTERS) => {
                let (graph, values) = (self.graph, self.values);
                for part in graph.by_block(code) {
                    let mut held = values.held(register, part.clone()).peekable();
                    while let Some((start, value)) = held.next() {
                        add(self, value, start..held.peek().map_or(part.end, |next| next.0));
                    }
                }
            }
            _ => {}
        }
        Some(())
    }

    /// `claim` is about the node of `value`. A number gets none, since a null pointer is one.
    fn add(&mut self, value: NodeOffset, claim: TypeClaim<'a>, code: Range<usize>) {
        if !self.values.node(value).is_some_and(|it| matches!(it.definition, Definition::Number(_)))
        {
            let index = *self.order.entry((value.node, claim)).or_insert_with(|| {
                self.found.push((value.node, claim, Vec::new()));
                self.found.len() - 1
            });
            self.found[index].2.push(code);
        }
    }
}
