//! The hwtrace plugin for Arm CoreSight: instruction trace, and the software trace of STM and ITM.
//!
//! Each layer imports only from its own row and those above it.
//!
//! | Layer | Job |
//! |---|---|
//! | `bits`, `isa`, `config` | Instruction encodings, and the registers of a trace unit |
//! | `frames`, `snapshot`, `topology` | Which trace unit wrote which bytes |
//! | `stream` | One source's bytes, split at its A-sync packets |
//! | `flow`, `listing` | The walk through the program's code, and the lines of `dump` |
//! | `evidence`, `protocol`, `etm4`, `armv7` | Packets, and what they say once speculation is resolved |
//! | `decoders`, `flow_decoder`, `lister` | The products of instruction trace: flow and packets |
//! | `software` | The products of an STM or an ITM: records and packets |
//! | `raw` | The topology of a bare buffer, from trial parses of its bytes |
//! | `describe`, `unit_decoder`, `session`, `recorder` | The plugin API's entry points |
//!
//! A *trace unit* is the hardware that traces a core. A *work unit* is the plugin API's `Unit`.

mod armv7;
mod bits;
mod config;
mod decoders;
mod describe;
mod etm4;
mod evidence;
mod flow;
mod flow_decoder;
mod frames;
mod isa;
mod lister;
mod listing;
mod protocol;
mod raw;
mod recorder;
mod session;
mod snapshot;
mod software;
mod stream;
mod topology;
mod unit_decoder;

use hwtrace_plugin_api::{
    ElfImporterTable, ImporterTable, Matcher, OPTION_TRUST_TIMESTAMPS, OptionSpec, OptionType,
    Plugin, RecorderTable, Result, Session, Str, Trace, register,
};

use raw::{RawBuffer, has_raw_option, raw_topology};
use session::CoreSightSession;
use snapshot::Snapshot;
use topology::Topology;

/// `PERF_AUXTRACE_CS_ETM`.
const INFO_TYPE: u32 = 3;

pub struct CsEtm;

impl Plugin for CsEtm {
    const MATCHER: Matcher<'static> = Matcher::new(&[Str::new("cs_etm")], &[INFO_TYPE]);
    const OPTIONS: &'static [OptionSpec<'static>] = &[
        OptionSpec::new(
            OPTION_TRUST_TIMESTAMPS,
            OptionType::BOOL,
            "Take timestamps to be on perf's clock, as --itrace=T does",
        ),
        raw::CORE,
        raw::REGISTERS,
        raw::PROTOCOL,
        raw::FORMAT,
    ];

    fn open<'a>(trace: &'a Trace<'a>) -> Result<Box<dyn Session + 'a>> {
        let chunks = trace.chunks.as_slice();
        if let Some(topology) = raw_topology(trace) {
            return Ok(Box::new(CoreSightSession::new(topology?, chunks)));
        }
        let mut topology = match Snapshot::of_info(&trace.info) {
            Some(snapshot) => Topology::of_snapshot(&snapshot?, chunks)?,
            None => Topology::of_perf(trace)?,
        };
        if has_raw_option(&trace.options) {
            let note =
                "the capture gives its own registers, so the options for a raw buffer are not used";
            topology.notes.push(note.to_owned());
        }
        Ok(Box::new(CoreSightSession::new(topology, chunks)))
    }
}

register!(
    "cs-etm",
    CsEtm,
    ImporterTable::of::<Snapshot>(),
    ElfImporterTable::of::<Snapshot>(),
    ElfImporterTable::of::<RawBuffer>(),
    RecorderTable::of::<CsEtm>()
);
