//! The formats that any [`Summary`] can be written in.

mod csv;
mod graph;
mod json;
mod rows;
mod text;

use std::io::{self, Write};

use hwtrace_analysis::Summary;
use hwtrace_engine::{Health, Tuning};

pub(crate) use csv::csv_cell;
pub(crate) use json::{problems_json, write_after};
pub use text::{key_text, measure_text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SummaryFormat {
    /// Tables for a terminal.
    Text,
    /// One object with the totals, all the rows, and what did not decode.
    Json,
    /// The main table.
    Csv,
}

impl SummaryFormat {
    pub fn write(
        self,
        summary: &Summary,
        health: &Health,
        tuning: &Tuning,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        match self {
            Self::Text => text::write_text(summary, tuning, out),
            Self::Json => json::write_json(summary, health, tuning, out),
            Self::Csv => csv::write_csv(summary, tuning, out),
        }
    }
}
