//! What can be written from a capture.

use std::path::PathBuf;

use hwtrace_analysis::calls::CallsOptions;
use hwtrace_analysis::report::ReportOptions;
use hwtrace_analysis::stacks::StackWeight;
use hwtrace_analysis::table::TableOptions;
use hwtrace_engine::plugin::PluginFormat;
use hwtrace_formats::backtrace::BacktraceFormat;
use hwtrace_formats::diff::DiffFormat;
use hwtrace_formats::profile::{CountsFormat, StackFormat};
use hwtrace_formats::script::ScriptOptions;
use hwtrace_formats::summary::SummaryFormat;
use hwtrace_formats::table::TableFormat;

use crate::annotate::AnnotateOptions;
use crate::decode::Traits;
use crate::diff::DiffOptions;
use crate::question::Question;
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
    /// A profile or coverage.
    Counts {
        format: CountsFormat,
        /// The one binary to write, by name, path or build ID.
        binary: Option<String>,
    },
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

    /// Whether it can be written from a [`Merged`](crate::Merged), and so from many inputs.
    pub fn merges(&self) -> bool {
        matches!(self, Self::Counts { .. } | Self::Diff(..))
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
            // It asks nothing of the decode that the other outputs share.
            Self::Diff(..) => Traits { accepts_nothing: true, ..Traits::default() },
            _ => Traits { streams: self.streams(), ..Traits::default() },
        }
    }
}

impl Output {
    pub fn new(content: Content, path: impl Into<PathBuf>) -> Self {
        Self { content, path: Some(path.into()), origin: None }
    }
}
