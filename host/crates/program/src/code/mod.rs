//! The programs that ran: their bytes, symbols and source lines.

mod bundle;
mod bytes;
mod conditionals;
mod demangle;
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
mod source_map;
mod symbol_list;
mod symbols;
mod traced_kernel;
mod vdso;

pub use crate::isa::a64;
pub use bundle::Bundle;
pub use conditionals::conditional_branches;
pub use dwarf::SourceFrame;
pub use image::{Image, Segment};
pub use inlining::{inlining, position};
pub use library::{Binary, Library};
pub use missing::{Missing, MissingCause};
pub use patch_sites::{LoadedImage, Patch};
pub use search::{BinaryRole, BinarySpec, CodePaths};
pub use source::{SourceFile, SourcePaths, SourceSearch};
pub use source_map::{FunctionScope, SourceLine, SourceMap};
pub use symbols::{Symbol, SymbolKind};
pub use traced_kernel::mount_point;

pub(crate) use dwarf::DwarfReader;
pub(crate) use module::{Imports, link as link_module};
pub(crate) use module_list::ModuleList;
pub(crate) use recorded::Recorded;
pub(crate) use search::COMPAT_VDSO;
pub(crate) use symbol_list::SymbolList;
pub(crate) use traced_kernel::{TracedKernel, procfs};
