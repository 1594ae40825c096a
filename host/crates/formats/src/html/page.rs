//! All that a page shows. `script/data.d.ts` has the shape of its JSON.

use hwtrace_analysis::{Glossary, Summary};
use hwtrace_engine::{Loss, TraceHealth, Value};
use serde_json::{Value as Json, json};

use super::charts::Chart;
use super::tables;

/// A loss of less than this percentage is listed after the gaps, whose size is unknown.
const TINY_LOSS: f64 = 0.01;

#[derive(Default)]
pub struct Page {
    /// The command that made it, and what that read.
    pub command: String,
    pub title: String,
    pub totals: Vec<Json>,
    pub traces: Vec<Json>,
    /// What the capture's file lacks.
    pub damage: Vec<String>,
    pub notes: Vec<String>,
    pub profiles: Vec<Json>,
    pub charts: Vec<Chart>,
    pub tables: Vec<Json>,
    pub facts: Vec<Json>,
    pub sources: Vec<Json>,
}

impl Page {
    pub fn new(command: &str, title: &str) -> Self {
        Self { command: command.to_owned(), title: title.to_owned(), ..Self::default() }
    }

    /// `limit` is how many rows of each table to keep, if the user has said.
    pub fn add_summary(&mut self, summary: &Summary, glossary: &Glossary, limit: Option<usize>) {
        self.totals.extend(tables::totals(&summary.totals, &glossary.totals));
        self.notes.extend(summary.notes.iter().cloned());
        let sections = summary.sections.iter().zip(&glossary.sections);
        self.tables.extend(sections.map(|(section, terms)| tables::table(section, terms, limit)));
    }

    /// `run` tells the two traces of a diff apart.
    pub fn add_trace(&mut self, trace: &TraceHealth, run: Option<&str>) {
        let of_run = |text: &str| run.map_or(text.to_owned(), |run| format!("{run}: {text}"));
        let mut losses = Vec::from_iter(&trace.losses);
        losses.sort_by_key(|loss| loss.percent.is_some_and(|percent| percent < TINY_LOSS));
        let loss = |Loss { percent, count, reason, .. }: &Loss| {
            let (cause, advice) = reason.split_once("; ").unwrap_or((reason.as_str(), ""));
            json!({ "percent": percent, "count": count, "cause": cause, "advice": advice })
        };
        self.traces.push(json!({
            "name": of_run(&trace.name),
            "size": format!("{:.2}", bytesize::ByteSize(trace.bytes)),
            "decoded": trace.decoded_percent().map(Value::real),
            "gaps": trace.gaps(),
            "headline": of_run(&trace.headline()),
            "losses": Json::from_iter(losses.into_iter().map(loss)),
        }));
    }

    pub fn into_json(self) -> Json {
        let mut page = json!({
            "command": self.command,
            "title": self.title,
            "version": env!("CARGO_PKG_VERSION"),
            "totals": self.totals,
            "traces": self.traces,
            "damage": self.damage,
            "notes": self.notes,
            "charts": self.charts,
            "facts": self.facts,
            "sources": self.sources,
        });
        // These are large, and the macro would copy them.
        page["profiles"] = self.profiles.into();
        page["tables"] = self.tables.into();
        page
    }
}
