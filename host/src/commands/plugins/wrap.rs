//! `hwtrace plugins wrap`: raw trace bytes as a perf.data, for a PMU that has no driver yet.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Args;
use hwtrace_api::{Error, Result};

use crate::flags::job::placed_elf;

const HEADER_BYTES: u64 = 104;
const ATTR_BYTES: u64 = 128;
const PMU_TYPE: u64 = 8;
const PID: u64 = 1000;
/// `PERF_SAMPLE_TID`, `PERF_SAMPLE_TIME` and `PERF_SAMPLE_CPU`.
const SAMPLE_TYPE: u64 = 1 << 1 | 1 << 2 | 1 << 7;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const HEADER_PMU_MAPPINGS: u64 = 16;
const MISC_USER: u64 = 2;
/// `PERF_RECORD_*`.
const MMAP: u64 = 1;
const COMM: u64 = 3;
const AUX: u64 = 11;
const ITRACE_START: u64 = 12;
const AUXTRACE_INFO: u64 = 70;
const AUXTRACE: u64 = 71;

#[derive(Args)]
pub struct WrapFlags {
    /// The trace of each CPU, from CPU 0 on
    #[arg(required = true, value_name = "FILE")]
    buffers: Vec<PathBuf>,
    /// The PMU's name
    #[arg(long, value_name = "NAME")]
    pmu: String,
    /// The type in AUXTRACE_INFO
    #[arg(long, value_name = "N", default_value_t = 1000)]
    info_type: u32,
    /// The words of AUXTRACE_INFO, in decimal or after 0x
    #[arg(long, value_name = "WORDS", value_delimiter = ',', value_parser = word)]
    info: Vec<u64>,
    /// Map a whole file into the traced process, with its first byte at ADDRESS
    #[arg(long, value_name = "FILE@ADDRESS")]
    map: Vec<PathBuf>,
    /// The perf.data to make, which must not exist
    #[arg(short, long, value_name = "PATH", default_value = "perf.data")]
    output: PathBuf,
}

fn word(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
}

/// One process, with a thread on each CPU that has a buffer.
pub struct WrappedCapture {
    pub pmu: String,
    pub info_type: u32,
    pub info: Vec<u64>,
    /// The path, address and size of each file.
    pub maps: Vec<(PathBuf, u64, u64)>,
    pub buffers: Vec<Vec<u8>>,
}

pub fn run(WrapFlags { buffers, pmu, info_type, info, map, output }: WrapFlags) -> Result<()> {
    let unreadable = |path: &Path| Error::io(format!("cannot read {}", path.display()));
    let mapped = |text: PathBuf| {
        let file = placed_elf(text);
        let fault = || format!("--map {} needs an address, as in @0x10000", file.path.display());
        let address = file.address.ok_or_else(|| Error::Usage(fault()))?;
        let found = file.path.canonicalize().and_then(|path| Ok((path.metadata()?.len(), path)));
        found.map(|(size, path)| (path, address, size)).map_err(unreadable(&file.path))
    };
    if info.len() >= usize::from(u16::MAX) / 8 - 1 {
        return Err(Error::Usage("--info has more words than a record can hold".to_owned()));
    }
    let maps = map.into_iter().map(mapped).collect::<Result<_>>()?;
    let buffers = buffers.iter().map(|path| std::fs::read(path).map_err(unreadable(path)));
    let capture =
        WrappedCapture { pmu, info_type, info, maps, buffers: buffers.collect::<Result<_>>()? };
    let write = || {
        // The file is private, as perf's own are, and gets its name only when it is whole.
        let mut file =
            tempfile::NamedTempFile::new_in(Path::new(".").join(&output).with_file_name(""))?;
        file.write_all(&capture.to_bytes())?;
        file.persist_noclobber(&output).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(Error::io(format_args!("cannot write {}", output.display())))
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// `text` with at least one zero after it, in whole words.
fn padded(text: &[u8]) -> Vec<u8> {
    [text, &[0; 8][text.len() % 8..]].concat()
}

fn record(kind: u64, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [words(&[kind | MISC_USER << 32 | (8 + body.len() as u64) << 48]), body].concat()
}

impl WrappedCapture {
    pub fn to_bytes(&self) -> Vec<u8> {
        let data = self.records();
        let name = padded(self.pmu.as_bytes());
        let mappings =
            [&words(&[1 | PMU_TYPE << 32])[..], &(name.len() as u32).to_le_bytes(), &name].concat();
        // An attr is followed by the place of its ids, of which there are none.
        let (attr_size, data_size) = (ATTR_BYTES + 16, data.len() as u64);
        let mut attr = words(&[PMU_TYPE | ATTR_BYTES << 32, 0, 1, SAMPLE_TYPE, 0, SAMPLE_ID_ALL]);
        attr.resize(attr_size as usize, 0);
        let data_start = HEADER_BYTES + attr_size;
        let sections =
            words(&[HEADER_BYTES, attr_size, HEADER_BYTES, attr_size, data_start, data_size, 0, 0]);
        let features = words(&[1 << HEADER_PMU_MAPPINGS, 0, 0, 0]);
        let feature_table = words(&[data_start + data_size + 16, mappings.len() as u64]);
        [b"PERFILE2".into(), sections, features, attr, data, feature_table, mappings].concat()
    }

    fn records(&self) -> Vec<u8> {
        let task = |cpu: u64| words(&[PID | (PID + cpu) << 32]);
        let sample_id = |cpu, time| [task(cpu), words(&[time, cpu])].concat();
        let mut data =
            record(AUXTRACE_INFO, &[&words(&[self.info_type.into()]), &words(&self.info)]);
        for (path, address, size) in &self.maps {
            let (place, path) = (words(&[*address, *size, 0]), padded(path.as_os_str().as_bytes()));
            data.extend(record(MMAP, &[&task(0), &place, &path, &sample_id(0, 1)]));
        }
        for (cpu, buffer) in (0..).zip(&self.buffers) {
            let size = buffer.len() as u64;
            data.extend(record(COMM, &[&task(cpu), &padded(b"wrapped"), &sample_id(cpu, 2)]));
            data.extend(record(ITRACE_START, &[&task(cpu), &sample_id(cpu, 3)]));
            data.extend(record(AUX, &[&words(&[0, size, 0]), &sample_id(cpu, 4)]));
            let any_thread = u64::from(u32::MAX) << 32;
            data.extend(record(
                AUXTRACE,
                &[&words(&[size.next_multiple_of(8), 0, 0, cpu | any_thread, cpu])],
            ));
            data.extend(buffer);
            data.resize(data.len().next_multiple_of(8), 0);
        }
        data
    }
}
