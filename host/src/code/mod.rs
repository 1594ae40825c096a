//! The programs that ran: their bytes, symbols and source lines.

pub mod a64;
mod build_id;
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

pub use build_id::BuildId;
pub use bundle::Bundle;
pub use disassembly::{Instruction, disassemble, is_wide_t32};
pub use dwarf::{DwarfReader, Frame, file_path};
pub use image::{Image, Segment};
pub use inlining::{inlining, position};
pub use library::Library;
pub use missing::{Cause, Missing};
pub use patch_sites::{LoadedImage, Patch};
pub use recorded::Inode;
pub use search::CodePaths;
pub use source::{Source, SourceFile, SourcePaths};
pub use symbols::{Symbol, SymbolKind};

pub(crate) use library::Binary;
pub(crate) use module::{Imports, link as link_module};
pub(crate) use module_list::ModuleList;
pub(crate) use recorded::Recorded;
pub(crate) use search::{COMPAT_VDSO, Role, Wanted};
pub(crate) use symbol_list::SymbolList;
pub(crate) use traced_kernel::{TracedKernel, procfs};
