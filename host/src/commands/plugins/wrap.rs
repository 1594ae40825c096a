//! `hwtrace plugins wrap`: raw trace bytes as a perf.data, for a PMU that has no driver yet.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use hwtrace_api::{Error, Result, WrappedCapture};

use crate::flags::job::placed_elf;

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

pub fn run(WrapFlags { buffers, pmu, info_type, info, map, output }: WrapFlags) -> Result<()> {
    let mapped = |text: PathBuf| {
        let file = placed_elf(text);
        let fault = || format!("--map {} needs an address, as in @0x10000", file.path.display());
        let address = file.address.ok_or_else(|| Error::Usage(fault()))?;
        let found = file.path.canonicalize().and_then(|path| Ok((path.metadata()?.len(), path)));
        found.map(|(size, path)| (path, address, size)).map_err(Error::reading(&file.path))
    };
    if info.len() >= usize::from(u16::MAX) / 8 - 1 {
        return Err(Error::Usage("--info has more words than a record can hold".to_owned()));
    }
    let maps = map.into_iter().map(mapped).collect::<Result<_>>()?;
    let buffers = buffers.iter().map(|path| std::fs::read(path).map_err(Error::reading(path)));
    let capture =
        WrappedCapture { pmu, info_type, info, maps, buffers: buffers.collect::<Result<_>>()? };
    let write = || {
        // The file is private, as perf's own are, and gets its name only when it is whole.
        let mut file =
            tempfile::NamedTempFile::new_in(Path::new(".").join(&output).with_file_name(""))?;
        file.write_all(&capture.to_bytes())?;
        file.persist_noclobber(&output).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(Error::writing(&output))
}
