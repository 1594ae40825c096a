//! A perf.data in which samples stand for the trace.

mod container;
mod events;
mod injector;
mod records;

use hwtrace_analysis::itrace::{Itrace, Plan, Synthesis};
use hwtrace_capture::Result;
use hwtrace_engine::{Input, Query};

use crate::destination::Destination;
use injector::Injector;

/// With `strip`, it keeps only the samples that `itrace` makes or adds to, and the records they need.
pub fn inject<'a>(
    input: &'a Input<'a>,
    itrace: Option<&Itrace>,
    strip: bool,
    out: Destination,
) -> Result<Query<'a, ()>> {
    let mut plan = Plan::new(input, itrace, "ib", None)?;
    plan.wants_details = true;
    plan.keep_events_with_code("inject")?;
    let injector = Injector::new(&plan, strip, out);
    Ok(Synthesis::query(&plan, injector)?.then(|injector, _| injector.finish()))
}
