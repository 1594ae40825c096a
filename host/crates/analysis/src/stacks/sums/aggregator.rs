//! Turns the changes of all stacks into jobs.
//!
//! A trace often starts deep in a program, and reveals the outer callers only as it returns to
//! them. So each stack adds to a subtree of its own, which starts with no frames and stays open for
//! as long as it may still gain a caller at its root.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use hwtrace_engine::ContextClasses;
use hwtrace_plugin_api::ContextId;

use super::jobs::{Pile, SumJob};
use super::pieces::PieceWriter;
use crate::stacks::shortcut::{Activations, Shortcut, ShortcutVisitor};
use crate::stacks::{FrameEntry, FunctionId, Functions, Stack, StackVisitor, Uncertainty};

/// How many of a stack's finished subtrees stay open for callers that the trace has yet to show.
const MAX_EARLIER_SUBTREES: usize = 64;

/// How many activations make a job. A larger one has fewer sums to merge, but takes more memory on
/// each thread.
const JOB_LEN: usize = 1 << 15;
/// What it costs to empty a pile, in activations.
const PILE_COST: usize = JOB_LEN / 16;

struct Subtree<S> {
    writer: PieceWriter,
    /// The sums of the pieces that went into jobs while it was open.
    pile: Option<Arc<Pile<S>>>,
}

impl<S> Subtree<S> {
    fn new(class: ContextId) -> Self {
        Self { writer: PieceWriter::new(class), pile: None }
    }
}

/// The open subtrees of one stack.
struct OpenSubtrees<S> {
    current: Subtree<S>,
    /// The stack's assumed callers, outermost first. They are added to the current subtree only
    /// when it is finished, so that a return can still correct them.
    assumed: Vec<FunctionId>,
    earlier: VecDeque<Subtree<S>>,
    context: ContextId,
}

impl<S> OpenSubtrees<S> {
    /// Finishes the current subtree, and starts one for `class`.
    fn advance(&mut self, class: ContextId) {
        let mut subtree = mem::replace(&mut self.current, Subtree::new(class));
        self.assumed.drain(..).rev().for_each(|caller| subtree.writer.adopt(caller));
        self.earlier.push_back(subtree);
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Subtree<S>> {
        self.earlier.iter_mut().chain([&mut self.current])
    }
}

/// Counts what passes the context and time filters. Code filters are up to the accumulator.
pub(super) struct StackAggregator<'a, S> {
    classes: ContextClasses<'a>,
    /// By [`Stack::id`].
    stacks: Vec<OpenSubtrees<S>>,
    /// The ids of the stacks that have begun a piece since the last job.
    begun: Vec<usize>,
    job: SumJob<S>,
    /// The activations that have been written since the last job, apart from those in `repeated`.
    written: usize,
    /// How many of them only repeat the open frames at the start of a piece.
    repeated: usize,
    /// The jobs that are ready.
    pub jobs: Vec<SumJob<S>>,
}

impl<'a, S> StackAggregator<'a, S> {
    pub fn new(classes: ContextClasses<'a>) -> Self {
        let (stacks, begun, job, jobs) = Default::default();
        Self { classes, stacks, begun, job, written: 0, repeated: 0, jobs }
    }

    /// Closes every subtree, which puts all that is left into jobs.
    pub fn finish(&mut self) {
        self.begun.clear();
        for id in 0..self.stacks.len() {
            self.stacks[id].advance(ContextId::default());
            self.close_earlier(id, 0);
            self.cut_job_if_due();
        }
        self.cut_job();
    }

    /// A stack's writer, for `len` more activations.
    #[inline]
    fn writer(&mut self, id: usize, len: usize) -> &mut PieceWriter {
        self.cut_job_if_due();
        let writer = &mut self.stacks[id].current.writer;
        if writer.piece().is_empty() {
            self.repeated += writer.begin();
            self.begun.push(id);
        }
        self.written += len;
        writer
    }

    /// Deep stacks make longer jobs, so that no more than half of the work is to repeat them.
    #[inline]
    fn cut_job_if_due(&mut self) {
        if self.written >= JOB_LEN.max(self.repeated) {
            self.cut_job();
        }
    }

    #[cold]
    fn cut_job(&mut self) {
        for id in self.begun.drain(..) {
            for subtree in self.stacks[id].all().filter(|it| !it.writer.piece().is_empty()) {
                let (piece, pile) = (subtree.writer.take(), subtree.pile.get_or_insert_default());
                let callers = pile.adopt(&piece);
                self.job.partial.push((piece, pile.clone(), callers));
            }
        }
        self.jobs.push(mem::take(&mut self.job));
        (self.written, self.repeated) = (0, 0);
    }

    fn close_earlier(&mut self, id: usize, kept: usize) {
        let earlier = &mut self.stacks[id].earlier;
        for Subtree { mut writer, pile } in earlier.drain(..earlier.len().saturating_sub(kept)) {
            let piece = writer.take();
            if let Some(pile) = pile {
                pile.adopt(&piece);
                self.job.closed.push(pile);
                self.written += PILE_COST;
            }
            self.job.complete.extend((!piece.is_empty()).then_some(piece));
        }
    }

    /// Starts a subtree with the stack's frames up to `depth`, except for the assumed ones.
    #[cold]
    fn start_subtree(&mut self, stack: &Stack, depth: usize) {
        let context = stack.moment.context;
        let class = self.classes.of(context);
        while self.stacks.len() <= stack.id {
            let (current, (assumed, earlier)) = (Subtree::new(class), Default::default());
            self.stacks.push(OpenSubtrees { current, assumed, earlier, context });
        }
        let (assumed, known) = stack.frames[..depth].split_at(stack.assumed);
        let subtrees = &mut self.stacks[stack.id];
        subtrees.advance(class);
        subtrees.context = context;
        subtrees.assumed.extend(assumed.iter().map(|frame| frame.innermost));
        self.written += assumed.len();
        self.close_earlier(stack.id, MAX_EARLIER_SUBTREES);
        known.iter().for_each(|frame| self.writer(stack.id, 1).enter(frame.innermost, false));
    }

    /// Starts a new subtree if the thread's context has moved to another class.
    #[inline]
    fn note_context(&mut self, stack: &Stack, depth: usize) {
        let (subtrees, context) = (&mut self.stacks[stack.id], stack.moment.context);
        if mem::replace(&mut subtrees.context, context) != context
            && self.classes.of(context) != subtrees.current.writer.piece().class
        {
            self.start_subtree(stack, depth);
        }
    }
}

impl<S> StackVisitor for StackAggregator<'_, S> {
    #[inline]
    fn enter(&mut self, stack: &Stack, _: &Functions<'_>, entry: FrameEntry) {
        let (function, depth) = (stack.top().innermost, stack.frames.len() - 1);
        if entry == FrameEntry::Start {
            self.start_subtree(stack, depth);
            self.close_earlier(stack.id, 0);
        } else {
            self.note_context(stack, depth);
        }
        if entry == FrameEntry::Caller {
            self.stacks[stack.id].all().for_each(|subtree| subtree.writer.adopt(function));
        } else {
            self.writer(stack.id, 1).enter(function, entry.is_call() && stack.moment.selected);
        }
    }

    #[inline]
    fn leave(&mut self, stack: &Stack, _: &Functions<'_>) {
        self.stacks[stack.id].current.writer.leave();
    }

    fn inline(&mut self, stack: &Stack, functions: &Functions<'_>, _: u64, is_call: bool) {
        self.leave(stack, functions);
        self.enter(stack, functions, if is_call { FrameEntry::Call } else { FrameEntry::Jump });
    }

    #[inline]
    fn ran(&mut self, stack: &Stack, _: &Functions<'_>, instructions: u64) {
        self.note_context(stack, stack.frames.len());
        if stack.moment.selected {
            self.writer(stack.id, 1).ran(instructions);
        }
    }

    fn assume(&mut self, stack: &Stack, _: &Functions<'_>, uncertainty: Uncertainty) {
        let is_same_stack = if uncertainty == Uncertainty::Corrected {
            let assumed = Vec::from_iter(stack.frames.iter().map(|frame| frame.innermost));
            let subtrees = &mut self.stacks[stack.id];
            mem::replace(&mut subtrees.assumed, assumed).first() == subtrees.assumed.first()
        } else {
            self.start_subtree(stack, stack.frames.len());
            uncertainty == Uncertainty::LostTrace
        };
        if !is_same_stack {
            self.close_earlier(stack.id, 0);
        }
    }

    fn confirm(&mut self, stack: &Stack, _: &Functions<'_>) {
        let subtrees = &mut self.stacks[stack.id];
        subtrees.assumed.pop();
        subtrees.current.writer.adopt(stack.top().innermost);
    }
}

impl<S> ShortcutVisitor for StackAggregator<'_, S> {
    fn shortcut(&mut self, stack: &Stack, shortcut: &Shortcut, activations: &Activations) {
        self.note_context(stack, stack.frames.len());
        self.writer(stack.id, shortcut.activations.len()).shortcut(shortcut, activations);
    }
}
