//! Source lines and inlined frames, from DWARF.
//!
//! Each compilation unit is read once, by the first thread that needs it, and is then shared with no
//! lock. So threads that ask about different code read different units at the same time.

mod info;
mod inlined;
mod lines;
mod range_index;
mod relocations;
mod scopes;
mod sections;
mod source_map;
mod units;

pub use info::{DebugInfo, SourceFrame, SourceRow};
pub use inlined::InlinedCall;
pub use source_map::{FunctionScope, ScopeId, SourceLine, SourceMap};

pub(crate) use lines::CompiledFile;
pub(crate) use units::DwarfReader;
