//! A summary's main table, for spreadsheets.

use std::io::{self, Write};

use hwtrace_analysis::Summary;
use hwtrace_engine::{Tuning, Value};

use super::rows::write_rows;
use crate::escape::spreadsheet_text;

/// Writes the primary sections as one table, with the columns of them all.
pub fn write_csv(summary: &Summary, tuning: &Tuning, out: &mut dyn Write) -> io::Result<()> {
    let sections = summary.sections.iter().filter(|section| section.primary);
    let header = summary.main_columns();
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header.iter().map(|name| spreadsheet_text(name).into_owned()))?;
    writer.flush()?;
    out.write_all(writer.get_ref())?;
    for section in sections {
        let places: Vec<_> =
            header.iter().map(|name| section.names().position(|own| own == *name)).collect();
        write_rows(&section.rows, tuning, out, |_, rows, text| {
            let mut writer = csv::Writer::from_writer(text);
            for row in rows {
                let cell = |place: &Option<usize>| match place.map(|place| &row[place]) {
                    Some(Value::Text(text)) => spreadsheet_text(text).into_owned(),
                    value => value.map(Value::to_string).unwrap_or_default(),
                };
                writer.write_record(places.iter().map(cell))?;
            }
            writer.flush()
        })?;
    }
    Ok(())
}

/// `text` as one cell, quoted if it needs to be.
pub fn csv_cell(text: &str) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(64).from_writer(Vec::new());
    let written = writer
        .write_record([&*spreadsheet_text(text)])
        .ok()
        .and_then(|()| writer.into_inner().ok());
    let mut cell = written.expect("writing to memory does not fail");
    cell.pop();
    cell
}
