//! The optional sections that describe the recording machine.

use std::collections::BTreeMap;

use hwtrace_plugin_api::Mode;
use zerocopy::little_endian::U64;

use super::Record;
use super::cursor::{ByteCursor, ReadResult};
use super::layout::{self, feature, misc};

/// What the feature sections say. A field is empty if its section is absent or damaged.
#[derive(Debug, Default)]
pub struct Features {
    pub hostname: String,
    pub os_release: String,
    /// The version of perf that made the file.
    pub version: String,
    /// As `uname -m` prints it.
    pub arch: String,
    pub cpus_online: Option<u32>,
    pub cpuid: String,
    pub cmdline: Vec<String>,
    /// PMU names by [`Attr::pmu_type`](super::Attr::pmu_type).
    pub pmu_mappings: BTreeMap<u32, String>,
    pub memory_topology: MemoryTopology,
    /// In the order of the attrs.
    pub(super) event_names: Vec<String>,
}

/// Which NUMA node each block of physical memory belongs to.
#[derive(Debug, Default)]
pub struct MemoryTopology {
    pub block_size: u64,
    pub nodes: Vec<MemoryNode>,
}

#[derive(Debug)]
pub struct MemoryNode {
    pub node: u64,
    /// A bitmap of block numbers.
    pub blocks: Vec<u64>,
}

impl MemoryTopology {
    pub fn node_of(&self, physical_address: u64) -> Option<u64> {
        let block = physical_address.checked_div(self.block_size)?;
        let word = usize::try_from(block / 64).ok()?;
        let holds = |bits: &u64| bits >> (block % 64) & 1 != 0;
        Some(self.nodes.iter().find(|node| node.blocks.get(word).is_some_and(holds))?.node)
    }

    fn parse(section: &mut ByteCursor<'_>) -> ReadResult<Self> {
        section.u64("mem_topology.version")?;
        let block_size = section.u64("mem_topology.block_size")?;
        let count = section.u64("mem_topology.nr")?;
        let nodes = section.list(count, |entry| {
            let node = entry.u64("mem_topology.node")?;
            entry.u64("mem_topology.size")?;
            let bits = entry.u64("mem_topology.bitmap.size")?;
            let words = entry.array::<U64>(bits.div_ceil(64), "mem_topology.bitmap")?;
            Ok(MemoryNode { node, blocks: words.iter().map(|word| word.get()).collect() })
        })?;
        Ok(Self { block_size, nodes })
    }
}

impl Features {
    /// Reads a section, unless it is of a kind that hwtrace does not use.
    pub(super) fn add(&mut self, number: u8, mut section: ByteCursor<'_>) -> ReadResult<()> {
        match number {
            feature::HOSTNAME => self.hostname = section.string("hostname")?,
            feature::OSRELEASE => self.os_release = section.string("osrelease")?,
            feature::VERSION => self.version = section.string("version")?,
            feature::ARCH => self.arch = section.string("arch")?,
            feature::CPUID => self.cpuid = section.string("cpuid")?,
            feature::NRCPUS => {
                section.u32("nr_cpus_available")?;
                self.cpus_online = Some(section.u32("nr_cpus_online")?);
            }
            feature::CMDLINE => {
                let count = section.u32("cmdline.nr")?;
                self.cmdline = section.list(count, |word| word.string("cmdline"))?;
            }
            feature::EVENT_DESC => self.event_names = event_names(&mut section)?,
            feature::PMU_MAPPINGS => {
                let count = section.u32("pmu_mappings.nr")?;
                self.pmu_mappings.extend(section.list(count, |entry| {
                    Ok((entry.u32("pmu_mappings.type")?, entry.string("pmu_mappings.name")?))
                })?);
            }
            feature::MEM_TOPOLOGY => self.memory_topology = MemoryTopology::parse(&mut section)?,
            feature::BUILD_ID => {
                BuildIdEntry::table(section).try_for_each(|entry| entry.map(drop))?
            }
            _ => {}
        }
        Ok(())
    }
}

fn event_names(section: &mut ByteCursor<'_>) -> ReadResult<Vec<String>> {
    let count = section.u32("event_desc.nr")?;
    let attr_size = section.u32("event_desc.attr_size")?;
    section.list(count, |event| {
        event.bytes(attr_size.into(), "event_desc.attr")?;
        let ids = event.u32("event_desc.nr_ids")?;
        let name = event.string("event_desc.name")?;
        event.array::<U64>(ids.into(), "event_desc.ids")?;
        Ok(name)
    })
}

/// The build ID of a file: a row of the `BUILD_ID` section, or a record of the same layout.
#[derive(Clone, Copy, Debug)]
pub struct BuildIdEntry<'a> {
    pub mode: Mode,
    pub id: &'a [u8],
    pub filename: &'a [u8],
}

impl<'a> BuildIdEntry<'a> {
    pub(super) fn parse(record: &Record<'a>) -> ReadResult<Self> {
        let mut body = record.body();
        let layout::BuildId { data, size, .. } = body.read("build_id")?;
        let size = if record.has(misc::BUILD_ID_SIZE) { *size } else { u8::MAX };
        let id = &data[..data.len().min(size.into())];
        Ok(Self { mode: record.mode(), id, filename: body.c_string() })
    }

    /// The rows of a section, up to and including the first that is damaged.
    pub(super) fn table(mut section: ByteCursor<'a>) -> impl Iterator<Item = ReadResult<Self>> {
        std::iter::from_fn(move || {
            (!section.rest.is_empty()).then(|| {
                let entry = Record::read(&mut section).and_then(|record| Self::parse(&record));
                entry.inspect_err(|_| section.rest = &[])
            })
        })
    }
}
