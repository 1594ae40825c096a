//! Writes the lines of samples, errors and the capture's own records, as they come.

use hwtrace_analysis::flow::Moment;
use hwtrace_analysis::itrace::{BranchRecord, Location, Plan, Recorded, Render, Sample, Sink};
use hwtrace_capture::Result;
use hwtrace_capture::perf::layout::record;
use hwtrace_capture::text::{printable, seconds};
use hwtrace_engine::{Input, Problem, kind_name};
use hwtrace_plugin_api::{NO_ADDRESS, NO_TIME};

use super::fields::Fields;
use super::layout::Layout;
use super::lines::Lines;
use super::options::{ScriptOptions, TimeBase};
use super::sideband;
use crate::destination::Destination;
use crate::encode::Encode;
use crate::output_buffer::OutputBuffer;

pub struct Printer<'a> {
    input: &'a Input<'a>,
    output: OutputBuffer,
    lines: Lines<'a>,
    /// Where the layouts of the capture's own events start.
    first_recorded: usize,
}

impl<'a> Printer<'a> {
    pub fn new(plan: &Plan<'a>, options: ScriptOptions, out: Destination) -> Self {
        let (input, layouts) = (plan.input, Layout::all(plan, &options));
        let lines = Lines::new(&input.machine, options, layouts);
        Self { input, output: OutputBuffer::new(out), lines, first_recorded: plan.events.len() }
    }

    /// Whether a synthesised event's lines have any of `fields`.
    pub fn prints(&self, fields: Fields) -> bool {
        self.lines.layouts[..self.first_recorded].iter().any(|layout| layout.fields.has(fields))
    }

    /// For each synthesised event, the columns that its lines list.
    pub fn listed_columns(&self) -> Vec<Vec<usize>> {
        let columns = |layout: &Layout<'_>| {
            let listed = layout.listed.iter().filter(|_| layout.fields.has(Fields::SYNTH));
            listed.map(|listed| listed.index).collect()
        };
        self.lines.layouts[..self.first_recorded].iter().map(columns).collect()
    }

    pub fn finish(self) -> Result<()> {
        self.output.into_destination()?.commit()
    }

    fn end_line(&mut self) {
        self.output.bytes.push(b'\n');
        self.output.drain_if_full();
    }
}

impl<'a> Sink for Printer<'a> {
    type Renderer = Lines<'a>;

    #[inline]
    fn sample(&mut self, sample: &Sample<'_>) {
        self.lines.render(&mut self.output.bytes, sample);
        self.output.drain_if_full();
    }

    fn renderer(&self) -> Option<Lines<'a>> {
        let Lines { options, layouts, .. } = &self.lines;
        let depends_on_earlier_lines =
            options.time_base != TimeBase::Clock || self.prints(Fields::DATA_SRC);
        (!depends_on_earlier_lines)
            .then(|| Lines::new(&self.input.machine, options.clone(), layouts.clone()))
    }

    #[inline]
    fn rendered(&mut self, bytes: &[u8]) {
        self.output.bytes.extend_from_slice(bytes);
        self.output.drain_if_full();
    }

    fn error(&mut self, problem: &Problem, Moment { time, context, .. }: Moment) {
        let Some(context) = self.input.machine.context(context) else { return };
        let [cpu, pid, tid] = [context.cpu, context.pid, context.tid].map(u32::cast_signed);
        let time = match time {
            NO_TIME => "0".to_owned(),
            _ => seconds(time),
        };
        let ip = if problem.address == NO_ADDRESS { 0 } else { problem.address };
        let (code, kind, detail) =
            (problem.kind.0, kind_name(problem.kind), printable(&problem.detail));
        self.output.bytes.text(&format!(
            " instruction trace error type 1 time {time} cpu {cpu} pid {pid} tid {tid} ip {ip:#x} \
             code {code}: {kind}{}{detail}",
            if detail.is_empty() { "" } else { ": " },
        ));
        self.end_line();
    }

    fn wants(&self, kind: u32) -> bool {
        kind == record::SAMPLE || sideband::is_shown(&self.lines.options, kind)
    }

    fn recorded(&mut self, recorded: &Recorded<'_>, stack: &[BranchRecord], callers: &[Location]) {
        let Some(attrs) = self.input.capture.perf().map(|perf| perf.attrs()) else { return };
        let record = recorded.record();
        let event = self.first_recorded + attrs.index_of(&record);
        if recorded.is_sample() {
            return recorded.as_sample(attrs, stack, callers, |sample| {
                self.sample(&Sample { event, ..sample })
            });
        }
        let (Ok((body, origin)), Some(layout)) =
            (record.parse(attrs), self.lines.layouts.get(event))
        else {
            return;
        };
        if origin.cpu.is_none_or(|cpu| self.input.selection.admits_cpu(cpu)) {
            let out = &mut self.output.bytes;
            self.lines.heads.write_plain(out, layout.fields, recorded.ip.context, recorded.time);
            out.text(&printable(&sideband::describe(&record, body)));
            self.end_line();
        }
    }

    #[inline]
    fn status(&mut self) -> Result<()> {
        self.output.status()
    }
}
