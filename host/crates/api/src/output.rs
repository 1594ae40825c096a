//! What can be written from a capture.

use std::path::PathBuf;

use hwtrace_analysis::Summary;
use hwtrace_analysis::annotate::{self, annotate};
use hwtrace_analysis::c2c::{C2cOptions, c2c};
use hwtrace_analysis::calls::CallsOptions;
use hwtrace_analysis::counts::{count, count_with_contexts};
use hwtrace_analysis::info::{InfoOptions, info};
use hwtrace_analysis::mem::{MemOptions, mem};
use hwtrace_analysis::report::{ReportDetail, ReportOptions, calls, report};
use hwtrace_analysis::table::{TableOptions, table};
use hwtrace_capture::{Error, Result};
use hwtrace_engine::plugin::PluginFormat;
use hwtrace_engine::{Input, Query};
use hwtrace_formats::backtrace::{BacktraceFormat, backtrace};
use hwtrace_formats::diff::DiffFormat;
use hwtrace_formats::listing::TextListing;
use hwtrace_formats::profile::{
    CountsFormat, StackFormat, StackWeight, write_counts, write_stacks,
};
use hwtrace_formats::script::{ScriptOptions, script};
use hwtrace_formats::summary::SummaryFormat;
use hwtrace_formats::table::{PluginRows, TableFormat, export};
use hwtrace_formats::{Destination, Readers, dump, html, inject, layout, listing, timeline};
use hwtrace_program::code::SourcePaths;

use crate::decode::Traits;
use crate::diff::DiffOptions;
use crate::options::{Options, PluginValue};
use crate::remarks::Told;

/// One file to write.
#[derive(Clone, Debug)]
pub struct Output {
    pub content: Content,
    /// `None` for stdout.
    pub path: Option<PathBuf>,
    /// Where it was asked for, such as a line of a config. An error in its options starts with this.
    pub origin: Option<String>,
}

/// What an output holds, and in which format.
#[derive(Clone, Debug)]
pub enum Content {
    Summary(Question, SummaryFormat),
    /// The report as one web page, with charts and a flame graph.
    Html(ReportOptions),
    /// What a function's calls cost, as such a page.
    CallsHtml(CallsOptions),
    /// A function's instructions and source, with what the trace says of each.
    Annotation(AnnotateOptions, SummaryFormat),
    /// Each thread's stack where its trace ends.
    Backtrace(BacktraceFormat),
    Table(TableOptions, TableFormat),
    /// A table, in one of the [formats of plugins](crate::Registry::formats).
    PluginTable(TableOptions, PluginFormat),
    /// The main table of a summary, in such a format.
    PluginSummary(Question, PluginFormat),
    /// One line for each sample, as `perf script` prints it.
    Script(ScriptOptions),
    /// Each packet's offset, bytes and meaning.
    Packets,
    /// A perf.data in which samples stand for the trace.
    Injected {
        /// Whether to keep only the new samples, and the records that they need.
        strip: bool,
    },
    /// A trace for the Perfetto viewer.
    Timeline {
        /// Shorter calls are left out: nanoseconds, or instructions if there are no timestamps.
        min_duration: u64,
    },
    Stacks(StackFormat, StackWeight),
    /// What changed since an older run. It has decodes of its own.
    Diff(DiffOptions, DiffFormat),
    /// A profile or coverage. These and a diff can also be written from a [`Merged`](crate::Merged).
    Counts {
        format: CountsFormat,
        /// The one binary to write, by name, path or build ID.
        binary: Option<String>,
    },
}

/// A question whose answer is a [`Summary`].
#[derive(Clone, Debug)]
pub enum Question {
    Report(ReportOptions),
    Info(InfoOptions),
    Mem(MemOptions),
    C2c(C2cOptions),
    Calls(CallsOptions),
}

#[derive(Clone, Debug, Default)]
pub struct AnnotateOptions {
    /// `None` picks the function that ran most.
    pub symbol: Option<String>,
    /// A type to draw with the accesses to its fields, in place of a function.
    pub data_type: Option<String>,
    /// The count or total of records that shares are of, such as `latency`. `None` is their number.
    pub sort: Option<String>,
    /// Where to look for source files.
    pub source_dirs: Vec<PathBuf>,
    /// Whether text also shows long stretches that did not run.
    pub all: bool,
}

impl Question {
    pub(crate) fn traits(&self) -> Traits {
        let is_info = matches!(self, Self::Info(_));
        let told = if is_info { Told::NotesAndLosses } else { Told::Notes };
        Traits { streams: false, accepts_nothing: is_info, told }
    }

    pub(crate) fn query<'a>(
        &self,
        input: &'a Input<'a>,
        options: &Options,
    ) -> Result<Query<'a, Summary>> {
        match self {
            Self::Report(own) => report(input, own, options.itrace.as_ref()),
            Self::Calls(own) => calls(input, own),
            Self::Info(own) => Ok(info(input, *own, &[])),
            Self::Mem(own) => mem(input, own),
            Self::C2c(own) => c2c(input, *own),
        }
    }

    /// The same question, without the rows that `format` would not hold.
    fn for_format(&self, format: SummaryFormat, input: &Input<'_>) -> Self {
        let (detail, name) = match format {
            SummaryFormat::Text => (ReportDetail::RowsWithinLimits, None),
            SummaryFormat::Csv => (ReportDetail::MainTable, Some("csv")),
            SummaryFormat::Json => (ReportDetail::Everything, Some("json")),
        };
        let mut question = self.clone();
        match &mut question {
            Self::Report(options) => {
                if let Some(name) = name.filter(|_| options.limit.is_some()) {
                    input
                        .remarks
                        .note(format!("{name} holds every row; --limit is for text and html"));
                }
                options.detail = detail;
            }
            Self::Mem(options) => options.detail = detail,
            Self::C2c(options) => options.detail = detail,
            Self::Info(_) | Self::Calls(_) => {}
        }
        question
    }
}

impl Content {
    /// Whether it passes the trace on item by item as the decode runs, and does not sum it up.
    pub fn streams(&self) -> bool {
        use Content::{Injected, Packets, PluginTable, Script, Table, Timeline};
        matches!(
            self,
            Table(..) | PluginTable(..) | Script(_) | Packets | Injected { .. } | Timeline { .. }
        )
    }

    /// Whether it is something other than text.
    pub fn is_binary(&self) -> bool {
        if let Self::PluginTable(_, format) | Self::PluginSummary(_, format) = self {
            return format.table.format().is_binary != 0;
        }
        matches!(
            self,
            Self::Table(_, TableFormat::Parquet)
                | Self::Injected { .. }
                | Self::Timeline { .. }
                | Self::Stacks(StackFormat::Pprof, _)
                | Self::Counts { format: CountsFormat::Stored | CountsFormat::Gcc { .. }, .. }
        )
    }

    /// Whether it names the functions that `--inline` adds.
    pub(crate) fn shows_inlined(&self) -> bool {
        use Content::{Annotation, Counts, Injected, Packets, Script, Timeline};
        !matches!(
            self,
            Annotation(..)
                | Counts { .. }
                | Injected { .. }
                | Packets
                | Script(_)
                | Timeline { .. }
        )
    }

    pub(crate) fn takes_itrace(&self) -> bool {
        use Content::{Html, Injected, PluginSummary, Script, Summary};
        matches!(
            self,
            Summary(Question::Report(_), _)
                | PluginSummary(Question::Report(_), _)
                | Html(_)
                | Script(_)
                | Injected { .. }
        )
    }

    pub(crate) fn traits(&self) -> Traits {
        match self {
            Self::Summary(question, SummaryFormat::Csv) | Self::PluginSummary(question, _) => {
                Traits { told: Told::Nothing, ..question.traits() }
            }
            Self::Summary(question, _) => question.traits(),
            Self::Html(_) | Self::CallsHtml(_) => Traits { told: Told::Notes, ..Traits::default() },
            _ => Traits { streams: self.streams(), ..Traits::default() },
        }
    }
}

impl Output {
    pub fn new(content: Content, path: impl Into<PathBuf>) -> Self {
        Self { content, path: Some(path.into()), origin: None }
    }

    /// The query that writes it. `readers` are those who may read the capture.
    pub(crate) fn query<'a>(
        &self,
        input: &'a Input<'a>,
        options: &Options,
        readers: Readers,
    ) -> Result<Query<'a, ()>> {
        let readers = if self.content.streams() { readers } else { Readers::Everyone };
        // Names of columns and tables can be checked only against a trace.
        self.start(input, options, readers).map_err(|error| match (&self.origin, error) {
            (Some(origin), Error::Usage(fault)) => Error::Usage(format!("{origin}: {fault}")),
            (_, error) => error,
        })
    }

    fn start<'a>(
        &self,
        input: &'a Input<'a>,
        options: &Options,
        readers: Readers,
    ) -> Result<Query<'a, ()>> {
        let (itrace, inputs) = (options.itrace.as_ref(), std::slice::from_ref(&input.capture.path));
        let open = || Destination::open(self.path.as_deref(), inputs, readers);
        let values = PluginValue::last_of_each(options.plugin_options.iter().cloned());
        match self.content.clone() {
            Content::Summary(question, format) => {
                let query = question.for_format(format, input).query(input, options)?;
                let mut out = open()?;
                Ok(query.then(move |summary, health| {
                    format.write(&summary, health, &input.tuning, &mut out)?;
                    let rows = summary.sections.iter().map(|it| it.rows.len()).sum();
                    input.tuning.discard(summary, rows);
                    out.commit()
                }))
            }
            Content::Html(own) => html::html(input, &own, itrace, open()?),
            Content::CallsHtml(own) => html::calls_html(input, own, open()?),
            Content::Annotation(own, format) => annotation(input, own, options, format, open()?),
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
                let query = question.for_format(SummaryFormat::Csv, input).query(input, options)?;
                let out = open()?;
                Ok(query.then(move |summary, _| {
                    let settings = PluginValue::settings_of(&values, &format.plugin);
                    PluginRows::write_summary(input, (&format, &settings[..]), &summary, out)
                }))
            }
            Content::Script(own) => script(input, itrace, own, open()?),
            Content::Packets => dump::dump(input, &options.filters, open()?),
            Content::Injected { strip } => inject::inject(input, itrace, strip, open()?),
            Content::Timeline { min_duration } => timeline::timeline(input, min_duration, open()?),
            Content::Stacks(format, weight) => write_stacks(input, format, weight, open()?),
            Content::Diff(..) => unreachable!("a diff reads two inputs, so it is no query of one"),
            Content::Counts { format, binary } => {
                // The binary may be named by a path, which picks the build that is there.
                input.remarks.consult(binary.iter().map(Into::into));
                let path = self.path.clone();
                let count = if format.is_context_sensitive() { count_with_contexts } else { count };
                Ok(count(input)?.then(move |counts, _| {
                    let notes = write_counts(
                        &counts,
                        format,
                        binary.as_deref(),
                        path.as_deref(),
                        inputs,
                        &input.tuning,
                    )?;
                    notes.into_iter().for_each(|note| input.remarks.note(note));
                    Ok(())
                }))
            }
        }
    }
}

impl AnnotateOptions {
    fn source_paths(&self, options: &Options) -> SourcePaths {
        SourcePaths { folders: self.source_dirs.clone(), symfs: options.code.symfs.clone() }
    }

    pub(crate) fn listings<'a>(
        &self,
        input: &'a Input<'a>,
        options: &Options,
    ) -> Result<Query<'a, Vec<TextListing>>> {
        let (Self { symbol, data_type, sort, all, .. }, paths) =
            (self.clone(), self.source_paths(options));
        if let Some(name) = data_type {
            let layouts = annotate::layouts(input, name)?;
            return Ok(layouts.map(|layouts| layouts.iter().map(layout::draw).collect()));
        }
        annotate(input, symbol, sort.as_deref(), paths, move |listings, _| {
            Ok(listings.iter().map(|it| listing::draw(it, all)).collect())
        })
    }

    /// For a reader who gets `only_rows`, the listings' notes go to the remarks too.
    pub(crate) fn summary<'a>(
        &self,
        input: &'a Input<'a>,
        options: &Options,
        only_rows: bool,
    ) -> Result<Query<'a, Summary>> {
        let (Self { symbol, data_type, sort, .. }, paths) =
            (self.clone(), self.source_paths(options));
        if let Some(name) = data_type {
            return Ok(annotate::layouts(input, name)?.map(|it| annotate::layout_summary(&it)));
        }
        annotate(input, symbol, sort.as_deref(), paths, move |listings, _| {
            let notes = listings.iter().filter(|_| only_rows).flat_map(|listing| &listing.notes);
            notes.for_each(|note| input.remarks.note(note));
            Ok(annotate::summary(listings))
        })
    }
}

fn annotation<'a>(
    input: &'a Input<'a>,
    own: AnnotateOptions,
    options: &Options,
    format: SummaryFormat,
    mut out: Destination,
) -> Result<Query<'a, ()>> {
    if format == SummaryFormat::Text {
        return Ok(own.listings(input, options)?.then(move |listings, _| {
            listing::write(&listings, &mut out)?;
            out.commit()
        }));
    }
    let summary = own.summary(input, options, format == SummaryFormat::Csv)?;
    Ok(summary.then(move |summary, health| {
        format.write(&summary, health, &input.tuning, &mut out)?;
        out.commit()
    }))
}
