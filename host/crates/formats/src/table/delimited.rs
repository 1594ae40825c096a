//! The text formats: CSV and JSON Lines, which differ only in the punctuation around the cells.

use std::io::Write;

use hwtrace_analysis::table::{Field, RowBatch, RowSink};
use hwtrace_capture::Result;
use serde::Serializer;

use crate::destination::Destination;
use crate::encode::{CellWriter, Escape};
use crate::escape::PrintableJson;
use crate::summary::csv_cell;

pub struct TextRows<const JSON: bool> {
    fields: Vec<Field>,
    out: Destination,
    /// Held back until the first row, so that a job that fails at once prints nothing.
    header: Vec<u8>,
}

impl<const JSON: bool> TextRows<JSON> {
    const ESCAPE: Escape = if JSON { json_string } else { csv_cell };

    pub fn new(fields: &[Field], out: Destination) -> Self {
        let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
        let header = if JSON { String::new() } else { names.join(",") + "\n" };
        Self { fields: fields.to_vec(), out, header: header.into_bytes() }
    }

    pub fn finish(mut self) -> Result<()> {
        self.out.write_all(&self.header)?;
        self.out.commit()
    }
}

fn json_string(text: &str) -> Vec<u8> {
    let mut json = serde_json::Serializer::with_formatter(Vec::new(), PrintableJson);
    json.serialize_str(text).expect("writing to memory does not fail");
    json.into_inner()
}

impl<const JSON: bool> RowSink for TextRows<JSON> {
    /// For each field, its key in JSON and its writer.
    type Encoder = Vec<(Vec<u8>, CellWriter)>;
    type Encoded = Vec<u8>;

    fn encoder(&self) -> Self::Encoder {
        let key = |field: &Field| format!("\"{}\":", field.name).into_bytes();
        self.fields
            .iter()
            .map(|field| (key(field), CellWriter::new(field.kind, Self::ESCAPE)))
            .collect()
    }

    fn encode(encoder: &mut Self::Encoder, batch: &RowBatch<'_>) -> Vec<u8> {
        let mut out = Vec::with_capacity(batch.len * encoder.len() * if JSON { 24 } else { 10 });
        for row in 0..batch.len {
            out.extend(JSON.then_some(b'{'));
            let start = out.len();
            for (field, ((key, writer), cells)) in
                encoder.iter_mut().zip(&batch.columns).enumerate()
            {
                match cells.get(row) {
                    Some(raw) => {
                        if JSON {
                            out.extend_from_slice(key);
                        }
                        writer.write(&mut out, raw, || batch.name(field, raw));
                    }
                    None if JSON => continue,
                    None => {}
                }
                out.push(b',');
            }
            out.truncate(start.max(out.len() - 1));
            match JSON {
                true => out.extend_from_slice(b"}\n"),
                // Readers skip a blank line, so a lone absent cell is quoted.
                false if out.len() == start => out.extend_from_slice(b"\"\"\n"),
                false => out.push(b'\n'),
            }
        }
        out
    }

    fn bytes_of(lines: &Vec<u8>) -> usize {
        lines.capacity()
    }

    fn write(&mut self, lines: &Vec<u8>) -> Result<()> {
        if !lines.is_empty() {
            self.out.write_all(&std::mem::take(&mut self.header))?;
        }
        Ok(self.out.write_all(lines)?)
    }
}
