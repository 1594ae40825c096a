//! Listings for a terminal.

use std::io::{self, Write};

use hwtrace_analysis::annotate::{BranchTarget, Listing, ListingLine};
use hwtrace_capture::text::{grouped, printable};
use hwtrace_engine::Value;
use hwtrace_program::code::{inlining, position};

use crate::summary::measure_text;

/// A run of this many instructions that are not in the trace is elided, except for its two ends.
const LONG_STRETCH: usize = 16;
const END_OF_STRETCH: usize = 2;
/// Most instructions fit before this column, where the field that one touches is written.
const FIELD_COLUMN: usize = 46;

/// A function or a type as `annotate` draws it. Text from the capture is not escaped yet.
#[derive(Clone, Debug)]
pub struct TextListing {
    /// The binary and the name of the function. A type has neither.
    pub function: Option<(String, String)>,
    /// What is listed, and then the sentences that its reader needs.
    pub heading: Vec<String>,
    /// The lines that name the columns. The first column is the share.
    pub column_names: Vec<TextLine>,
    pub lines: Vec<TextLine>,
    /// The width of each column.
    pub widths: Vec<usize>,
}

/// Measures on the left, and code on the right.
#[derive(Clone, Debug, Default)]
pub struct TextLine {
    /// One for each column, or none.
    pub cells: Vec<String>,
    pub code: String,
    pub kind: LineKind,
    /// Its share of the listing, from 0 to 1.
    pub share: f64,
}

#[derive(Clone, Debug, Default)]
pub enum LineKind {
    /// An instruction, at this offset in its function.
    Instruction { offset: u64, target: Option<BranchTarget> },
    /// The source line or the inlined calls of the instructions that follow.
    Source,
    /// A stretch that is left out, or a line of a type.
    #[default]
    Other,
}

impl TextListing {
    pub(crate) fn new(
        heading: Vec<String>,
        column_names: Vec<Vec<String>>,
        lines: Vec<TextLine>,
    ) -> Self {
        let names = |cells| TextLine { cells, ..TextLine::default() };
        let column_names = Vec::from_iter(column_names.into_iter().map(names));
        let width = |column: usize| {
            let cells = column_names.iter().chain(&lines).filter_map(|it| it.cells.get(column));
            cells.map(|cell| cell.chars().count()).max()
        };
        let widths = (0..).map_while(width).collect();
        Self { function: None, heading, column_names, lines, widths }
    }

    /// A line's cells in these `columns`, padded so that its code can follow.
    pub fn measures(&self, line: &TextLine, columns: &[usize]) -> String {
        let padded = |&column: &usize| {
            let cell = line.cells.get(column).map_or("", String::as_str);
            format!("{cell:>0$}  ", self.widths[column])
        };
        columns.iter().map(padded).collect()
    }
}

pub fn write(listings: &[TextListing], out: &mut dyn Write) -> io::Result<()> {
    for (place, listing) in listings.iter().enumerate() {
        if place > 0 {
            writeln!(out)?;
        }
        listing.heading.iter().try_for_each(|line| writeln!(out, "# {}", printable(line)))?;
        let columns = Vec::from_iter(0..listing.widths.len());
        for line in listing.column_names.iter().chain(&listing.lines) {
            let text = listing.measures(line, &columns) + &line.code;
            writeln!(out, "{}", printable(text.trim_end()))?;
        }
    }
    Ok(())
}

/// Unless it is drawn `in_full`, long stretches that did not run are left out.
pub fn draw(listing: &Listing<'_>, in_full: bool) -> TextListing {
    let mut writer = ListingWriter::new(listing);
    for stretch in listing.lines.chunk_by(|a, b| a.site.is_some() == b.site.is_some()) {
        if in_full || stretch[0].site.is_some() || stretch.len() < LONG_STRETCH {
            writer.write_lines(stretch);
            continue;
        }
        let hidden = stretch.len() - 2 * END_OF_STRETCH;
        writer.write_lines(&stretch[..END_OF_STRETCH]);
        let count = grouped(hidden as u64);
        writer.write_remark(LineKind::Other, &format!("... {count} instructions not in the trace"));
        writer.write_lines(&stretch[END_OF_STRETCH + hidden..]);
    }
    let function = listing.function;
    TextListing {
        function: Some((function.mapping.name.to_string(), function.symbol.name.to_owned())),
        ..TextListing::new(heading(listing), writer.column_names(), writer.lines)
    }
}

fn heading(listing: &Listing<'_>) -> Vec<String> {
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
        Value::percent(share(function.count, profile.count)),
    );
    [heading].into_iter().chain(notes.iter().cloned()).collect()
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

struct ListingWriter<'l> {
    listing: &'l Listing<'l>,
    lines: Vec<TextLine>,
    /// The measures that are shown, after the share.
    measures: Vec<usize>,
    /// The inlining and the source line that were last written.
    context: [Option<String>; 2],
}

impl<'l> ListingWriter<'l> {
    fn new(listing: &'l Listing<'l>) -> Self {
        let Listing { profile, function, .. } = listing;
        let is_shown = |&measure: &usize| {
            (profile.shown.is_empty() || profile.shown.contains(&profile.measures[measure]))
                && function.sites.values().any(|site| site.values[measure] != Value::Absent)
        };
        let measures: Vec<_> = (0..profile.measures.len()).filter(is_shown).collect();
        Self { listing, lines: Vec::new(), measures, context: [None, None] }
    }

    fn cells(&self, line: &ListingLine<'_>) -> Vec<String> {
        let Some(site) = line.site else { return Vec::new() };
        let share = Value::percent(self.share_of(line));
        let values = self.measures.iter().map(|&measure| &site.values[measure]);
        let cell =
            |value| if value == &Value::Absent { String::new() } else { measure_text(value) };
        [&share].into_iter().chain(values).map(cell).collect()
    }

    fn share_of(&self, line: &ListingLine<'_>) -> f64 {
        line.site.map_or(0.0, |site| share(site.count(), self.listing.function.count))
    }

    /// Each name takes two lines, to keep its column narrow.
    fn column_names(&self) -> Vec<Vec<String>> {
        let names = self.measures.iter().map(|&it| self.listing.profile.measures[it].as_str());
        let names = ["share"].into_iter().chain(names);
        let halves = names.map(|name| name.rsplit_once('_').unwrap_or(("", name)));
        let (upper, lower) = halves.map(|(upper, lower)| (upper.into(), lower.into())).unzip();
        vec![upper, lower]
    }

    fn write_lines(&mut self, lines: &[ListingLine<'_>]) {
        for line in lines {
            let text = line.source.as_deref().unwrap_or_default();
            let source = line.frames.first().filter(|frame| frame.line != 0);
            let source = source.map(|frame| format!("{}  {text}", position(frame)));
            let context = [inlining(&line.frames).map(|calls| format!("[{calls}]")), source];
            if context != self.context {
                let is_same_call = context[0] == self.context[0];
                for remark in context.iter().skip(is_same_call.into()).flatten() {
                    self.write_remark(LineKind::Source, remark);
                }
                self.context = context;
            }
            let ListingLine { address, instruction, target, access, .. } = line;
            let (mnemonic, operands) = instruction.split_once(' ').unwrap_or((instruction, ""));
            let kind = LineKind::Instruction { offset: line.offset, target: target.clone() };
            let target = target.as_ref().map(|name| format!(" <{name}>")).unwrap_or_default();
            let code = format!("    {address:x}:  {mnemonic:7} {operands}{target}");
            let field = access.and_then(|access| access.description());
            let code =
                field.map_or(code.clone(), |field| format!("{code:FIELD_COLUMN$} // {field}"));
            let (cells, share) = (self.cells(line), self.share_of(line));
            self.lines.push(TextLine { cells, code, kind, share });
        }
    }

    fn write_remark(&mut self, kind: LineKind, remark: &str) {
        self.lines.push(TextLine { code: remark.to_owned(), kind, ..TextLine::default() });
    }
}
