//! Works out what each value points into, from the facts and from how the value is made.

use rustc_hash::FxHashMap;

use super::body::FunctionBody;
use super::claim::{TypeClaim, choose, gcd};
use super::facts::VariableFacts;
use super::graph::FlowGraph;
use super::values::{Definition, FunctionValues, NodeOffset, POINTER_SIZE, ValueNode};
use crate::code::dwarf::{DataType, FunctionData, TypeTable};

/// If the answers still change after this many rounds, they are dropped.
const MAX_ROUNDS: u32 = 32;
/// How many claims a node passes on.
const MAX_CLAIMS: usize = 16;

/// The numbers `start + step * n`, where `n` is the unknown value of the node `variable`.
#[derive(Clone, Copy, PartialEq)]
struct Progression {
    start: i64,
    step: i64,
    variable: u32,
}

impl Progression {
    fn any(variable: u32) -> Self {
        Self { start: 0, step: 1, variable }
    }

    fn times(self, scale: i64) -> Self {
        Self { start: self.start.wrapping_mul(scale), step: self.step.wrapping_mul(scale), ..self }
    }

    /// The sum that the node `own` holds. Compilers multiply by 24 as `(n + 2 * n) * 8`.
    fn plus(self, other: Self, own: u32) -> Self {
        let start = self.start.wrapping_add(other.start);
        if self.variable == other.variable {
            return Self { start, step: self.step.wrapping_add(other.step), ..self };
        }
        let step = gcd(self.step.unsigned_abs(), other.step.unsigned_abs());
        Self { start, step: step as i64, variable: own }
    }

    /// What the node `own` holds if it is either of these. It keeps the first one's start.
    fn or(self, other: Self, own: u32) -> Self {
        let steps = gcd(self.step.unsigned_abs(), other.step.unsigned_abs());
        Self { step: gcd(steps, self.start.abs_diff(other.start)) as i64, variable: own, ..self }
    }
}

/// What a value is, if it is a number and if it is an address.
#[derive(Clone, PartialEq)]
pub(super) struct ValueKnowledge<'a> {
    number: Progression,
    pub claims: Vec<TypeClaim<'a>>,
    pub is_on_stack: bool,
}

impl<'a> ValueKnowledge<'a> {
    fn none(node: u32) -> Self {
        Self { number: Progression::any(node), claims: Vec::new(), is_on_stack: false }
    }

    fn pointer_to(object: Option<DataType<'a>>, node: u32) -> Self {
        Self {
            claims: Vec::from_iter(object.map(|it| TypeClaim::of_pointer(it, 0))),
            ..Self::none(node)
        }
    }

    fn is_address(&self) -> bool {
        self.is_on_stack || !self.claims.is_empty()
    }

    fn is_null(&self) -> bool {
        (self.number.start, self.number.step) == (0, 0)
    }

    fn add(&mut self, claim: TypeClaim<'a>) {
        if !self.claims.contains(&claim) {
            self.claims.push(claim);
        }
    }
}

/// A value that a node reads, and where it reads it.
#[derive(Clone, Copy)]
struct NodeInput {
    value: NodeOffset,
    block: usize,
    instruction: usize,
    /// Whether it comes from the end of a loop that the node starts.
    is_next_turn: bool,
}

pub(super) struct Inference<'a, 'f> {
    types: &'a TypeTable,
    function: &'f FunctionData<'a>,
    body: &'f FunctionBody,
    graph: &'f FlowGraph,
    values: &'f FunctionValues<'f>,
    facts: VariableFacts<'a>,
    /// The lowest offset that is accessed from each node.
    lowest: FxHashMap<u32, i32>,
    /// For each node. `None` is no answer yet, which a join takes to agree with anything.
    known: Vec<Option<ValueKnowledge<'a>>>,
}

impl<'a, 'f> Inference<'a, 'f> {
    pub fn new(
        types: &'a TypeTable,
        function: &'f FunctionData<'a>,
        body: &'f FunctionBody,
        graph: &'f FlowGraph,
        values: &'f FunctionValues<'f>,
    ) -> Self {
        let mut lowest = FxHashMap::default();
        for &NodeOffset { node, offset } in values.addresses.iter().flatten() {
            lowest.entry(node).and_modify(|it: &mut i32| *it = offset.min(*it)).or_insert(offset);
        }
        let (facts, known) =
            (VariableFacts::new(function, body, graph, values), vec![None; values.nodes.len()]);
        let mut inference = Self { types, function, body, graph, values, facts, lowest, known };
        inference.solve();
        inference
    }

    /// Finds the answers for all the nodes that an address depends on.
    fn solve(&mut self) {
        let values = self.values;
        let mut is_needed = vec![false; values.nodes.len()];
        let mut pending = Vec::from_iter(values.addresses.iter().flatten().copied());
        while let Some(value) = pending.pop() {
            if let Some(node) = values.node(value)
                && !std::mem::replace(&mut is_needed[value.node as usize], true)
            {
                pending.extend(self.inputs(node).iter().map(|input| input.value));
            }
        }
        let needed = (0..).zip(&values.nodes).filter(|&(id, _)| is_needed[id as usize]);
        let needed = Vec::from_iter(needed.map(|(id, node)| (id, node, self.inputs(node))));
        let mut changed_in = vec![0; values.nodes.len()];
        for round in 1..=MAX_ROUNDS {
            let mut is_settled = true;
            for (id, node, inputs) in &needed {
                // A later node has not run yet in this round, so its news is from the last one.
                let has_news = |input: &NodeInput| {
                    let is_later = input.value.node >= *id;
                    changed_in.get(input.value.node as usize)
                        == Some(&(round - u32::from(is_later)))
                };
                if round == 1 || inputs.iter().any(has_news) {
                    let answer = self.evaluate(*id, node, inputs);
                    if answer != self.known[*id as usize] {
                        (self.known[*id as usize], changed_in[*id as usize]) = (answer, round);
                        is_settled = false;
                    }
                }
            }
            if is_settled {
                return;
            }
        }
        needed
            .iter()
            .for_each(|&(id, ..)| self.known[id as usize] = Some(ValueKnowledge::none(id)));
    }

    /// What is known of the address that an instruction accesses.
    pub fn address_at(&self, instruction: usize) -> Option<ValueKnowledge<'a>> {
        let (value, block) =
            (self.values.addresses[instruction]?, self.graph.block_of[instruction]);
        self.read_address(NodeInput { value, block, instruction, is_next_turn: false })
    }

    fn read_address(&self, input: NodeInput) -> Option<ValueKnowledge<'a>> {
        let (mut known, NodeOffset { node, offset }) = (self.read(input)?, input.value);
        let below = i64::from(offset) - i64::from(self.lowest[&node]);
        known.claims.iter_mut().for_each(|claim| *claim = claim.with_lowest_access(below));
        Some(known)
    }

    fn inputs(&self, node: &ValueNode) -> Vec<NodeInput> {
        let ValueNode { definition, block, instruction } = *node;
        let here = |value| NodeInput { value, block, instruction, is_next_turn: false };
        match definition {
            Definition::Load(address, POINTER_SIZE) => vec![here(address)],
            Definition::Sum { base, index, .. } => {
                [index].into_iter().chain(base).map(here).collect()
            }
            Definition::Select(both) => both.map(here).into(),
            Definition::Join { holder } => {
                let input = |&from: &usize| NodeInput {
                    value: self.values.exit(from, holder),
                    block: from,
                    instruction: self.graph.blocks[from].instructions.end - 1,
                    is_next_turn: from >= block,
                };
                self.graph.blocks[block].predecessors.iter().map(input).collect()
            }
            _ => Vec::new(),
        }
    }

    fn read(
        &self,
        NodeInput { value, block, instruction, .. }: NodeInput,
    ) -> Option<ValueKnowledge<'a>> {
        let (mut own, offset) = (ValueKnowledge::none(value.node), i64::from(value.offset));
        if self.facts.is_on_stack(value) {
            self.facts.of_stack(value, instruction).for_each(|claim| own.add(claim));
            return Some(ValueKnowledge { is_on_stack: true, ..own });
        }
        if let Some(known) = self.known.get(value.node as usize) {
            own = known.clone()?;
            own.claims.iter_mut().for_each(|claim| *claim = claim.moved(offset));
        }
        own.number.start = own.number.start.wrapping_add(offset);
        if let Some(Definition::Address(base)) = self.values.node(value).map(|it| it.definition) {
            let variable = self.types.variable_at(base.wrapping_add_signed(offset));
            own.claims
                .extend(variable.map(|(object, at)| TypeClaim::of_variable(object, at as i64)));
        }
        let position = self.graph.blocks[block].interval.start;
        self.facts.of_value(value, position).for_each(|claim| own.add(claim));
        Some(own)
    }

    fn evaluate(
        &self,
        id: u32,
        node: &ValueNode,
        inputs: &[NodeInput],
    ) -> Option<ValueKnowledge<'a>> {
        let mut answer = match node.definition {
            Definition::Number(number) => {
                let number = Progression { start: number as i64, step: 0, variable: id };
                ValueKnowledge { number, ..ValueKnowledge::none(id) }
            }
            Definition::Load(_, POINTER_SIZE) => {
                let hit = choose(&self.read_address(inputs[0])?.claims, POINTER_SIZE).ok();
                ValueKnowledge::pointer_to(hit.and_then(|hit| hit.pointee()), id)
            }
            Definition::Sum { scale, .. } => {
                let base = inputs.get(1).map_or(Some(None), |&base| self.read(base).map(Some))?;
                sum(id, base, self.read(inputs[0])?, scale)
            }
            Definition::Select(_) | Definition::Join { .. } => {
                let read = |input: &NodeInput| Some((self.read(*input)?, input.is_next_turn));
                join(id, inputs.iter().filter_map(read).collect())?
            }
            Definition::CallResult => {
                let callee = self.function.calls.get(&self.body.end_of(node.instruction));
                let result = callee.and_then(|callee| callee.result);
                ValueKnowledge::pointer_to(result.and_then(DataType::pointee), id)
            }
            Definition::CurrentTask => ValueKnowledge::pointer_to(self.types.task(), id),
            Definition::Address(_) | Definition::Load(..) => ValueKnowledge::none(id),
        };
        answer.claims.truncate(MAX_CLAIMS);
        Some(answer)
    }
}

/// `base + index * scale`, in which either operand may be the address.
fn sum<'a>(
    id: u32,
    base: Option<ValueKnowledge<'a>>,
    index: ValueKnowledge<'a>,
    scale: i64,
) -> ValueKnowledge<'a> {
    let scaled = index.number.times(scale);
    let Some(base) = base else {
        return ValueKnowledge { number: scaled, ..ValueKnowledge::none(id) };
    };
    let number = base.number.plus(scaled, id);
    let (address, distance) =
        match (base.is_address(), index.is_address() && scale.unsigned_abs() == 1) {
            (true, false) => (base, scaled),
            (false, true) if scale == 1 => (index, base.number),
            _ => return ValueKnowledge { number, ..ValueKnowledge::none(id) },
        };
    let moved = |it: &TypeClaim<'a>| it.moved(distance.start).stepped(distance.step.unsigned_abs());
    ValueKnowledge { claims: address.claims.iter().map(moved).collect(), ..address }
}

/// What holds for all of `inputs`, each of which says whether it is from the end of a loop.
fn join<'a>(id: u32, mut inputs: Vec<(ValueKnowledge<'a>, bool)>) -> Option<ValueKnowledge<'a>> {
    let number = inputs.iter().map(|it| it.0.number).reduce(|all, other| all.or(other, id))?;
    // Nothing is accessed through a null pointer.
    inputs.retain(|(input, _)| !input.is_null());
    let is_on_stack = !inputs.is_empty() && inputs.iter().all(|(input, _)| input.is_on_stack);
    let mut all = ValueKnowledge { number, claims: Vec::new(), is_on_stack };
    if inputs.iter().any(|(input, _)| input.claims.is_empty()) {
        return Some(all);
    }
    let agreed = |claim: TypeClaim<'a>| {
        inputs.iter().try_fold(claim, |claim, (input, is_next_turn)| {
            claim.merged(&input.claims, *is_next_turn)
        })
    };
    // Different types can still agree on the member that the value points into.
    for &claim in inputs.first().map_or(&[][..], |(first, _)| &first.claims) {
        if let Some(claim) = agreed(claim).or_else(|| claim.inner().into_iter().find_map(agreed)) {
            all.add(claim);
        }
    }
    Some(all)
}
