//! Source lines and inlined frames, from DWARF.

use std::borrow::Cow;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use addr2line::gimli::{self, DwarfSections, EndianSlice, RunTimeEndian, UnitRef};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::bytes::Bytes;
use super::demangle::demangle;
use super::{Image, module};
use crate::perf::Allowance;

/// The most that a compressed section may grow to.
const MAX_SECTION: u64 = 1 << 32;

pub type DwarfReader<'a> = EndianSlice<'a, RunTimeEndian>;

/// A place in the source. Numbers are 0 where the compiler gave none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Demangled, like a symbol's name.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: u32,
    pub column: u32,
    pub discriminator: u32,
}

struct Sections {
    main: DwarfSections<Bytes>,
    /// What `dwz` moved to a file that several binaries share.
    supplement: Option<DwarfSections<Bytes>>,
    endian: RunTimeEndian,
}

impl Sections {
    fn dwarf(&self) -> gimli::Dwarf<DwarfReader<'_>> {
        let supplement = self.supplement.as_ref();
        self.main.borrow_with_sup(supplement, |bytes| EndianSlice::new(bytes, self.endian))
    }
}

/// The address ranges of one unit that have a discriminator, which addr2line does not keep.
type Discriminators = Vec<(Range<u64>, u32)>;

struct Index<'a> {
    context: addr2line::Context<DwarfReader<'a>>,
    discriminators: FxHashMap<gimli::UnitSectionOffset, Discriminators>,
}

type SharedIndex<'a> = Option<Mutex<Index<'a>>>;

self_cell::self_cell!(
    pub(super) struct DebugInfo {
        owner: Sections,
        #[not_covariant]
        dependent: SharedIndex,
    }
);

impl DebugInfo {
    /// From `image` or its debug file, if either has DWARF.
    pub fn read(image: &Image) -> Option<Self> {
        let has_dwarf = |image: &&Image| image.elf().is_some_and(|elf| elf.has_debug_symbols());
        let source = Some(image).filter(has_dwarf).or_else(|| image.debug_file())?;
        let file = Some(source).filter(has_dwarf)?.elf()?;
        let sections = Sections {
            main: sections(source)?,
            supplement: image.supplement(source).and_then(|supplement| sections(&supplement)),
            endian: if file.is_little_endian() {
                RunTimeEndian::Little
            } else {
                RunTimeEndian::Big
            },
        };
        Some(Self::new(sections, |sections| {
            let context = addr2line::Context::from_dwarf(sections.dwarf()).ok()?;
            Some(Mutex::new(Index { context, discriminators: FxHashMap::default() }))
        }))
    }

    pub fn dwarf(&self) -> gimli::Dwarf<DwarfReader<'_>> {
        self.borrow_owner().dwarf()
    }

    pub fn frames(&self, address: u64) -> Option<Vec<Frame>> {
        self.with_dependent(|_, index| {
            index.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner).frames(address)
        })
    }
}

fn sections(image: &Image) -> Option<DwarfSections<Bytes>> {
    let file = image.elf()?;
    let read = |name: &str| {
        let section = file.section_by_name(name)?;
        let stored = section.compressed_data().ok()?;
        let size = stored.uncompressed_size;
        let is_sane = size <= MAX_SECTION && Allowance::covers(stored.data, size);
        let data = is_sane.then(|| stored.decompress().ok())??;
        Some(match module::relocate_debug_section(image, &file, &section, data) {
            Cow::Owned(data) => data.into(),
            Cow::Borrowed(data) => image.bytes.part(data)?,
        })
    };
    let or_empty = |bytes: Option<Bytes>| bytes.unwrap_or_else(|| Vec::new().into());
    DwarfSections::load(|id| Ok::<_, Infallible>(or_empty(read(id.name())))).ok()
}

impl Index<'_> {
    fn frames(&mut self, address: u64) -> Option<Vec<Frame>> {
        // addr2line searches the range up to the next address, so there has to be one.
        address.checked_add(1)?;
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        let ranges = self.discriminators.entry(unit.header.offset());
        let ranges = ranges.or_insert_with(|| line_discriminators(unit));
        let started = &ranges[..ranges.partition_point(|(range, _)| range.start <= address)];
        let covering = started.last().filter(|(range, _)| range.contains(&address));
        let mut discriminator = covering.map_or(0, |&(_, discriminator)| discriminator);

        let mut found = self.context.find_frames(address).skip_all_loads().ok()?;
        let mut frames = Vec::new();
        while let Ok(Some(frame)) = found.next() {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let location = frame.location.as_ref();
            frames.push(Frame {
                function: name.as_deref().map(|name| demangle(name).into()),
                file: location.and_then(|location| location.file).map(String::from),
                line: location.and_then(|location| location.line).unwrap_or(0),
                column: location.and_then(|location| location.column).unwrap_or(0),
                discriminator,
            });
            // An inlined function holds the discriminator of its call, which is the next frame.
            let call = frame.dw_die_offset.and_then(|offset| unit.entry(offset).ok());
            let value = call.and_then(|call| call.attr_value(gimli::DW_AT_GNU_discriminator));
            discriminator = value.and_then(|value| value.udata_value()).unwrap_or(0) as u32;
        }
        Some(frames)
    }
}

fn line_discriminators(unit: UnitRef<'_, DwarfReader<'_>>) -> Discriminators {
    let Some(program) = unit.line_program.clone() else { return Vec::new() };
    let mut rows = program.rows();
    let mut ranges = Vec::new();
    let mut open = None;
    while let Ok(Some((_, row))) = rows.next_row() {
        if let Some((start, discriminator)) = open.filter(|&(start, _)| start < row.address()) {
            ranges.push((start..row.address(), discriminator));
        }
        let opens = !row.end_sequence() && row.discriminator() != 0;
        open = opens.then(|| (row.address(), row.discriminator() as u32));
    }
    ranges.sort_by_key(|(range, _)| range.start);
    ranges
}
