//! The subcommands. Each registers itself and its formats, so nothing else lists them.

mod accesses;
mod annotate;
mod archive;
mod batch;
mod c2c;
pub mod dump;
mod export;
mod info;
mod inject;
mod manuals;
mod mem;
mod plugins;
mod profile;
mod record;
mod report;
mod script;
mod summary;
mod timeline;
