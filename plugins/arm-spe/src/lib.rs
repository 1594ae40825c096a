//! The hwtrace plugin for the Arm Statistical Profiling Extension (SPE).
//!
//! `packet` splits bytes into packets, and a record is the packets up to an End or a Timestamp.
//! Records with the same packet headers share a `layout`, so `scan` recognises most of them with
//! one comparison. `columns` then reads only the fields that the host asked for.

mod batch;
mod clocks;
mod columns;
mod cpu;
mod data_source;
mod decoder;
mod event;
mod glossary;
mod info;
mod layout;
mod listing;
mod models;
mod operation;
mod packet;
mod raw;
mod record;
mod recorder;
mod scan;
mod session;
mod split;
mod tables;
#[cfg(test)]
mod tests;

use hwtrace_plugin_api::{
    GlossaryTable, ImporterTable, Matcher, OptionSpec, OptionType, Plugin, RecorderTable, Result,
    Session, Str, Trace, register,
};

/// `PERF_AUXTRACE_ARM_SPE`.
const INFO_TYPE: u32 = 4;

pub struct ArmSpe;

impl Plugin for ArmSpe {
    const MATCHER: Matcher<'static> = Matcher::new(&[Str::new("arm_spe*")], &[INFO_TYPE]);
    const OPTIONS: &'static [OptionSpec<'static>] = &[
        OptionSpec::new("models", OptionType::PATH, "A TOML file of CPUs' data sources and events"),
        OptionSpec::new("midr", OptionType::TEXT, "The MIDR of every CPU, such as 0x410fd0c0"),
    ];

    fn open<'a>(trace: &'a Trace<'a>) -> Result<Box<dyn Session + 'a>> {
        Ok(Box::new(session::SpeSession::open(trace)?))
    }
}

register!(
    "arm-spe",
    ArmSpe,
    ImporterTable::of::<raw::RawSpeImporter>(),
    RecorderTable::of::<ArmSpe>(),
    GlossaryTable::new(glossary::TERMS)
);
