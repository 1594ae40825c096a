//! Source lines and inlined frames, from DWARF.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use addr2line::gimli::{self, DwarfSections, EndianSlice, RunTimeEndian};
use hwtrace_capture::perf::DecompressionBudget;
use object::{Object, ObjectSection};

use super::ObjectFile;
use super::bytes::Bytes;
use super::debug_relocations::relocate_debug_section;
use super::demangle::demangle;

/// The most that a compressed section may grow to.
const MAX_SECTION: u64 = 1 << 32;

pub(crate) type DwarfReader<'a> = EndianSlice<'a, RunTimeEndian>;

/// A place in the source. The line is 0 where the compiler gave none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    /// Demangled, like a symbol's name.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: u32,
}

/// The path of a file in a unit's line table.
pub(crate) fn file_path(unit: gimli::UnitRef<'_, DwarfReader<'_>>, index: u64) -> Option<PathBuf> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    // Directory 0 is the compilation directory, which is added below.
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let parts = [unit.comp_dir, folder, Some(unit.attr_string(file.path_name()).ok()?)];
    Some(parts.iter().flatten().map(|part| OsStr::from_bytes(part.slice())).collect())
}

/// What a line table reveals about the text of one source file, to check a copy of it against.
#[derive(Default)]
pub(super) struct CompiledFile {
    pub path: PathBuf,
    pub md5: Option<[u8; 16]>,
    /// The lines and columns that code came from. Both count from 1, and a column may be 0 for none.
    pub positions: BTreeSet<(u64, u64)>,
}

impl CompiledFile {
    fn read(unit: gimli::UnitRef<'_, DwarfReader<'_>>, name: &str) -> Option<Self> {
        let program = unit.line_program.clone()?;
        let (header, mut file, mut indexes) = (program.header(), Self::default(), Vec::new());
        // Files count from 0 in DWARF 5, which can list one twice, and from 1 before it.
        for index in 0..=header.file_names().len() as u64 {
            let is_named = |path: &PathBuf| Path::new(&*path.to_string_lossy()) == name;
            if let Some(path) = file_path(unit, index).filter(is_named) {
                // An assembler writes zeros for a file whose sum it was not given.
                let md5 = Some(*header.file(index)?.md5()).filter(|md5| *md5 != [0; 16]);
                (file.path, file.md5) = (path, file.md5.or(md5));
                indexes.push(index);
            }
        }
        let mut rows = program.rows();
        while let Ok(Some((_, row))) = rows.next_row() {
            if let Some(line) =
                row.line().filter(|_| !row.end_sequence() && indexes.contains(&row.file_index()))
            {
                let column = match row.column() {
                    gimli::ColumnType::LeftEdge => 0,
                    gimli::ColumnType::Column(column) => column.get(),
                };
                file.positions.insert((line.get(), column));
            }
        }
        (!indexes.is_empty()).then_some(file)
    }
}

struct DebugSections {
    main: DwarfSections<Bytes>,
    /// What `dwz` moved to a file that several binaries share.
    supplement: Option<DwarfSections<Bytes>>,
    endian: RunTimeEndian,
}

impl DebugSections {
    fn dwarf(&self) -> gimli::Dwarf<DwarfReader<'_>> {
        let supplement = self.supplement.as_ref();
        self.main.borrow_with_sup(supplement, |bytes| EndianSlice::new(bytes, self.endian))
    }
}

type SharedContext<'a> = Option<Mutex<addr2line::Context<DwarfReader<'a>>>>;

self_cell::self_cell!(
    pub(super) struct DebugInfo {
        owner: DebugSections,
        #[not_covariant]
        dependent: SharedContext,
    }
);

impl DebugInfo {
    /// The DWARF of `source`. The `supplement` is the file that its `.gnu_debugaltlink` names.
    pub fn read(source: &ObjectFile, supplement: Option<&ObjectFile>) -> Option<Self> {
        let file = source.elf()?;
        let sections = DebugSections {
            main: sections(source)?,
            supplement: supplement.and_then(sections),
            endian: if file.is_little_endian() {
                RunTimeEndian::Little
            } else {
                RunTimeEndian::Big
            },
        };
        Some(Self::new(sections, |sections| {
            addr2line::Context::from_dwarf(sections.dwarf()).ok().map(Mutex::new)
        }))
    }

    pub fn dwarf(&self) -> gimli::Dwarf<DwarfReader<'_>> {
        self.borrow_owner().dwarf()
    }

    pub fn frames(&self, address: u64) -> Option<Vec<SourceFrame>> {
        // addr2line searches the range `address..address + 1`, which must not overflow.
        address.checked_add(1)?;
        self.with_dependent(|_, context| {
            let context = context.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
            let mut found = context.find_frames(address).skip_all_loads().ok()?;
            Some(std::iter::from_fn(|| found.next().ok()?.map(SourceFrame::from)).collect())
        })
    }

    /// The file called `name` in the unit that holds `address`. Call it only for an address with
    /// frames.
    pub fn compiled_file(&self, address: u64, name: &str) -> Option<CompiledFile> {
        self.with_dependent(|_, context| {
            let context = context.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
            CompiledFile::read(context.find_dwarf_and_unit(address).skip_all_loads()?, name)
        })
    }
}

fn sections(image: &ObjectFile) -> Option<DwarfSections<Bytes>> {
    let file = image.elf()?;
    let read = |name: &str| {
        let section = file.section_by_name(name)?;
        let stored = section.compressed_data().ok()?;
        let size = stored.uncompressed_size;
        let is_sane = size <= MAX_SECTION && size <= DecompressionBudget::limit(stored.data);
        let data = is_sane.then(|| stored.decompress().ok())??;
        Some(match relocate_debug_section(image, &file, &section, data) {
            Cow::Owned(data) => data.into(),
            Cow::Borrowed(data) => image.bytes.part(data)?,
        })
    };
    let or_empty = |bytes: Option<Bytes>| bytes.unwrap_or_else(|| Vec::new().into());
    DwarfSections::load(|id| Ok::<_, Infallible>(or_empty(read(id.name())))).ok()
}

impl From<addr2line::Frame<'_, DwarfReader<'_>>> for SourceFrame {
    fn from(frame: addr2line::Frame<'_, DwarfReader<'_>>) -> Self {
        let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
        let location = frame.location.as_ref();
        Self {
            function: name.as_deref().map(|name| demangle(name).into()),
            file: location.and_then(|location| location.file).map(String::from),
            line: location.and_then(|location| location.line).unwrap_or(0),
        }
    }
}
