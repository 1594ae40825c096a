//! The subcommands. Each registers itself and its formats, so nothing else lists them.

mod accesses;
mod annotate;
mod archive;
pub mod batch;
mod c2c;
pub mod dump;
pub mod export;
pub mod info;
pub mod inject;
mod manuals;
mod mem;
pub mod plugins;
pub mod profile;
mod record;
pub mod report;
pub mod script;
pub mod summary;
pub mod timeline;
