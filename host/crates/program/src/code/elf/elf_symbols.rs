//! Reads an ELF file's symbols, keeping and naming them as perf does.

use object::read::elf::{ElfFile, FileHeader, SectionHeader, Sym};
use object::{Object, ObjectKind, ObjectSection, SymbolIndex, elf};

use super::plt::PltSymbols;
use super::symbols::{RawSymbol, SymbolBinding, SymbolKind, SymbolTable};
use crate::code::ObjectFile;
use crate::isa;

/// The symbols of `image`: its own `.symtab`, else its debug file's, else its `.dynsym` and those
/// in its `.gnu_debugdata`.
pub(crate) fn read<'a>(
    image: &'a ObjectFile,
    debug_file: impl FnOnce() -> Option<&'a ObjectFile>,
) -> SymbolTable {
    let has_symtab = |file: &&ObjectFile| file.has_symtab();
    let whole = Some(image).filter(has_symtab).or_else(|| debug_file().filter(has_symtab));
    let source = whole.unwrap_or(image);
    let (mut entries, mut further_names) = (symbols_of(source), Vec::new());
    let mut add = |more: Vec<RawSymbol>, names: &[u8]| {
        let base = source.bytes.len() + further_names.len();
        entries.extend(more.into_iter().map(|it| RawSymbol { name: base + it.name, ..it }));
        further_names.extend_from_slice(names);
    };
    if let Some(file) = whole.is_none().then(|| mini_debug_info(image)).flatten() {
        add(symbols_of(&file), file.bytes());
    }
    // A module's `.plt` is empty until the kernel loads it.
    let stubs = match image.elf().filter(|_| image.kind() != ObjectKind::Relocatable) {
        Some(object::File::Elf32(file)) => PltSymbols::read(&file),
        Some(object::File::Elf64(file)) => PltSymbols::read(&file),
        _ => PltSymbols::default(),
    };
    add(stubs.entries, &stubs.names);
    SymbolTable::new(entries, source.bytes.clone(), further_names.into())
}

/// The ELF file in `.gnu_debugdata`, in which Fedora and Android keep the functions that `.dynsym`
/// lacks.
fn mini_debug_info(image: &ObjectFile) -> Option<ObjectFile> {
    let packed = image.elf()?.section_by_name(".gnu_debugdata")?.data().ok()?;
    ObjectFile::parse(image.path(), image.bytes.part(packed)?.decompressed().ok()?, false).ok()
}

fn symbols_of(image: &ObjectFile) -> Vec<RawSymbol> {
    match image.elf() {
        Some(object::File::Elf32(file)) => defined(&file, image),
        Some(object::File::Elf64(file)) => defined(&file, image),
        _ => Vec::new(),
    }
}

fn defined<Elf: FileHeader>(file: &ElfFile<'_, Elf>, image: &ObjectFile) -> Vec<RawSymbol> {
    let (endian, sections) = (file.endian(), file.elf_section_table());
    let table = match file.elf_symbol_table() {
        symtab if symtab.len() > 1 => symtab,
        _ => file.elf_dynamic_symbol_table(),
    };
    let Ok(strings) = sections.section(table.string_section()) else { return Vec::new() };
    let strings: u64 = strings.sh_offset(endian).into();
    let entry = |(index, symbol): (SymbolIndex, &Elf::Sym)| {
        let section_index = table.symbol_section(endian, symbol, index).ok()??;
        let section = sections.section(section_index).ok()?;
        if symbol.st_name(endian) == 0 || !section.sh_flags(endian).contains(elf::SHF_ALLOC) {
            return None;
        }
        let name = usize::try_from(strings.checked_add(symbol.st_name(endian).into())?).ok()?;
        let text = file.data().get(name..)?;
        let kind = match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => SymbolKind::Function,
            elf::STT_OBJECT => SymbolKind::Object,
            elf::STT_NOTYPE
                if !isa::is_mapping_symbol(text)
                    && !matches!(symbol.st_visibility(), elf::STV_HIDDEN | elf::STV_INTERNAL)
                    && holds_labels(sections.section_name(endian, section).ok()?) =>
            {
                SymbolKind::Label
            }
            _ => return None,
        };
        let mut start: u64 = symbol.st_value(endian).into();
        if kind == SymbolKind::Function {
            start = isa::function_address(image.architecture(), start);
        }
        if image.kind() == ObjectKind::Relocatable {
            start = start.wrapping_add(image.section_address(section_index)?);
        }
        let binding = match symbol.st_bind() {
            elf::STB_WEAK => SymbolBinding::Weak,
            elf::STB_GLOBAL => SymbolBinding::Global,
            _ => SymbolBinding::Local,
        };
        let end = start.saturating_add(symbol.st_size(endian).into());
        Some(RawSymbol { start, end, name, kind, binding })
    };
    table.enumerate().filter_map(entry).collect()
}

/// Whether perf keeps the symbols without a type in this section.
fn holds_labels(section_name: &[u8]) -> bool {
    section_name.windows(4).any(|word| word == b"text" || word == b"data")
}
