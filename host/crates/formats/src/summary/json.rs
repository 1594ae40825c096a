//! A summary for programs.

use std::io::{self, Write};

use hwtrace_analysis::{GraphFrame, Section, Summary};
use hwtrace_engine::{Health, Loss, Tuning, Value};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::json;

use super::rows::write_rows;
use crate::escape::PrintableJson;

/// Writes one object: `totals`, the primary `rows`, the other `sections`, `problems` and `notes`.
pub fn write_json(
    summary: &Summary,
    health: &Health,
    tuning: &Tuning,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (primary, others): (Vec<_>, Vec<_>) =
        summary.sections.iter().partition(|section| section.primary);
    write_after("{\"totals\":", &Totals(&summary.totals), out)?;
    write_rows_of(&primary, tuning, out)?;
    write!(out, ",\"sections\":[")?;
    for (index, section) in others.into_iter().enumerate() {
        write_after(if index == 0 { "{\"title\":" } else { ",{\"title\":" }, &section.title, out)?;
        write_rows_of(&[section], tuning, out)?;
        write!(out, "}}")?;
    }
    write_after("],\"problems\":", &problems_json(health), out)?;
    write_after(",\"notes\":", &summary.notes, out)?;
    writeln!(out, "}}")
}

/// Writes the member `rows`, after another.
fn write_rows_of(sections: &[&Section], tuning: &Tuning, out: &mut dyn Write) -> io::Result<()> {
    write!(out, ",\"rows\":[")?;
    let mut earlier = 0;
    for section in sections {
        write_rows(&section.rows, tuning, out, |first, rows, text| {
            let separator = |index| if index == 0 { "" } else { "," };
            let mut rows = (earlier + first..).zip(rows);
            rows.try_for_each(|(index, row)| {
                write_after(
                    separator(index),
                    &Row(section, row, section.graphs.get(index - earlier)),
                    text,
                )
            })
        })?;
        earlier += section.rows.len();
    }
    write!(out, "]")
}

pub fn write_after<W: Write + ?Sized>(
    prefix: &str,
    value: &impl Serialize,
    out: &mut W,
) -> io::Result<()> {
    out.write_all(prefix.as_bytes())?;
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, PrintableJson))?)
}

pub fn problems_json(health: &Health) -> serde_json::Value {
    let problem = |loss: &Loss| {
        json!({
            "kind": loss.kind,
            "file": loss.file,
            "reason": loss.reason,
            "count": loss.count,
            "bytes": loss.bytes,
            "percent": loss.percent.map(Value::real),
            "first_offset": Value::Hex(loss.first_offset),
        })
    };
    health.losses().map(problem).collect()
}

struct Row<'s>(&'s Section, &'s [Value], Option<&'s Vec<GraphFrame>>);

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut row = serializer.serialize_map(None)?;
        self.0
            .names()
            .zip(self.1)
            .try_for_each(|(name, value)| row.serialize_entry(name, value))?;
        if let Some(frames) = self.2 {
            let frame = |it: &GraphFrame| json!({ "depth": it.depth, "symbol": &*it.symbol, "instructions": it.instructions });
            row.serialize_entry("call_graph", &Vec::from_iter(frames.iter().map(frame)))?;
        }
        row.end()
    }
}

struct Totals<'s>(&'s [(String, Value)]);

impl Serialize for Totals<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}
