//! All of a plan's samplers, feeding one sink.

use std::cell::RefCell;
use std::rc::Rc;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::select::SymbolPattern;
use hwtrace_engine::{AnyAnalysis, Input, Query};

use super::filter::SampleFilter;
use super::flow_sampler::FlowSampler;
use super::row_sampler::RowSampler;
use super::{SamplePlan, SampleSink};
use crate::missing_symbols::never_a_frame;

/// Each trace's samples come in order of time if they have times, and else source by source.
pub struct Synthesis<'a, S> {
    input: &'a Input<'a>,
    filter: Rc<RefCell<SampleFilter<'a, S>>>,
    flows: Vec<FlowSampler<'a, S>>,
    tables: Vec<RowSampler<'a, S>>,
    /// Whether only errors were asked for, so that finding none is a success.
    may_be_empty: bool,
    graph_function: Option<SymbolPattern>,
}

impl<'a, S: SampleSink + 'a> Synthesis<'a, S> {
    /// The query's result is the sink, once all the samples have reached it.
    pub fn query(plan: &SamplePlan<'a>, sink: S) -> Result<Query<'a, S>> {
        let (input, filter) = (plan.input, SampleFilter::new(plan, sink));
        if plan.history_trace().is_some() && !filter.has_recorded_samples() {
            let path = input.capture.path.display();
            let fault = format!(
                "--itrace=L and G add to a capture's own samples, and {path} has none; \
                 record an event such as cycles beside the trace"
            );
            if plan.events.is_empty() {
                return Err(Error::Input(fault));
            }
            input.remarks.note(fault);
        }
        let filter = Rc::new(RefCell::new(filter));
        let leader = plan.history_trace().or(plan.events.first().map(|event| event.trace));
        let (mut flows, mut tables) = (Vec::new(), Vec::new());
        for trace in 0..input.traces.len() {
            let merges_records = leader.is_none_or(|leader| leader == trace);
            flows.extend(FlowSampler::new(plan, trace, merges_records, &filter));
            tables.extend(RowSampler::new(plan, trace, merges_records, &filter));
        }
        let (may_be_empty, graph_function) =
            (plan.events.is_empty(), plan.graph_functions.first().cloned());
        let synthesis = Self { input, filter, flows, tables, may_be_empty, graph_function };
        Ok(Query::new(synthesis, Self::analyses, |synthesis, _| synthesis.finish()))
    }

    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        let flows = self.flows.iter_mut().map(|sampler| sampler as &mut dyn AnyAnalysis<'a>);
        flows.chain(self.tables.iter_mut().map(|sampler| sampler as _)).collect()
    }

    /// Passes on what is left after the decode, and gives the sink back.
    fn finish(self) -> Result<S> {
        let Self { input, filter, flows, tables, may_be_empty, graph_function } = self;
        flows.into_iter().for_each(FlowSampler::finish);
        drop(tables);
        let mut filter = Rc::into_inner(filter).expect("the samplers are gone").into_inner();
        while let Some(record) = filter.remaining() {
            filter.recorded(&record, &[], &[]);
        }
        filter.sink.status()?;
        if let Some(function) = graph_function.filter(|_| !filter.passed_any) {
            return Err(never_a_frame(input, &function));
        }
        match (filter.passed_any || may_be_empty, input.selection.filters_anything()) {
            (true, _) => Ok(filter.sink),
            (false, true) => Err(input.nothing_selected()),
            (false, false) => Err(Error::Input(format!(
                "the trace in {} gives no samples; try other --itrace letters or a shorter period",
                input.capture.path.display()
            ))),
        }
    }
}
