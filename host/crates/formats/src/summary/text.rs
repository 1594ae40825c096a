//! A summary for a terminal.

use std::io::{self, Write};

use hwtrace_analysis::{Section, Summary};
use hwtrace_capture::text::{grouped, printable};
use hwtrace_engine::Value;

/// A wider cell pushes its own row out of line, rather than every row.
const MAX_WIDTH: usize = 48;

pub fn write_text(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let known = summary.totals.iter().filter(|(_, value)| *value != Value::Absent);
    let names = TextColumn::new(
        "#",
        known.clone().map(|(name, _)| format!("# {}", printable(name))),
        false,
    );
    write_rows(
        &[names, TextColumn::new("", known.map(|(_, value)| measure_text(value)), true)],
        1,
        out,
    )?;
    for note in &summary.notes {
        writeln!(out, "# {}", printable(note))?;
    }
    summary.sections.iter().try_for_each(|section| write_section(section, out))
}

fn write_section(section: &Section, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out)?;
    if !section.title.is_empty() {
        writeln!(out, "# {}", printable(&section.title))?;
    }
    if section.rows.is_empty() {
        return writeln!(out, "# (none)");
    }
    let rows = &section.rows[..section.rows.len().min(section.limit.unwrap_or(usize::MAX))];
    let shares = section.shares().map(|shares| {
        TextColumn::new("share", shares[..rows.len()].iter().map(measure_text), true)
    });
    let mut columns = Vec::from_iter(shares);
    for (place, name) in section.measures.iter().enumerate() {
        if section.shows(name) {
            let cells = rows.iter().map(|row| &row[section.keys.len() + place]);
            let is_text = cells.clone().any(|cell| matches!(cell, Value::Text(_)));
            columns.push(TextColumn::new(name, cells.map(measure_text), !is_text));
        }
    }
    for (place, name) in section.keys.iter().enumerate() {
        columns.push(TextColumn::new(name, rows.iter().map(|row| key_text(&row[place])), false));
    }
    write_rows(&columns, 0, out)?;
    match section.rows_past(rows.len()) {
        0 => Ok(()),
        hidden => writeln!(out, "# and {} more", grouped(hidden as u64)),
    }
}

fn key_text(value: &Value) -> String {
    match value {
        Value::Absent => "-".to_owned(),
        Value::Text(text) => printable(text).into_owned(),
        Value::PercentHundredths(_) => format!("{value}%"),
        _ => value.to_string(),
    }
}

/// A measure as a person reads it.
pub fn measure_text(value: &Value) -> String {
    if let Value::Unsigned(count) = value { grouped(*count) } else { key_text(value) }
}

struct TextColumn {
    /// The heading comes first.
    cells: Vec<String>,
    width: usize,
    to_the_right: bool,
}

impl TextColumn {
    fn new(heading: &str, cells: impl Iterator<Item = String>, to_the_right: bool) -> Self {
        let cells: Vec<_> = std::iter::once(printable(heading).into_owned()).chain(cells).collect();
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0).min(MAX_WIDTH);
        Self { cells, width, to_the_right }
    }
}

fn write_rows(columns: &[TextColumn], first: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut line = String::new();
    for row in first..columns.first().map_or(0, |column| column.cells.len()) {
        line.clear();
        for TextColumn { cells, width, to_the_right } in columns {
            let padding = width.saturating_sub(cells[row].chars().count());
            let before = if *to_the_right { padding } else { 0 };
            line.extend(std::iter::repeat_n(' ', before));
            line.push_str(&cells[row]);
            line.extend(std::iter::repeat_n(' ', padding - before + 2));
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
