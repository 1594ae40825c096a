//! One opened program, library, kernel or memory dump, with its symbols and debug information.

use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::Object;

use super::dwarf::{DebugInfo, SplitFiles};
use super::elf::elf_symbols;
use super::elf::source_name::unnamed_address;
use super::elf::symbols::SymbolTable;
use super::elf::unnamed::UnnamedFunctions;
use super::{BinaryRole, BinarySpec, Imports, ObjectFile, SourceFrame, Symbol};

/// An [`ObjectFile`] with its symbols and DWARF. They are read on first use, from a separate debug
/// file if need be. Addresses here are link addresses.
pub struct Image {
    file: ObjectFile,
    /// What the file was found for, which says where its debug file may be.
    pub(super) spec: BinarySpec,
    debug_file: OnceLock<Option<ObjectFile>>,
    symbols: OnceLock<SymbolTable>,
    unnamed: OnceLock<UnnamedFunctions>,
    is_stripped: OnceLock<bool>,
    debug_info: OnceLock<Option<DebugInfo>>,
}

impl Image {
    pub(super) fn new(file: ObjectFile, spec: BinarySpec) -> Self {
        let (debug_file, symbols, unnamed, is_stripped, debug_info) = Default::default();
        Self { file, spec, debug_file, symbols, unnamed, is_stripped, debug_info }
    }

    /// The separate file with its symbols and debug information, if there is one.
    pub(super) fn debug_file(&self) -> Option<&ObjectFile> {
        let find = || Some(self.spec.find_debug_file(self)?.placed_as(self));
        self.debug_file.get_or_init(find).as_ref()
    }

    /// The symbol that perf would show for `address`, or else the unnamed function there.
    pub fn symbol(&self, address: u64) -> Option<Symbol<'_>> {
        self.symbol_table().at(address).or_else(|| self.unnamed_near(address)?.at(self, address))
    }

    /// How far past `address` another symbol may start.
    pub(crate) fn distance_to_next_symbol(&self, address: u64) -> Option<u64> {
        let (is_named, named) = self.symbol_table().around(address);
        let unnamed = (!is_named).then(|| self.unnamed_near(address)).flatten();
        named.into_iter().chain(unnamed.and_then(|it| it.distance_to_next(self, address))).min()
    }

    /// The unnamed functions, if `address` may be in one. The kernel's have names in kallsyms.
    fn unnamed_near(&self, address: u64) -> Option<&UnnamedFunctions> {
        let is_kernel = matches!(self.spec.role, BinaryRole::Kernel | BinaryRole::Module);
        self.segment_at(address).filter(|segment| segment.executable && !is_kernel)?;
        Some(
            self.unnamed.get_or_init(|| UnnamedFunctions::new(self, self.symbol_table().extents())),
        )
    }

    /// The function with no symbol that has this made-up name.
    pub fn unnamed_function(&self, name: &str) -> Option<Symbol<'_>> {
        self.symbol(unnamed_address(name)?).filter(|symbol| symbol.name == name)
    }

    /// How many stretches of code with no symbol have been asked about.
    pub fn unnamed_in_use(&self) -> usize {
        self.unnamed.get().map_or(0, UnnamedFunctions::in_use)
    }

    /// Whether neither it nor a debug file has a full table of symbols.
    pub(crate) fn is_stripped(&self) -> bool {
        let ask = || !self.has_symtab() && !self.debug_file().is_some_and(ObjectFile::has_symtab);
        *self.is_stripped.get_or_init(ask)
    }

    /// Whether its DWARF has been looked for, and there is none.
    pub(crate) fn is_known_to_lack_dwarf(&self) -> bool {
        self.debug_info.get().is_some_and(Option::is_none)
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
        self.debug_info().map(|info| info.frames(address)).unwrap_or_default()
    }

    pub(crate) fn resolve(&self, imports: &mut Imports<'_>, bias: u64) {
        self.symbol_table().resolve(imports, bias);
    }

    /// Where its debug information was looked for, if anything has needed that.
    pub(super) fn searched_places(&self) -> Vec<PathBuf> {
        let spec = &self.spec;
        let mut places =
            self.debug_file.get().map(|_| spec.debug_file_places(self)).unwrap_or_default();
        // These two may have been found by build ID, in none of the usual places.
        places.extend(self.files_so_far().map(|file| file.path().to_owned()));
        places.extend(self.split_files_so_far().into_iter().flat_map(SplitFiles::searched_places));
        if self.debug_info.get().is_some() {
            let supplements = self.files_so_far().filter_map(|it| spec.supplement_places(it));
            places.extend(supplements.flat_map(|(_, places)| places));
        }
        places
    }

    /// One of the `.dwo` files that something has needed, and that were not found.
    pub fn missing_dwo(&self) -> Option<&Path> {
        self.split_files_so_far()?.missing()
    }

    fn split_files_so_far(&self) -> Option<&SplitFiles> {
        Some(self.debug_info.get()?.as_ref()?.split_files())
    }

    fn files_so_far(&self) -> impl Iterator<Item = &ObjectFile> {
        [&self.file].into_iter().chain(self.debug_file.get().and_then(Option::as_ref))
    }

    /// Its DWARF or its debug file's.
    pub fn debug_info(&self) -> Option<&DebugInfo> {
        let has_dwarf = |file: &&ObjectFile| file.elf().is_some_and(|elf| elf.has_debug_symbols());
        let read = || {
            let source = Some(&self.file)
                .filter(has_dwarf)
                .or_else(|| self.debug_file().filter(has_dwarf))?;
            let split = SplitFiles::new(&self.spec, [self.path(), source.path()]);
            DebugInfo::read(self, source, self.spec.find_supplement(source).as_ref(), split)
        };
        self.debug_info.get_or_init(read).as_ref()
    }

    pub(crate) fn symbol_table(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| elf_symbols::read(self, || self.debug_file()))
    }
}

impl Deref for Image {
    type Target = ObjectFile;

    fn deref(&self) -> &ObjectFile {
        &self.file
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Image").field(&self.path()).finish()
    }
}
