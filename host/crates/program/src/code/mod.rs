//! Binaries: finding them on this machine, and reading their bytes, symbols and source lines.
//!
//! A [`BinarySpec`] says what a capture needs, and [`CodePaths`] where to look. The [`BinaryCache`] makes
//! one [`Binary`] for each spec, which on first use finds its [`Image`] or is [`Missing`].

mod bundle;
mod cache;
mod conditionals;
mod data;
mod dwarf;
mod elf;
mod function_map;
mod image;
mod inlining;
mod jitdump;
mod kernel;
mod pseudo_probes;
mod search;
mod source;
mod symbol_list;

pub use bundle::Bundle;
pub use cache::{Binary, BinaryCache};
pub use conditionals::conditional_branches;
pub use data::{DataAccess, DataField, DataOrigin};
pub use dwarf::{
    CopyId, DataMember, DataType, DebugInfo, FunctionScope, InlinedCall, ScopeId, SourceFrame,
    SourceLine, SourceMap, SourceRow,
};
pub use elf::object_file::ObjectFile;
pub use elf::segment::LoadSegment;
pub use elf::source_name::{source_name, without_version};
pub use elf::symbols::{Symbol, SymbolKind};
pub use function_map::{FunctionBody, FunctionMap, FunctionRow, FunctionRowKind, SourceOffset};
pub use image::Image;
pub use inlining::{inlining, position};
pub use kernel::patch_sites::{LoadedImage, Patch};
pub use pseudo_probes::probed_functions;
pub use search::debuginfod::Debuginfod;
pub use search::finder::CodeFinder;
pub use search::missing::{Missing, MissingCause};
pub use search::mounts::{procfs, sysfs};
pub use search::paths::CodePaths;
pub use search::spec::{BinaryRole, BinarySpec};
pub use source::{SourceFile, SourcePaths, SourceSearch};

pub(crate) use dwarf::DwarfReader;
pub(crate) use elf::bytes::is_absent;
pub(crate) use elf::symbols::Imports;
pub(crate) use elf::unwind::FrameDescription;
pub(crate) use jitdump::JitDump;
pub(crate) use kernel::link::link as link_module;
pub(crate) use kernel::module_list::ModuleList;
pub(crate) use search::apk::{ApkEntry, is_apk};
pub(crate) use search::file_checks::FileChecks;
pub(crate) use search::spec::COMPAT_VDSO;
pub(crate) use search::traced_kernel::TracedKernel;
pub(crate) use symbol_list::SymbolList;
