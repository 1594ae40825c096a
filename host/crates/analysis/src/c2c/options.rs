//! What the user can choose about `c2c`.

use crate::report::ReportDetail;

#[derive(Clone, Copy, Debug)]
pub struct C2cOptions {
    /// The bytes in a cache line: a power of two.
    pub line_size: u64,
    /// How many lines text shows.
    pub limit: usize,
    /// Whether lines are ranked by the total latency of their hits, and not by their number.
    pub by_latency: bool,
    pub detail: ReportDetail,
}

impl Default for C2cOptions {
    fn default() -> Self {
        Self { line_size: 64, limit: 20, by_latency: false, detail: ReportDetail::default() }
    }
}
