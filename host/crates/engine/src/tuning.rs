//! Threads, and the sizes of the pieces that they take.

use std::io;

use hwtrace_capture::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// How a decode is carried out. No result depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub threads: usize,
    /// `None` suits the size to the work.
    pub unit_bytes: Option<u64>,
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
