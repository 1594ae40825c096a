//! A part of a file that is loaded into memory.

/// A `PT_LOAD` segment, or a section of a module's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadSegment {
    pub address: u64,
    pub memory_size: u64,
    pub offset: u64,
    pub file_size: u64,
    pub executable: bool,
}
