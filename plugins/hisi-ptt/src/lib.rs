//! hwtrace decoder for HiSilicon PCIe Tune and Trace (PTT), which records the headers of TLPs.
//!
//! [`EntryFormat`] and [`Tlp`] decode single entries, and need nothing else of hwtrace.

#[macro_use]
mod columns;

mod entry;
mod first_entries;
mod glossary;
mod import;
mod listing;
mod matching;
mod names;
mod open_requests;
mod raw;
mod recorder;
mod records;
mod relay;
mod session;
mod settings;
mod stream;
#[cfg(test)]
mod tests;
mod time;
mod tlp;
mod transaction;
mod transactions;

pub use entry::EntryFormat;
pub use names::TlpKind;
pub use session::HisiPtt;
pub use tlp::Tlp;

hwtrace_plugin_api::register!(
    "hisi-ptt",
    HisiPtt,
    hwtrace_plugin_api::ImporterTable::of::<import::RawPttImporter>(),
    hwtrace_plugin_api::RecorderTable::of::<HisiPtt>(),
    hwtrace_plugin_api::GlossaryTable::new(glossary::TERMS)
);
