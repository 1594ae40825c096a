//! The subcommands. Each registers itself and its formats, so nothing else lists them.

pub mod batch;
pub mod dump;
pub mod export;
pub mod info;
pub mod plugins;
pub mod profile;
pub mod report;
pub mod summary;
pub mod timeline;
