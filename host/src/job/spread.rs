//! Shares the threads out among many inputs.

use std::path::Path;

use indicatif::{ProgressBar, ProgressFinish};
use rayon::prelude::*;

use crate::Result;
use crate::engine::Tuning;

/// An input this large has work for every thread, so it runs alone.
const LARGE_BYTES: u64 = 8 << 20;

/// Calls `run` with the place of each input and the tuning for it, and lists the results in order.
pub fn for_each_input<T: Send>(
    inputs: &[&Path],
    tuning: Tuning,
    run: impl Fn(usize, Tuning) -> T + Sync,
) -> Result<Vec<T>> {
    let bar = ProgressBar::new(inputs.len() as u64).with_finish(ProgressFinish::AndClear);
    let run = |&place: &usize, threads| {
        let result = run(place, Tuning { threads, show_progress: false, ..tuning });
        bar.inc(1);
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
