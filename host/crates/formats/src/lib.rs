//! Writes results as text, JSON, CSV, Parquet, HTML, profiles and perf.data.
//!
//! Each format has a module. Most give a [`Query`](hwtrace_engine::Query) that writes to a
//! [`Destination`], so that several outputs can share one decode.
//!
//! **Invariant:** a file appears whole or not at all, and a failure leaves any older file as it
//! was. Text from a capture stays text: it never becomes a terminal's escape sequence, a
//! spreadsheet's formula or a page's markup.
//!
//! # A file that appears whole
//!
//! ```
//! use std::io::Write;
//!
//! use hwtrace_formats::{Destination, Readers};
//!
//! # let folder = tempfile::tempdir()?;
//! let path = folder.path().join("report.txt");
//! let mut out = Destination::open(Some(&path), &["perf.data"], Readers::Everyone)?;
//! writeln!(out, "345979 instructions")?;
//! assert!(!path.exists());
//!
//! out.commit()?;
//! assert_eq!(std::fs::read_to_string(&path)?, "345979 instructions\n");
//! # Ok::<(), hwtrace_capture::Error>(())
//! ```

pub mod archive;
pub mod backtrace;
mod destination;
pub mod diff;
pub mod dump;
mod encode;
mod escape;
pub mod html;
pub mod inject;
pub mod layout;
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
