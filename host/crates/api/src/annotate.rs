//! A function's code or a type's fields, with what the trace says of each part.

use std::path::PathBuf;

use hwtrace_analysis::Summary;
use hwtrace_analysis::annotate::{self, annotate};
use hwtrace_capture::Result;
use hwtrace_engine::{Input, Query};
use hwtrace_formats::listing::TextListing;
use hwtrace_formats::{layout, listing};
use hwtrace_program::code::SourcePaths;

use crate::options::Options;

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

    /// If the format holds `only_rows`, as CSV does, the listings' notes go to the remarks too.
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
