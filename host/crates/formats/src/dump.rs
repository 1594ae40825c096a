//! Lists each packet's offset, bytes and meaning, as `perf report -D` does.

use std::cell::RefCell;
use std::io::Write;
use std::ops::Range;
use std::rc::Rc;

use hwtrace_capture::text::printable;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::select::Filters;
use hwtrace_engine::{Analysis, Batch, Input, Needs, OpenTrace, Order, Query, Stream, Worker};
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
        let reason =
            "packets have no process or symbol, so dump takes only --cpu, --tid and --time";
        return Err(Error::Usage(reason.to_owned()));
    }
    let is_per_thread = |trace: &OpenTrace<'_>| trace.chunks.iter().any(|chunk| chunk.tid != NO_ID);
    if !filters.tid.is_empty() && !input.traces.iter().any(is_per_thread) {
        return Err(Error::Usage("dump takes --tid only for a per-thread capture".to_owned()));
    }
    let out = Rc::new(RefCell::new(out));
    let dump = |trace| Query::of(Dump { input, trace, out: Rc::clone(&out), last: None });
    Ok(Query::from_iter((0..input.traces.len()).map(dump)).then(move |dumps, _| {
        if dumps.iter().all(|dump| dump.last.is_none()) {
            return Err(input.nothing_selected());
        }
        drop(dumps);
        Destination::commit_shared(out)
    }))
}

struct Dump<'a> {
    input: &'a Input<'a>,
    trace: usize,
    out: Rc<RefCell<Destination>>,
    /// The source and chunk of the last heading.
    last: Option<(usize, usize)>,
}

impl Dump<'_> {
    fn heading(&self, source: usize, chunk: usize) -> String {
        let trace = &self.input.traces[self.trace];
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
}

impl<'a> Analysis<'a> for Dump<'a> {
    type Worker = PacketFormatter<'a>;

    fn needs(&self) -> Needs {
        Needs::new(self.trace, Stream::Packets, Order::BySource)
    }

    fn worker(&self) -> PacketFormatter<'a> {
        PacketFormatter { input: self.input, trace: &self.input.traces[self.trace] }
    }

    fn in_order(&mut self, batch: &Batch, _: Range<usize>, lines: &Vec<u8>) -> Result<()> {
        let (source, chunk) = (batch.source, batch.listing.chunk);
        if !lines.is_empty() && self.last.replace((source, chunk)) != Some((source, chunk)) {
            writeln!(self.out.borrow_mut(), "{}", self.heading(source, chunk))?;
        }
        Ok(self.out.borrow_mut().write_all(lines)?)
    }
}

struct PacketFormatter<'a> {
    input: &'a Input<'a>,
    trace: &'a OpenTrace<'a>,
}

impl PacketFormatter<'_> {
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
    type Prepared = Vec<u8>;

    fn bytes_of(lines: &Vec<u8>) -> usize {
        lines.capacity()
    }

    fn process(&mut self, batch: &Batch) -> Vec<u8> {
        if !self.admits(batch.source, batch.listing.chunk) {
            return Vec::new();
        }
        let mut out = Vec::with_capacity(128 * batch.len());
        let is_plain = batch.listing.is_plain_text();
        for (offset, bytes, meaning) in batch.listing.lines() {
            out.text(".  ");
            out.hex_padded(offset, 8);
            out.text(": ");
            if !bytes.is_empty() {
                write_bytes(&mut out, bytes);
            }
            out.push(b' ');
            match is_plain {
                true => out.extend_from_slice(meaning),
                false => out.text(&printable(&String::from_utf8_lossy(meaning))),
            }
            out.push(b'\n');
        }
        out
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
