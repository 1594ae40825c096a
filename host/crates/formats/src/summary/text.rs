//! A summary for a terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use hwtrace_analysis::{Section, Summary};
use hwtrace_capture::text::{grouped, printable};
use hwtrace_engine::{Tuning, Value};

use super::graph::write_graph;
use super::rows::{ROWS_PER_PART, write_rows};

/// A wider cell pushes its own row out of line, rather than every row.
const MAX_WIDTH: usize = SPACES.len();
const SPACES: &str = "                                                ";

pub fn write_text(summary: &Summary, tuning: &Tuning, out: &mut dyn Write) -> io::Result<()> {
    let known = summary.totals.iter().filter(|(_, value)| *value != Value::Absent);
    let totals = Vec::from_iter(
        known.map(|(name, it)| [format!("# {}", printable(name)), measure_text(it)]),
    );
    let mut columns = [false, true].map(|to_the_right| TextColumn { width: 0, to_the_right });
    totals.iter().for_each(|cells| widen(&mut columns, cells));
    totals.iter().try_for_each(|cells| write_line(&columns, cells, out))?;
    for note in &summary.notes {
        writeln!(out, "# {}", printable(note))?;
    }
    summary.sections.iter().try_for_each(|section| write_section(section, tuning, out))
}

fn write_section(section: &Section, tuning: &Tuning, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out)?;
    if !section.title.is_empty() {
        writeln!(out, "# {}", printable(&section.title))?;
    }
    if section.rows_past(0) == 0 {
        return writeln!(out, "# (none)");
    }
    let rows = &section.rows[..section.rows.len().min(section.limit.unwrap_or(usize::MAX))];
    let (shares, keys) = (section.shares(), section.keys.len());
    let measures = (keys..).zip(&section.measures).filter(|(_, name)| section.shows(name));
    let (measures, names): (Vec<_>, Vec<_>) = measures.unzip();
    let names = names.into_iter().chain(&section.keys).map(|name| printable(name));
    let heading = Vec::from_iter(shares.iter().map(|_| "share".into()).chain(names));
    let cells = |index: usize| {
        let (row, share) = (&rows[index], shares.iter().map(move |shares| &shares[index]));
        let measures = share.chain(measures.iter().map(|&place| &row[place]));
        measures.map(|it| (it, true)).chain(row[..keys].iter().map(|it| (it, false)))
    };

    // A column is to the right if it is a measure and none of its cells is text.
    let column = |place| TextColumn { width: 0, to_the_right: place + keys < heading.len() };
    let mut columns = Vec::from_iter((0..heading.len()).map(column));
    widen(&mut columns, &heading);
    let parts = tuning.map((0..rows.len()).step_by(ROWS_PER_PART), |first| {
        // No cell has a line break, so one ends each.
        let (mut columns, mut texts) = (columns.clone(), String::new());
        for index in (first..rows.len()).take(ROWS_PER_PART) {
            for (column, (value, is_measure)) in columns.iter_mut().zip(cells(index)) {
                let text = if is_measure { measure_cell(value) } else { key_text(value) };
                widen(std::slice::from_mut(column), [&text]);
                column.to_the_right &= !matches!(value, Value::Text(_));
                texts.extend([&text, "\n"]);
            }
        }
        (columns, texts)
    });
    for (place, own) in parts.iter().flat_map(|(columns, _)| columns.iter().enumerate()) {
        columns[place].width = own.width.max(columns[place].width);
        columns[place].to_the_right &= own.to_the_right;
    }
    write_line(&columns, &heading, out)?;
    write_rows(rows, tuning, out, |first, rows, out| {
        let mut texts = parts[first / ROWS_PER_PART].1.split('\n');
        (first..first + rows.len()).try_for_each(|row| {
            write_line(&columns, &mut texts, out)?;
            let graph = section.graphs.get(row).zip(section.whole);
            graph.map_or(Ok(()), |(frames, whole)| write_graph(frames, whole, out))
        })
    })?;
    match section.rows_past(rows.len()) {
        0 => Ok(()),
        hidden => writeln!(out, "# and {} more", grouped(hidden as u64)),
    }
}

/// A key as a person reads it.
pub fn key_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Absent => "-".into(),
        Value::Text(text) => printable(text),
        Value::Percent(_) => format!("{value}%").into(),
        _ => value.to_string().into(),
    }
}

fn measure_cell(value: &Value) -> Cow<'_, str> {
    match *value {
        Value::Unsigned(count) => grouped(count).into(),
        Value::Delta(delta @ 1..) => format!("+{}", grouped(delta.unsigned_abs())).into(),
        Value::Delta(delta @ ..=-1) => format!("-{}", grouped(delta.unsigned_abs())).into(),
        Value::Real(_) | Value::Percent(_) => match value.quantity() {
            Some(large @ 1e3..1e15) => {
                let hundredths = (large * 100.0).round() as u64;
                let sign = if matches!(value, Value::Percent(_)) { "%" } else { "" };
                format!("{}.{:02}{sign}", grouped(hundredths / 100), hundredths % 100).into()
            }
            _ => key_text(value),
        },
        _ => key_text(value),
    }
}

/// A measure as a person reads it.
pub fn measure_text(value: &Value) -> String {
    measure_cell(value).into_owned()
}

#[derive(Clone, Copy)]
struct TextColumn {
    width: usize,
    to_the_right: bool,
}

fn widen(columns: &mut [TextColumn], cells: impl IntoIterator<Item: AsRef<str>>) {
    for (column, cell) in columns.iter_mut().zip(cells) {
        column.width = cell.as_ref().chars().count().clamp(column.width, MAX_WIDTH);
    }
}

fn write_line(
    columns: &[TextColumn],
    cells: impl IntoIterator<Item: AsRef<str>>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut line = String::with_capacity(256);
    for (TextColumn { width, to_the_right }, cell) in columns.iter().zip(cells) {
        let padding = width.saturating_sub(cell.as_ref().chars().count());
        let before = if *to_the_right { padding } else { 0 };
        line.extend([&SPACES[..before], cell.as_ref(), &SPACES[..padding - before], "  "]);
    }
    writeln!(out, "{}", line.trim_end())
}
