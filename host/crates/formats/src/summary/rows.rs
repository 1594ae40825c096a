//! Writes the rows of a large table on all threads.

use std::io::{self, Write};

use hwtrace_engine::{Tuning, Value};

pub(super) const ROWS_PER_PART: usize = 4096;

/// Writes what `render` makes of each part of `rows`, in order. It also gets the index of the part's
/// first row.
pub(super) fn write_rows(
    rows: &[Vec<Value>],
    tuning: &Tuning,
    out: &mut dyn Write,
    render: impl Fn(usize, &[Vec<Value>], &mut Vec<u8>) -> io::Result<()> + Sync,
) -> io::Result<()> {
    // Only so much text is in memory at a time.
    let at_once = (4 * tuning.threads).clamp(1, 64);
    let parts = Vec::from_iter((0..).step_by(ROWS_PER_PART).zip(rows.chunks(ROWS_PER_PART)));
    for parts in parts.chunks(at_once) {
        let texts = tuning.map(parts, |&(first, rows)| {
            let mut text = Vec::new();
            render(first, rows, &mut text).map(|()| text)
        });
        texts.into_iter().try_for_each(|text| out.write_all(&text?))?;
    }
    Ok(())
}
