//! Writes small AArch64 ELF files, so that tests need no cross compiler.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::bytes::Fields;
use crate::perf::Mapping;

const PAGE: u64 = 0x1000;
const FILE_HEADER_SIZE: u16 = 64;
const SEGMENT_HEADER_SIZE: u16 = 56;
const SECTION_HEADER_SIZE: u16 = 64;
const SYMBOL_SIZE: u64 = 24;
const SEGMENTS: u16 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub name: String,
    pub address: u64,
    pub size: u64,
}

/// A program with one segment of code.
#[derive(Clone, Debug)]
pub struct Elf {
    /// Where the code is linked.
    pub address: u64,
    pub code: Vec<u8>,
    /// Functions.
    pub symbols: Vec<Symbol>,
    /// Follows from the code unless changed. Empty for none.
    pub build_id: Vec<u8>,
    /// A shared library or position-independent executable.
    pub relocatable: bool,
    /// Further sections, which are not loaded, by name.
    pub unloaded: Vec<(&'static str, Vec<u8>)>,
}

/// A section header's fields besides its name and place.
#[derive(Default)]
struct Section {
    name: &'static str,
    kind: u32,
    flags: u64,
    address: u64,
    link: u32,
    first_global: u32,
    entry_size: u64,
    content: Vec<u8>,
}

impl Elf {
    pub fn new(address: u64, code: Vec<u8>) -> Self {
        let mut hasher = DefaultHasher::new();
        (address, &code).hash(&mut hasher);
        let build_id = hasher.finish().to_le_bytes().into_iter().cycle().take(20).collect();
        Self {
            address,
            code,
            symbols: Vec::new(),
            build_id,
            relocatable: false,
            unloaded: Vec::new(),
        }
    }

    #[must_use]
    pub fn symbol(mut self, name: &str, address: u64, size: u64) -> Self {
        self.symbols.push(Symbol { name: name.into(), address, size });
        self
    }

    /// The address of the symbol `name`.
    pub fn address_of(&self, name: &str) -> u64 {
        let symbol = self.symbols.iter().find(|symbol| symbol.name == name);
        symbol.unwrap_or_else(|| panic!("no symbol `{name}`")).address
    }

    /// The code's pages, loaded from `path` at the address that it is linked for.
    pub fn mapping(&self, path: &str) -> Mapping {
        let lead = self.address % PAGE;
        let size = (lead + self.code.len() as u64).next_multiple_of(PAGE);
        Mapping {
            file_offset: PAGE,
            build_id: self.build_id.clone(),
            ..Mapping::code(path, self.address - lead, size)
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let sections = self.sections();
        let mut body = vec![0; self.code_offset() as usize];
        let mut table = vec![0; SECTION_HEADER_SIZE.into()];
        let mut places = Vec::new();
        let mut name_offset = 1;
        for section in &sections {
            let place = [body.len() as u64, section.content.len() as u64];
            table = table
                .u32(name_offset)
                .u32(section.kind)
                .words(&[section.flags, section.address])
                .words(&place)
                .u32(section.link)
                .u32(section.first_global)
                .words(&[4, section.entry_size]);
            body = body.bytes(&section.content).align(8);
            name_offset += section.name.len() as u32 + 1;
            places.push(place);
        }
        let headers = self
            .file_header(body.len() as u64, sections.len() as u16)
            .bytes(&segment(1, 5, self.address, places[0], PAGE))
            .bytes(&segment(4, 4, 0, places[1], 4));
        body[..headers.len()].copy_from_slice(&headers);
        body.bytes(&table)
    }

    fn code_offset(&self) -> u64 {
        PAGE + self.address % PAGE
    }

    fn file_header(&self, section_table: u64, last_section: u16) -> Vec<u8> {
        const AARCH64: u16 = 183;
        Vec::from(b"\x7fELF\x02\x01\x01")
            .align(16)
            .u16(if self.relocatable { 3 } else { 2 })
            .u16(AARCH64)
            .u32(1)
            .words(&[self.address, FILE_HEADER_SIZE.into(), section_table])
            .u32(0)
            .u16(FILE_HEADER_SIZE)
            .u16(SEGMENT_HEADER_SIZE)
            .u16(SEGMENTS)
            .u16(SECTION_HEADER_SIZE)
            .u16(last_section + 1)
            .u16(last_section)
    }

    /// Sections 1 and up: the code, the note, and last the section names.
    fn sections(&self) -> Vec<Section> {
        const GLOBAL_FUNCTION: u8 = 0x12;
        let (mut symbols, mut names) = (vec![0; SYMBOL_SIZE as usize], vec![0]);
        for symbol in &self.symbols {
            symbols = symbols.u32(names.len() as u32).u8(GLOBAL_FUNCTION).u8(0).u16(1);
            symbols = symbols.words(&[symbol.address, symbol.size]);
            names = names.c_string(&symbol.name, 1);
        }
        let section = |name, kind, content| Section { name, kind, content, ..Section::default() };
        let mut sections = vec![
            Section { flags: 6, address: self.address, ..section(".text", 1, self.code.clone()) },
            section(".note.gnu.build-id", 7, self.note()),
            Section {
                link: 4,
                first_global: 1,
                entry_size: SYMBOL_SIZE,
                ..section(".symtab", 2, symbols)
            },
            section(".strtab", 3, names),
        ];
        sections
            .extend(self.unloaded.iter().map(|(name, content)| section(name, 1, content.clone())));
        let names = sections.iter().fold(vec![0], |out, it| out.c_string(it.name, 1));
        sections.push(section(".shstrtab", 3, names.c_string(".shstrtab", 1)));
        sections
    }

    fn note(&self) -> Vec<u8> {
        const GNU_BUILD_ID: u32 = 3;
        if self.build_id.is_empty() {
            return Vec::new();
        }
        let sizes = Vec::new().u32(4).u32(self.build_id.len() as u32);
        sizes.u32(GNU_BUILD_ID).c_string("GNU", 4).bytes(&self.build_id).align(4)
    }
}

fn segment(kind: u32, flags: u32, address: u64, [offset, size]: [u64; 2], align: u64) -> Vec<u8> {
    Vec::new().u32(kind).u32(flags).words(&[offset, address, address, size, size, align])
}
