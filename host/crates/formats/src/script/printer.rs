//! Writes the lines of samples, errors and the capture's own records, as they come.

use hwtrace_analysis::flow::Moment;
use hwtrace_analysis::itrace::{
    BranchRecord, CaptureRecord, ContextAddress, Itrace, Render, SamplePlan, SampleSink, Synthesis,
    TraceSample,
};
use hwtrace_capture::Result;
use hwtrace_capture::perf::layout::record;
use hwtrace_capture::text::printable;
use hwtrace_engine::{Input, Problem, Query};

use super::fields::ScriptFields;
use super::layout::LineLayout;
use super::lines::LineRenderer;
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
    let mut plan = SamplePlan::new(input, itrace.as_ref(), "ce", options.table.as_deref())?;
    plan.only_calls = options.view == Some(TraceView::Calls);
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
    /// The index of the first layout for one of the capture's own events.
    first_recorded: usize,
}

impl<'a> ScriptPrinter<'a> {
    fn new(plan: &SamplePlan<'a>, options: ScriptOptions, out: Destination) -> Self {
        let (input, layouts) = (plan.input, LineLayout::all(plan, &options));
        let lines = LineRenderer::new(input, options, layouts);
        Self { input, output: OutputBuffer::new(out), lines, first_recorded: plan.events.len() }
    }

    /// Whether a synthesised event's lines have any of `fields`.
    fn prints(&self, fields: ScriptFields) -> bool {
        self.lines.layouts[..self.first_recorded].iter().any(|layout| layout.fields.has(fields))
    }

    /// For each synthesised event, the columns that its lines list.
    fn listed_columns(&self) -> Vec<Vec<usize>> {
        let columns = |layout: &LineLayout<'_>| {
            let listed = layout.listed.iter().filter(|_| layout.fields.has(ScriptFields::SYNTH));
            listed.map(|listed| listed.index).collect()
        };
        self.lines.layouts[..self.first_recorded].iter().map(columns).collect()
    }

    fn finish(self) -> Result<()> {
        self.output.into_destination()?.commit()
    }
}

impl<'a> SampleSink for ScriptPrinter<'a> {
    type Renderer = LineRenderer<'a>;

    #[inline]
    fn sample(&mut self, sample: &TraceSample<'_>) {
        self.lines.render(&mut self.output.bytes, sample);
        self.output.drain_if_full();
    }

    fn renderer(&self) -> Option<LineRenderer<'a>> {
        let depends_on_earlier_lines = self.lines.options.time_base != TimeBase::Clock
            || self.prints(ScriptFields::DATA_SRC | ScriptFields::CALLINDENT);
        (!depends_on_earlier_lines).then(|| self.lines.clone())
    }

    fn rendered(&mut self, bytes: &[u8]) {
        self.output.write(bytes);
    }

    fn error(&mut self, problem: &Problem, moment: Moment) {
        self.lines.error(&mut self.output.bytes, problem, moment);
        self.output.drain_if_full();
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
        let event = self.first_recorded + attrs.index_of(&record);
        if recorded.is_sample() {
            return recorded.as_sample(attrs, stack, callers, |sample| {
                self.sample(&TraceSample { event, ..sample })
            });
        }
        let (Ok((body, origin)), Some(layout)) =
            (record.parse(attrs), self.lines.layouts.get(event))
        else {
            return;
        };
        if origin.cpu.is_none_or(|cpu| self.input.selection.admits_cpu(cpu)) {
            let out = &mut self.output.bytes;
            self.lines.prefixes.write_plain(out, layout.fields, recorded.ip.context, recorded.time);
            out.text(&printable(&sideband::describe(&record, body)));
            out.push(b'\n');
            self.output.drain_if_full();
        }
    }

    #[inline]
    fn status(&mut self) -> Result<()> {
        self.output.status()
    }
}
