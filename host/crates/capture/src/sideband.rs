//! What a capture says about threads and their memory.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use hwtrace_plugin_api::{Clock, Mode, NO_ID};

use crate::{Archive, BuildId, Inode};

/// The smallest page of any machine. A mapping starts and ends at a multiple of it.
pub const PAGE: u64 = 4096;

#[derive(Debug, Default)]
pub struct Sideband {
    /// Sorted by time; changes with the same time keep their order in the file.
    pub changes: Vec<TimedChange>,
    /// Whether the records have no times, as with `--per-thread`. A change's `time` is then its
    /// position in the file, and cannot be compared with a timestamp in the trace.
    pub is_untimed: bool,
    /// Whether times are those of `CLOCK_MONOTONIC`, and not of perf's own clock.
    pub is_monotonic: bool,
    /// Converts the CPU's counter to those times.
    pub clock: Clock,
    /// Whether it has context switches, and so names every thread that was traced.
    pub has_switches: bool,
    /// Whether an importer made it. Its maps then name files on this machine, and hold in every mode.
    pub is_imported: bool,
    /// The capture's table of build IDs, by path as recorded.
    pub build_ids: Vec<(PathBuf, BuildId)>,
    /// The `kcore_dir` that `perf record --kcore` saved beside the data.
    pub kcore_dir: Option<PathBuf>,
    /// The folder that the capture is in, where users leave the files that go with it.
    pub folder: Option<PathBuf>,
    /// The tar file that the capture is in.
    pub archive: Option<Arc<Archive>>,
    /// The ELF machine that the capture was made on, if it says.
    pub architecture: Option<object::Architecture>,
    /// What `uname -r` and `uname -n` printed there, or nothing.
    pub os_release: String,
    pub hostname: String,
    /// What perf calls its first CPU: on Arm, the value of `MIDR_EL1` in hexadecimal.
    pub cpuid: String,
    /// When the capture's file was last written, by which time the recording had ended.
    pub modified: Option<SystemTime>,
}

impl Sideband {
    /// The paths of a file that lies beside the capture: inside its tar file, and outside.
    pub fn beside(&self, name: &Path) -> impl Iterator<Item = PathBuf> {
        let archive = self.archive.iter().map(|archive| &archive.path);
        archive.chain(&self.folder).map(move |folder| folder.join(name))
    }

    /// Each map with its time, in order.
    pub fn maps(&self) -> impl Iterator<Item = (u64, &Map)> {
        self.changes.iter().filter_map(|timed| match &timed.change {
            Change::Map(map) => Some((timed.time, map)),
            _ => None,
        })
    }
}

#[derive(Debug)]
pub struct TimedChange {
    /// `NO_TIME` for what held before recording began, or in a capture without times.
    pub time: u64,
    /// `NO_ID` if the record does not say.
    pub cpu: u32,
    pub change: Change,
}

/// A process and one of its threads. Either may be `NO_ID`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Debug)]
pub enum Change {
    Comm {
        task: Task,
        name: String,
        exec: bool,
    },
    Fork {
        task: Task,
        parent: Task,
        inherits_maps: bool,
    },
    Exit {
        task: Task,
    },
    Map(Map),
    /// `task` runs on the CPU from now on: a switch, or the start of tracing.
    Runs {
        task: Task,
    },
    /// The kernel made code with no file, such as a BPF program or a trampoline.
    KernelSymbol {
        address: u64,
        len: u64,
        name: String,
        removed: bool,
    },
    /// The kernel patched its own code.
    TextPoke {
        address: u64,
        old: Vec<u8>,
        new: Vec<u8>,
    },
}

#[derive(Debug)]
pub struct Map {
    pub task: Task,
    pub mode: Mode,
    pub start: u64,
    pub len: u64,
    /// The offset in the file; for the kernel, the address of its reference symbol.
    pub offset: u64,
    pub path: PathBuf,
    pub build_id: Option<BuildId>,
    /// An `MMAP2` record has either this or a build ID.
    pub inode: Option<Inode>,
    pub kind: MapKind,
}

impl Map {
    /// Code from the start of a file, in no thread or mode. It is the base for maps that have no record.
    pub fn new(path: impl Into<PathBuf>, start: u64, len: u64) -> Self {
        let (task, mode, kind) = (Task { pid: NO_ID, tid: NO_ID }, Mode::UNKNOWN, MapKind::Code);
        Self {
            task,
            mode,
            start,
            len,
            offset: 0,
            path: path.into(),
            build_id: None,
            inode: None,
            kind,
        }
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.len)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapKind {
    Code,
    Data,
    /// A memory image from an importer, which has no symbols.
    Raw,
}
