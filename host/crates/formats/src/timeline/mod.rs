//! Calls and counters over time, for the Perfetto viewer.

mod calls;
mod canvas;
mod clock;
mod counters;
mod perfetto;
mod threads;

use hwtrace_analysis::query::OverTime;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query};

use crate::destination::Destination;
use calls::Calls;
use perfetto::Writer;

/// It leaves out calls that take less than `min_duration`: nanoseconds, or instructions if the
/// trace has no timestamps.
pub fn timeline<'a>(
    input: &'a Input<'a>,
    min_duration: u64,
    out: Destination,
) -> Result<Query<'a, ()>> {
    let out = Writer::new(out);
    // Calls are written as they end, so their analysis holds the writer if there is one.
    let (out, wanted) = match input.flow_trace() {
        Some(trace) => (
            Query::of(Calls::new(input, trace, out, min_duration)).map(Calls::finish),
            "call that passes the filters and --min-duration",
        ),
        None => (Query::ready(out), "selected record with a time, and a latency or a byte count"),
    };
    let counters = (0..input.traces.len()).flat_map(|trace| OverTime::all(input, trace, 0));
    Ok(out.and(counters.map(Query::of).collect()).then(move |(mut out, counters), _| {
        counters.iter().for_each(|counter| counters::write(counter, input, &mut out));
        if out.drawn == 0 {
            let path = input.capture.path.display();
            return Err(Error::Input(format!("{path} has no {wanted}")));
        }
        out.commit()
    }))
}
