//! One opened program, library, kernel or memory dump.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fmt, io};

use addr2line::gimli;
use hwtrace_capture::BuildId;
use object::{Architecture, Object, ObjectKind, ObjectSection, ObjectSegment, SectionIndex};

use super::bytes::Bytes;
use super::dwarf::DebugInfo;
use super::search::BinarySpec;
use super::symbols::SymbolTable;
use super::{DwarfReader, Imports, SourceFrame, Symbol, elf_symbols, module_layout};

/// Addresses here are link addresses: the virtual addresses in the ELF file, or for a kernel module,
/// offsets from the start of its code.
pub struct Image {
    path: PathBuf,
    pub(super) bytes: Bytes,
    build_id: Option<BuildId>,
    kind: ObjectKind,
    architecture: Architecture,
    segments: Vec<Segment>,
    /// For a module, the section that each segment is.
    sections: Vec<SectionIndex>,
    /// What it was found for, which says where its debug file may be.
    wanted: Option<BinarySpec>,
    /// Whether it is a vdso from vmlinux, which lacks the patches that the kernel makes at boot.
    pub(super) is_unbooted: bool,
    debug_file: OnceLock<Option<Box<Image>>>,
    symbols: OnceLock<SymbolTable>,
    debug_info: OnceLock<Option<DebugInfo>>,
}

/// A `PT_LOAD` segment, or a section of a module's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub address: u64,
    pub memory_size: u64,
    pub offset: u64,
    pub file_size: u64,
    pub executable: bool,
}

impl Image {
    /// Bytes with no structure.
    pub(super) fn raw(path: &Path, bytes: Bytes) -> Self {
        Self {
            path: path.into(),
            bytes,
            build_id: None,
            kind: ObjectKind::Unknown,
            architecture: Architecture::Unknown,
            segments: Vec::new(),
            sections: Vec::new(),
            wanted: None,
            is_unbooted: false,
            debug_file: OnceLock::new(),
            symbols: OnceLock::new(),
            debug_info: OnceLock::new(),
        }
    }

    pub(super) fn open_elf(path: &Path) -> io::Result<Self> {
        Self::parse(path, Bytes::map(path)?, None)
    }

    pub(super) fn parse(
        path: &Path,
        bytes: Bytes,
        wanted: Option<&BinarySpec>,
    ) -> io::Result<Self> {
        let raw = Self::raw(path, bytes.clone());
        let file = object::File::parse(&*bytes)
            .map_err(|cause| io::Error::other(format!("not a sound ELF file ({cause})")))?;
        let segments = file.segments().map(|segment| Segment {
            address: segment.address(),
            memory_size: segment.size(),
            offset: segment.file_range().0,
            file_size: segment.file_range().1,
            executable: segment.permissions().executable(),
        });
        let has_843419 = wanted.is_some_and(BinarySpec::has_erratum_843419);
        let (sections, segments) = match file.kind() {
            ObjectKind::Relocatable => {
                module_layout::lay_out(&file, has_843419).into_iter().unzip()
            }
            _ => (Vec::new(), segments.collect()),
        };
        Ok(Self {
            build_id: file.build_id().ok().flatten().and_then(BuildId::new),
            kind: file.kind(),
            architecture: file.architecture(),
            segments,
            sections,
            wanted: wanted.cloned(),
            ..raw
        })
    }

    /// Where it was read from on this machine.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.build_id
    }

    /// The ELF type; `Unknown` for a raw memory image.
    pub fn kind(&self) -> ObjectKind {
        self.kind
    }

    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The parsed file, unless it is a raw memory image.
    pub fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(self.bytes()).ok().filter(|_| self.kind != ObjectKind::Unknown)
    }

    /// The segment whose bytes in the file hold `address`.
    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        let holds = |segment: &&Segment| address.wrapping_sub(segment.address) < segment.file_size;
        self.segments.iter().find(holds)
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        let segment = self.segment_at(address)?;
        let bytes = self.file_range(segment.offset, segment.file_size);
        bytes.get(usize::try_from(address.wrapping_sub(segment.address)).ok()?..)
    }

    /// The address and the bytes of each segment.
    pub(crate) fn loaded(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.segments.iter().map(|it| (it.address, self.file_range(it.offset, it.file_size)))
    }

    /// As much of a range of the file as there is.
    pub(crate) fn file_range(&self, offset: u64, len: u64) -> &[u8] {
        let clamp = |offset: u64| offset.min(self.bytes.len() as u64) as usize;
        &self.bytes[clamp(offset)..clamp(offset.saturating_add(len))]
    }

    /// The separate file with its symbols and debug information, if there is one.
    pub fn debug_file(&self) -> Option<&Image> {
        let find = || Some(Box::new(self.wanted.as_ref()?.find_debug_file(self)?.placed_as(self)));
        self.debug_file.get_or_init(find).as_deref()
    }

    /// The symbol that perf would show for `address`.
    pub fn symbol(&self, address: u64) -> Option<Symbol<'_>> {
        self.symbol_table().at(address)
    }

    /// How far it is from `address` to the start of the next symbol.
    pub fn distance_to_next_symbol(&self, address: u64) -> Option<u64> {
        self.symbol_table().distance_to_next(address)
    }

    /// Every symbol, aliases included, in order of address.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.symbol_table().iter()
    }

    /// The address of the symbol with this raw name.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.symbol_table().address_of(name)
    }

    /// The source of the instruction at `address`: innermost inlined function first.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        self.debug_info().and_then(|info| info.frames(address)).unwrap_or_default()
    }

    /// Its DWARF or its debug file's, decompressed and relocated.
    pub fn dwarf(&self) -> Option<gimli::Dwarf<DwarfReader<'_>>> {
        self.debug_info().map(DebugInfo::dwarf)
    }

    pub(crate) fn resolve(&self, imports: &mut Imports<'_>, bias: u64) {
        self.symbol_table().resolve(imports, bias);
    }

    /// Where a section of a module is, if it has a known place.
    pub(super) fn section_address(&self, section: SectionIndex) -> Option<u64> {
        let index = self.sections.binary_search_by_key(&section.0, |section| section.0).ok()?;
        Some(self.segments[index].address)
    }

    pub(super) fn has_erratum_843419(&self) -> bool {
        self.wanted.as_ref().is_some_and(BinarySpec::has_erratum_843419)
    }

    /// Gives a module's debug file the layout of the `module`. It cannot work that out for itself,
    /// since it may lack the code and its relocations.
    fn placed_as(self, module: &Image) -> Self {
        let Some((ours, theirs)) =
            self.elf().zip(module.elf()).filter(|_| !module.sections.is_empty())
        else {
            return self;
        };
        let place = |section: object::Section<'_, '_>| {
            let index = theirs.section_by_name_bytes(section.name_bytes().ok()?)?.index();
            let address = module.section_address(index)?;
            let (offset, file_size) = section.file_range().unwrap_or_default();
            let memory_size = section.size();
            Some((
                section.index(),
                Segment { address, memory_size, offset, file_size, executable: true },
            ))
        };
        let code =
            ours.sections().filter(|section| section.name().is_ok_and(|it| it.contains("text")));
        let (sections, segments) = code.filter_map(place).unzip();
        Self { sections, segments, ..self }
    }

    /// The file with the rest of the DWARF in `source`, which is this image or its debug file.
    pub(super) fn supplement(&self, source: &Image) -> Option<Image> {
        self.wanted.as_ref()?.find_supplement(source)
    }

    /// Where its debug information was looked for, if anything has needed that.
    pub(super) fn searched_places(&self) -> Vec<PathBuf> {
        let Some(wanted) = &self.wanted else { return Vec::new() };
        let debug_file = self.debug_file.get();
        let mut places = debug_file.map(|_| wanted.debug_file_places(self)).unwrap_or_default();
        if self.debug_info.get().is_some() {
            let sources = [self].into_iter().chain(debug_file.and_then(Option::as_deref));
            places
                .extend(sources.filter_map(|it| wanted.supplement_places(it)).flat_map(|it| it.1));
        }
        places
    }

    pub(super) fn debug_info(&self) -> Option<&DebugInfo> {
        self.debug_info.get_or_init(|| DebugInfo::read(self)).as_ref()
    }

    fn symbol_table(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| elf_symbols::read(self))
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Image").field(&self.path).finish()
    }
}
