//! A summary for programs.

use std::io::{self, Write};

use hwtrace_analysis::{Section, Summary};
use hwtrace_engine::{Health, Loss, Value};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::json;

use crate::escape::PrintableJson;

/// Writes one object: `totals`, the primary `rows`, the other `sections`, `problems` and `notes`.
pub fn write_json(summary: &Summary, health: &Health, out: &mut dyn Write) -> io::Result<()> {
    let (primary, others): (Vec<_>, Vec<_>) =
        summary.sections.iter().partition(|section| section.primary);
    let mut serializer = serde_json::Serializer::with_formatter(&mut *out, PrintableJson);
    let mut object = serializer.serialize_map(None)?;
    object.serialize_entry("totals", &Totals(&summary.totals))?;
    object.serialize_entry("rows", &primary.into_iter().flat_map(rows).collect::<Vec<_>>())?;
    let titled = |section| Titled { rows: rows(section).collect(), title: &section.title };
    object.serialize_entry("sections", &others.into_iter().map(titled).collect::<Vec<_>>())?;
    object.serialize_entry("problems", &problems_json(health))?;
    object.serialize_entry("notes", &summary.notes)?;
    object.end()?;
    writeln!(out)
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

fn rows(section: &Section) -> impl Iterator<Item = Row<'_>> {
    section.rows.iter().map(move |row| Row(section, row))
}

#[derive(serde::Serialize)]
struct Titled<'s> {
    title: &'s str,
    rows: Vec<Row<'s>>,
}

struct Row<'s>(&'s Section, &'s [Value]);

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.names().zip(self.1))
    }
}

struct Totals<'s>(&'s [(String, Value)]);

impl Serialize for Totals<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}
