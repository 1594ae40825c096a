//! Source lines, inlined frames, types and variables, from DWARF.
//!
//! Each compilation unit is read once, by the first thread that needs it, and is then shared with no
//! lock. So threads that ask about different code read different units at the same time.

mod declarations;
mod functions;
mod info;
mod inlined;
mod lines;
mod location;
mod range_index;
mod relocations;
mod scopes;
mod sections;
mod source_map;
mod split;
mod type_names;
mod type_units;
mod types;
mod units;
mod variables;

pub use info::{DebugInfo, SourceFrame, SourceRow};
pub use inlined::InlinedCall;
pub use scopes::ScopeId;
pub use source_map::{CopyId, FunctionScope, SourceLine, SourceMap};
pub use types::{DataMember, DataType};

pub(crate) use lines::CompiledFile;
pub(crate) use location::{LocationBase, VariableLocation};
pub(crate) use range_index::RangeIndex;
pub(crate) use sections::DwarfReader;
pub(crate) use split::SplitFiles;
pub(crate) use types::{TypeId, TypeTable};
pub(crate) use variables::{FunctionData, VariableRange};
