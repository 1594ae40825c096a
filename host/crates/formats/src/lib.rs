//! Results as text, JSON, CSV, Parquet, HTML and profiles, in files that appear whole.

pub mod archive;
mod destination;
pub mod dump;
mod encode;
mod escape;
pub mod html;
pub mod inject;
pub mod listing;
mod output_buffer;
mod partial;
pub mod profile;
mod readers;
pub mod script;
pub mod summary;
pub mod table;
pub mod timeline;

pub use destination::Destination;
pub use partial::{remove_own_partial_files, remove_stale_partial_files};
pub use readers::Readers;
