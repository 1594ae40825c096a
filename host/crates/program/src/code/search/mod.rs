//! Finds the traced machine's files on this one, and checks that each is the traced build.
//!
//! `candidates` lists the paths for a `spec`, `find` tries them, and `debug_search` then looks for the
//! files with its symbols and DWARF.

pub(super) mod apk;
pub(super) mod candidates;
pub(super) mod debug_search;
pub(super) mod debuginfod;
pub(super) mod file_checks;
pub(super) mod find;
pub(super) mod finder;
pub(super) mod missing;
pub(super) mod mounts;
pub(super) mod paths;
pub(super) mod spec;
pub(super) mod symfs_index;
pub(super) mod traced_kernel;
pub(super) mod vdso;
