//! Finds the bytes behind the path that the user gave.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::archive::{self, Archive};
use crate::compression::{decompressor, is_compressed, unread_packing};
use crate::error::{STDIN, input_name};
use crate::perf::layout::MAGIC_BIG_ENDIAN;
use crate::perf::{DecompressionBudget, MappedFile, PerfFile, big_endian, open_regular};
use crate::spill::SpillFile;
use crate::{Error, Result};

pub const DEFAULT_NAME: &str = "perf.data";
/// The two entries of a folder from `perf record --kcore`.
pub const DATA: &str = "data";
pub const KCORE_DIR: &str = "kcore_dir";

/// The file that holds the capture which the user calls `path`.
pub fn file_of(path: &Path) -> PathBuf {
    match path {
        _ if path == STDIN => "/dev/stdin".into(),
        _ if path.is_dir() => path.join(DATA),
        _ => path.into(),
    }
}

/// Whether `path` is for [`CaptureFile::open`](crate::CaptureFile::open) rather than an importer. A
/// pipe is assumed to be, since reading it would consume it.
pub fn is_perf_data(path: &Path) -> bool {
    let has_magic = |path: &Path| {
        let start = open_regular(path).and_then(read_start).unwrap_or_default();
        let inside = || {
            read_start(decompressor(&start, BufReader::new(open_regular(path).ok()?)).ok()??).ok()
        };
        holds_capture(&start) || inside().is_some_and(|start| holds_capture(&start))
    };
    path == STDIN
        || fs::metadata(path).is_ok_and(|metadata| metadata.file_type().is_fifo())
        || has_magic(path)
        || has_magic(&path.join(DATA))
}

/// Whether the file at `path` is compressed, in any format that is known by sight.
pub fn is_packed(path: &Path) -> bool {
    let start = open_regular(path).and_then(read_start).unwrap_or_default();
    is_compressed(&start) || unread_packing(&start).is_some()
}

/// Whether `start`, the first bytes of a file, are those of a perf.data or of a tar file.
fn holds_capture(start: &[u8]) -> bool {
    PerfFile::has_magic(start) || Archive::has_magic(start)
}

/// A perf.data, out of whatever it was packed in.
pub(crate) struct Unpacked {
    pub bytes: MappedFile,
    pub archive: Option<Archive>,
    /// A sentence that says how the packing is damaged, if it is.
    pub damage: Option<String>,
}

pub(crate) fn map_perf_data(path: &Path) -> Result<Unpacked> {
    let mut unpacked = unpack(path)?;
    if unpacked.bytes.starts_with(MAGIC_BIG_ENDIAN) {
        let mut spill = SpillFile::default();
        spill.append(&unpacked.bytes[..])?;
        let copy = spill.into_file()?;
        let converted =
            big_endian::convert(&unpacked.bytes, &copy).and_then(|()| MappedFile::new(&copy));
        unpacked.bytes = converted
            .map_err(Error::io(format!("cannot convert the big-endian {}", input_name(path))))?;
    }
    Ok(unpacked)
}

fn unpack(path: &Path) -> Result<Unpacked> {
    let map = |file: &File| MappedFile::new(file).map_err(Error::reading(path));
    let (mut file, mut damage) = (open(path)?, None);
    let mut bytes = map(&file)?;
    if let Some(format) = unread_packing(&bytes) {
        return Err(Error::in_input(path, format_args!("is a {format} file; unpack it")));
    }
    if is_compressed(&bytes) {
        (file, damage) = decompress(path, &bytes)?;
        bytes = map(&file)?;
        if !holds_capture(&bytes) {
            let fault = "is compressed, and is not a perf.data or a tar file; decompress it";
            return Err(Error::in_input(path, fault));
        }
    }
    if PerfFile::has_magic(&bytes) || !Archive::has_magic(&bytes) {
        return Ok(Unpacked { bytes, archive: None, damage });
    }
    let archive = Archive::new(path, file, &bytes).map_err(|fault| Error::in_input(path, fault))?;
    let bytes = archive.map_capture().map_err(Error::reading(path))?;
    let own = archive.damage.as_ref().map(|cause| format!("the tar file is damaged: {cause}"));
    Ok(Unpacked { bytes, damage: damage.or(own), archive: Some(archive) })
}

/// A temporary file with what `packed` holds, and a sentence if it ends early. Other damage is an
/// error, since a checksum at the end may be all that shows it.
fn decompress(path: &Path, packed: &MappedFile) -> Result<(File, Option<String>)> {
    let refuse = |cause| Error::Input(format!("cannot decompress {}: {cause}", input_name(path)));
    let mut decoder = decompressor(packed, &**packed).map_err(refuse)?.expect("it is compressed");
    let (mut spill, mut buffer) = (SpillFile::default(), vec![0; 1 << 20]);
    let damage = loop {
        match decoder.read(&mut buffer) {
            Ok(0) => break None,
            Ok(len) => spill.append(&buffer[..len])?,
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof && spill.position() > 0 => {
                break Some("the compressed file is cut short".into());
            }
            Err(cause) => return Err(refuse(cause)),
        }
        if spill.position() as u64 > DecompressionBudget::limit(packed) {
            let cause = "it expands past the limit of 1024 times its size; decompress it yourself";
            return Err(refuse(io::Error::other(cause)));
        }
    };
    Ok((spill.into_file()?, damage))
}

fn open(path: &Path) -> Result<File> {
    let refuse = |fault| Err(Error::in_input(path, fault));
    let open_file = |file: &Path| open_regular(file).map_err(Error::reading(file));
    if path == STDIN {
        return spool(io::stdin().lock(), path);
    }
    if path == DEFAULT_NAME && path.try_exists().is_ok_and(|exists| !exists) {
        return refuse("is not in this folder; name a capture with -i, or a pipe with `-i -`");
    }
    let kind = fs::metadata(path).map_err(Error::reading(path))?.file_type();
    if kind.is_fifo() {
        spool(File::open(path).map_err(Error::reading(path))?, path)
    } else if !kind.is_dir() {
        open_file(path)
    } else if path.join(DATA).is_file() {
        open_file(&path.join(DATA))
    } else if path.join(DEFAULT_NAME).is_file() {
        refuse("is a folder; add /perf.data to read the capture in it")
    } else {
        refuse(
            "is a folder with no `data` file, and no plugin imports it; name one capture with -i, or decode many with `hwtrace batch`",
        )
    }
}

pub(crate) fn map_file(path: &Path) -> Result<MappedFile> {
    MappedFile::open(path).map_err(Error::reading(path))
}

/// The folder of a capture, where `path` is that folder, the `data` file in it, or a link to either.
pub fn folder_of(path: &Path) -> Option<PathBuf> {
    let path = Some(path.to_owned()).filter(|path| path != STDIN)?;
    let mut names = [Ok(path.clone()), path.canonicalize()].into_iter().flatten();
    let data = names.find(|name| name.ends_with(DATA) && name.is_file());
    data.map_or(Some(path), |data| data.parent().map(Path::to_owned))
}

/// The copy of the kernel in a `--kcore` folder, or in its `archive`.
pub(crate) fn kcore_dir(path: &Path, archive: Option<&Archive>) -> Option<PathBuf> {
    match archive {
        Some(archive) => Some(path.join(KCORE_DIR)).filter(|kcore_dir| archive.has(kcore_dir)),
        None => Some(folder_of(path)?.join(KCORE_DIR)).filter(|kcore_dir| kcore_dir.is_dir()),
    }
}

/// Enough of the first bytes to tell each kind of file.
fn read_start(input: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(archive::MAGIC_END);
    input.take(archive::MAGIC_END as u64).read_to_end(&mut start)?;
    Ok(start)
}

/// Copies a pipe to disk, because the maps that a trace needs can come after it.
fn spool(mut pipe: impl Read, path: &Path) -> Result<File> {
    let start = read_start(&mut pipe).map_err(Error::reading(path))?;
    // Any other input is refused before it is copied, since it might never end.
    if !(start.is_empty() || holds_capture(&start) || is_compressed(&start)) {
        let fault =
            "is not a perf.data file; save any other input to a file, as it cannot be a pipe";
        return Err(Error::in_input(path, fault));
    }
    let mut spill = SpillFile::default();
    spill.append(start.as_slice().chain(pipe))?;
    spill.into_file()
}
