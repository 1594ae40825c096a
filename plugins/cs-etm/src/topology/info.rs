//! The private words of `PERF_RECORD_AUXTRACE_INFO`, as perf and simpleperf write them.

use super::ThreadIdSource;
use crate::config::{Armv7Config, Etm4Config, UnitConfig};

const LATEST_VERSION: u64 = 2;
const ETM3_MAGIC: u64 = 0x3030_3030_3030_3030;
const ETM4_MAGIC: u64 = 0x4040_4040_4040_4040;
const ETE_MAGIC: u64 = 0x5050_5050_5050_5050;
/// Version 0 has no count of registers.
const ETM3_REGISTERS: u64 = 4;
const ETM4_REGISTERS: u64 = 7;
/// `TS_SOURCE` when timestamps are the virtual counter, which perf's clock follows.
const VIRTUAL_TIMESTAMPS: u64 = 1;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InfoError {
    #[error(
        "AUXTRACE_INFO has version {0}, and only 0 to {LATEST_VERSION} are known: update hwtrace"
    )]
    Version(u64),
    #[error("AUXTRACE_INFO is cut short in {0}: the capture is damaged")]
    CutShort(&'static str),
    #[error("AUXTRACE_INFO names the unknown kind of trace unit {0:#x}: the capture is damaged")]
    Magic(u64),
    #[error("AUXTRACE_INFO lists no CPU: the capture is damaged")]
    NoCpus,
}

/// What the recorder read from one CPU's trace unit.
#[derive(Debug, PartialEq, Eq)]
pub struct CpuMetadata {
    pub cpu: u32,
    pub config: UnitConfig,
    pub trace_id: u8,
    pub threads: ThreadIdSource,
    pub has_virtual_timestamps: bool,
}

pub fn parse(words: &[u64]) -> Result<Vec<CpuMetadata>, InfoError> {
    let (&[version, pmu_and_cpus, _snapshot], mut rest) =
        words.split_first_chunk().ok_or(InfoError::CutShort("its header"))?;
    if version > LATEST_VERSION {
        return Err(InfoError::Version(version));
    }
    let mut take = |count: u64| {
        let count = usize::try_from(count).unwrap_or(usize::MAX);
        rest.split_off(..count).ok_or(InfoError::CutShort("a CPU's registers"))
    };
    let mut cpus = Vec::new();
    for _ in 0..pmu_and_cpus as u32 {
        let (magic, cpu) = (take(1)?[0], take(1)?[0] as u32);
        let count = match (version, magic) {
            (0, ETM3_MAGIC) => ETM3_REGISTERS,
            (0, _) => ETM4_REGISTERS,
            _ => take(1)?[0],
        };
        cpus.push(match magic {
            ETM3_MAGIC => armv7(cpu, take(count)?)?,
            ETM4_MAGIC | ETE_MAGIC => etm4(cpu, take(count)?, magic == ETE_MAGIC)?,
            _ => return Err(InfoError::Magic(magic)),
        });
    }
    if cpus.is_empty() { Err(InfoError::NoCpus) } else { Ok(cpus) }
}

fn etm4(cpu: u32, registers: &[u64], has_devarch: bool) -> Result<CpuMetadata, InfoError> {
    let (&[configr, traceidr, idr0, idr1, idr2, idr8, _authstatus], mut rest) =
        registers.split_first_chunk().ok_or(InfoError::CutShort("a CPU's registers"))?;
    let devarch = if has_devarch { rest.split_off_first().copied().unwrap_or(0) } else { 0 };
    let [configr, idr0, idr1, idr2, idr8, devarch] =
        [configr, idr0, idr1, idr2, idr8, devarch].map(|word| word as u32);
    let config = Etm4Config { configr, idr0, idr1, idr2, idr8, devarch, m_profile: false };
    let threads = if config.traces_contextidr_el2() {
        ThreadIdSource::Vmid
    } else if config.traces_context_id() {
        ThreadIdSource::ContextId
    } else {
        ThreadIdSource::Untraced
    };
    Ok(CpuMetadata {
        cpu,
        config: UnitConfig::Etm4(config),
        trace_id: traceidr as u8 & 0x7f,
        threads,
        has_virtual_timestamps: rest.first() == Some(&VIRTUAL_TIMESTAMPS),
    })
}

fn armv7(cpu: u32, registers: &[u64]) -> Result<CpuMetadata, InfoError> {
    let &[etmcr, traceidr, etmccer, etmidr] =
        registers.first_chunk().ok_or(InfoError::CutShort("a CPU's registers"))?;
    let [etmcr, etmccer, etmidr] = [etmcr, etmccer, etmidr].map(|word| word as u32);
    let config = Armv7Config { etmcr, etmccer, etmidr, m_profile: false };
    let threads = if config.context_id_bytes() == 4 {
        ThreadIdSource::ContextId
    } else {
        ThreadIdSource::Untraced
    };
    let trace_id = traceidr as u8 & 0x7f;
    Ok(CpuMetadata {
        cpu,
        config: UnitConfig::Armv7(config),
        trace_id,
        threads,
        has_virtual_timestamps: false,
    })
}
