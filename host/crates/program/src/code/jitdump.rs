//! A jitdump file, in which a JIT compiler logs the code, name and source lines of each function
//! that it makes. Linux specifies it in `tools/perf/Documentation/jitdump-specification.txt`.

use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::elf::bytes::Bytes;
use super::elf::demangle::demangle;
use super::{CodePaths, SourceRow, Symbol, SymbolKind};

const MAGIC: u32 = 0x4a69_5444;
const LATEST_VERSION: u32 = 2;
const ARCH_TIMESTAMP: u64 = 1;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const CODE_DEBUG_INFO: u32 = 2;
/// A line's file name if it is that of the line before.
const SAME_FILE: &[u8] = b"\xff";
/// V8 pads its header with this. It adds the size of an ELF header to the address of each line,
/// because that is where `perf inject` used to put the code.
const V8_PADDING: u32 = 0xdead_beef;
const V8_LINE_OFFSET: u64 = 0x40;

macro_rules! layouts {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[derive(FromBytes, Immutable, KnownLayout)]
        #[repr(C)]
        struct $name { $($field: $type),* }
    )*};
}

layouts! {
    DumpHeader {
        magic: U32, version: U32, total_size: U32, elf_mach: U32, pad1: U32, pid: U32,
        timestamp: U64, flags: U64
    }
    DumpRecordHeader { id: U32, total_size: U32, timestamp: U64 }
    CodeLoad { pid: U32, tid: U32, vma: U64, code_addr: U64, code_size: U64, code_index: U64 }
    CodeMove {
        pid: U32, tid: U32, vma: U64, old_code_addr: U64, new_code_addr: U64, code_size: U64,
        code_index: U64
    }
    CodeDebugInfo { code_addr: U64, nr_entry: U64 }
    LineEntry { code_addr: U64, line: U32, discrim: U32 }
}

pub(crate) struct JitDump {
    pub(super) bytes: Bytes,
    pub is_a64: bool,
    /// The time in its header. Several JITs use another clock for this than for their records.
    pub created: u64,
    /// Whether times are ticks of the CPU's counter, and not `CLOCK_MONOTONIC`.
    pub counts_ticks: bool,
    /// In the order of the file. A function that moves is listed again.
    pub functions: Vec<JitFunction>,
    /// The offset of a record that is cut short or damaged, at which reading stopped.
    pub damage: Option<usize>,
    line_offset: u64,
}

#[derive(Clone)]
pub(crate) struct JitFunction {
    pub time: u64,
    pub addresses: Range<u64>,
    /// Where its code is in the file.
    pub offset: u64,
    name: Range<usize>,
    /// The body of its record of source lines.
    lines: Range<usize>,
    /// Read on first use, since most functions never run in a trace.
    details: OnceLock<Box<JitDetails>>,
}

#[derive(Clone)]
struct JitDetails {
    raw_name: String,
    name: String,
    files: Vec<String>,
    /// Each with its offset in the function, in order, and an index into `files`.
    lines: Vec<(u64, usize, u32)>,
}

impl JitDump {
    /// The error says what is wrong with the file.
    pub fn open(paths: &CodePaths, path: &Path) -> std::io::Result<Self> {
        let bytes = paths.map(path)?;
        let header = DumpHeader::ref_from_prefix(&bytes).ok().map(|(header, _)| header);
        let header = header.filter(|it| {
            it.magic == MAGIC && it.total_size.get() as usize >= size_of::<DumpHeader>()
        });
        let header = header.ok_or(std::io::Error::other("not a little-endian jitdump file"))?;
        if header.version > LATEST_VERSION {
            let version = header.version;
            return Err(std::io::Error::other(format!("jitdump version {version} is unknown")));
        }
        let mut reader = DumpReader { file: &bytes, ..DumpReader::default() };
        let mut at = header.total_size.get() as usize;
        while let Some(next) = reader.record(at) {
            at = next;
        }
        Ok(Self {
            is_a64: header.elf_mach == u32::from(object::elf::EM_AARCH64.0),
            created: header.timestamp.get(),
            counts_ticks: header.flags.get() & ARCH_TIMESTAMP != 0,
            functions: reader.functions,
            // A JIT that writes through a memory map leaves zeros after its last record.
            damage: bytes.iter().skip(at).any(|&byte| byte != 0).then_some(at),
            line_offset: if header.pad1 == V8_PADDING { V8_LINE_OFFSET } else { 0 },
            bytes: bytes.clone(),
        })
    }

    pub fn code(&self, index: usize) -> &[u8] {
        let JitFunction { addresses, offset, .. } = &self.functions[index];
        &self.bytes[*offset as usize..][..(addresses.end - addresses.start) as usize]
    }

    pub fn symbol(&self, index: usize) -> Symbol<'_> {
        let JitDetails { name, raw_name, .. } = self.details(index);
        let Range { start, end } = self.functions[index].addresses;
        Symbol { name, raw_name, start, end, kind: SymbolKind::Function }
    }

    pub fn source_row(&self, index: usize, address: u64) -> Option<SourceRow<'_>> {
        let (JitDetails { files, lines, .. }, function) =
            (self.details(index), &self.functions[index]);
        let Range { start, end } = function.addresses;
        let offset = function.addresses.contains(&address).then(|| address - start)?;
        let (started, later) = lines.split_at(lines.partition_point(|line| line.0 <= offset));
        let (&(_, file, line), next) =
            (started.last()?, later.first().map_or(end - start, |it| it.0));
        Some(SourceRow { file: Some(&files[file]), line, len: next - offset })
    }

    fn details(&self, index: usize) -> &JitDetails {
        let function = &self.functions[index];
        function.details.get_or_init(|| {
            let raw_name = String::from_utf8_lossy(&self.bytes[function.name.clone()]).into_owned();
            let (name, files, lines) = (demangle(&raw_name).into(), Vec::new(), Vec::new());
            let mut details = JitDetails { raw_name, name, files, lines };
            if self.read_lines(function, &mut details).is_none() {
                details.lines.clear();
            }
            details.lines.sort_by_key(|&(offset, ..)| offset);
            details.into()
        })
    }

    /// `None` if any line lies outside the function. Some versions of V8 write freed memory for a
    /// file's name, and none of such a record can be trusted.
    fn read_lines(&self, function: &JitFunction, details: &mut JitDetails) -> Option<()> {
        let (JitDetails { files, lines, .. }, mut last_file) = (details, None);
        let (info, mut rest) =
            CodeDebugInfo::ref_from_prefix(&self.bytes[function.lines.clone()]).ok()?;
        let start = info.code_addr.get().wrapping_add(self.line_offset);
        for _ in 0..info.nr_entry.get() {
            let (entry, text) = LineEntry::ref_from_prefix(rest).ok()?;
            let file;
            (file, rest) = c_string(text)?;
            if file != SAME_FILE && last_file.replace(file) != Some(file) {
                files.push(str::from_utf8(file).ok()?.into());
            }
            let offset = entry.code_addr.get().wrapping_sub(start);
            (offset <= function.addresses.end - function.addresses.start).then_some(())?;
            lines.push((offset, files.len().checked_sub(1)?, entry.line.get()));
        }
        Some(())
    }
}

#[derive(Default)]
struct DumpReader<'a> {
    file: &'a [u8],
    functions: Vec<JitFunction>,
    /// The place in `functions` of each `code_index`.
    loaded: FxHashMap<u64, usize>,
    /// The source lines of the functions that are still to come, by address.
    lines: FxHashMap<u64, Range<usize>>,
}

impl DumpReader<'_> {
    /// Reads the record at the offset `at`, and returns the offset of the next.
    fn record(&mut self, at: usize) -> Option<usize> {
        let rest = self.file.get(at..)?;
        let size = DumpRecordHeader::ref_from_prefix(rest).ok()?.0.total_size.get() as usize;
        let (header, body) = DumpRecordHeader::ref_from_prefix(rest.get(..size)?).ok()?;
        let (time, end) = (header.timestamp.get(), at + size);
        let addresses = |start: U64, len: u64| Some(start.get()..start.get().checked_add(len)?);
        match header.id.get() {
            CODE_DEBUG_INFO => {
                let (info, _) = CodeDebugInfo::ref_from_prefix(body).ok()?;
                self.lines.insert(info.code_addr.get(), end - body.len()..end);
            }
            CODE_LOAD => {
                let (load, text) = CodeLoad::ref_from_prefix(body).ok()?;
                let ((name, code), name_start) = (c_string(text)?, end - text.len());
                let len = Some(load.code_size.get()).filter(|&len| len <= code.len() as u64)?;
                self.loaded.insert(load.code_index.get(), self.functions.len());
                self.functions.push(JitFunction {
                    time,
                    addresses: addresses(load.code_addr, len)?,
                    // Padding comes between the name and the code, as perf reads it.
                    offset: end as u64 - len,
                    name: name_start..name_start + name.len(),
                    lines: self.lines.remove(&load.code_addr.get()).unwrap_or_default(),
                    details: OnceLock::new(),
                });
            }
            CODE_MOVE => {
                let (moved, _) = CodeMove::ref_from_prefix(body).ok()?;
                let old = self.functions[*self.loaded.get(&moved.code_index.get())?].clone();
                let addresses =
                    addresses(moved.new_code_addr, old.addresses.end - old.addresses.start)?;
                self.functions.push(JitFunction { time, addresses, ..old });
            }
            _ => {}
        }
        Some(end)
    }
}

/// The text up to a NUL, and what follows the NUL.
fn c_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let len = memchr::memchr(0, bytes)?;
    Some((&bytes[..len], &bytes[len + 1..]))
}
