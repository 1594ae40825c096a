//! One ELF file: its bytes, segments, symbols and unwind tables. Nothing here looks for other files.

pub(super) mod bytes;
pub(super) mod demangle;
pub(super) mod elf_symbols;
pub(super) mod module_layout;
pub(super) mod object_file;
pub(super) mod plt;
pub(super) mod segment;
pub(super) mod source_name;
pub(super) mod symbols;
pub(super) mod unnamed;
pub(super) mod unwind;
