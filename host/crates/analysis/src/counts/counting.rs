//! The query that counts one capture.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query};

use super::Counts;
use super::build_counts::common_period;
use super::builder::CountsBuilder;
use super::context_tree::ContextCounter;
use super::flow::FlowCounts;
use super::records::BranchRecords;

/// Counts a capture's instruction traces, or else its branch records.
pub fn count<'a>(input: &'a Input<'a>) -> Result<Query<'a, Counts>> {
    let (traces, sampled) = (0..input.traces.len(), input.flow_trace().is_none());
    let with_flow = traces.clone().filter(|&trace| input.traces[trace].has_flow());
    let flows = Query::from_iter(with_flow.map(|trace| FlowCounts::query(input, trace)));
    let records = traces.filter(|_| sampled).filter_map(|it| BranchRecords::new(input, it));
    let records = Vec::from_iter(records.map(Query::of));
    if sampled && records.is_empty() {
        let trace = input.trace_name();
        return Err(Error::Input(format!(
            "{trace} has neither instructions nor branches to count"
        )));
    }
    Ok(flows.and(Query::from_iter(records)).then(move |(flows, records), health| {
        let mut builder = CountsBuilder::new(input);
        let is_damaged = !input.capture.damage.is_empty();
        builder.worst_loss = if is_damaged { Some(f64::INFINITY) } else { health.worst_loss() };
        flows.into_iter().for_each(|flow| flow.add_to(&mut builder));
        let period = records.iter().flat_map(BranchRecords::periods).fold(0, common_period);
        records.into_iter().for_each(|records| records.add_to(period, &mut builder));
        builder.finish(sampled, period)
    }))
}

/// As [`count`], and also finds the hot calling contexts of the instruction traces.
pub fn count_with_contexts<'a>(input: &'a Input<'a>) -> Result<Query<'a, Counts>> {
    let with_flow = (0..input.traces.len()).filter(|&trace| input.traces[trace].has_flow());
    let counters = with_flow.map(|trace| Query::of(ContextCounter::new(input, trace)));
    Ok(count(input)?.and(Query::from_iter(counters)).map(|(mut counts, counters)| {
        counters.into_iter().for_each(|counter| counts.add_contexts(counter.finish()));
        counts
    }))
}
