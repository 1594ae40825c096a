//! The basic blocks of one function, and which of them dominate which.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::body::FunctionBody;
use crate::isa::a64::{Computation, NextInstruction, STACK_POINTER};

/// Longer blocks are split, so that a search of one takes a bounded time.
const MAX_BLOCK_LEN: usize = 256;

/// The instructions that each jump through a table can reach, by the instruction that jumps.
pub(super) type JumpTargets = FxHashMap<usize, Vec<usize>>;

#[derive(Default)]
pub(super) struct BasicBlock {
    /// Empty only for the dispatch block, which stands between the indirect jumps that have no
    /// known targets and all the blocks that those may reach.
    pub instructions: Range<usize>,
    /// Indexes of blocks. Those from this block's own index up are the ends of loops.
    pub predecessors: Vec<usize>,
    /// Whether it is reached from outside, as the entry and the handlers of exceptions are.
    pub is_root: bool,
    /// A block dominates those whose interval is inside its own.
    pub interval: Range<u32>,
}

pub(super) struct FlowGraph {
    /// In reverse postorder from each root. The entry is first.
    pub blocks: Vec<BasicBlock>,
    /// The block of each instruction.
    pub block_of: Vec<usize>,
    /// How many blocks can be reached from the entry. These come first.
    pub reached: usize,
}

impl FlowGraph {
    /// `labels` are the addresses that a computed `goto` may reach.
    pub fn new(body: &FunctionBody, tables: &JumpTargets, labels: &[u64]) -> Self {
        let mut edges = Edges::new(body, tables, labels);
        let (entry, dispatch) = (edges.block_of[body.entry], edges.ranges.len() - 1);
        let mut search = BlockSearch { tree: vec![None; edges.ranges.len()], order: Vec::new() };
        let orphans = edges.orphans(entry);
        edges.successors[dispatch].extend(&orphans);
        search.add_tree(&edges, entry);
        let reached = search.order.len();
        orphans.into_iter().chain(0..=dispatch).for_each(|root| search.add_tree(&edges, root));

        let mut position = vec![0; search.order.len()];
        search.order.iter().enumerate().for_each(|(index, &block)| position[block] = index);
        let block = |&old: &usize| BasicBlock {
            instructions: edges.ranges[old].clone(),
            is_root: search.tree[old] == Some(old),
            ..BasicBlock::default()
        };
        let mut blocks = Vec::from_iter(search.order.iter().map(block));
        for &from in &search.order {
            // Nothing is known at the start of a handler. An edge from it into other code would
            // spread that, although the registers that matter there are as the call left them.
            for &to in
                edges.successors[from].iter().filter(|&&to| search.tree[to] == search.tree[from])
            {
                blocks[position[to]].predecessors.push(position[from]);
            }
        }
        number_by_dominance(&mut blocks);
        Self {
            blocks,
            block_of: edges.block_of.iter().map(|&old| position[old]).collect(),
            reached,
        }
    }

    pub fn block_at(&self, instruction: usize) -> &BasicBlock {
        &self.blocks[self.block_of[instruction]]
    }

    /// Cuts a range of instructions at the ends of blocks.
    pub fn by_block(&self, mut rest: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let start = (!rest.is_empty()).then_some(rest.start)?;
            rest.start = rest.end.min(self.block_at(start).instructions.end);
            Some(start..rest.start)
        })
    }
}

/// The blocks in order of address, and then the dispatch block.
struct Edges {
    ranges: Vec<Range<usize>>,
    block_of: Vec<usize>,
    successors: Vec<Vec<usize>>,
    /// Whether each block is only `nop`s.
    is_padding: Vec<bool>,
}

impl Edges {
    fn new(body: &FunctionBody, tables: &JumpTargets, labels: &[u64]) -> Self {
        let count = body.effects.len();
        let labels = Vec::from_iter(labels.iter().filter_map(|&label| body.index_of(label)));
        let mut is_start = vec![false; count + 1];
        let starts = tables.values().flatten().chain(&labels).copied().chain([body.entry, count]);
        starts.chain((0..count).step_by(MAX_BLOCK_LEN)).for_each(|start| is_start[start] = true);
        for index in (0..count).filter(|&it| !body.successors(it).eq([it + 1])) {
            body.successors(index).chain([index + 1]).for_each(|start| is_start[start] = true);
        }
        let starts = Vec::from_iter((0..=count).filter(|&index| is_start[index]));
        let mut ranges = Vec::from_iter(starts.array_windows().map(|&[start, end]| start..end));
        let block_of = Vec::from_iter(
            ranges.iter().enumerate().flat_map(|(it, own)| own.clone().map(move |_| it)),
        );

        let successors = |range: &Range<usize>| {
            let (effects, last) = (&body.effects[range.clone()], range.end - 1);
            // A jump after the frame is released is a tail call.
            let releases_frame = effects
                .iter()
                .any(|it| matches!(it.result, Some((STACK_POINTER, Computation::Offset(_, 1..)))));
            match (body.effects[last].next, tables.get(&last)) {
                (_, Some(targets)) => targets.iter().map(|&target| block_of[target]).collect(),
                (NextInstruction::Indirect(_), _) if !releases_frame => vec![ranges.len()],
                _ => body.successors(last).map(|target| block_of[target]).collect(),
            }
        };
        let mut successors = Vec::from_iter(ranges.iter().map(successors));
        successors.push(labels.iter().map(|&label| block_of[label]).collect());
        ranges.push(count..count);
        let is_padding = |range: &Range<usize>| {
            body.effects[range.clone()].iter().all(|it| it.next == NextInstruction::AfterPadding)
        };
        Self { is_padding: ranges.iter().map(is_padding).collect(), ranges, block_of, successors }
    }

    /// Blocks from which all the code can be reached that no known edge from `entry` leads to.
    fn orphans(&self, entry: usize) -> Vec<usize> {
        let mut has_predecessor = vec![false; self.ranges.len()];
        let code = (0..self.ranges.len()).filter(|&block| !self.is_padding[block]);
        code.clone().flat_map(|it| &self.successors[it]).for_each(|&it| has_predecessor[it] = true);
        let mut search = BlockSearch { tree: vec![None; self.ranges.len()], order: Vec::new() };
        search.add_tree(self, entry);
        let candidates = code.clone().filter(|&block| !has_predecessor[block]).chain(code);
        Vec::from_iter(candidates.filter(|&block| {
            let is_new = search.tree[block].is_none();
            search.add_tree(self, block);
            is_new
        }))
    }
}

/// A depth-first search from one root after another.
struct BlockSearch {
    /// The root that each block was reached from.
    tree: Vec<Option<usize>>,
    order: Vec<usize>,
}

impl BlockSearch {
    /// Adds the new blocks that `root` leads to, in reverse postorder.
    fn add_tree(&mut self, edges: &Edges, root: usize) {
        if self.tree[root].is_some() {
            return;
        }
        self.tree[root] = Some(root);
        let (first, mut path) = (self.order.len(), vec![(root, edges.successors[root].iter())]);
        while let Some((block, rest)) = path.last_mut() {
            if let Some(&next) = rest.find(|&&next| self.tree[next].is_none()) {
                self.tree[next] = Some(root);
                path.push((next, edges.successors[next].iter()));
            } else {
                self.order.push(*block);
                path.pop();
            }
        }
        self.order[first..].reverse();
    }
}

/// Finds the dominators as Cooper, Harvey and Kennedy do, and gives each block its interval.
fn number_by_dominance(blocks: &mut [BasicBlock]) {
    let root = |(index, block): (usize, &BasicBlock)| block.is_root.then_some(index);
    let mut parents = Vec::from_iter(blocks.iter().enumerate().map(root));
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (index, block) in blocks.iter().enumerate().filter(|(_, block)| !block.is_root) {
            let common = |mut a: usize, mut b: usize| {
                while a != b {
                    (a, b) = (parents[a.max(b)].unwrap_or(0), a.min(b));
                }
                a
            };
            let known = block.predecessors.iter().copied().filter(|&it| parents[it].is_some());
            let parent = known.reduce(common);
            has_changed |= std::mem::replace(&mut parents[index], parent) != parent;
        }
    }
    // A parent comes before its children, so two sweeps stand in for a walk of the tree.
    let parent = |index: usize| parents[index].filter(|&parent| parent != index);
    let mut sizes = vec![1; blocks.len()];
    for (index, parent) in (0..blocks.len()).rev().filter_map(|it| Some((it, parent(it)?))) {
        sizes[parent] += sizes[index];
    }
    let (mut next_child, mut next_root) = (vec![0; blocks.len()], 0);
    for (index, block) in blocks.iter_mut().enumerate() {
        let next = parent(index).map_or(&mut next_root, |parent| &mut next_child[parent]);
        block.interval = *next..*next + sizes[index];
        *next = block.interval.end;
        next_child[index] = block.interval.start + 1;
    }
}

#[cfg(test)]
mod tests {
    use hwtrace_tests::Random;

    use super::*;
    use crate::isa::a64::InstructionEffect;

    /// Whether a path from the entry gets to `goal` without passing `avoided`.
    fn reaches(body: &FunctionBody, goal: usize, avoided: usize) -> bool {
        let (mut is_seen, mut pending) = (vec![false; body.effects.len()], vec![body.entry]);
        while let Some(next) = pending.pop() {
            if next != avoided && !std::mem::replace(&mut is_seen[next], true) {
                pending.extend(body.successors(next));
            }
        }
        is_seen[goal]
    }

    #[test]
    fn a_block_dominates_those_that_cannot_be_reached_without_it() {
        const LEN: u64 = 24;
        let mut random = Random::new(5);
        for _ in 0..200 {
            let effect = |_| {
                let target = 4 * random.below(LEN);
                let (jump, branch) =
                    (NextInstruction::Jump(target), NextInstruction::Branch(target));
                let next = *random.pick(&[NextInstruction::Following, jump, branch, branch]);
                InstructionEffect { next, ..InstructionEffect::default() }
            };
            let (addresses, effects) =
                ((0..LEN).map(|it| 4 * it).collect(), (0..LEN).map(effect).collect());
            let body = FunctionBody { addresses, words: Vec::new(), effects, entry: 0 };
            let graph = FlowGraph::new(&body, &JumpTargets::default(), &[]);
            let blocks = &graph.blocks[..graph.reached];
            for (outer, inner) in blocks.iter().flat_map(|a| blocks.iter().map(move |b| (a, b))) {
                let dominates = !reaches(&body, inner.instructions.start, outer.instructions.start);
                assert_eq!(outer.interval.contains(&inner.interval.start), dominates);
            }
        }
    }
}
