//! A core's memory dumps. The host keeps code by thread, so each address space gets a
//! pseudo-thread.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use hwtrace_plugin_api::{ElfFile, ElfLoader, FileRange, Import, Str};

use super::device::Device;
use super::ini::{IniFile, Section, SnapshotResult};

/// An address space of a core. EL0 shares that of EL1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    El1Secure,
    El1NonSecure,
    El2NonSecure,
    El3,
    El2Secure,
    El1Realm,
    El2Realm,
    Root,
}

const SPACES: usize = Space::Root as usize + 1;

/// The thread whose code a core sees in each [`Space`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpaceThreads([u32; SPACES]);

impl SpaceThreads {
    /// The same thread for every space.
    pub fn one(tid: u32) -> Self {
        Self([tid; SPACES])
    }

    pub fn tid(&self, space: Space) -> u32 {
        self.0[space as usize]
    }
}

#[derive(Clone, Copy)]
enum DumpContent {
    /// Some bytes of a file.
    Image { address: u64, offset: u64, len: u64 },
    /// The segments of an ELF file, with the lowest at `address` if there is one.
    Program { address: Option<u64> },
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == object::elf::ELFMAG
}

struct Dump {
    path: PathBuf,
    content: DumpContent,
    /// `None` if the dump is visible in every address space.
    spaces: Option<&'static [Space]>,
}

impl Dump {
    fn read(file: &IniFile, section: Section<'_>) -> SnapshotResult<Self> {
        use Space::*;
        let space = section.get("space").unwrap_or("ANY");
        let spaces: Option<&[Space]> = match space.to_ascii_uppercase().as_str() {
            "ANY" | "P" => None,
            "S" | "SP" => Some(&[El1Secure, El2Secure, El3]),
            "N" | "NP" => Some(&[El1NonSecure, El2NonSecure]),
            "R" => Some(&[El1Realm, El2Realm]),
            "EL1S" => Some(&[El1Secure]),
            "EL1N" => Some(&[El1NonSecure]),
            "EL1R" => Some(&[El1Realm]),
            "EL2" | "EL2N" | "H" => Some(&[El2NonSecure]),
            "EL2S" => Some(&[El2Secure]),
            "EL2R" => Some(&[El2Realm]),
            "EL3" => Some(&[El3]),
            "ROOT" => Some(&[Root]),
            _ => return Err(section.error(format_args!("has the unknown space `{space}`"))),
        };
        let path = file.resolve_path(section.text("file")?);
        let address = section.get("address").map(|_| section.number("address")).transpose()?;
        // A missing file is named later, and with no address it can only have been a program.
        let is_program = is_elf(&path) || (address.is_none() && !path.exists());
        let content = match section.get("offset") {
            None if is_program => DumpContent::Program { address },
            _ => DumpContent::Image {
                address: section.number("address")?,
                offset: section.number_or("offset", 0)?,
                len: section.number_or("length", u64::MAX)?,
            },
        };
        Ok(Self { path, content, spaces })
    }

    fn is_in(&self, space: usize) -> bool {
        self.spaces.is_none_or(|spaces| spaces.iter().any(|&own| own as usize == space))
    }
}

/// The memory dumps of one core.
pub(super) struct Memory {
    name: String,
    dumps: Vec<Dump>,
    first_tid: u32,
}

impl Memory {
    /// The dumps of `core`, which is number `cpu`.
    pub(super) fn read(core: &Device, cpu: u32) -> SnapshotResult<Self> {
        let is_dump = |section: &Section| section.name.to_ascii_lowercase().starts_with("dump");
        let dumps = core.file.sections().filter(is_dump).map(|dump| Dump::read(&core.file, dump));
        let (name, first_tid) = (core.name.clone(), 1 + cpu * SPACES as u32);
        Ok(Self { name, dumps: dumps.collect::<SnapshotResult<_>>()?, first_tid })
    }

    /// Spaces that see the same dumps share a thread.
    pub(super) fn threads(&self) -> SpaceThreads {
        SpaceThreads(std::array::from_fn(|space| {
            let same = |&other: &usize| self.dumps.iter().all(|d| d.is_in(other) == d.is_in(space));
            self.first_tid + (0..space).find(same).unwrap_or(space) as u32
        }))
    }

    pub(super) fn import(&self, import: &mut Import<'_>, mut loader: Option<&mut ElfLoader<'_>>) {
        let threads = self.threads().0.into_iter().enumerate();
        for (space, tid) in threads.filter(|&(space, tid)| tid == self.first_tid + space as u32) {
            import.thread(tid, Str::new(&self.name));
            for dump in self.dumps.iter().filter(|dump| dump.is_in(space)) {
                match (dump.content, &mut loader) {
                    (DumpContent::Image { address, offset, len }, _) => {
                        import.memory(tid, address, &FileRange::new(&dump.path, offset, len));
                    }
                    (DumpContent::Program { address }, Some(loader)) => {
                        loader.load(tid, &ElfFile::new(&dump.path, address));
                    }
                    (DumpContent::Program { .. }, None) => {}
                }
            }
        }
    }
}
