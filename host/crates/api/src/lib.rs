//! Decodes the hardware traces in Linux perf.data files: Arm CoreSight, Arm SPE, HiSilicon PTT,
//! and any other that a plugin knows. The `hwtrace` program is built on this library alone.
//!
//! A [`Host`] holds the plugins and opens a [`Capture`], which answers questions. Each question
//! decodes the trace on all cores. Nothing is printed: what a user should know comes back in the
//! [`Answer`], and a failure is an [`Error`].
//!
//! # Where did the instructions go?
//!
//! ```
//! use hwtrace_api::{Host, Options, ReportOptions, Value};
//!
//! # let (path, sysroot) = ("../../demo/demo.data", "../../demo");
//! let mut options = Options::default();
//! options.code.symfs = Some(sysroot.into());
//! let capture = Host::new().open(path, options)?;
//!
//! let by_function = ReportOptions { sort: vec!["symbol".into()], ..ReportOptions::default() };
//! let answer = capture.report(&by_function)?;
//! assert_eq!(answer.health.decoded_percent(), Some(100.0));
//!
//! let hottest = &answer.value.sections[0].rows[0];
//! assert_eq!(hottest[0], Value::from("crc_byte"));
//! # Ok::<(), hwtrace_api::Error>(())
//! ```
//!
//! # A filtered table, as a stream of rows
//!
//! ```
//! use hwtrace_api::{Host, Options, TableOptions, Value};
//!
//! # let (path, sysroot) = ("../../demo/demo.data", "../../demo");
//! let mut options = Options::default();
//! options.code.symfs = Some(sysroot.into());
//! options.filters.symbols = vec!["main".into()];
//! let capture = Host::new().open(path, options)?;
//!
//! let (name, columns) = (Some("branches".into()), vec!["kind".into()]);
//! let branches = TableOptions { name, columns, ..TableOptions::default() };
//! let mut calls = 0;
//! capture.table(&branches, |rows| {
//!     calls += rows.columns[0].values().filter(|kind| *kind == Value::from("call")).count();
//!     Ok(())
//! })?;
//! assert!(calls > 0);
//! # Ok::<(), hwtrace_api::Error>(())
//! ```
//!
//! # Every block that ran
//!
//! [`Capture::fold_blocks`] runs on the decoding threads, so it uses every core.
//! [`Capture::blocks`] gives the same blocks in order, on the calling thread.
//!
//! ```
//! use hwtrace_api::{Host, Options, ReportOptions, Value};
//!
//! # let (path, sysroot) = ("../../demo/demo.data", "../../demo");
//! let mut options = Options::default();
//! options.code.symfs = Some(sysroot.into());
//! let capture = Host::new().open(path, options)?;
//!
//! let of_each_thread = capture.fold_blocks(0, |sum, run| {
//!     *sum += run.blocks().map(|(block, _taken)| u64::from(block.instructions)).sum::<u64>();
//! })?;
//! let instructions: u64 = of_each_thread.value.iter().sum();
//!
//! let report = capture.report(&ReportOptions::default())?.value;
//! assert_eq!(report.total("instructions"), Some(&Value::from(instructions)));
//! # Ok::<(), hwtrace_api::Error>(())
//! ```
//!
//! # Several files from one decode
//!
//! ```
//! use hwtrace_api::{Content, CountsFormat, Host, Options, Output, ReportOptions};
//!
//! # let (path, sysroot) = ("../../demo/demo.data", "../../demo");
//! # let folder = tempfile::tempdir()?;
//! # let folder = folder.path();
//! let mut options = Options::default();
//! options.code.symfs = Some(sysroot.into());
//! let coverage = Content::Counts { format: CountsFormat::Lcov, binary: None };
//! Host::new().open(path, options)?.write(&[
//!     Output::new(Content::Html(ReportOptions::default()), folder.join("report.html")),
//!     Output::new(coverage, folder.join("coverage.info")),
//! ])?;
//! assert!(std::fs::read_to_string(folder.join("coverage.info"))?.contains("demo.c"));
//! # Ok::<(), hwtrace_api::Error>(())
//! ```

mod advice;
mod annotate;
mod answer;
mod archive;
mod blocks;
mod capture;
mod check;
mod claims;
mod contents;
mod counts;
mod decode;
mod diff;
mod functions;
mod host;
mod merge;
mod opened;
mod options;
mod output;
mod question;
mod remarks;
mod rows;
mod spread;
mod tables;
mod write;

pub use annotate::AnnotateOptions;
pub use answer::{Answer, Outcome};
pub use blocks::Run;
pub use capture::Capture;
pub use check::{Finding, PluginCheck, RunTrial};
pub use contents::Contents;
pub use diff::DiffOptions;
pub use host::Host;
pub use merge::Merged;
pub use options::{Options, PluginValue};
pub use output::{Content, Output};
pub use question::Question;
pub use rows::{TableColumn, TableRows};

pub use hwtrace_analysis::annotate::BranchTarget;
pub use hwtrace_analysis::backtrace::{Backtrace, BacktraceFrame, ThreadException};
pub use hwtrace_analysis::c2c::C2cOptions;
pub use hwtrace_analysis::calls::{CallCost, CallsOptions};
pub use hwtrace_analysis::counts::stored::is_counts_file;
pub use hwtrace_analysis::info::InfoOptions;
pub use hwtrace_analysis::itrace::Itrace;
pub use hwtrace_analysis::mem::MemOptions;
pub use hwtrace_analysis::report::{CallGraphOptions, ReportDetail, ReportOptions};
pub use hwtrace_analysis::stacks::StackWeight;
pub use hwtrace_analysis::table::{Field, Part, RowBatch, RowSink, TableOptions};
pub use hwtrace_analysis::{GraphFrame, Section, Summary};
pub use hwtrace_capture::{
    DEFAULT_NAME, Error, Lack, PciDevices, PlacedElf, Result, file_of, text,
};
pub use hwtrace_engine::plugin::{
    Plugin, PluginCall, PluginFormat, PluginOrigin, PluginTask, Registry,
};
pub use hwtrace_engine::select::{Filters, Windows};
pub use hwtrace_engine::{Advance, Cells, Health, Loss, Monitor, TraceHealth, Tuning, Value, Work};
pub use hwtrace_formats::archive::names as archive_names;
pub use hwtrace_formats::backtrace::BacktraceFormat;
pub use hwtrace_formats::diff::DiffFormat;
pub use hwtrace_formats::inject::WrappedCapture;
pub use hwtrace_formats::listing::{LineKind, TextLine, TextListing};
pub use hwtrace_formats::profile::{AutofdoBase, CountsFormat, StackFormat};
pub use hwtrace_formats::script::{FieldList, ScriptOptions, TimeBase, TraceView};
pub use hwtrace_formats::summary::{SummaryFormat, key_text, measure_text};
pub use hwtrace_formats::table::TableFormat;
pub use hwtrace_formats::{remove_own_partial_files, remove_stale_partial_files};
pub use hwtrace_plugin_api as plugin_api;
pub use hwtrace_program::code::{CodePaths, procfs, sysfs};
pub use hwtrace_program::machine::{Context, Mapping};
