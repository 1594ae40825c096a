//! Listings for a terminal.

use std::io::{self, Write};

use hwtrace_analysis::annotate::{Listing, ListingLine};
use hwtrace_capture::text::{grouped, printable};
use hwtrace_engine::Value;
use hwtrace_program::code::{inlining, position};

use crate::summary::measure_text;

/// A run of this many instructions that are not in the trace is elided, except for its two ends.
const LONG_STRETCH: usize = 16;
const END_OF_STRETCH: usize = 2;
/// Most instructions fit before this column, where the field that one touches is written.
const FIELD_COLUMN: usize = 46;

pub fn write(listings: &[Listing<'_>], in_full: bool, out: &mut dyn Write) -> io::Result<()> {
    for (place, listing) in listings.iter().enumerate() {
        if place > 0 {
            writeln!(out)?;
        }
        write_heading(listing, out)?;
        let mut writer = ListingWriter::new(listing, out);
        writer.write_column_names()?;
        for stretch in listing.lines.chunk_by(|a, b| a.site.is_some() == b.site.is_some()) {
            if in_full || stretch[0].site.is_some() || stretch.len() < LONG_STRETCH {
                writer.write_lines(stretch)?;
                continue;
            }
            let hidden = stretch.len() - 2 * END_OF_STRETCH;
            writer.write_lines(&stretch[..END_OF_STRETCH])?;
            let count = grouped(hidden as u64);
            writer.write_row(&[], &format!("... {count} instructions not in the trace"))?;
            writer.write_lines(&stretch[END_OF_STRETCH + hidden..])?;
        }
    }
    Ok(())
}

fn write_heading(listing: &Listing<'_>, out: &mut dyn Write) -> io::Result<()> {
    let Listing { profile, function, notes, .. } = listing;
    let mapping = function.mapping;
    let binary = if mapping.path.is_absolute() {
        mapping.path.to_string_lossy()
    } else {
        (*mapping.name).into()
    };
    let heading = format!(
        "{} in {}: {} {}, {}% of all",
        function.symbol.name,
        binary,
        grouped(function.count),
        profile.measures[0],
        share(function.count, profile.count),
    );
    [&heading].into_iter().chain(notes).try_for_each(|line| writeln!(out, "# {}", printable(line)))
}

fn share(part: u64, whole: u64) -> Value {
    Value::percent(part as f64 / whole.max(1) as f64)
}

/// Measures on the left, and code on the right.
struct ListingWriter<'l> {
    listing: &'l Listing<'l>,
    out: &'l mut dyn Write,
    /// The measures that are shown, after the share.
    measures: Vec<usize>,
    /// Each column's name, in two lines to keep it narrow.
    names: Vec<(&'l str, &'l str)>,
    widths: Vec<usize>,
    /// The inlining and the source line that were last written.
    context: [Option<String>; 2],
}

impl<'l> ListingWriter<'l> {
    fn new(listing: &'l Listing<'l>, out: &'l mut dyn Write) -> Self {
        let Listing { profile, function, .. } = listing;
        let is_shown = |&measure: &usize| {
            (profile.shown.is_empty() || profile.shown.contains(&profile.measures[measure]))
                && function.sites.values().any(|site| site.values[measure] != Value::Absent)
        };
        let measures: Vec<_> = (0..profile.measures.len()).filter(is_shown).collect();
        let names = measures.iter().map(|&measure| profile.measures[measure].as_str());
        let names = ["share"].into_iter().chain(names);
        let names: Vec<_> = names.map(|name| name.rsplit_once('_').unwrap_or(("", name))).collect();
        let widths = names.iter().map(|(upper, lower)| upper.len().max(lower.len())).collect();
        let mut writer = Self { listing, out, measures, names, widths, context: [None, None] };
        for line in &listing.lines {
            for (place, cell) in writer.cells(line).iter().enumerate() {
                writer.widths[place] = writer.widths[place].max(cell.len());
            }
        }
        writer
    }

    fn cells(&self, line: &ListingLine<'_>) -> Vec<String> {
        let Some(site) = line.site else { return Vec::new() };
        let share = share(site.count(), self.listing.function.count);
        let values = self.measures.iter().map(|&measure| &site.values[measure]);
        let cell =
            |value| if value == &Value::Absent { String::new() } else { measure_text(value) };
        [&share].into_iter().chain(values).map(cell).collect()
    }

    fn write_column_names(&mut self) -> io::Result<()> {
        let names = self.names.iter().map(|&(upper, lower)| (upper.to_owned(), lower.to_owned()));
        let (upper, lower): (Vec<_>, Vec<_>) = names.unzip();
        self.write_row(&upper, "")?;
        self.write_row(&lower, "")
    }

    fn write_lines(&mut self, lines: &[ListingLine<'_>]) -> io::Result<()> {
        for line in lines {
            let text = line.source.as_deref().unwrap_or_default();
            let source = line.frames.first().filter(|frame| frame.line != 0);
            let source = source.map(|frame| format!("{}  {text}", position(frame)));
            let context = [inlining(&line.frames).map(|calls| format!("[{calls}]")), source];
            if context != self.context {
                let is_same_call = context[0] == self.context[0];
                for remark in context.iter().skip(is_same_call.into()).flatten() {
                    self.write_row(&[], remark)?;
                }
                self.context = context;
            }
            let ListingLine { address, instruction, target, access, .. } = line;
            let (mnemonic, operands) = instruction.split_once(' ').unwrap_or((instruction, ""));
            let target = target.as_ref().map(|name| format!(" <{name}>")).unwrap_or_default();
            let code = format!("    {address:x}:  {mnemonic:7} {operands}{target}");
            let field = access.and_then(|access| access.description());
            let code =
                field.map_or(code.clone(), |field| format!("{code:FIELD_COLUMN$} // {field}"));
            self.write_row(&self.cells(line), &code)?;
        }
        Ok(())
    }

    fn write_row(&mut self, cells: &[String], code: &str) -> io::Result<()> {
        let cells = cells.iter().map(String::as_str).chain(std::iter::repeat(""));
        let padded = cells.zip(&self.widths).map(|(cell, width)| format!("{cell:>width$}  "));
        writeln!(self.out, "{}", printable((String::from_iter(padded) + code).trim_end()))
    }
}
