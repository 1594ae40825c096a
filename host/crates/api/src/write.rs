//! Writes a capture's outputs, which share one decode as far as they can.

use hwtrace_analysis::Summary;
use hwtrace_analysis::report::ReportDetail;
use hwtrace_analysis::table::table;
use hwtrace_capture::Result;
use hwtrace_engine::{Input, Query};
use hwtrace_formats::backtrace::backtrace;
use hwtrace_formats::profile::{write_counts, write_stacks};
use hwtrace_formats::script::script;
use hwtrace_formats::summary::SummaryFormat;
use hwtrace_formats::table::{PluginRows, export};
use hwtrace_formats::{Destination, Readers, dump, html, inject, listing, timeline};

use crate::advice::why_nothing_decoded;
use crate::answer::Answer;
use crate::capture::Capture;
use crate::counts::counts_query;
use crate::decode::Traits;
use crate::options::{IGNORES_ITRACE, PluginValue};
use crate::output::{Content, Output};
use crate::question::Question;

impl Capture {
    /// Writes all of `outputs`, in as few decodes as they allow. Each file appears whole or not at
    /// all, and one that holds the capture's data is no more readable than the capture.
    pub fn write(&self, outputs: &[Output]) -> Result<Answer<()>> {
        let only_diffs = outputs.iter().all(|output| matches!(output.content, Content::Diff(..)));
        let mut answer = if only_diffs { Answer::default() } else { self.write_together(outputs)? };
        for Output { content, path, .. } in outputs {
            if let Content::Diff(own, format) = content {
                let Answer { health, outcome, .. } =
                    self.comparison(own).write(*format, path.as_deref())?;
                answer.outcome.add(outcome, None);
                if answer.health.traces.is_empty() {
                    answer.health = health;
                }
            }
        }
        Ok(answer)
    }

    fn write_together(&self, outputs: &[Output]) -> Result<Answer<()>> {
        if let [Output { content: Content::Summary(Question::Info(_), format), path, .. }] = outputs
            && let Some(Answer { value, health, outcome }) = self.unclaimed_info()
        {
            let inputs = [&self.opened.raw.path];
            let mut out = Destination::open(path.as_deref(), &inputs, self.readers)?;
            format.write(&value, &health, &self.host.tuning, &mut out)?;
            return out.commit().map(|()| Answer { value: (), health, outcome });
        }
        let each = outputs.iter().map(|output| output.content.traits());
        // With `--itrace=e`, a script lists why nothing decodes, so it is written before that error.
        let lists_errors = self.opened.options.itrace.as_ref().is_some_and(|it| it.has('e'))
            && outputs.iter().all(|output| matches!(output.content, Content::Script(_)));
        let traits = Traits {
            streams: each.clone().any(|it| it.streams),
            accepts_nothing: lists_errors || each.clone().all(|it| it.accepts_nothing),
            told: each.map(|it| it.told).max().unwrap_or_default(),
        };
        let asks_for_samples = self.opened.options.asks_for_samples();
        self.decode().answer(traits, |attempt| {
            let input = attempt.input;
            // Names of columns and tables can be checked only now that there is a trace.
            let start = |output: &Output| {
                self.writer(output, input)
                    .map_err(|error| error.with_origin(output.origin.as_deref()))
            };
            let queries: Query<'_, _> = outputs.iter().map(start).collect::<Result<_>>()?;
            if asks_for_samples && !outputs.iter().any(|output| output.content.takes_itrace()) {
                input.remarks.note(IGNORES_ITRACE);
            }
            if self.opened.options.inline && !outputs.iter().any(|it| it.content.shows_inlined()) {
                let is_ignored =
                    |it: &Output| matches!(it.content, Content::Timeline { .. } | Content::Counts { .. });
                input.remarks.note(match outputs.iter().all(is_ignored) {
                    true => "--inline is ignored, because this output has functions as they were compiled",
                    false => "here --inline only lets --symbols pick inlined functions",
                });
            }
            match attempt.run(queries.map(drop))? {
                Some((_, health)) if lists_errors && health.decoded_nothing() => {
                    Err(why_nothing_decoded(input, &health))
                }
                tried => Ok(tried),
            }
        })
    }

    /// The query that writes `output`.
    fn writer<'a>(&self, output: &Output, input: &'a Input<'a>) -> Result<Query<'a, ()>> {
        let (options, inputs) = (self.options(), std::slice::from_ref(&input.capture.path));
        // Only an output that passes the trace on is kept as private as the capture.
        let readers = if output.content.streams() { self.readers } else { Readers::Everyone };
        let open = || Destination::open(output.path.as_deref(), inputs, readers);
        let itrace = options.itrace.as_ref();
        let values = PluginValue::last_of_each(options.plugin_options.iter().cloned());
        match output.content.clone() {
            Content::Summary(question, format) => {
                let (detail, name) = match format {
                    SummaryFormat::Text => (ReportDetail::RowsWithinLimits, "text"),
                    SummaryFormat::Csv => (ReportDetail::MainTable, "csv"),
                    SummaryFormat::Json => (ReportDetail::Everything, "json"),
                };
                let summary = question.in_detail(detail, name, input).query(input, options)?;
                Ok(write_summary(input, summary, format, open()?))
            }
            Content::Html(own) => html::html(input, &own, itrace, open()?),
            Content::CallsHtml(own) => html::calls_html(input, own, open()?),
            Content::Annotation(own, SummaryFormat::Text) => {
                let mut out = open()?;
                Ok(own.listings(input, options)?.then(move |listings, _| {
                    listing::write(&listings, &mut out)?;
                    out.commit()
                }))
            }
            Content::Annotation(own, format) => {
                let summary = own.summary(input, options, format == SummaryFormat::Csv)?;
                Ok(write_summary(input, summary, format, open()?))
            }
            Content::Backtrace(format) => backtrace(input, format, open()?),
            Content::Table(own, format) => export(input, &own, format, open()?),
            Content::PluginTable(own, format) => {
                let settings = PluginValue::settings_of(&values, &format.plugin);
                let start = |fields: &[_]| {
                    PluginRows::new(input, (&format, &settings[..]), fields, open()?)
                };
                Ok(table(input, &own, start)?.then(|rows, _| rows.finish()))
            }
            Content::PluginSummary(question, format) => {
                let question = question.in_detail(ReportDetail::MainTable, format.name, input);
                let (summary, out) = (question.query(input, options)?, open()?);
                Ok(summary.then(move |summary, _| {
                    let settings = PluginValue::settings_of(&values, &format.plugin);
                    PluginRows::write_summary(input, (&format, &settings[..]), &summary, out)
                }))
            }
            Content::Script(own) => script(input, itrace, own, open()?),
            Content::Packets => dump::dump(input, &options.filters, open()?),
            Content::Injected { strip } => inject::inject(input, itrace, strip, open()?),
            Content::Timeline { min_duration } => timeline::timeline(input, min_duration, open()?),
            Content::Stacks(format, weight) => write_stacks(input, format, weight, open()?),
            // `write` makes it afterwards, from decodes of its own.
            Content::Diff(..) => Ok(Query::ready(())),
            Content::Counts { format, binary } => {
                // The binary may be named by a path, which picks the build that is there.
                input.remarks.consult(binary.iter().map(Into::into));
                let path = output.path.clone();
                Ok(counts_query(input, format.is_context_sensitive())?.then(move |counts, _| {
                    let (binary, path) = (binary.as_deref(), path.as_deref());
                    let (notes, written) =
                        write_counts(&counts, format, binary, path, inputs, &input.tuning)?;
                    notes.into_iter().for_each(|note| input.remarks.note(note));
                    input.remarks.add_profiles(written);
                    Ok(())
                }))
            }
        }
    }
}

fn write_summary<'a>(
    input: &'a Input<'a>,
    summary: Query<'a, Summary>,
    format: SummaryFormat,
    mut out: Destination,
) -> Query<'a, ()> {
    summary.then(move |summary, health| {
        format.write(&summary, health, &input.tuning, &mut out)?;
        let rows = summary.sections.iter().map(|it| it.rows.len()).sum();
        input.tuning.discard(summary, rows);
        out.commit()
    })
}
