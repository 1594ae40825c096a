//! hwtrace decoder for HiSilicon PCIe Tune and Trace (PTT), which records the headers of TLPs.
//!
//! [`Format`] and [`Tlp`] decode single entries, and need nothing else of hwtrace.

#[macro_use]
mod columns;

mod checkpoints;
mod clock;
mod entry;
mod import;
mod listing;
mod matching;
mod names;
mod raw;
mod recorder;
mod records;
mod sample;
mod session;
mod settings;
mod stream;
#[cfg(test)]
mod tests;
mod tlp;
mod transactions;

pub use entry::Format;
pub use names::Kind;
pub use session::HisiPtt;
pub use tlp::Tlp;

hwtrace_plugin_api::register!(
    "hisi-ptt",
    HisiPtt,
    hwtrace_plugin_api::ImporterTable::of::<import::RawBuffer>(),
    hwtrace_plugin_api::RecorderTable::of::<HisiPtt>()
);
