//! Reads the perf.data container, without copying it.
//!
//! [`layout`] has the raw structures. [`Record`], [`SampleRecord`] and [`Features`] read them with every
//! size checked, and [`PerfFile`] is where to start.

mod attr;
pub(crate) mod big_endian;
mod body;
mod cursor;
mod features;
mod file;
mod header;
mod inflate;
pub mod layout;
mod mapped_file;
mod record;
mod records;
mod sample;

pub use attr::{Attr, Attrs};
pub use body::Body;
pub use cursor::Malformed;
pub use features::{BuildIdEntry, Features, MemoryNode, MemoryTopology};
pub use file::{PerfFile, Unreadable};
pub use inflate::DecompressionBudget;
pub use mapped_file::{MappedFile, open_regular};
pub use record::{Record, record_name};
pub use records::Records;
pub use sample::{BranchStack, Registers, SampleId, SampleRecord};

pub(crate) use header::Ending;
pub(crate) use inflate::PayloadInflater;
