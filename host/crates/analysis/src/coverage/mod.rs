//! Line, function and branch coverage of an uninstrumented binary, from its counts and its DWARF.

mod lines;

pub use lines::{Coverage, FileCoverage};
