//! The programs that ran: their bytes, symbols and source lines.

pub mod a64;
mod bundle;
mod bytes;
mod demangle;
mod disassembly;
mod dwarf;
mod elf_symbols;
mod image;
mod inlining;
mod library;
mod missing;
mod module;
mod module_layout;
mod module_list;
mod patch_sites;
mod plt;
mod recorded;
mod search;
mod source;
mod symbol_list;
mod symbols;
mod traced_kernel;
mod vdso;
pub(crate) mod veneer;

pub use bundle::Bundle;
pub use disassembly::{Instruction, disassemble, is_wide_t32};
pub use dwarf::{DwarfReader, SourceFrame, file_path};
pub use image::{Image, Segment};
pub use inlining::{inlining, position};
pub use library::{Binary, Library};
pub use missing::{Missing, MissingCause};
pub use patch_sites::{LoadedImage, Patch};
pub use search::{BinaryRole, BinarySpec, CodePaths};
pub use source::{SourceFile, SourcePaths, SourceSearch};
pub use symbols::{Symbol, SymbolKind};

pub(crate) use module::{Imports, link as link_module};
pub(crate) use module_list::ModuleList;
pub(crate) use recorded::Recorded;
pub(crate) use search::COMPAT_VDSO;
pub(crate) use symbol_list::SymbolList;
pub(crate) use traced_kernel::{TracedKernel, procfs};
