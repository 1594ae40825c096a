//! Opens captures of every shape, whole and damaged.

mod aux_samples;
mod buffers;
mod containers;
mod corpus;
mod damage;
mod import;
mod pmus;
mod records;

use std::collections::BTreeMap;
use std::fs;

use hwtrace_capture::perf::PerfFile;
use hwtrace_capture::{CaptureFile, Result, is_perf_data};
use hwtrace_plugin_api::Chunk;
use hwtrace_tests::Case;
use hwtrace_tests::bytes::Fields;
use hwtrace_tests::perf::{ANY, Auxtrace, Header, PMU_TYPE, PerfData};

const INFO_TYPE: u32 = 99;

fn header() -> Header {
    Header::aux("vendor_0", 0)
}

/// The bytes of a perf.data with no records but those that `write` adds.
fn bare_file(header: Header, write: impl FnOnce(&mut PerfData)) -> Vec<u8> {
    let case = Case::new();
    let mut perf = header.create(case.data()).unwrap();
    write(&mut perf);
    perf.finish().unwrap();
    fs::read(case.data()).unwrap()
}

/// The bytes of a perf.data with one trace.
fn file(header: Header, write: impl FnOnce(&mut PerfData)) -> Vec<u8> {
    bare_file(header, |perf| write(perf.auxtrace_info(INFO_TYPE, &[PMU_TYPE.into()])))
}

fn open(bytes: &[u8]) -> Result<CaptureFile> {
    CaptureFile::open(&Case::new().write("perf.data", bytes))
}

fn capture(header: Header, write: impl FnOnce(&mut PerfData)) -> CaptureFile {
    open(&file(header, write)).unwrap()
}

/// A capture with nothing wrong.
fn sound(header: Header, write: impl FnOnce(&mut PerfData)) -> CaptureFile {
    let capture = capture(header, write);
    assert_eq!(capture.damage, [""; 0]);
    capture
}

fn chunks(capture: &CaptureFile) -> Vec<Chunk<'_>> {
    capture.traces.iter().flat_map(|trace| capture.chunks(trace)).collect()
}

/// The bytes of each chunk, which the tests write as text.
fn texts(capture: &CaptureFile) -> Vec<String> {
    chunks(capture).iter().map(|chunk| String::from_utf8_lossy(&chunk.data).into()).collect()
}

fn record_counts(perf: &PerfFile) -> BTreeMap<u32, u64> {
    let (mut records, mut counts) = (perf.records(), BTreeMap::new());
    while let Some(record) = records.next_record() {
        *counts.entry(record.unwrap().kind).or_default() += 1;
    }
    counts
}

/// A position in the ring of CPU 0.
fn at(offset: u64) -> Auxtrace {
    Auxtrace { offset, index: 0, tid: ANY, cpu: 0 }
}

fn find(bytes: &[u8], text: &[u8]) -> usize {
    memchr::memmem::find(bytes, text).expect("the file should hold the text")
}

/// The records that `write` makes, with no file around them.
fn records(header: Header, write: impl FnOnce(&mut PerfData)) -> Vec<u8> {
    let start = bare_file(header.clone().pipe(), |_| {}).len();
    bare_file(header.pipe(), write).split_off(start)
}

const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;

/// Writes `records` as one zstd stream, over compressed records of at most `size` bytes.
fn compress(perf: &mut PerfData, kind: u32, records: &[u8], size: usize) {
    for part in zstd::encode_all(records, 1).unwrap().chunks(size) {
        let sized = Vec::new().u64(part.len() as u64).bytes(part).align(8);
        perf.record(kind, 0, if kind == COMPRESSED2 { &sized } else { part });
    }
}
