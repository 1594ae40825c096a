//! The libraries inside an Android package, which is a zip file. As in simpleperf, the path of one
//! is `base.apk!/lib/arm64-v8a/libx.so`.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive};

use crate::code::elf::bytes::Bytes;

const SEPARATOR: &str = "!/";

pub(crate) struct ApkEntry {
    name: PathBuf,
    /// Where its bytes are in the package.
    pub offsets: Range<u64>,
    method: CompressionMethod,
}

impl ApkEntry {
    pub fn path_in(&self, apk: &Path) -> PathBuf {
        join(apk, &self.name)
    }

    /// `apk` is the package that lists it.
    pub(crate) fn read(&self, apk: &Bytes) -> io::Result<Bytes> {
        let stored = apk.get(self.offsets.start as usize..self.offsets.end as usize);
        let stored = stored.unwrap_or_default();
        match self.method {
            CompressionMethod::STORE => Ok(apk.part(stored).unwrap_or_else(|| Vec::new().into())),
            CompressionMethod::DEFLATE => Bytes::inflate(DeflateDecoder::new(stored), stored),
            method => Err(io::Error::other(format!("it is compressed as {method}"))),
        }
    }
}

pub(crate) fn is_apk(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b".apk")
}

pub(crate) fn join(apk: &Path, entry: &Path) -> PathBuf {
    [apk.as_os_str(), SEPARATOR.as_ref(), entry.as_os_str()].join(OsStr::new("")).into()
}

/// The package and the entry that `path` names, if it names one.
pub(crate) fn split(path: &Path) -> Option<(&Path, &Path)> {
    let path = path.as_os_str().as_bytes();
    let (apk, entry) = path.split_at(memchr::memmem::rfind(path, SEPARATOR.as_bytes())?);
    let [apk, entry] = [apk, &entry[SEPARATOR.len()..]].map(|it| Path::new(OsStr::from_bytes(it)));
    Some((apk, entry))
}

/// The entries that may be libraries. The rest are resources, of which there can be many thousands.
pub(crate) fn libraries(apk: &[u8]) -> io::Result<Vec<ApkEntry>> {
    let invalid = |cause| io::Error::other(format!("not a valid APK ({cause})"));
    let (zip, mut libraries) = (ZipArchive::from_slice(apk).map_err(invalid)?, Vec::new());
    for header in zip.entries() {
        let header = header.map_err(invalid)?;
        let name = PathBuf::from(OsStr::from_bytes(header.file_path().as_bytes()));
        if name.starts_with("lib") || name.extension().is_some_and(|it| it == "so") {
            let (start, end) =
                zip.get_entry(header.wayfinder()).map_err(invalid)?.compressed_data_range();
            libraries.push(ApkEntry {
                name,
                offsets: start..end,
                method: header.compression_method(),
            });
        }
    }
    Ok(libraries)
}

/// The contents of the library `name`.
pub(crate) fn read(apk: &Bytes, name: &Path) -> io::Result<Bytes> {
    libraries(apk)?.iter().find(|entry| entry.name == name).ok_or(ErrorKind::NotFound)?.read(apk)
}
