//! Binaries: finding them on this machine, and reading their bytes, symbols and source lines.
//!
//! A [`BinarySpec`] says what a capture needs, and [`CodePaths`] where to look. The [`BinaryCache`] makes
//! one [`Binary`] for each spec, which on first use finds its [`Image`] or is [`Missing`].

mod apk;
mod bundle;
mod bytes;
mod cache;
mod candidates;
mod conditionals;
mod data;
mod debug_search;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf_symbols;
mod file_checks;
mod finder;
mod function_map;
mod image;
mod inlining;
mod jitdump;
mod missing;
mod module;
mod module_layout;
mod module_list;
mod mounts;
mod object_file;
mod patch_sites;
mod patch_table;
mod paths;
mod plt;
mod pseudo_probes;
mod search;
mod segment;
mod source;
mod source_name;
mod spec;
mod symbol_list;
mod symbols;
mod symfs_index;
mod traced_kernel;
mod unnamed;
mod unwind;
mod vdso;

pub use bundle::Bundle;
pub use cache::{Binary, BinaryCache};
pub use conditionals::conditional_branches;
pub use data::{DataAccess, DataField, DataOrigin};
pub use debuginfod::Debuginfod;
pub use dwarf::{
    DataMember, DataType, DebugInfo, FunctionScope, InlinedCall, ScopeId, SourceFrame, SourceLine,
    SourceMap, SourceRow,
};
pub use finder::CodeFinder;
pub use function_map::{FunctionBody, FunctionMap, FunctionRow, FunctionRowKind, SourceOffset};
pub use image::Image;
pub use inlining::{inlining, position};
pub use missing::{Missing, MissingCause};
pub use mounts::mount_point;
pub use object_file::ObjectFile;
pub use patch_sites::{LoadedImage, Patch};
pub use paths::CodePaths;
pub use pseudo_probes::probed_functions;
pub use segment::LoadSegment;
pub use source::{SourceFile, SourcePaths, SourceSearch};
pub use source_name::{source_name, without_version};
pub use spec::{BinaryRole, BinarySpec};
pub use symbols::{Symbol, SymbolKind};

pub(crate) use apk::{ApkEntry, is_apk};
pub(crate) use bytes::is_absent;
pub(crate) use dwarf::DwarfReader;
pub(crate) use file_checks::FileChecks;
pub(crate) use jitdump::JitDump;
pub(crate) use module::link as link_module;
pub(crate) use module_list::ModuleList;
pub(crate) use mounts::procfs;
pub(crate) use spec::COMPAT_VDSO;
pub(crate) use symbol_list::SymbolList;
pub(crate) use symbols::Imports;
pub(crate) use traced_kernel::TracedKernel;
pub(crate) use unwind::FrameDescription;
