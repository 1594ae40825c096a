//! A file that is nothing but a trace buffer, as a debug probe saves one.
//!
//! Such a file does not say how it was made. Each way in which it could have been is tried on a
//! sample, and the one that explains most of the bytes is taken. Where several would decode
//! differently, nothing is guessed: the user is told which option decides.

mod cores;
mod firmware;
mod identify;
mod importer;

mod settings;
mod topology;

pub use importer::RawBuffer;
pub use settings::{CORE, FORMAT, PROTOCOL, REGISTERS, has_raw_option};
pub use topology::raw_topology;
