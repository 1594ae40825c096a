//! The hwtrace plugin for the Arm Statistical Profiling Extension (SPE).
//!
//! Bytes are framed into packets (`packet`), which end in records. Records of one shape share a
//! `layout`, so `scan` finds most of them with one comparison, and `columns` reads only the fields
//! that the host asked for.

mod batch;
mod clocks;
mod columns;
mod cpu;
mod data_source;
mod decoder;
mod event;
mod info;
mod layout;
mod listing;
mod models;
mod operation;
mod packet;
#[cfg(test)]
mod properties;
mod raw;
mod record;
mod recorder;
mod scan;
mod session;
mod split;
mod tables;

use hwtrace_plugin_api::{
    ImporterTable, Matcher, OptionSpec, OptionType, Plugin, RecorderTable, Result, Session, Str,
    Trace, register,
};

pub use raw::RawBuffer;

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

register!("arm-spe", ArmSpe, ImporterTable::of::<RawBuffer>(), RecorderTable::of::<ArmSpe>());
