//! All of a plan's samplers, feeding one sink.

use std::cell::RefCell;
use std::rc::Rc;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{AnyAnalysis, Input, Query};

use super::flow::FlowSampler;
use super::outlet::Outlet;
use super::records::RowSampler;
use super::{Plan, Sink};

/// Each trace's samples come in order of time if they have times, and else source by source.
pub struct Synthesis<'a, S> {
    input: &'a Input<'a>,
    outlet: Rc<RefCell<Outlet<'a, S>>>,
    flows: Vec<FlowSampler<'a, S>>,
    tables: Vec<RowSampler<'a, S>>,
    /// Whether `e` is all that was asked for, so that no result is good news.
    may_be_empty: bool,
}

impl<'a, S: Sink + 'a> Synthesis<'a, S> {
    /// The answer is the sink, once all the samples have reached it.
    pub fn query(plan: &Plan<'a>, sink: S) -> Result<Query<'a, S>> {
        let (input, outlet) = (plan.input, Outlet::new(plan, sink));
        if plan.history_trace().is_some() && !outlet.has_recorded_samples() {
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
        let outlet = Rc::new(RefCell::new(outlet));
        let leader = plan.history_trace().or(plan.events.first().map(|event| event.trace));
        let (mut flows, mut tables) = (Vec::new(), Vec::new());
        for trace in 0..input.traces.len() {
            let leads = leader.is_none_or(|leader| leader == trace);
            match RowSampler::new(plan, trace, leads, &outlet) {
                Some(sampler) => tables.push(sampler),
                None => flows.extend(FlowSampler::new(plan, trace, leads, &outlet)),
            }
        }
        let synthesis = Self { input, outlet, flows, tables, may_be_empty: plan.events.is_empty() };
        Ok(Query::new(synthesis, Self::analyses, |synthesis, _| synthesis.finish()))
    }

    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        let flows = self.flows.iter_mut().map(|sampler| sampler as &mut dyn AnyAnalysis<'a>);
        flows.chain(self.tables.iter_mut().map(|sampler| sampler as _)).collect()
    }

    /// Passes on what is left after the decode, and gives the sink back.
    fn finish(self) -> Result<S> {
        let Self { input, outlet, flows, tables, may_be_empty } = self;
        flows.into_iter().for_each(FlowSampler::finish);
        drop(tables);
        let mut outlet = Rc::into_inner(outlet).expect("the samplers are gone").into_inner();
        while let Some(record) = outlet.remaining() {
            outlet.recorded(&record, &[], &[]);
        }
        outlet.sink.status()?;
        match (outlet.passed_any || may_be_empty, input.selection.filters_anything()) {
            (true, _) => Ok(outlet.sink),
            (false, true) => Err(input.nothing_selected()),
            (false, false) => Err(Error::Input(format!(
                "the trace in {} gives no samples; try other --itrace letters or a shorter period",
                input.capture.path.display()
            ))),
        }
    }
}
