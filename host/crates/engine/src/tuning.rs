//! The number of threads and the sizes of their pieces of work, and ways to spread work over them.

use std::cmp::Ordering;
use std::sync::{Mutex, PoisonError};
use std::{io, iter, panic, thread};

use hwtrace_capture::{Error, Result};
use hwtrace_program::lock;
use rayon::slice::ParallelSliceMut;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A thread pays for its start only if it has about this many items to sort.
const ITEMS_TO_SORT: usize = 16 << 10;

/// Fewer items are freed in less time than a thread takes to start.
const ITEMS_TO_FREE: usize = 2 << 10;

/// How a decode is carried out. No result depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub threads: usize,
    /// How much trace a thread decodes at a time. With `None`, each decode picks a size.
    pub unit_bytes: Option<u64>,
    /// How many steps, rows or packets a plugin should return at a time.
    pub batch_len: u64,
}

impl Default for Tuning {
    /// One thread for each core.
    fn default() -> Self {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        Self { threads, unit_bytes: None, batch_len: 4096 }
    }
}

impl Tuning {
    pub fn pool(&self) -> Result<ThreadPool> {
        let pool = ThreadPoolBuilder::new().num_threads(self.threads).build();
        pool.map_err(io::Error::other).map_err(Error::io("cannot start threads"))
    }

    /// Gives each of `parts` to `work`, with the state of whichever thread is free, and returns the
    /// states: at least one. The caller is one of the threads, so a single part starts no other.
    pub fn fold<P, S: Send>(
        &self,
        parts: impl IntoIterator<Item = P, IntoIter: ExactSizeIterator + Send>,
        state: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, P) + Sync,
    ) -> Vec<S> {
        let parts = parts.into_iter();
        let (threads, parts) = (self.threads.min(parts.len()), Mutex::new(parts));
        let next = || lock(&parts).next();
        let states = Mutex::new(Vec::new());
        on_threads(threads, &|| {
            let mut state = state();
            iter::from_fn(next).for_each(|part| work(&mut state, part));
            lock(&states).push(state);
        });
        states.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// What `work` makes of each of `parts`, in their order. See [`fold`](Self::fold).
    pub fn map<P, T: Send>(
        &self,
        parts: impl IntoIterator<Item = P, IntoIter: ExactSizeIterator + Send>,
        work: impl Fn(P) -> T + Sync,
    ) -> Vec<T> {
        let parts = parts.into_iter();
        let mut results = Vec::from_iter((0..parts.len()).map(|_| None));
        self.fold(parts.zip(&mut results), || (), |(), (part, result)| *result = Some(work(part)));
        results.into_iter().map(|result| result.expect("every part is done")).collect()
    }

    /// Frees `value`, which holds so many `items`, without making the caller wait. A program that
    /// is about to end never has to.
    pub fn discard(&self, value: impl Send + 'static, items: usize) {
        if self.threads > 1 && items >= ITEMS_TO_FREE {
            // If the thread cannot start, the value is dropped here.
            let _ = thread::Builder::new().spawn(move || drop(value));
        }
    }

    /// A stable sort, on as many threads as pay.
    pub fn sort_by<T: Send>(&self, items: &mut [T], compare: impl Fn(&T, &T) -> Ordering + Sync) {
        let threads = self.threads.min(items.len() / ITEMS_TO_SORT);
        match (threads > 1).then(|| Self { threads, ..*self }.pool()) {
            Some(Ok(pool)) => pool.install(|| items.par_sort_by(&compare)),
            _ => items.sort_by(compare),
        }
    }
}

/// Calls `run` on so many threads, of which the caller's is one. It takes a trait object so that the
/// code that starts threads is compiled once, and not for each of its many callers.
fn on_threads(threads: usize, run: &(dyn Fn() + Sync)) {
    thread::scope(|scope| {
        // If a thread cannot start, the others do its share.
        let start = |_| thread::Builder::new().spawn_scoped(scope, run).ok();
        let others = Vec::from_iter((1..threads).map_while(start));
        run();
        for other in others {
            other.join().unwrap_or_else(|it| panic::resume_unwind(it));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_do_not_depend_on_the_threads() {
        for threads in [1, 2, 64] {
            let tuning = Tuning { threads, ..Tuning::default() };
            assert_eq!(tuning.map(0..500, |it| 2 * it), Vec::from_iter((0..1000).step_by(2)));
            assert_eq!(tuning.fold(0..0, || 7, |_, _| ()), [7]);
            let mut items = Vec::from_iter(0..3 * ITEMS_TO_SORT);
            tuning.sort_by(&mut items, |a, b| (a % 7).cmp(&(b % 7)));
            assert!(items.is_sorted_by_key(|it| (it % 7, it)));
        }
    }
}
