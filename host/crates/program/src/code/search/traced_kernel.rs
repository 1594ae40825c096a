//! Which kernel a capture was made on, and whether hwtrace is running on that kernel.

use std::path::PathBuf;

use hwtrace_capture::BuildId;
use object::read::elf::NoteIterator;
use object::{Endianness, elf};

use super::mounts::{procfs, sysfs};
use crate::code::ObjectFile;
use crate::code::elf::bytes::Bytes;

/// What a capture says about its kernel.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct TracedKernel {
    /// A capture of user code alone often has none.
    pub build_id: Option<BuildId>,
    /// As `uname -r` prints it, or empty.
    pub release: String,
    pub hostname: String,
    /// Whether it ran on a Cortex-A53, for whose erratum it lays modules out differently.
    pub has_erratum_843419: bool,
    /// The copy of its memory that `perf record --kcore` saved.
    pub kcore: Option<PathBuf>,
}

impl TracedKernel {
    /// Whether this machine runs the same build. Without a build ID, the same release on a host
    /// of the same name counts as that.
    pub(crate) fn is_running(&self) -> bool {
        let has = |setting: &str, value: &str| {
            let path = procfs().join("sys/kernel").join(setting);
            Bytes::read(&path).is_ok_and(|text| text.trim_ascii() == value.as_bytes())
        };
        match self.build_id {
            Some(id) => running_build_id() == Some(id),
            None => has("osrelease", &self.release) && has("hostname", &self.hostname),
        }
    }

    /// The release in the banner of `vmlinux`, if that is not the traced one.
    pub(crate) fn other_release_of(&self, vmlinux: &ObjectFile) -> Option<String> {
        const BANNER: &[u8] = b"Linux version ";
        if self.release.is_empty() {
            return None;
        }
        let mut releases = vmlinux.loaded().flat_map(|(_, bytes)| {
            memchr::memmem::find_iter(bytes, BANNER).filter_map(|at| {
                let word = bytes[at + BANNER.len()..].split(|byte| !byte.is_ascii_graphic()).next();
                word.filter(|word| word.first().is_some_and(u8::is_ascii_digit))
            })
        });
        let found = releases.next()?;
        (found != self.release.as_bytes()).then(|| String::from_utf8_lossy(found).into_owned())
    }
}

fn running_build_id() -> Option<BuildId> {
    let notes = Bytes::read(&sysfs().join("kernel/notes")).ok()?;
    let endian = Endianness::default();
    let notes = NoteIterator::<elf::FileHeader64<Endianness>>::new(endian, 4, &notes).ok()?;
    let is_id = |note: &object::read::elf::Note<'_, _>| {
        note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID
    };
    BuildId::new(notes.map_while(Result::ok).find(is_id)?.desc())
}
