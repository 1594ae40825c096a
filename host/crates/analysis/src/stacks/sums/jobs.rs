//! Sums pieces on any thread, and merges the sums as a tree.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use hwtrace_capture::{Error, Result};
use hwtrace_program::lock;

use super::pieces::{StackPiece, trie_of};
use crate::stacks::block_facts::CodeFacts;
use crate::stacks::{FunctionId, Functions, Trie};

/// One form of sums by call stack. Pieces are cut and merged in no fixed way, so the sums must be
/// exact.
pub trait Accumulator<'a>: Send + Sync {
    type Sums: Send;

    /// The label of each root is a class of contexts, and any other is a function.
    fn sum(&self, paths: Trie, functions: &Functions<'a>) -> Result<Self::Sums>;

    /// Puts `callers`, innermost first, below every stack. The sums are of one class of contexts.
    fn adopt(
        &self,
        sums: Self::Sums,
        callers: &[FunctionId],
        functions: &Functions<'a>,
    ) -> Result<Self::Sums>;

    fn merge(&self, one: Self::Sums, other: Self::Sums) -> Result<Self::Sums>;

    /// What a merge costs, in any unit.
    fn size(sums: &Self::Sums) -> usize;
}

/// Sums that wait to be merged. Only those of about the same size are, so that the work on each
/// entry grows with the logarithm of their number.
pub(super) struct Pile<S> {
    /// The callers that the stack has gained at its root, innermost first.
    callers: Mutex<Vec<FunctionId>>,
    /// Each with how many of the callers it has.
    sums: Mutex<Vec<(S, usize)>>,
}

impl<S> Default for Pile<S> {
    fn default() -> Self {
        Self { callers: Mutex::default(), sums: Mutex::default() }
    }
}

impl<S> Pile<S> {
    /// Adds a piece's new callers, and returns how many there are in all.
    pub fn adopt(&self, piece: &StackPiece) -> usize {
        let mut callers = lock(&self.callers);
        callers.extend(&piece.adopted);
        callers.len()
    }
}

/// Some work for one thread.
pub(super) struct SumJob<S> {
    /// The pieces of stacks that can gain no more callers.
    pub complete: Vec<StackPiece>,
    /// The pieces of the others, each with its stack's pile and how many of its callers it has.
    pub partial: Vec<(StackPiece, Arc<Pile<S>>, usize)>,
    /// The piles of stacks that can gain no more callers. The last job to let go of one empties it.
    pub closed: Vec<Arc<Pile<S>>>,
}

impl<S> Default for SumJob<S> {
    fn default() -> Self {
        Self { complete: Vec::new(), partial: Vec::new(), closed: Vec::new() }
    }
}

/// A queue of jobs that any thread may work on, and the sums of those that are done.
pub(super) struct SumQueue<'a, A: Accumulator<'a>> {
    pub accumulator: A,
    code: Arc<CodeFacts<'a>>,
    waiting: Mutex<VecDeque<SumJob<A::Sums>>>,
    total: Pile<A::Sums>,
    error: Mutex<Option<Error>>,
}

impl<'a, A: Accumulator<'a>> SumQueue<'a, A> {
    pub fn new(accumulator: A, code: Arc<CodeFacts<'a>>) -> Self {
        let (waiting, total, error) = Default::default();
        Self { accumulator, code, waiting, total, error }
    }

    pub fn submit(&self, jobs: impl IntoIterator<Item = SumJob<A::Sums>>) {
        lock(&self.waiting).extend(jobs);
    }

    pub fn waiting(&self) -> usize {
        lock(&self.waiting).len()
    }

    /// Does the oldest job, if there is one.
    pub fn work(&self) {
        let Some(job) = lock(&self.waiting).pop_front() else { return };
        if let Err(error) = self.run(job) {
            lock(&self.error).get_or_insert(error);
        }
    }

    /// Fails if a job has failed.
    pub fn check(&self) -> Result<()> {
        lock(&self.error).take().map_or(Ok(()), Err)
    }

    /// The sums of all the jobs, once they are done.
    pub fn total(&self) -> Result<A::Sums> {
        self.check()?;
        let mut parts = std::mem::take(&mut *lock(&self.total.sums));
        parts.sort_by_key(|(sums, _)| A::size(sums));
        let mut parts = parts.into_iter().map(|(sums, _)| sums);
        let first = parts
            .next()
            .map_or_else(|| self.accumulator.sum(Trie::default(), &self.code.functions), Ok)?;
        parts.try_fold(first, |total, sums| self.accumulator.merge(total, sums))
    }

    fn run(&self, SumJob { complete, partial, mut closed }: SumJob<A::Sums>) -> Result<()> {
        let functions = &self.code.functions;
        if !complete.is_empty() {
            let sums = self.accumulator.sum(trie_of(&complete, functions), functions)?;
            drop(complete);
            self.add(&self.total, sums, 0)?;
        }
        for (piece, pile, callers) in partial {
            let sums = self.accumulator.sum(trie_of(&[piece], functions), functions)?;
            self.add(&pile, sums, callers)?;
            closed.push(pile);
        }
        for pile in closed.into_iter().filter_map(Arc::into_inner) {
            let all = lock(&pile.callers).len();
            for (sums, callers) in lock(&pile.sums).drain(..) {
                let sums = self.catch_up(&pile, sums, callers, all)?;
                self.add(&self.total, sums, 0)?;
            }
        }
        Ok(())
    }

    fn add(&self, pile: &Pile<A::Sums>, mut sums: A::Sums, mut callers: usize) -> Result<()> {
        let rank = |sums: &A::Sums| A::size(sums).checked_ilog2();
        loop {
            let mut waiting = lock(&pile.sums);
            let Some(alike) = waiting.iter().position(|(it, _)| rank(it) == rank(&sums)) else {
                waiting.push((sums, callers));
                return Ok(());
            };
            let (other, its_callers) = waiting.swap_remove(alike);
            drop(waiting);
            let most = callers.max(its_callers);
            let one = self.catch_up(pile, sums, callers, most)?;
            let other = self.catch_up(pile, other, its_callers, most)?;
            (sums, callers) = (self.accumulator.merge(one, other)?, most);
        }
    }

    /// Gives sums that have `from` of a pile's callers the first `to`.
    fn catch_up(
        &self,
        pile: &Pile<A::Sums>,
        sums: A::Sums,
        from: usize,
        to: usize,
    ) -> Result<A::Sums> {
        if from == to {
            return Ok(sums);
        }
        let (frames, functions) = (lock(&pile.callers)[from..to].to_vec(), &self.code.functions);
        let callers = Vec::from_iter(frames.into_iter().flat_map(|it| functions.outwards(it)));
        self.accumulator.adopt(sums, &callers, functions)
    }
}
