//! Writes the lines of samples, errors and the capture's own records, as they come.

use hwtrace_analysis::itrace::{
    BranchRecord, CaptureRecord, ContextAddress, Itrace, Render, SamplePlan, SampleSink, Synthesis,
    TraceSample,
};
use hwtrace_capture::Result;
use hwtrace_capture::perf::layout::record;
use hwtrace_capture::text::printable;
use hwtrace_engine::select::SymbolPattern;
use hwtrace_engine::{Input, Moment, Problem, Query};
use hwtrace_plugin_api::ContextId;

use super::fields::ScriptFields;
use super::last_lines::{KeptLine, LastLines};
use super::layout::{LineLayout, check_fields};
use super::line_head::LineHead;
use super::lines::LineRenderer;
use super::merger::LineMerger;
use super::options::{ScriptOptions, TimeBase, TraceView};
use super::sideband;
use crate::destination::Destination;
use crate::encode::Encode;
use crate::output_buffer::OutputBuffer;

/// Prints a line for each sample that `itrace` and `options` ask for.
pub fn script<'a>(
    input: &'a Input<'a>,
    itrace: Option<&Itrace>,
    mut options: ScriptOptions,
    out: Destination,
) -> Result<Query<'a, ()>> {
    let mut itrace = itrace.cloned();
    if let Some((letters, fields)) = options.view.map(TraceView::itrace_and_fields) {
        let implied: Itrace = letters.parse().expect("each view's letters are valid");
        let itrace = itrace.get_or_insert_default();
        itrace.letters += &implied.letters;
        itrace.period = itrace.period.or(implied.period);
        options.fields.insert(0, fields.parse().expect("each view's fields are valid"));
        options.ns = true;
    }
    let mut plan = match options.no_itrace {
        true => SamplePlan::without_events(input),
        false => SamplePlan::new(input, itrace.as_ref(), "ce", options.table.as_deref())?,
    };
    if !options.graph_functions.is_empty() {
        input.flow_trace_for("--graph-function")?;
        plan.graph_functions =
            options.graph_functions.iter().map(|it| SymbolPattern::new(it)).collect();
    }
    plan.only_calls = options.view == Some(TraceView::Calls);
    check_fields(&plan, &options)?;
    let printer = ScriptPrinter::new(&plan, options, out);
    plan.wants_depth = printer.prints(ScriptFields::CALLINDENT);
    plan.wants_details = printer.prints(ScriptFields::DETAILS);
    plan.wanted_columns = printer.listed_columns();
    Ok(Synthesis::query(&plan, printer)?.then(|printer, _| printer.finish()))
}

struct ScriptPrinter<'a> {
    input: &'a Input<'a>,
    output: OutputBuffer,
    lines: LineRenderer<'a>,
    /// The trace of each synthesised event. The layouts of the capture's own events follow theirs.
    traces: Vec<usize>,
    /// A line goes through each of these two that there is, in this order.
    merger: Option<LineMerger>,
    last: Option<LastLines<'a>>,
    /// Room for a line that is not printed at once.
    rest: Vec<u8>,
}

impl<'a> ScriptPrinter<'a> {
    fn new(plan: &SamplePlan<'a>, options: ScriptOptions, out: Destination) -> Self {
        let (input, layouts) = (plan.input, LineLayout::all(plan, &options));
        let traces = Vec::from_iter(plan.events.iter().map(|event| event.trace));
        let merges = traces.first() != traces.last() && plan.events.iter().all(|event| event.timed);
        Self {
            input,
            output: OutputBuffer::new(out),
            traces,
            merger: merges.then(LineMerger::default),
            last: options.last.map(|limit| LastLines::new(input, limit.get())),
            lines: LineRenderer::new(input, options, layouts),
            rest: Vec::new(),
        }
    }

    /// Whether a synthesised event's lines have any of `fields`.
    fn prints(&self, fields: ScriptFields) -> bool {
        self.lines.layouts[..self.traces.len()].iter().any(|layout| layout.fields.has(fields))
    }

    /// For each synthesised event, the columns that its lines list.
    fn listed_columns(&self) -> Vec<Vec<usize>> {
        let columns = |layout: &LineLayout<'_>| {
            let listed = layout.listed.iter().filter(|_| layout.fields.has(ScriptFields::SYNTH));
            listed.map(|listed| listed.index).collect()
        };
        self.lines.layouts[..self.traces.len()].iter().map(columns).collect()
    }

    fn holds_lines(&self) -> bool {
        self.merger.is_some() || self.last.is_some()
    }

    /// Takes a line, of which `write` gives all that follows the `head`.
    fn add(&mut self, head: LineHead, write: impl FnOnce(&mut LineRenderer<'a>, &mut Vec<u8>)) {
        let mut rest = std::mem::take(&mut self.rest);
        rest.clear();
        write(&mut self.lines, &mut rest);
        let trace = match head.kind {
            LineHead::ERROR => self.input.flow_trace(),
            _ => self.traces.get(head.event as usize).copied(),
        };
        match &mut self.merger {
            Some(merger) => merger.add(trace, head, &rest),
            None => self.add_merged(head, &rest),
        }
        self.rest = rest;
    }

    fn add_merged(&mut self, head: LineHead, rest: &[u8]) {
        if let Some(last) = &mut self.last {
            return last.keep(ContextId(head.context), KeptLine::Text(head, rest.into()));
        }
        self.lines.write_head(&mut self.output.bytes, head);
        self.output.bytes.extend_from_slice(rest);
        self.output.drain_if_full();
    }

    #[inline]
    fn hold(&mut self, sample: &TraceSample<'_>) {
        match self.last.as_mut().filter(|_| self.merger.is_none()).zip(sample.detached()) {
            Some((last, sample)) => last.keep(sample.ip.context, KeptLine::Sample(sample)),
            None => self.add(LineHead::of(sample), |lines, out| lines.write_rest(out, sample)),
        }
    }

    fn finish(mut self) -> Result<()> {
        if let Some(merger) = self.merger.take() {
            merger.finish(|head, rest| {
                self.add_merged(head, rest);
                self.output.status()
            })?;
        }
        for line in self.last.take().into_iter().flat_map(LastLines::finish) {
            match line {
                KeptLine::Sample(sample) => self.sample(&sample),
                KeptLine::Text(head, rest) => self.add_merged(head, &rest),
            }
        }
        self.output.into_destination()?.commit()
    }
}

impl<'a> SampleSink for ScriptPrinter<'a> {
    type Renderer = LineRenderer<'a>;

    #[inline]
    fn sample(&mut self, sample: &TraceSample<'_>) {
        if self.holds_lines() {
            return self.hold(sample);
        }
        self.lines.render(&mut self.output.bytes, sample);
        self.output.drain_if_full();
    }

    fn renderer(&self) -> Option<LineRenderer<'a>> {
        let depends_on_earlier_lines = self.lines.options.time_base != TimeBase::Clock
            || self.holds_lines()
            || self.prints(ScriptFields::DATA_SRC | ScriptFields::CALLINDENT);
        (!depends_on_earlier_lines).then(|| self.lines.clone())
    }

    fn keeps_last(&self) -> Option<usize> {
        // These columns grow with each line that is rendered, even one that is then dropped.
        let has_growing_column = self.prints(ScriptFields::DATA_SRC)
            || self.merger.is_some() && self.prints(ScriptFields::CALLINDENT);
        self.last.as_ref().filter(|_| !has_growing_column).map(|last| last.limit)
    }

    fn rendered(&mut self, bytes: &[u8]) {
        self.output.write(bytes);
    }

    fn error(&mut self, problem: &Problem, moment: Moment) {
        let head = LineHead::new(LineHead::ERROR, 0, moment.context, moment.time);
        self.add(head, |lines, out| lines.error(out, problem, moment));
    }

    fn wants(&self, kind: u32) -> bool {
        kind == record::SAMPLE || sideband::is_shown(&self.lines.options, kind)
    }

    fn recorded(
        &mut self,
        recorded: &CaptureRecord<'_>,
        stack: &[BranchRecord],
        callers: &[ContextAddress],
    ) {
        let Some(attrs) = self.input.capture.perf().map(|perf| perf.attrs()) else { return };
        let record = recorded.record();
        let event = self.traces.len() + attrs.index_of(&record);
        if recorded.is_sample() {
            return recorded.as_sample(attrs, stack, callers, |sample| {
                self.sample(&TraceSample { event, ..sample })
            });
        }
        let Ok((body, origin)) = record.parse(attrs) else { return };
        if event < self.lines.layouts.len()
            && origin.cpu.is_none_or(|cpu| self.input.selection.admits_cpu(cpu))
        {
            let head = LineHead::new(LineHead::SIDEBAND, event, recorded.ip.context, recorded.time);
            self.add(head, |_, out| {
                out.text(&printable(&sideband::describe(&record, body)));
                out.push(b'\n');
            });
        }
    }

    #[inline]
    fn status(&mut self) -> Result<()> {
        self.merger.as_mut().map_or(Ok(()), LineMerger::status)?;
        self.output.status()
    }
}
