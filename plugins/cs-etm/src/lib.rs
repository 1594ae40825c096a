//! hwtrace decoder for Arm CoreSight instruction trace.
//!
//! | Layer | Job |
//! |---|---|
//! | `topology`, `snapshot` | Which trace unit wrote which bytes, and with what registers |
//! | `frames`, `stream` | One source's bytes, cut at its sync points |
//! | `protocol`, `etm4`, `armv7` | Packets, and what they say once speculation is resolved |
//! | `isa`, `flow` | The walk through the program's code |
//! | `follower`, `listing` | The two products: flow and packets |

mod armv7;
mod describe;
mod etm4;
mod flow;
mod follower;
pub mod frames;
pub mod isa;
mod listing;
mod protocol;
mod recorder;
mod session;
pub mod snapshot;
mod stream;
mod topology;

use hwtrace_plugin_api::{
    ImporterTable, Matcher, OPTION_TRUST_TIMESTAMPS, OptionSpec, OptionType, Plugin, RecorderTable,
    Result, Session, Str, Trace, register,
};

use session::CoreSight;
use snapshot::Snapshot;
use topology::Topology;

/// `PERF_AUXTRACE_CS_ETM`.
const INFO_TYPE: u32 = 3;

pub struct CsEtm;

impl Plugin for CsEtm {
    const MATCHER: Matcher<'static> = Matcher::new(&[Str::new("cs_etm")], &[INFO_TYPE]);
    const OPTIONS: &'static [OptionSpec<'static>] = &[OptionSpec::new(
        OPTION_TRUST_TIMESTAMPS,
        OptionType::BOOL,
        "Take timestamps to be on perf's clock, as --itrace=T does",
    )];

    fn open<'a>(trace: &'a Trace<'a>) -> Result<Box<dyn Session + 'a>> {
        let chunks = trace.chunks.as_slice();
        let topology = match Snapshot::of_info(&trace.info) {
            Some(snapshot) => Topology::of_snapshot(&snapshot?, chunks)?,
            None => Topology::of_perf(trace)?,
        };
        Ok(Box::new(CoreSight::new(topology, chunks)))
    }
}

register!("cs-etm", CsEtm, ImporterTable::of::<Snapshot>(), RecorderTable::of::<CsEtm>());
