//! The vdso, where no file holds it: inside a copy of the kernel, or in this process's memory.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use hwtrace_capture::perf::open_regular;
use object::read::elf::FileHeader;
use object::{Endianness, elf};

use super::mounts::procfs;
use crate::code::ObjectFile;
use crate::code::elf::bytes::Bytes;

/// The smallest page size.
const PAGE: usize = 4096;
/// Sixteen pages of the largest size. A vdso takes one or two.
const MAX_SIZE: usize = 1 << 20;

/// The ELF files that start on a page of `kernel`, which is a vmlinux or a kcore. Its vdsos are
/// among them. Looking for them this way needs no symbols, which many kernels lack for data.
pub(crate) fn embedded_in(kernel: &ObjectFile) -> impl Iterator<Item = (PathBuf, Bytes)> {
    let pages = kernel.loaded().flat_map(|(address, bytes)| {
        let first = address.wrapping_neg() as usize % PAGE;
        (first..bytes.len()).step_by(PAGE).map(|at| &bytes[at..])
    });
    let files = pages.filter_map(|page| kernel.bytes.part(vdso_at(page)?));
    files.map(|bytes| (kernel.path().join("[vdso]"), bytes))
}

/// The vdso that the running kernel gave to this process.
pub(crate) fn running() -> Option<(PathBuf, Bytes)> {
    let maps = Bytes::read(&procfs().join("self/maps")).ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let addresses = maps.lines().find(|line| line.ends_with(" [vdso]"))?.split(' ').next()?;
    let (start, end) = addresses.split_once('-')?;
    let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).ok());
    let mut pages = vec![0; end?.checked_sub(start?)?.min(MAX_SIZE as u64) as usize];
    let path = procfs().join("self/mem");
    open_regular(&path).ok()?.read_exact_at(&mut pages, start?).ok()?;
    Some((path, vdso_at(&pages)?.to_vec().into()))
}

/// The vdso that `bytes` start with, if they do.
fn vdso_at(bytes: &[u8]) -> Option<&[u8]> {
    let bytes =
        Some(&bytes[..bytes.len().min(MAX_SIZE)]).filter(|it| it.starts_with(&elf::ELFMAG))?;
    let size = size_of_library::<elf::FileHeader64<_>>(bytes)
        .or_else(|| size_of_library::<elf::FileHeader32<_>>(bytes))?;
    let has = |name: &[u8]| memchr::memmem::find(&bytes[..size.min(bytes.len())], name).is_some();
    bytes.get(..size).filter(|_| has(b"linux-vdso") || has(b"linux-gate"))
}

/// A linker ends a shared library with its table of sections.
fn size_of_library<Elf: FileHeader<Endian = Endianness>>(bytes: &[u8]) -> Option<usize> {
    let header = Elf::parse(bytes).ok()?;
    let endian = header.endian().ok().filter(|&endian| header.e_type(endian) == elf::ET_DYN)?;
    let table = usize::from(header.e_shnum(endian)) * usize::from(header.e_shentsize(endian));
    usize::try_from(header.e_shoff(endian).into()).ok()?.checked_add(table)
}
