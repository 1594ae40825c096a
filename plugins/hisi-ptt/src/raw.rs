//! The `records` table of a capture whose data pattern is unknown: its words, and no meaning.

use hwtrace_plugin_api::{
    Column, ColumnType, Decoder, Description, Measure, Request, Result, RowWriter, Sink, Slice,
    Table, Unit, View,
};

use crate::Kind;
use crate::entry::words;
use crate::records::TYPE;
use crate::stream::{Item, Stream};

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
    stream: Stream<'a>,
    batch_len: usize,
    writer: RowWriter<'a>,
}

impl<'a> RawDecoder<'a> {
    pub fn new(stream: Stream<'a>, request: &Request<'a>) -> Self {
        Self { stream, batch_len: request.batch_len as usize, writer: RowWriter::new(request) }
    }
}

impl Decoder for RawDecoder<'_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        self.stream.walk(unit, self.batch_len, |item, span| match item {
            Item::Entries => {
                let entries: Vec<_> = span.bytes.chunks(self.stream.format.entry_bytes()).collect();
                self.writer.write(sink, span.chunk, entries.len(), |column, buffer| {
                    buffer.fill(&entries, |entry| match column {
                        0 => Some(Kind::Unknown.into()),
                        _ => words(entry).nth(column - 1).map(u64::from),
                    });
                });
            }
            Item::Gap(problem) => sink.problem(&problem),
            Item::End => {}
        });
        Ok(())
    }
}
