//! The `records` table for a capture whose data pattern is unknown. It shows the raw words.

use hwtrace_plugin_api::{
    Column, ColumnType, Decoder, Description, Measure, Request, Result, RowWriter, Sink, Slice,
    Table, Unit, View,
};

use crate::entry::words;
use crate::names::TlpKind;
use crate::records::TYPE;
use crate::stream::{EntryStream, StreamItem};

const WORDS: [&str; 8] = ["word0", "word1", "word2", "word3", "word4", "word5", "word6", "word7"];

pub fn describe(description: &mut Description<'_>) {
    let words =
        WORDS.map(|name| Column::new(name, ColumnType::HEX, "A word of the entry").listed());
    description.table(&Table {
        name: "records".into(),
        columns: Slice::new(&[&[TYPE][..], &words].concat()),
        measures: Slice::new(&[Measure::count("tlps")]),
        views: Slice::new(&[View::new("Entries", "type")]),
        samples: Slice::EMPTY,
    });
}

pub struct RawDecoder<'a> {
    stream: EntryStream<'a>,
    batch_len: usize,
    writer: RowWriter<'a>,
}

impl<'a> RawDecoder<'a> {
    pub fn new(stream: EntryStream<'a>, request: &Request<'a>) -> Self {
        Self { stream, batch_len: request.batch_len as usize, writer: RowWriter::new(request) }
    }
}

impl Decoder for RawDecoder<'_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        self.stream.walk(unit, self.batch_len, |item, span| match item {
            StreamItem::Entries => {
                let entries: Vec<_> = span.bytes.chunks(self.stream.format.entry_bytes()).collect();
                self.writer.write(sink, span.chunk, entries.len(), |column, buffer| {
                    buffer.fill(&entries, |entry| match column {
                        0 => Some(TlpKind::Unknown.into()),
                        _ => words(entry).nth(column - 1).map(u64::from),
                    });
                });
            }
            StreamItem::Gap(problem) => sink.problem(&problem),
            StreamItem::End => {}
        });
        Ok(())
    }
}
