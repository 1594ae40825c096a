//! What samples need to know about the changes of the stacks between them.

use hwtrace_engine::item_at;
use hwtrace_engine::select::SymbolPattern;

use crate::stacks::{FrameEntry, Function, FunctionId, Functions, Stack, StackFrame, StackVisitor};

pub(super) struct StackWatcher {
    /// Whether a stack or a handler has started since this was last cleared.
    pub has_opened: bool,
    /// Those of `--graph-function`.
    graph_functions: Vec<SymbolPattern>,
    /// By function, whether it is one of those.
    is_graph_function: Vec<Option<bool>>,
    /// By thread, the depth of the outermost frame that one of those has, or had before a tail call.
    graph_depths: Vec<Option<usize>>,
    /// Whether the top frame is being replaced by a tail call.
    is_jumping: bool,
}

impl StackWatcher {
    pub fn new(graph_functions: &[SymbolPattern]) -> Self {
        let graph_functions = graph_functions.to_vec();
        let (has_opened, is_graph_function, graph_depths, is_jumping) = Default::default();
        Self { has_opened, graph_functions, is_graph_function, graph_depths, is_jumping }
    }

    pub fn is_in_graph(&self, stack: &Stack) -> bool {
        self.graph_depths.get(stack.thread).is_some_and(Option::is_some)
    }

    /// Takes note that the frames from the depth `first` on are new.
    fn look_from(&mut self, stack: &Stack, functions: &Functions<'_>, first: usize) {
        let is_wanted = |&depth: &usize| {
            let id = stack.frames[depth].function;
            *item_at(&mut self.is_graph_function, id.0 as usize).get_or_insert_with(|| {
                let function @ Function { mapping, address, .. } = functions[id];
                let is_picked =
                    |name| self.graph_functions.iter().any(|it| it.picks(mapping, address, name));
                function.symbol_name().is_some_and(is_picked)
            })
        };
        let known = item_at(&mut self.graph_depths, stack.thread);
        *known = known.or_else(|| (first..stack.frames.len()).find(is_wanted));
    }

    /// Takes note that only the outermost `kept` frames are left.
    #[inline]
    fn forget_from(&mut self, stack: &Stack, kept: usize) {
        if let Some(known) = self.graph_depths.get_mut(stack.thread) {
            known.take_if(|depth| *depth >= kept);
        }
    }
}

impl StackVisitor for StackWatcher {
    #[inline]
    fn enter(&mut self, stack: &Stack, functions: &Functions<'_>, entry: FrameEntry) {
        self.has_opened |= matches!(entry, FrameEntry::Start | FrameEntry::Handler);
        if !self.graph_functions.is_empty() {
            self.look_from(stack, functions, stack.frames.len() - 1);
        }
    }

    #[inline]
    fn jump(&mut self, _: &Stack, _: &Functions<'_>, _: FunctionId) {
        self.is_jumping = true;
    }

    #[inline]
    fn leave(&mut self, stack: &Stack, _: &Functions<'_>) {
        if !std::mem::take(&mut self.is_jumping) {
            self.forget_from(stack, stack.frames.len() - 1);
        }
    }

    fn replace(&mut self, stack: &Stack, functions: &Functions<'_>, _: &[StackFrame], kept: usize) {
        if !self.graph_functions.is_empty() {
            self.forget_from(stack, kept);
            self.look_from(stack, functions, kept);
        }
    }
}
