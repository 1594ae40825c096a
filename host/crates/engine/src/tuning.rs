//! The number of threads, and the sizes of their pieces of work.

use std::io;

use hwtrace_capture::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};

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
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self { threads, unit_bytes: None, batch_len: 4096 }
    }
}

impl Tuning {
    pub fn pool(&self) -> Result<ThreadPool> {
        let pool = ThreadPoolBuilder::new().num_threads(self.threads).build();
        pool.map_err(io::Error::other).map_err(Error::io("cannot start threads"))
    }
}
