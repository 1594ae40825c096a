//! Reads captures of hardware trace: perf.data files, and the containers that plugins import.
//!
//! A [`CaptureFile`] has two parts. Its [`AuxTrace`]s are the bytes that the hardware wrote, split into
//! chunks. Its [`Sideband`] is what the kernel recorded meanwhile: threads, memory maps and context
//! switches. The [`perf`] module gives the raw records of a perf.data.
//!
//! ```
//! use hwtrace_capture::{CaptureFile, Change};
//!
//! let capture = CaptureFile::open("../../demo/demo.data".as_ref())?;
//! assert!(capture.damage.is_empty());
//!
//! let trace = &capture.traces[0];
//! assert_eq!(trace.pmu, "cs_etm");
//! let bytes: usize = capture.chunks(trace).iter().map(|chunk| chunk.data.len()).sum();
//! assert_eq!(bytes as u64, trace.size());
//!
//! let mut changes = capture.sideband.changes.iter().map(|timed| &timed.change);
//! assert!(changes.any(|change| matches!(change, Change::Map(map) if map.path == *"/demo")));
//! # Ok::<(), hwtrace_capture::Error>(())
//! ```
//!
//! **Invariant:** this crate decodes no trace and reads no symbols. It checks every size that it
//! reads, so a damaged input gives an error or a line in [`CaptureFile::damage`], never a panic. Trace
//! bytes stay in files that are mapped into memory.

mod archive;
mod aux_records;
mod aux_samples;
mod build_id;
mod capture;
mod changes;
mod compression;
mod elf_maps;
mod error;
mod import;
mod importer;
mod inode;
mod input;
mod open;
mod origin;
mod pci;
pub mod perf;
mod periods;
mod pmus;
mod ring;
mod scan;
mod sideband;
mod spill;
mod splitter;
mod store;
pub mod text;
mod trace;

pub use archive::Archive;
pub use build_id::BuildId;
pub use capture::{CaptureFile, Sampling};
pub use compression::decompressor;
pub use elf_maps::PlacedElf;
pub use error::{Error, Lack, Result};
pub use importer::AnyImporter;
pub use inode::Inode;
pub use input::{DATA, DEFAULT_NAME, KCORE_DIR, file_of, folder_of, is_packed, is_perf_data};
pub use pci::{PciDevice, PciDevices};
pub use sideband::{Change, Map, MapKind, PAGE, Sideband, Task, TimedChange};
pub use trace::AuxTrace;
