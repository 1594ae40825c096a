//! Puts a function in static single assignment form.
//!
//! Each value is a *node* plus a constant. A copy, or the addition of a constant, makes no new
//! node, so what is learnt about a pointer in one register holds for all that are derived from it.

use std::ops::Range;

use object::ObjectKind;
use rustc_hash::FxHashMap;

use super::body::FunctionBody;
use super::got::GlobalOffsets;
use super::graph::FlowGraph;
use crate::code::ObjectFile;
use crate::isa::a64::{
    Computation, FIRST_CALLEE_SAVED, FRAME_POINTER, InstructionEffect, MemoryOperand,
    NextInstruction, REGISTERS, RESULT_REGISTER, STACK_POINTER,
};

pub(super) const POINTER_SIZE: u64 = 8;
/// How many stack slots are followed like registers.
const MAX_SLOTS: usize = 96;
/// After this many rounds, every loop is taken to change every register.
const MAX_ROUNDS: usize = 16;
/// A node with this bit has no definition. There is one for each clobbered register.
const OPAQUE: u32 = 1 << 31;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NodeOffset {
    pub node: u32,
    pub offset: i32,
}

impl NodeOffset {
    /// The stack pointer at the function's entry.
    pub const CALL_FRAME: Self = Self { node: OPAQUE | STACK_POINTER as u32, offset: 0 };

    pub fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes as i32), ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Definition {
    Number(u64),
    Address(u64),
    /// What was loaded from an address, and its size.
    Load(NodeOffset, u64),
    /// `base + index * scale`
    Sum {
        base: Option<NodeOffset>,
        index: NodeOffset,
        scale: i64,
        is_signed: bool,
    },
    Select([NodeOffset; 2]),
    /// What a register or slot holds where paths join: a phi function.
    Join {
        holder: usize,
    },
    CallResult,
    CurrentTask,
}

#[derive(Clone, Copy)]
pub(super) struct ValueNode {
    pub definition: Definition,
    pub block: usize,
    pub instruction: usize,
}

/// What a function's values depend on, apart from its graph.
#[derive(Clone, Copy)]
pub(super) struct ValueInputs<'f> {
    pub image: &'f ObjectFile,
    pub got: &'f GlobalOffsets,
    pub body: &'f FunctionBody,
    pub is_linux: &'f dyn Fn() -> bool,
}

/// A *holder* is a register, or one of the stack slots, which are numbered after the registers.
pub(super) struct FunctionValues<'f> {
    inputs: ValueInputs<'f>,
    graph: &'f FlowGraph,
    /// The offsets of the slots from the call frame, in order.
    slots: Vec<i32>,
    /// A node comes after all those that it reads, apart from a join's inputs from a loop's end.
    pub nodes: Vec<ValueNode>,
    constants: FxHashMap<Definition, NodeOffset>,
    next_opaque: u32,
    /// The value in each holder, at the start of each block and at its end.
    entries: Vec<NodeOffset>,
    exits: Vec<NodeOffset>,
    /// Each instruction, register and new value, and the part of these that each block made.
    writes: Vec<(usize, usize, NodeOffset)>,
    writes_of: Vec<Range<usize>>,
    /// The address that each instruction accesses.
    pub addresses: Vec<Option<NodeOffset>>,
    /// Each instruction that loads from a slot, with the slot's address and its value.
    pub reloads: Vec<(usize, NodeOffset, NodeOffset)>,
}

impl<'f> FunctionValues<'f> {
    /// Each round assumes that a loop leaves a holder alone, unless an earlier round found
    /// otherwise. So a value keeps its node through any loops that do not change it.
    pub fn new(inputs: ValueInputs<'f>, graph: &'f FlowGraph, slots: Vec<i32>) -> Self {
        let holders = REGISTERS + slots.len();
        let states = vec![NodeOffset::CALL_FRAME; holders * graph.blocks.len()];
        let mut is_join = vec![false; states.len()];
        let mut values = Self {
            inputs,
            graph,
            slots,
            nodes: Vec::new(),
            constants: FxHashMap::default(),
            next_opaque: OPAQUE,
            entries: states.clone(),
            exits: states,
            writes: Vec::new(),
            writes_of: Vec::new(),
            addresses: vec![None; inputs.body.effects.len()],
            reloads: Vec::new(),
        };
        for round in 1.. {
            values.run(&mut is_join);
            let mut is_settled = true;
            for (index, block) in graph.blocks.iter().enumerate() {
                for &end in block.predecessors.iter().filter(|&&end| end >= index) {
                    for holder in 0..holders {
                        let own = index * holders + holder;
                        let differs = values.exit(end, holder) != values.entries[own];
                        if !is_join[own] && (differs || round >= MAX_ROUNDS) {
                            (is_join[own], is_settled) = (true, false);
                        }
                    }
                }
            }
            if is_settled {
                break;
            }
        }
        values
    }

    pub fn node(&self, value: NodeOffset) -> Option<&ValueNode> {
        self.nodes.get(value.node as usize)
    }

    pub fn as_constant(&self, value: NodeOffset) -> Option<u64> {
        let (Definition::Number(base) | Definition::Address(base)) = self.node(value)?.definition
        else {
            return None;
        };
        Some(base.wrapping_add_signed(value.offset.into()))
    }

    /// The value in `holder` at the end of `block`.
    pub fn exit(&self, block: usize, holder: usize) -> NodeOffset {
        self.exits[block * self.holders() + holder]
    }

    /// The values that a register has before each of some instructions of one block. Each comes
    /// with the first of them that it is there for.
    pub fn held(
        &self,
        register: usize,
        code: Range<usize>,
    ) -> impl Iterator<Item = (usize, NodeOffset)> {
        let block = self.graph.block_of[code.start];
        let writes = &self.writes[self.writes_of[block].clone()];
        let (before, later) = writes.split_at(writes.partition_point(|it| it.0 < code.start));
        let written = before.iter().rfind(|it| it.1 == register).map(|it| it.2);
        let first = written.unwrap_or(self.entries[block * self.holders() + register]);
        let later = later.iter().take_while(move |it| it.0 + 1 < code.end);
        let later = later.filter(move |it| it.1 == register).map(|it| (it.0 + 1, it.2));
        [(code.start, first)].into_iter().chain(later)
    }

    /// The values that `register` has in the first so many blocks, some of them more than once.
    pub fn all_held(&self, register: usize, blocks: usize) -> impl Iterator<Item = NodeOffset> {
        let writes = &self.writes[..self.writes_of[blocks - 1].end];
        let written = writes.iter().filter(move |it| it.1 == register).map(|it| it.2);
        (0..blocks).map(move |it| self.entries[it * self.holders() + register]).chain(written)
    }

    /// The stack slots that the function spills to, and that nothing else can change.
    ///
    /// An address that leaves the stack pointer can reach all that is above it. Compilers put
    /// spills below the variables whose addresses are taken.
    pub fn private_slots(&self) -> Vec<i32> {
        let in_frame =
            |value: NodeOffset| (value.node == NodeOffset::CALL_FRAME.node).then_some(value.offset);
        let copied =
            self.writes.iter().filter(|it| ![STACK_POINTER, FRAME_POINTER].contains(&it.1));
        let indexed = self.nodes.iter().filter_map(|node| match node.definition {
            Definition::Sum { base, .. } => base,
            _ => None,
        });
        let exposed = copied.map(|it| it.2).chain(indexed).filter_map(in_frame).min().unwrap_or(0);
        let mut slots = Vec::new();
        for (index, effect) in self.inputs.body.effects.iter().enumerate() {
            let Some((memory, address)) = effect.memory.zip(self.addresses[index]) else {
                continue;
            };
            for (offset, register) in
                transfers(memory).filter(|_| memory.is_store && memory.size == POINTER_SIZE)
            {
                let stored = register.and_then(|it| self.held(it, index..index + 1).next());
                // The registers that a function saves for its caller are only restored.
                let is_own = |(_, value): (_, NodeOffset)| {
                    !(OPAQUE + FIRST_CALLEE_SAVED as u32..OPAQUE + REGISTERS as u32)
                        .contains(&value.node)
                };
                slots.extend(
                    in_frame(address.plus(offset))
                        .filter(|&it| it < exposed && stored.is_some_and(is_own)),
                );
            }
        }
        slots.sort_unstable();
        slots.dedup();
        slots.truncate(MAX_SLOTS);
        slots
    }

    fn holders(&self) -> usize {
        REGISTERS + self.slots.len()
    }

    fn run(&mut self, is_join: &mut [bool]) {
        let (graph, holders) = (self.graph, self.holders());
        self.nodes.clear();
        self.constants.clear();
        self.writes.clear();
        self.writes_of.clear();
        self.reloads.clear();
        self.next_opaque = OPAQUE;
        let mut state = vec![NodeOffset::CALL_FRAME; holders];
        for (index, block) in graph.blocks.iter().enumerate() {
            let own = index * holders..(index + 1) * holders;
            let is_join = &mut is_join[own.clone()];
            let mut earlier = block.predecessors.iter().filter(|&&it| it < index);
            match earlier.next() {
                Some(first) => state.copy_from_slice(&self.exits[first * holders..][..holders]),
                None => state.fill_with(|| self.opaque()),
            }
            for other in earlier.map(|other| &self.exits[other * holders..][..holders]) {
                (0..holders).for_each(|it| is_join[it] |= state[it] != other[it]);
            }
            // A root has an input from outside, of which nothing is known.
            for holder in (0..holders).filter(|&it| is_join[it] && !block.is_root) {
                state[holder] =
                    self.define(Definition::Join { holder }, index, block.instructions.start);
            }
            self.entries[own.clone()].copy_from_slice(&state);
            let first_write = self.writes.len();
            for instruction in block.instructions.clone() {
                self.execute(instruction, &mut state);
            }
            self.writes_of.push(first_write..self.writes.len());
            self.exits[own].copy_from_slice(&state);
        }
    }

    fn execute(&mut self, instruction: usize, state: &mut [NodeOffset]) {
        let InstructionEffect { memory, result, mut clobbered, next } =
            self.inputs.body.effects[instruction];
        let first_write = self.writes.len();
        if let Some(memory) = memory {
            self.access(instruction, memory, state);
        }
        if let Some((to, computation)) = result {
            let value = self.compute(instruction, computation, to, state);
            self.writes.push((instruction, to, value));
        }
        while clobbered != 0 {
            let register = clobbered.trailing_zeros() as usize;
            clobbered &= clobbered - 1;
            let value = match (next, register) {
                (NextInstruction::AfterCall, RESULT_REGISTER) => {
                    self.define_at(Definition::CallResult, instruction)
                }
                _ => self.opaque(),
            };
            self.writes.push((instruction, register, value));
        }
        self.writes[first_write..].iter().for_each(|&(_, register, value)| state[register] = value);
    }

    fn access(&mut self, instruction: usize, memory: MemoryOperand, state: &mut [NodeOffset]) {
        let base = state[memory.base];
        let indexed = memory
            .index
            .map(|(index, scale)| self.sum(instruction, Some(base), state[index], scale, false));
        let first = indexed.unwrap_or(base).plus(memory.displacement);
        self.addresses[instruction] = Some(first);
        for (offset, register) in transfers(memory) {
            let (address, is_whole) = (first.plus(offset), memory.size == POINTER_SIZE);
            let slots = self.slots_under(address, memory.size);
            let exact = slots.clone().find(|&slot| is_whole && self.slots[slot] == address.offset);
            if memory.is_store {
                for slot in slots {
                    let stored = register.filter(|_| exact == Some(slot)).map(|it| state[it]);
                    state[REGISTERS + slot] = stored.unwrap_or_else(|| self.opaque());
                }
            } else if let Some(register) = register {
                let target = self.as_constant(address).and_then(|it| self.inputs.got.target(it));
                let value = match (exact, target) {
                    (Some(slot), _) => {
                        self.reloads.push((instruction, address, state[REGISTERS + slot]));
                        state[REGISTERS + slot]
                    }
                    (_, Some(target)) => self.constant(Definition::Address(target)),
                    _ => self.define_at(Definition::Load(address, memory.size), instruction),
                };
                self.writes.push((instruction, register, value));
            }
        }
    }

    fn slots_under(&self, address: NodeOffset, size: u64) -> Range<usize> {
        if address.node != NodeOffset::CALL_FRAME.node {
            return 0..0;
        }
        let below = |bytes: i64| self.slots.partition_point(|&it| it < address.plus(bytes).offset);
        below(1 - POINTER_SIZE as i64)..below(size as i64)
    }

    fn compute(
        &mut self,
        at: usize,
        computation: Computation,
        to: usize,
        state: &[NodeOffset],
    ) -> NodeOffset {
        let read = |register: Option<usize>| register.map(|it| state[it]);
        match computation {
            Computation::Number(number) => self.number(number),
            // A kernel module is not linked, so its instructions lack their addresses.
            Computation::Address(_) if self.inputs.image.kind() == ObjectKind::Relocatable => {
                self.opaque()
            }
            Computation::Address(address) => self.constant(Definition::Address(address)),
            Computation::Insert { mask, bits } => match self.as_constant(state[to]) {
                Some(old) => self.number(old & !mask | bits),
                None => self.opaque(),
            },
            Computation::Offset(from, bytes) => state[from].plus(bytes),
            Computation::Sum { base, index, scale, is_signed } => {
                let index = read(index).unwrap_or_else(|| self.opaque());
                self.sum(at, read(base), index, scale, is_signed)
            }
            Computation::Product { base, factors: [a, b] } => {
                let scaled = |index: usize, by: usize| {
                    Some((state[index], self.as_constant(state[by])? as i64))
                };
                let (index, scale) =
                    scaled(a, b).or(scaled(b, a)).unwrap_or_else(|| (self.opaque(), 1));
                self.sum(at, read(base), index, scale, false)
            }
            Computation::Select(inputs) => {
                let inputs = inputs.map(|it| read(it).unwrap_or_else(|| self.number(0)));
                self.define_at(Definition::Select(inputs), at)
            }
            Computation::CurrentTask => self.define_at(Definition::CurrentTask, at),
            // Each CPU's copy of a variable has the type of the one at the link address.
            Computation::CpuOffset if (self.inputs.is_linux)() => self.number(0),
            Computation::CpuOffset => self.opaque(),
        }
    }

    fn sum(
        &mut self,
        at: usize,
        base: Option<NodeOffset>,
        index: NodeOffset,
        scale: i64,
        is_signed: bool,
    ) -> NodeOffset {
        let bytes = self.as_constant(index).map(|index| index.cast_signed().wrapping_mul(scale));
        // A constant can also be the address of an array, to which `base` is the index.
        let is_offset = |bytes: i64| {
            i32::try_from(bytes).is_ok()
                && self
                    .node(index)
                    .is_some_and(|it| !matches!(it.definition, Definition::Address(_)))
        };
        match (base, bytes) {
            (None, Some(bytes)) => self.number(bytes as u64),
            (Some(base), Some(bytes)) if is_offset(bytes) => base.plus(bytes),
            _ => self.define_at(Definition::Sum { base, index, scale, is_signed }, at),
        }
    }

    fn number(&mut self, number: u64) -> NodeOffset {
        self.constant(Definition::Number(number))
    }

    /// Equal constants share a node, so that paths which make the same one agree.
    fn constant(&mut self, definition: Definition) -> NodeOffset {
        self.constants.get(&definition).copied().unwrap_or_else(|| {
            let value = self.define(definition, 0, 0);
            *self.constants.entry(definition).or_insert(value)
        })
    }

    fn opaque(&mut self) -> NodeOffset {
        self.next_opaque += 1;
        NodeOffset { node: self.next_opaque - 1, offset: 0 }
    }

    fn define_at(&mut self, definition: Definition, instruction: usize) -> NodeOffset {
        self.define(definition, self.graph.block_of[instruction], instruction)
    }

    fn define(&mut self, definition: Definition, block: usize, instruction: usize) -> NodeOffset {
        self.nodes.push(ValueNode { definition, block, instruction });
        NodeOffset { node: self.nodes.len() as u32 - 1, offset: 0 }
    }
}

/// The offset and the general register of each of the one or two values that `memory` moves.
fn transfers(memory: MemoryOperand) -> impl Iterator<Item = (i64, Option<usize>)> {
    [0, memory.size as i64].into_iter().zip(memory.registers).take(1 + usize::from(memory.is_pair))
}
