//! Finds the instructions of one call, for `--call`.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::select::FlowSpans;
use hwtrace_engine::{Batch, Input};
use hwtrace_plugin_api::{Event, Unit};

use super::call::{Call, CallSink, CallTime, INLINED_IDS};
use super::tracker::Calls;
use crate::stacks::{FunctionId, Functions, Stacks};

/// Later decodes read only the units that the call is in, so small ones make those quick.
const UNIT_BYTES: u64 = 32 << 10;

/// Decodes the trace up to the end of the call with this `id`. The input must have no filters yet.
pub fn spans_of_call<'a>(input: &'a Input<'a>, id: u64) -> Result<FlowSpans> {
    let trace = input.flow_trace_for("--call")?;
    let units = hwtrace_engine::plan(input, &Stacks::needs(trace), UNIT_BYTES)?;
    let finder = SpanFinder {
        id,
        spans: FlowSpans::new(trace, units.clone()),
        positions: vec![Default::default(); input.traces[trace].schema.sources.len()],
        source: 0,
        last_id: 0,
        has_ended: false,
    };
    let mut calls = Calls::new(input, trace, finder);
    calls.units = Some(units);
    let outcome = hwtrace_engine::run(input, vec![&mut calls]);
    let (SpanFinder { spans, last_id, has_ended, .. }, _) = calls.finish();
    match outcome {
        Ok(_) | Err(Error::Caller(_)) if has_ended => Ok(spans),
        Err(error) => Err(error),
        Ok(_) if id > INLINED_IDS && last_id == 0 => {
            Err(Error::Usage(format!("call {id} is of an inlined function, so it needs --inline")))
        }
        Ok(_) => Err(Error::Input(format!(
            "{} has no call {id}; the last is {last_id}, and `hwtrace calls SYMBOL` lists ids",
            input.capture.path.display()
        ))),
    }
}

struct SpanFinder {
    id: u64,
    spans: FlowSpans,
    /// For each source, the unit that it is in, and its position there.
    positions: Vec<(Unit, u64)>,
    source: usize,
    /// Of the calls that are numbered as the wanted one is.
    last_id: u64,
    has_ended: bool,
}

impl SpanFinder {
    #[inline]
    fn advance(&mut self, count: u64, is_in_call: bool) {
        let (unit, position) = &mut self.positions[self.source];
        if is_in_call && count > 0 {
            self.spans.add(unit, *position..*position + count);
        }
        *position += count;
    }
}

impl CallSink for SpanFinder {
    type State = ();

    const READS_TIME: bool = false;

    #[inline]
    fn begin(&mut self, call: &Call, _: &Functions<'_>, _: Option<&mut ()>) -> Option<()> {
        if (call.id > INLINED_IDS) == (self.id > INLINED_IDS) {
            self.last_id = call.id;
        }
        (call.id == self.id).then_some(())
    }

    #[inline]
    fn ran(&mut self, _: FunctionId, instructions: u64, within: Option<&mut ()>) {
        self.advance(instructions, within.is_some());
    }

    fn event(&mut self, event: &Event, within: Option<&mut ()>) {
        self.advance(FlowSpans::counts(event).into(), within.is_some());
    }

    fn take(&mut self, _: &Call, _: Option<CallTime>, (): ()) {
        self.has_ended = true;
    }

    fn before(&mut self, batch: &Batch) -> Result<()> {
        self.source = batch.source;
        if self.positions[batch.source].0 != batch.unit {
            self.positions[batch.source] = (batch.unit, 0);
        }
        // An error is how an analysis stops a decode.
        if self.has_ended { Err(Error::Caller("the call has ended".into())) } else { Ok(()) }
    }
}
