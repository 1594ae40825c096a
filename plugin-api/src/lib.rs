//! The stable ABI between hwtrace and its decoder plugins, and a safe way to implement it.
//!
//! A plugin implements three traits and calls [`register!`]:
//!
//! | Trait | Lives | Job |
//! |---|---|---|
//! | [`Plugin`] | For the process | Says which PMUs it decodes, and parses their `AUXTRACE_INFO` |
//! | [`Session`] | For one capture, shared by threads | Describes the trace and splits it into [`Unit`]s |
//! | [`Decoder`] | On one thread | Decodes units into a [`Sink`] |
//!
//! It can add an [`InstructionSet`], an [`ElfImporter`] and a [`Recorder`]. A [`Formatter`] adds an
//! output format, and needs no decoder.
//!
//! Every `#[repr(C)]` type here is part of the ABI. No allocation crosses it: each side lends data
//! for the length of a call, unless a type says that it lasts longer.

#[macro_use]
mod callbacks;

mod block_map;
mod data_source;
mod decoder;
mod descriptor;
mod elf_importer;
mod flow;
mod formatter;
mod glossary;
mod host_panic;
mod importer;
mod instruction_set;
mod output;
mod plugin;
mod pmu;
mod recorder;
mod schema;
mod slice;
mod status;
mod text_lines;
mod trace;
mod unit;
mod writer;

pub use block_map::*;
pub use data_source::*;
pub use decoder::*;
pub use descriptor::*;
pub use elf_importer::*;
pub use flow::*;
pub use formatter::*;
pub use glossary::*;
pub use importer::*;
pub use instruction_set::*;
pub use output::*;
pub use plugin::*;
pub use pmu::*;
pub use recorder::*;
pub use schema::*;
pub use slice::*;
pub use status::*;
pub use text_lines::*;
pub use trace::*;
pub use unit::*;
pub use writer::*;

#[doc(hidden)]
pub use inventory;

/// The version of this API. A plugin built against it loads in any host with a compatible one.
pub const API_VERSION: &str = env!("CARGO_PKG_VERSION");
