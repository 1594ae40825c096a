//! The query that writes a timeline.

use hwtrace_analysis::aggregate::OverTime;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query};

use super::calls::CallTimeline;
use super::counters;
use super::perfetto::PerfettoWriter;
use crate::destination::Destination;

/// Writes a Perfetto trace. It leaves out calls shorter than `min_duration`, which is in
/// nanoseconds, or in instructions if the trace has no timestamps.
pub fn timeline<'a>(
    input: &'a Input<'a>,
    min_duration: u64,
    out: Destination,
) -> Result<Query<'a, ()>> {
    let out = PerfettoWriter::new(out);
    // Calls are written as they end, so their analysis holds the writer if there is one.
    let (out, wanted) = match input.flow_trace() {
        Some(trace) => (
            Query::of(CallTimeline::new(input, trace, out, min_duration)).map(CallTimeline::finish),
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
