//! The query that counts one capture.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{AnyAnalysis, Health, Input, Query};

use super::Counts;
use super::build_counts::common_period;
use super::builder::CountsBuilder;
use super::flow::FlowCounts;
use super::records::BranchRecords;

/// The analyses that count a capture: its instruction traces, or else its branch records.
pub struct Counting<'a> {
    input: &'a Input<'a>,
    flows: Vec<FlowCounts<'a>>,
    records: Vec<BranchRecords<'a>>,
}

impl<'a> Counting<'a> {
    pub fn query(input: &'a Input<'a>) -> Result<Query<'a, Counts>> {
        let traces = 0..input.traces.len();
        let with_flow = traces.clone().filter(|&trace| input.traces[trace].has_flow());
        let flows: Vec<_> = with_flow.map(|trace| FlowCounts::new(input, trace)).collect();
        let sampled = traces.filter(|_| flows.is_empty());
        let records: Vec<_> = sampled.filter_map(|it| BranchRecords::new(input, it)).collect();
        if flows.is_empty() && records.is_empty() {
            let trace = input.trace_name();
            return Err(Error::Input(format!(
                "{trace} has neither instructions nor branches to count"
            )));
        }
        Ok(Query::new(Self { input, flows, records }, Self::analyses, Self::finish))
    }

    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        let flows = self.flows.iter_mut().map(|flow| flow as _);
        flows.chain(self.records.iter_mut().map(|records| records as _)).collect()
    }

    fn finish(self, health: &Health) -> Result<Counts> {
        let (input, sampled) = (self.input, self.flows.is_empty());
        let mut builder = CountsBuilder::new(input);
        builder.has_gaps = health.losses().next().is_some() || !input.capture.damage.is_empty();
        self.flows.into_iter().for_each(|flow| flow.add_to(&mut builder));
        let period = self.records.iter().flat_map(BranchRecords::periods).fold(0, common_period);
        self.records.into_iter().for_each(|records| records.add_to(period, &mut builder));
        builder.finish(sampled, period)
    }
}
