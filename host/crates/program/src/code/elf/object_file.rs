//! The bytes and the headers of one ELF file or raw memory image.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hwtrace_capture::BuildId;
use object::{
    Architecture, Object, ObjectKind, ObjectSection, ObjectSegment, SectionIndex, SectionKind,
};

use super::bytes::Bytes;
use super::module_layout;
use crate::code::LoadSegment;

/// One file, without anything that has to be looked up in other files.
///
/// Addresses here are link addresses: the virtual addresses in the ELF file, or for a kernel module,
/// offsets from the start of its code.
#[derive(Clone)]
pub struct ObjectFile {
    path: PathBuf,
    pub(crate) bytes: Bytes,
    build_id: Option<BuildId>,
    kind: ObjectKind,
    architecture: Architecture,
    segments: Vec<LoadSegment>,
    /// For a module, the section that each segment is.
    sections: Vec<SectionIndex>,
    /// For a module, whether it is laid out for a kernel that works around erratum 843419.
    pub(crate) has_843419: bool,
    /// Whether it is a vdso from vmlinux, which lacks the patches that the kernel makes at boot.
    pub(crate) is_unbooted: bool,
}

impl ObjectFile {
    /// Bytes with no structure.
    pub(crate) fn raw(path: &Path, bytes: Bytes) -> Self {
        Self {
            path: path.into(),
            bytes,
            build_id: None,
            kind: ObjectKind::Unknown,
            architecture: Architecture::Unknown,
            segments: Vec::new(),
            sections: Vec::new(),
            has_843419: false,
            is_unbooted: false,
        }
    }

    pub(crate) fn parse(path: &Path, bytes: Bytes, has_843419: bool) -> io::Result<Self> {
        let raw = Self::raw(path, bytes.clone());
        let file = object::File::parse(&*bytes)
            .map_err(|cause| io::Error::other(format!("not a valid ELF file ({cause})")))?;
        let segments = file.segments().map(|segment| LoadSegment {
            address: segment.address(),
            memory_size: segment.size(),
            offset: segment.file_range().0,
            file_size: segment.file_range().1,
            executable: segment.permissions().executable(),
        });
        let (sections, segments) = match file.kind() {
            ObjectKind::Relocatable => {
                module_layout::lay_out(&file, has_843419).into_iter().unzip()
            }
            _ if file.segments().next().is_none() => (Vec::new(), sections_as_segments(&file)),
            _ => (Vec::new(), segments.collect()),
        };
        Ok(Self {
            build_id: file.build_id().ok().flatten().and_then(BuildId::new),
            kind: file.kind(),
            architecture: file.architecture(),
            segments,
            sections,
            has_843419,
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

    pub fn segments(&self) -> &[LoadSegment] {
        &self.segments
    }

    /// The parsed file, unless it is a raw memory image.
    pub(crate) fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(self.bytes()).ok().filter(|_| self.kind != ObjectKind::Unknown)
    }

    /// The segment whose bytes in the file hold `address`.
    pub fn segment_at(&self, address: u64) -> Option<&LoadSegment> {
        let holds =
            |segment: &&LoadSegment| address.wrapping_sub(segment.address) < segment.file_size;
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

    /// Where a section of a module is, if it has a known place.
    pub(crate) fn section_address(&self, section: SectionIndex) -> Option<u64> {
        let index = self.sections.binary_search_by_key(&section.0, |section| section.0).ok()?;
        Some(self.segments[index].address)
    }

    /// Gives a module's debug file the layout of the `module`. It cannot work that out for itself,
    /// since it may lack the code and its relocations.
    pub(crate) fn placed_as(self, module: &Self) -> Self {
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
                LoadSegment { address, memory_size, offset, file_size, executable: true },
            ))
        };
        let code =
            ours.sections().filter(|section| section.name().is_ok_and(|it| it.contains("text")));
        let (sections, segments) = code.filter_map(place).unzip();
        Self { sections, segments, ..self }
    }

    /// The file name and the checksum in its `.gnu_debuglink`.
    pub(crate) fn debug_link(&self) -> Option<(&OsStr, u32)> {
        let (name, crc) = self.elf()?.gnu_debuglink().ok()??;
        Some((Path::new(OsStr::from_bytes(name)).file_name()?, crc))
    }

    pub(crate) fn has_symtab(&self) -> bool {
        self.elf().is_some_and(|elf| elf.symbols().next().is_some())
    }

    /// Whether it is a separate debug file, which has its program's headers but none of its code.
    pub(crate) fn lacks_code(&self) -> bool {
        let has_no_bytes = |file: object::File<'_>| {
            file.section_by_name(".text").is_some_and(|text| text.file_range().is_none())
        };
        self.elf().is_some_and(has_no_bytes)
    }
}

/// The build ID of an ELF file.
pub(crate) fn build_id_of(elf: &[u8]) -> Option<BuildId> {
    BuildId::new(object::File::parse(elf).ok()?.build_id().ok()??)
}

/// Many versions of `perf inject --jit` write their `jitted-*.so` files with no program headers.
fn sections_as_segments(file: &object::File<'_>) -> Vec<LoadSegment> {
    let segment = |section: object::Section<'_, '_>| {
        let ((offset, file_size), address) = (section.file_range()?, section.address());
        Some(LoadSegment { address, memory_size: file_size, offset, file_size, executable: true })
    };
    file.sections().filter(|it| it.kind() == SectionKind::Text).filter_map(segment).collect()
}
