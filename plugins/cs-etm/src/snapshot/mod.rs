//! Arm's snapshot folders: trace buffers, memory dumps, and `.ini` files that tie them together.

mod buffer;
mod device;
mod importer;
mod ini;
mod memory;

use std::path::PathBuf;

pub use buffer::BufferFormat;
use buffer::SnapshotBuffer;
pub use device::Device;
use ini::{IniFile, SnapshotResult};
pub use ini::{NUMBER, list, number};
use memory::Memory;
pub use memory::{Space, SpaceThreads};

pub struct Snapshot {
    /// Buffer `n` is queue `n` of the imported trace.
    pub buffers: Vec<SnapshotBuffer>,
    /// In the order of their buffers.
    pub sources: Vec<SnapshotSource>,
    /// Notes for the user on what the folder lacks, where the rest can still be decoded.
    pub notes: Vec<String>,
    devices: Vec<Device>,
    memories: Vec<Memory>,
}

/// A trace source in one buffer.
#[derive(Clone, Copy, Debug)]
pub struct SnapshotSource {
    pub buffer: usize,
    device: usize,
    /// `None` if the snapshot does not say which core the source traces.
    pub core: Option<Core>,
}

#[derive(Clone, Copy, Debug)]
pub struct Core {
    /// The core's index among the cores of the device list.
    pub cpu: u32,
    pub m_profile: bool,
    pub threads: SpaceThreads,
}

impl Snapshot {
    pub fn device(&self, source: &SnapshotSource) -> &Device {
        &self.devices[source.device]
    }

    fn read(index: PathBuf) -> SnapshotResult<Self> {
        let index = IniFile::read(index)?;
        let version = index.section("snapshot")?.get("version").unwrap_or("1.0");
        if version.split('.').next() != Some("1") {
            return Err(index.error(format_args!("version {version} is not supported, only 1.x")));
        }
        let metadata =
            IniFile::read(index.resolve_path(index.section("trace")?.text("metadata")?))?;
        let devices = index.entries("device_list").map(|(_, file)| index.resolve_path(file));
        let mut snapshot = Self {
            buffers: SnapshotBuffer::read_all(&metadata)?,
            devices: devices.map(Device::read).collect::<SnapshotResult<_>>()?,
            sources: Vec::new(),
            notes: Vec::new(),
            memories: Vec::new(),
        };
        let cores = snapshot.read_cores()?;
        snapshot.link_sources(&metadata, &cores)?;
        Ok(snapshot)
    }

    fn of_class(&self, class: &str) -> impl Iterator<Item = usize> {
        (0..self.devices.len()).filter(move |&index| self.devices[index].class == class)
    }

    /// Each core, by its name.
    fn read_cores(&mut self) -> SnapshotResult<Vec<(String, Core)>> {
        let mut cores = Vec::new();
        for (cpu, index) in (0..).zip(self.of_class("core").collect::<Vec<_>>()) {
            let device = &self.devices[index];
            let memory = Memory::read(device, cpu)?;
            let core = Core { cpu, m_profile: device.is_m_profile(), threads: memory.threads() };
            cores.push((device.name.clone(), core));
            self.memories.push(memory);
        }
        Ok(cores)
    }

    fn link_sources(&mut self, metadata: &IniFile, cores: &[(String, Core)]) -> SnapshotResult<()> {
        let mut links: Vec<(&str, &str)> = (metadata.entries("source_buffers"))
            .flat_map(|(source, buffers)| ini::list(buffers).map(move |buffer| (source, buffer)))
            .collect();
        // With one buffer, the section is optional.
        if let ([], [only]) = (&links[..], &self.buffers[..]) {
            let sources = self.of_class("trace_source");
            links.extend(sources.map(|index| (&*self.devices[index].name, &*only.name)));
        }
        let same = str::eq_ignore_ascii_case;
        let mut undefined = Vec::new();
        for (name, buffer) in links {
            let Some(buffer) = self.buffers.iter().position(|known| same(&known.name, buffer))
            else {
                self.notes.push(format!("{name} writes to {buffer}, which the snapshot lacks"));
                continue;
            };
            let Some(device) = self.devices.iter().position(|device| same(&device.name, name))
            else {
                undefined.push(name);
                continue;
            };
            let needs_core = self.devices[device].traces_a_core();
            let core = (metadata.entries("core_trace_sources"))
                .filter(|&(_, source)| same(source, name))
                .find_map(|(core, _)| cores.iter().find(|(known, _)| same(known, core)))
                .or(cores
                    .first()
                    .filter(|_| cores.len() == 1 && self.devices[device].can_have_a_core()))
                .map(|&(_, core)| core);
            if core.is_none() && needs_core {
                let fix = "in [core_trace_sources], pair it with a device that has class=core";
                self.notes.push(format!("{name} has no core, and so no memory: {fix}"));
            }
            self.sources.push(SnapshotSource { buffer, device, core });
        }
        if !undefined.is_empty() {
            let (names, fix) = (undefined.join(", "), "add their files to [device_list]");
            self.notes.push(format!("no device file defines the trace sources {names}: {fix}"));
        }
        if self.sources.is_empty() {
            let causes: String = self.notes.iter().flat_map(|note| ["; ", note]).collect();
            return Err(metadata.error(format_args!("no trace source has a buffer{causes}")));
        }
        self.sources.sort_by_key(|source| (source.buffer, source.device));
        self.sources.dedup_by_key(|source| (source.buffer, source.device));
        Ok(())
    }
}
