//! The private words of `PERF_RECORD_AUXTRACE_INFO`.

use hwtrace_plugin_api::Result;

/// Version 1 has no version word, so it is recognised by its size.
const VERSION_1_WORDS: usize = 2;
/// The header holds the version, its own size, the PMU type and the number of CPUs.
const HEADER_WORDS: usize = 4;
/// simpleperf uses the header of its CoreSight info, with the version that perf never writes.
const SIMPLEPERF_VERSION: u64 = 1;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct SpeInfo {
    /// None for a raw buffer.
    pub version: Option<u64>,
    pub cpus: Vec<CpuInfo>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuInfo {
    pub cpu: u64,
    pub midr: u64,
    /// The events that the CPU can filter on, and so can report.
    pub events: u64,
}

impl SpeInfo {
    pub fn parse(words: &[u64]) -> Result<Self> {
        let (version, header_words, count) = match *words {
            [] => return Ok(Self::default()),
            _ if words.len() == VERSION_1_WORDS => {
                return Ok(Self { version: Some(1), cpus: Vec::new() });
            }
            [SIMPLEPERF_VERSION, pmu_and_cpus, _snapshot, ref blocks @ ..] => {
                return Self::of_simpleperf(pmu_and_cpus as u32 as usize, blocks);
            }
            [version, header_words, _pmu_type, count, ..] => (version, header_words, count),
            _ => return Err("the SPE info record is cut short in its header".into()),
        };
        if version != 2 {
            return Err(format!("SPE info version {version} is unknown: update hwtrace").into());
        }
        let mut rest = (words.get(header_words as usize..))
            .filter(|_| header_words >= HEADER_WORDS as u64)
            .ok_or_else(|| {
                format!("the SPE info record's header size, {header_words}, is wrong")
            })?;
        let mut cpus = Vec::new();
        for block in 0..count {
            let cpu = CpuInfo::take(&mut rest);
            cpus.push(cpu.ok_or_else(|| {
                format!("the SPE info record is cut short after {block} of its {count} CPUs")
            })?);
        }
        Ok(Self { version: Some(version), cpus })
    }

    /// Each of the `count` CPUs has a block of one size: a magic number, the CPU's number, its MIDR,
    /// whether it has SPE, and the minimum interval. Of the last three, only a MIDR is as large as
    /// to have an implementer in bits 31:24.
    fn of_simpleperf(count: usize, blocks: &[u64]) -> Result<Self> {
        let size = blocks.len().checked_div(count).unwrap_or(usize::MAX);
        if size < 3 || !blocks.len().is_multiple_of(count) {
            let len = blocks.len();
            return Err(format!("simpleperf's SPE info has {len} words for {count} CPUs").into());
        }
        let cpu = |block: &[u64]| {
            let midr = *block[2..].iter().find(|word| (1..=0xff).contains(&(*word >> 24)))?;
            Some(CpuInfo { cpu: block[1], midr, events: 0 })
        };
        let cpus = blocks.chunks(size).filter_map(cpu).collect();
        Ok(Self { version: Some(SIMPLEPERF_VERSION), cpus })
    }
}

impl CpuInfo {
    fn take(words: &mut &[u64]) -> Option<Self> {
        let (&[_magic, cpu, count], rest) = words.split_first_chunk()?;
        let (parameters, rest) = rest.split_at_checked(count as usize)?;
        *words = rest;
        // The parameters are the MIDR, the PMU type, the minimum interval and, in later versions of
        // perf, the event filter.
        Some(Self {
            cpu,
            midr: *parameters.first()?,
            events: parameters.get(3).map_or(0, |&mask| mask),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAGIC: u64 = 0x1010_1010_1010_1010;

    #[test]
    fn version_1_is_known_by_its_size() {
        assert_eq!(
            SpeInfo::parse(&[2, 1]).unwrap(),
            SpeInfo { version: Some(1), cpus: Vec::new() }
        );
    }

    #[test]
    fn version_2_has_sparse_cpus_and_blocks_of_any_length() {
        let header = [2, 5, 9, 2, 0];
        let old = [MAGIC, 3, 3, 0xaa, 9, 256];
        let new = [MAGIC, 70, 5, 0xbb, 9, 256, 0xf0, 0];
        let cpus = SpeInfo::parse(&[&header[..], &old, &new].concat()).unwrap().cpus;
        let expected = [
            CpuInfo { cpu: 3, midr: 0xaa, events: 0 },
            CpuInfo { cpu: 70, midr: 0xbb, events: 0xf0 },
        ];
        assert_eq!(cpus, expected);
    }

    #[test]
    fn bad_sizes_and_versions_are_named() {
        let error = |words: &[u64]| SpeInfo::parse(words).unwrap_err().to_string();
        assert!(error(&[2, 4, 9]).contains("header"));
        assert!(error(&[1, 9 << 32 | 2, 0, MAGIC, 0, 0x410f_d810]).contains("3 words for 2 CPUs"));
        assert!(error(&[3, 4, 9, 0]).contains("version 3"));
        assert!(error(&[2, u64::MAX, 9, 0]).contains("header size"));
        assert!(error(&[2, 4, 9, u64::MAX, MAGIC, 0, 1, 0xaa]).contains("after 1 of"));
        assert!(error(&[2, 4, 9, 1, MAGIC, 0, u64::MAX]).contains("after 0 of"));
    }
}
