//! Follows each thread's stack, and counts every step under the chain of calls that led to it.

use std::collections::BTreeMap;
use std::iter::successors;
use std::ops::Range;
use std::sync::Arc;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, Needs, item_at};
use hwtrace_plugin_api::Step;
use hwtrace_program::code::source_name;
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

use super::BuildKey;
use super::contexts::{ContextCounts, HotContexts};
use crate::flow::StepTable;
use crate::stacks::{
    FrameEntry, Function, FunctionId, Functions, Stack, StackFrame, StackVisitor, Stacks,
};

/// A context is hot if it ran, with all that it called, one in so many of its build's instructions.
const HOT_SHARE: u64 = 10_000;
/// Past this many, a call that is new to the tree is counted with no context.
const MAX_CONTEXTS: usize = 1 << 22;
/// The call after this many starts a new chain. No inliner looks so far, and each context is written
/// out whole.
const MAX_CHAIN: usize = 16;
/// The context of a function whose caller is unknown, or in another binary.
const NO_CONTEXT: u32 = 0;

/// The analysis that finds the [`HotContexts`] of one trace.
pub(super) struct ContextCounter<'a> {
    trace: usize,
    stacks: Stacks<'a>,
    tree: ContextTree<'a>,
}

impl<'a> ContextCounter<'a> {
    pub fn new(input: &'a Input<'a>, trace: usize) -> Self {
        let tree = ContextTree {
            input,
            contexts: vec![ContextNode::default()],
            calls: FxHashMap::default(),
            threads: Vec::new(),
            sizes: StepTable::default(),
        };
        Self { trace, stacks: Stacks::new(input, trace), tree }
    }

    pub fn finish(self) -> BTreeMap<BuildKey, HotContexts> {
        self.tree.into_hot(self.stacks.functions())
    }
}

impl<'a> Analysis<'a> for ContextCounter<'a> {
    type Worker = ();

    fn needs(&self) -> Needs {
        Stacks::needs(self.trace)
    }

    fn worker(&self) {}

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        self.tree.sizes.grow(self.tree.input);
        for index in items {
            let steps = batch.flow.steps_of(index);
            let is_selected = batch.flow.item(index).moment.selected;
            let tree = &mut self.tree;
            let mut counter = StepCounter { tree, steps, ran: 0, is_selected };
            self.stacks.follow(batch, index..index + 1, &mut counter);
        }
        Ok(())
    }
}

#[derive(Default)]
struct ContextNode {
    /// Its caller's context, which is always an earlier one, and the step there that called it.
    caller: Option<(u32, Step)>,
    /// How often each step ran in it.
    runs: FxHashMap<Step, u64>,
}

#[derive(Default)]
struct ThreadContexts {
    /// The context of each frame. That of a frame that has left stays until another takes its place.
    frames: Vec<u32>,
    last: Option<Step>,
}

struct ContextTree<'a> {
    input: &'a Input<'a>,
    contexts: Vec<ContextNode>,
    /// By the context and the step that call, and their callee: its context, and the number of calls.
    calls: FxHashMap<(u32, Step, FunctionId), (u32, u64)>,
    /// By [`Stack::thread`].
    threads: Vec<ThreadContexts>,
    /// The instructions of each step.
    sizes: StepTable,
}

impl<'a> ContextTree<'a> {
    fn thread(&mut self, stack: &Stack) -> &mut ThreadContexts {
        item_at(&mut self.threads, stack.thread)
    }

    fn mapping(&self, step: Step) -> Option<&'a Mapping> {
        self.input.machine.mapping_of(self.input.blocks[step].region)
    }

    fn shares_binary(&self, step: Step, function: &Function<'_>) -> bool {
        let both = self.mapping(step).zip(function.mapping);
        both.is_some_and(|(one, other)| Arc::ptr_eq(one.binary(), other.binary()))
    }

    /// Each context from `context` outwards that has a caller, with the step that called it.
    fn chain(&self, context: u32) -> impl Iterator<Item = (u32, Step)> {
        let caller = |context: u32| self.contexts[context as usize].caller;
        successors(Some(context), move |&context| Some(caller(context)?.0))
            .filter_map(move |context| Some((context, caller(context)?.1)))
    }

    /// Counts the calls of `callee` by `site` in the context `from`. Returns the callee's context.
    #[inline]
    fn call(
        &mut self,
        from: u32,
        site: Step,
        callee: FunctionId,
        functions: &Functions<'_>,
        count: u64,
    ) -> u32 {
        if let Some((context, calls)) = self.calls.get_mut(&(from, site, callee)) {
            *calls += count;
            return *context;
        }
        let context = self.callee_context(from, site, callee, functions);
        self.calls.insert((from, site, callee), (context, count));
        context
    }

    #[cold]
    fn callee_context(
        &mut self,
        from: u32,
        site: Step,
        id: FunctionId,
        functions: &Functions<'_>,
    ) -> u32 {
        let callee = &functions[id];
        let Some(own) = self.mapping(site).filter(|_| self.shares_binary(site, callee)) else {
            return NO_CONTEXT;
        };
        // Several blocks can end in one call, so a call is known by its address.
        let place = |step: Step| {
            let block = &self.input.blocks[step];
            (block.region, block.end)
        };
        // The part of a function that GCC moves away as cold has a symbol of its own.
        let caller = own.symbol(self.input.blocks[site].last_address());
        if caller.zip(callee.symbol).is_some_and(|(caller, callee)| {
            (caller.is_cold_part() || callee.is_cold_part())
                && source_name(caller.raw_name) == source_name(callee.raw_name)
        }) {
            return from;
        }
        // Recursion goes back to the context of its first turn, or the tree would have no bound.
        if let Some((earlier, _)) = self.chain(from).find(|&(_, step)| place(step) == place(site)) {
            return earlier;
        }
        if self.chain(from).count() >= MAX_CHAIN {
            return self.call(NO_CONTEXT, site, id, functions, 0);
        }
        if self.contexts.len() >= MAX_CONTEXTS {
            return NO_CONTEXT;
        }
        self.contexts.push(ContextNode { caller: Some((from, site)), runs: FxHashMap::default() });
        self.contexts.len() as u32 - 1
    }

    /// The link addresses of a step's first and last instruction, if they pass the filters.
    fn range(&self, step: Step) -> Option<(u64, u64)> {
        let (block, mapping) = (&self.input.blocks[step], self.mapping(step)?);
        let range =
            mapping.link_address(block.start).zip(mapping.link_address(block.last_address()));
        range.filter(|_| self.input.selection.admits_compiled(Some(mapping), block.start))
    }

    fn into_hot(self, functions: &Functions<'_>) -> BTreeMap<BuildKey, HotContexts> {
        let mut keys = FxHashMap::default();
        let mut build_of = |step| {
            let file = self.mapping(step)?.binary();
            *keys.entry(Arc::as_ptr(file)).or_insert_with(|| file.image().ok().map(BuildKey::of))
        };
        let instructions =
            |(&step, runs): (&Step, &u64)| runs * u64::from(self.input.blocks[step].instructions);
        let mut totals = BTreeMap::<_, u64>::new();
        for run in &self.contexts[NO_CONTEXT as usize].runs {
            *totals.entry(build_of(*run.0)).or_default() += instructions(run);
        }
        let mut weights = vec![0; self.contexts.len()];
        for (index, context) in self.contexts.iter().enumerate().rev() {
            let Some((caller, site)) = context.caller else { continue };
            let own: u64 = context.runs.iter().map(instructions).sum();
            *totals.entry(build_of(site)).or_default() += own;
            weights[index] += own;
            weights[caller as usize] += weights[index];
        }

        let mut hot = FxHashMap::default();
        for (context, node) in (0..).zip(&self.contexts) {
            let Some(build) = node.caller.and_then(|(_, site)| build_of(site)) else { continue };
            if weights[context as usize] > totals[&Some(build)] / HOT_SHARE {
                let ranges =
                    node.runs.iter().filter_map(|(&step, &runs)| Some((self.range(step)?, runs)));
                hot.insert(
                    context,
                    (build, ContextCounts { ranges: ranges.collect(), ..Default::default() }),
                );
            }
        }
        for (&(from, site, callee), &(to, count)) in &self.calls {
            let pair = || {
                let callee = &functions[callee];
                let mapping = callee.mapping.filter(|_| self.shares_binary(site, callee))?;
                Some((self.range(site)?.1, mapping.link_address(callee.symbol?.start)?))
            };
            if let Some((_, counts)) = hot.get_mut(&from) {
                counts.calls.extend(pair().map(|pair| (pair, count)));
            }
            if let Some((_, counts)) = hot.get_mut(&to) {
                counts.entries.extend(pair().map(|pair| (pair, count)));
            }
        }

        let mut builds = BTreeMap::<_, HotContexts>::new();
        for (context, (build, counts)) in hot {
            let address = |(_, step)| {
                self.mapping(step)?.link_address(self.input.blocks[step].last_address())
            };
            let Some(mut chain) = self.chain(context).map(address).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            chain.reverse();
            builds.entry(build).or_default().add(HotContexts([(chain, counts)].into()));
        }
        builds
    }
}

/// Counts one item's steps as the stack says that they ran.
struct StepCounter<'t, 'a> {
    tree: &'t mut ContextTree<'a>,
    /// Those that are not counted yet, and how many instructions of the first have run.
    steps: &'t [Step],
    ran: u64,
    is_selected: bool,
}

impl StackVisitor for StepCounter<'_, '_> {
    fn enter(&mut self, stack: &Stack, functions: &Functions<'_>, entry: FrameEntry) {
        let (tree, depth) = (&mut *self.tree, stack.frames.len() - 1);
        let thread = tree.thread(stack);
        // A call comes from the frame below, and a jump from the frame that was in this one's place.
        let from = thread.frames.get(depth.wrapping_sub((entry == FrameEntry::Call).into()));
        let (from, callee) = (from.copied().unwrap_or(NO_CONTEXT), stack.top().function);
        let context = match (entry, thread.last) {
            // A function that made a tail call stays in the chain, as it does in the source.
            (FrameEntry::Call | FrameEntry::TailCall, Some(site)) => {
                tree.call(from, site, callee, functions, self.is_selected.into())
            }
            (FrameEntry::Jump, Some(site)) if tree.shares_binary(site, &functions[callee]) => from,
            _ => NO_CONTEXT,
        };
        let frames = &mut tree.threads[stack.thread].frames;
        frames.resize(depth, NO_CONTEXT);
        frames.push(context);
    }

    fn replace(&mut self, stack: &Stack, _: &Functions<'_>, _: &[StackFrame], _: usize) {
        self.tree.thread(stack).frames.clear();
    }

    #[inline]
    fn ran(&mut self, stack: &Stack, _: &Functions<'_>, instructions: u64) {
        let frames = &self.tree.thread(stack).frames;
        let context = frames.get(stack.frames.len() - 1).copied().unwrap_or(NO_CONTEXT);
        let ContextTree { input, contexts, threads, sizes, .. } = &mut *self.tree;
        let runs = &mut contexts[context as usize].runs;
        self.ran += instructions;
        while let Some((&step, rest)) = self.steps.split_first()
            && let size = sizes.get_or_init(step, || input.blocks[step].instructions)
            && let Some(left) = self.ran.checked_sub(size.into())
        {
            (self.steps, self.ran, threads[stack.thread].last) = (rest, left, Some(step));
            if self.is_selected {
                // `entry` is not inlined, and takes twice as long.
                match runs.get_mut(&step) {
                    Some(runs) => *runs += 1,
                    None => _ = runs.insert(step, 1),
                }
            }
        }
    }
}
