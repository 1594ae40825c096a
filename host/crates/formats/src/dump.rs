//! Lists each packet's offset, bytes and meaning, as `perf report -D` does.

use std::cell::RefCell;
use std::io::Write;
use std::rc::Rc;

use hwtrace_analysis::packets::SelectedPackets;
use hwtrace_capture::text::printable;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::select::Filters;
use hwtrace_engine::{
    Analysis, Batch, Input, Needs, OpenTrace, Order, Portion, Query, RenderBuffer, Rendered,
    Stream, Worker,
};
use hwtrace_plugin_api::{NO_ID, NO_TIME, hex_digits};

use crate::destination::Destination;
use crate::encode::Encode;

/// The column of bytes is padded to hold this many, as in perf, so that the meanings line up.
const BYTES_IN_COLUMN: usize = 16;

pub fn dump<'a>(
    input: &'a Input<'a>,
    filters: &Filters,
    out: Destination,
) -> Result<Query<'a, ()>> {
    if input.selection.filters_code() || !(filters.pid.is_empty() && filters.comms.is_empty()) {
        let reason = "packets have no process or symbol, so dump takes only --cpu, --tid, --time and --where";
        return Err(Error::Usage(reason.to_owned()));
    }
    let is_per_thread = |trace: &OpenTrace<'_>| trace.chunks.iter().any(|chunk| chunk.tid != NO_ID);
    if !filters.tid.is_empty() && !input.traces.iter().any(is_per_thread) {
        return Err(Error::Usage("dump takes --tid only for a per-thread capture".to_owned()));
    }
    let traces = 0..input.traces.len();
    if !input.selection.filters_rows() {
        return Ok(listing(input, traces.map(|_| None).collect(), out));
    }
    // A condition is on records, so a first decode finds the packets that those stand for.
    let search = |trace| Ok(Query::of(SelectedPackets::new(input, trace)?).map(Some));
    Ok(traces.map(search).collect::<Result<Query<'_, _>>>()?.then(move |selected, health| {
        let mut query = listing(input, selected, out);
        hwtrace_engine::run(input, query.analyses())?;
        query.finish(health)
    }))
}

/// Lists the `selected` packets of each trace, or all of them.
fn listing<'a>(
    input: &'a Input<'a>,
    selected: Vec<Option<SelectedPackets<'a>>>,
    out: Destination,
) -> Query<'a, ()> {
    let out = Rc::new(RefCell::new(out));
    let dump = |(trace, selected)| {
        Query::of(Dump { input, trace, selected, out: Rc::clone(&out), last: None })
    };
    Query::from_iter(selected.into_iter().enumerate().map(dump)).then(move |dumps, _| {
        if dumps.iter().all(|dump| dump.last.is_none()) {
            return Err(input.nothing_selected());
        }
        drop(dumps);
        Destination::commit_shared(out)
    })
}

struct Dump<'a> {
    input: &'a Input<'a>,
    trace: usize,
    selected: Option<SelectedPackets<'a>>,
    out: Rc<RefCell<Destination>>,
    /// The source and chunk of the last heading.
    last: Option<(usize, usize)>,
}

impl<'a> Analysis<'a> for Dump<'a> {
    type Worker = PacketFormatter<'a>;

    fn needs(&self) -> Needs {
        Needs {
            renders: true,
            makes_rows: self.selected.is_some(),
            ..Needs::new(self.trace, Stream::Packets, Order::BySource)
        }
    }

    fn worker(&self) -> PacketFormatter<'a> {
        PacketFormatter {
            input: self.input,
            trace: &self.input.traces[self.trace],
            selected: self.selected.clone(),
        }
    }

    fn join(&mut self, batch: &Batch, listing: &mut BatchListing) {
        let place = (batch.source, batch.listing.chunk);
        listing.has_heading = listing.is_admitted && self.last.replace(place) != Some(place);
    }

    fn write(&mut self, part: &Rendered) -> Result<()> {
        Ok(self.out.borrow_mut().write_all(&part.bytes)?)
    }
}

/// How a batch is to be listed.
struct BatchListing {
    is_admitted: bool,
    is_plain: bool,
    has_heading: bool,
}

struct PacketFormatter<'a> {
    input: &'a Input<'a>,
    trace: &'a OpenTrace<'a>,
    selected: Option<SelectedPackets<'a>>,
}

impl PacketFormatter<'_> {
    fn heading(&self, source: usize, chunk: usize) -> String {
        let trace = self.trace;
        let (source, chunk) = (&trace.schema.sources[source], &trace.chunks[chunk]);
        let mut parts = vec![printable(&source.name).into_owned()];
        parts.extend(source.cpu.map(|cpu| format!("CPU {cpu}")));
        parts.extend(source.trace_id.map(|id| format!("trace ID {id:#x}")));
        parts.extend((chunk.tid != NO_ID).then(|| format!("thread {}", chunk.tid)));
        format!(
            ". ... {}: {} bytes at {:#x}",
            parts.join(", "),
            chunk.data.len(),
            chunk.file_offset
        )
    }

    #[inline]
    fn is_selected(&self, batch: &Batch, offset: u64) -> bool {
        self.selected.as_ref().is_none_or(|selected| selected.has(batch.listing.chunk, offset))
    }

    /// Packets have no times, so a chunk is listed whole if it was written during the `--time`
    /// window.
    fn admits(&self, source: usize, index: usize) -> bool {
        let (selection, chunk) = (&self.input.selection, &self.trace.chunks[index]);
        let before = self.trace.chunks[..index].last().filter(|before| before.queue == chunk.queue);
        selection.admits_span(before.map_or(NO_TIME, |before| before.time)..=chunk.time)
            && selection.admits_cpu(self.trace.cpu_of(source, chunk))
            && selection.admits_thread(chunk.tid)
    }
}

impl Worker for PacketFormatter<'_> {
    type Prepared = BatchListing;

    fn process(&mut self, batch: &Batch) -> BatchListing {
        let is_admitted = self.admits(batch.source, batch.listing.chunk)
            && batch.listing.lines().any(|(offset, ..)| self.is_selected(batch, offset));
        BatchListing { is_admitted, is_plain: batch.listing.is_plain_text(), has_heading: false }
    }

    fn render(&mut self, portion: &Portion<'_, BatchListing>, buffer: &mut RenderBuffer<'_>) {
        for (batch, packets, listing) in portion.pieces.iter().filter(|it| it.2.is_admitted) {
            let out = &mut buffer.rendered.bytes;
            if listing.has_heading && packets.start == 0 {
                out.text(&self.heading(batch.source, batch.listing.chunk));
                out.push(b'\n');
            }
            for (offset, bytes, meaning) in batch
                .listing
                .lines()
                .take(packets.end)
                .skip(packets.start)
                .filter(|it| self.is_selected(batch, it.0))
            {
                out.text(".  ");
                out.hex_padded(offset, 8);
                out.text(": ");
                if !bytes.is_empty() {
                    write_bytes(out, bytes);
                }
                out.push(b' ');
                match listing.is_plain {
                    true => out.extend_from_slice(meaning),
                    false => out.text(&printable(&String::from_utf8_lossy(meaning))),
                }
                out.push(b'\n');
            }
            buffer.pass_on_if_full();
        }
    }
}

#[inline]
fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.extend_from_slice(&[b' '; 3 * BYTES_IN_COLUMN]);
    out.resize(start + 3 * bytes.len().max(BYTES_IN_COLUMN), b' ');
    for (cell, &byte) in out[start..].as_chunks_mut::<3>().0.iter_mut().zip(bytes) {
        [cell[1], cell[2]] = BYTE_DIGITS[usize::from(byte)];
    }
}

static BYTE_DIGITS: [[u8; 2]; 256] = {
    let (mut table, mut byte) = ([[0; 2]; 256], 0);
    while byte < table.len() {
        let [.., high, low] = hex_digits(byte as u64);
        table[byte] = [high, low];
        byte += 1;
    }
    table
};
