//! Shares the threads out among many inputs.

use std::path::Path;

use hwtrace_capture::Result;
use hwtrace_engine::{Tuning, Work};
use rayon::prelude::*;

use crate::host::Host;

/// An input this large has work for every thread, so it runs alone.
const LARGE_BYTES: u64 = 8 << 20;

impl Host {
    /// Calls `run` with the index of each input and a host with its share of the threads, and lists
    /// the results in order.
    pub fn for_each_input<T: Send>(
        &self,
        inputs: &[&Path],
        run: impl Fn(usize, &Self) -> T + Sync,
    ) -> Result<Vec<T>> {
        let (tuning, advance) =
            (self.tuning, self.monitor.start(Work::Captures(inputs.len() as u64)));
        let run = |&place: &usize, threads| {
            let result = run(place, &Self { tuning: Tuning { threads, ..tuning }, ..self.clone() });
            advance(1);
            (place, result)
        };
        let is_large =
            |&place: &usize| inputs[place].metadata().is_ok_and(|file| file.len() >= LARGE_BYTES);
        let (large, small): (Vec<_>, Vec<_>) = (0..inputs.len()).partition(is_large);
        let mut results: Vec<_> =
            tuning.pool()?.install(|| small.par_iter().map(|place| run(place, 1)).collect());
        results.extend(large.iter().map(|place| run(place, tuning.threads)));
        results.sort_by_key(|(place, _)| *place);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}
