//! What the user's ELF files say about the core that ran them.

use std::fs::File;
use std::ops::Range;

use hwtrace_plugin_api::{ElfFile, Isa};
use object::read::elf::{ElfFile32, SectionHeader};
use object::{Architecture, Endianness, Object, ObjectSegment, ReadCache, ReadRef, elf};

use super::cores::Family;
use crate::isa;

const M_PROFILE: u64 = Family::Armv7M as u64 | Family::Armv8M as u64;
const A_PROFILE: u64 = Family::Armv7A as u64 | Family::Armv8A as u64;

#[derive(Debug, PartialEq, Eq)]
pub struct Firmware {
    /// A bit for each [`Family`] that can run one of the files.
    families: u64,
    /// Whether the code may have a `WFI` or `WFE`, which only some trace units give an atom.
    pub has_waits: bool,
    code: Vec<Range<u64>>,
}

impl Firmware {
    /// A file that cannot be read could be for any core. The host says what is wrong with it.
    pub fn read(files: &[ElfFile<'_>]) -> Self {
        let none = if files.is_empty() { u64::MAX } else { 0 };
        let mut firmware = Self { families: none, has_waits: false, code: Vec::new() };
        for file in files {
            firmware.families |= firmware.add(file).unwrap_or(u64::MAX);
        }
        firmware
    }

    /// Returns the families that can run the file.
    fn add(&mut self, file: &ElfFile<'_>) -> Option<u64> {
        let path = Some(file.path()).filter(|path| path.is_file())?;
        let cache = ReadCache::new(File::open(path).ok()?);
        let elf = object::File::parse(&cache).ok()?;
        let (families, sets): (_, &[_]) = match (&elf, elf.architecture()) {
            (_, Architecture::Aarch64) => (Family::Armv8A as u64, &[Isa::A64]),
            (object::File::Elf32(elf), Architecture::Arm) => {
                (families_of(elf).unwrap_or(u64::MAX), &[Isa::A32, Isa::T32])
            }
            _ => return Some(0),
        };
        let segments = || elf.segments().filter(|segment| segment.file_range().1 > 0);
        let lowest = segments().map(|segment| segment.address()).min()?;
        let bias = file.address().map_or(0, |address| address.wrapping_sub(lowest));
        for segment in segments().filter(|segment| segment.permissions().executable()) {
            let (start, code) = (segment.address().wrapping_add(bias), segment.data().ok()?);
            self.code.push(start..start.saturating_add(code.len() as u64));
            self.has_waits = self.has_waits || sets.iter().any(|&set| isa::has_wait(code, set));
        }
        Some(families)
    }

    pub fn is_for_arm(&self) -> bool {
        self.families != 0
    }

    pub fn runs_on(&self, family: Family) -> bool {
        self.families & family as u64 != 0
    }

    pub fn has_code_at(&self, address: u64) -> bool {
        self.code.iter().any(|code| code.contains(&address))
    }

    /// The form in which the importer hands it to the decoder.
    pub fn to_words(&self) -> impl Iterator<Item = u64> {
        let code = self.code.iter().flat_map(|code| [code.start, code.end]);
        [self.families, self.has_waits.into()].into_iter().chain(code)
    }

    pub fn from_words(words: &[u64]) -> Option<Self> {
        let (&[families, has_waits], code) = words.split_first_chunk()?;
        let code = code.as_chunks().0.iter().map(|&[start, end]| start..end).collect();
        Some(Self { families, has_waits: has_waits != 0, code })
    }
}

/// The families that the build attributes of a 32-bit file allow.
fn families_of<'d>(file: &ElfFile32<'d, Endianness, impl ReadRef<'d>>) -> Option<u64> {
    const CPU_RAW_NAME: u64 = 4;
    const CPU_NAME: u64 = 5;
    const CPU_ARCH: u64 = 6;
    const CPU_ARCH_PROFILE: u64 = 7;
    const CONFORMANCE: u64 = 67;
    const ARMV8_M_BASELINE: u64 = 16;
    let (endian, mut sections) = (file.endian(), file.elf_section_table().iter());
    let section = sections.find(|it| it.sh_type(endian) == elf::SHT_ARM_ATTRIBUTES)?;
    let mut vendors = section.attributes(endian, file.data()).ok()?.subsections().ok()?.flatten();
    let scope = vendors.find(|it| it.vendor() == b"aeabi")?.subsubsections().next().ok()??;
    let (mut attributes, mut architecture) = (scope.attributes(), 0);
    loop {
        match attributes.read_tag().ok()?? {
            CPU_RAW_NAME | CPU_NAME | CONFORMANCE => _ = attributes.read_string().ok()?,
            CPU_ARCH => architecture = attributes.read_integer().ok()?,
            CPU_ARCH_PROFILE => break,
            _ => _ = attributes.read_integer().ok()?,
        }
    }
    match attributes.read_integer().ok()? as u8 {
        b'M' if architecture >= ARMV8_M_BASELINE => Some(Family::Armv8M as u64),
        b'M' => Some(M_PROFILE),
        b'A' | b'R' | b'S' => Some(A_PROFILE),
        _ => None,
    }
}
