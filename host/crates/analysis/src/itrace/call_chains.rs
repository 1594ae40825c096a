//! Call chains for samples. The stacks advance lazily, up to the step that is being sampled.

use hwtrace_engine::select::SymbolPattern;
use hwtrace_engine::{Batch, Input, Item, ItemKind, Moment};
use hwtrace_plugin_api::{Mode, NO_ADDRESS, Step, Whereabouts};

use super::ContextAddress;
use super::stack_watcher::StackWatcher;
use crate::stacks::Stacks;

pub struct CallChains<'a> {
    input: &'a Input<'a>,
    stacks: Stacks<'a>,
    /// The most callers to give.
    limit: usize,
    /// How many steps of the current item the stacks have followed.
    followed: usize,
    callers: Vec<ContextAddress>,
    watcher: StackWatcher,
}

impl<'a> CallChains<'a> {
    /// `frames` counts the sampled function too.
    pub fn new(
        input: &'a Input<'a>,
        trace: usize,
        frames: usize,
        graph_functions: &[SymbolPattern],
    ) -> Self {
        let (stacks, watcher) = (Stacks::new(input, trace), StackWatcher::new(graph_functions));
        Self { input, stacks, limit: frames - 1, followed: 0, callers: Vec::new(), watcher }
    }

    /// Advances the stacks to the last of `steps`, which are the start of the current item.
    #[inline]
    pub fn catch_up(&mut self, source: usize, steps: &[Step], moment: Moment) {
        if let Some(new @ [_, ..]) = steps.get(self.followed..) {
            self.stacks.run(source, new, moment, &mut self.watcher);
            self.followed = steps.len();
        }
    }

    /// Catches up, and says whether that started a stack or a handler.
    pub fn opens_frame(&mut self, source: usize, steps: &[Step], moment: Moment) -> bool {
        self.watcher.has_opened = false;
        self.catch_up(source, steps, moment);
        self.watcher.has_opened
    }

    /// Whether a source is in a call of one of the graph functions.
    pub fn is_in_graph(&self, source: usize) -> bool {
        self.stacks.on(source).is_some_and(|stack| self.watcher.is_in_graph(stack))
    }

    /// Follows the rest of an item, once its samples are made.
    pub fn finish_item(&mut self, batch: &Batch, index: usize) {
        let Item { moment, kind } = batch.flow.item(index);
        match kind {
            ItemKind::Steps(steps) => self.catch_up(batch.source, steps, moment),
            _ => self.stacks.follow(batch, index..index + 1, &mut self.watcher),
        }
        self.followed = 0;
    }

    /// How many calls are open on a source.
    pub fn depth(&self, source: usize) -> usize {
        self.stacks.on(source).map_or(0, |stack| stack.frames.len().saturating_sub(1))
    }

    /// The return addresses of a source's open calls, for a sample at `ip`.
    pub fn callers(&mut self, source: usize, ip: ContextAddress) -> &[ContextAddress] {
        self.callers.clear();
        let machine = &self.input.machine;
        let (Some(stack), Some(context)) = (self.stacks.on(source), machine.context(ip.context))
        else {
            return &[];
        };
        let in_user = match context.mode {
            Mode::KERNEL => {
                let (time, cpu, tid) = (stack.moment.time, context.cpu, context.tid);
                machine.locate(&Whereabouts { time, cpu, tid, mode: Mode::USER }).context
            }
            _ => ip.context,
        };
        let calls = (0..stack.frames.len())
            .rev()
            .map(|depth| (&stack.frames[depth], stack.frames[depth.saturating_sub(1)].privileged));
        // The trace may have run on into the interrupt that took a sample of user code.
        let calls = calls.skip_while(|(callee, _)| callee.privileged && context.mode == Mode::USER);
        let known = calls.filter(|(callee, _)| callee.returns_to != NO_ADDRESS).take(self.limit);
        self.callers.extend(known.map(|(callee, from_kernel)| ContextAddress {
            context: if from_kernel { ip.context } else { in_user },
            address: callee.returns_to,
        }));
        &self.callers
    }
}
