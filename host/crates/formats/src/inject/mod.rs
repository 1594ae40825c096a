//! Writes a perf.data in which synthesised samples replace the trace, as `perf inject --itrace`
//! does.

mod container;
mod events;
mod injector;
mod records;
mod restater;
mod wrapped;

pub use injector::inject;
pub use wrapped::WrappedCapture;
