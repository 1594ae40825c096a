//! Reads the perf.data container, without copying it.
//!
//! [`layout`] has the raw structures. [`Record`], [`Sample`] and [`Features`] read them with every
//! size checked, and [`PerfFile`] is where to start.

mod attr;
mod cursor;
mod features;
mod file;
mod inflate;
pub mod layout;
mod mapped_file;
mod record;
mod records;
mod sample;

pub use attr::{Attr, Attrs};
pub use cursor::Malformed;
pub use features::{BuildIdEntry, Features, MemoryNode, MemoryTopology, NumaNode};
pub use file::{Ending, PerfFile, Unreadable};
pub use inflate::{Allowance, PayloadInflater};
pub use mapped_file::{MappedFile, open_regular};
pub use record::{Body, Record, record_name};
pub use records::Records;
pub use sample::{BranchStack, Registers, Sample, SampleId};
