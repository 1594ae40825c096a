//! Turns perf's records about threads and memory into the sideband.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use hwtrace_plugin_api::{Mode, NO_ID};
use object::Architecture;
use rustc_hash::FxHashMap;

use crate::origin::RecordOrigin;
use crate::perf::layout::{self, misc};
use crate::perf::{Body, BuildIdEntry, PerfFile, Record};
use crate::{BuildId, Change, Inode, Map, MapKind, Sideband, Task, TimedChange};

#[derive(Default)]
pub(crate) struct SidebandBuilder {
    sideband: Sideband,
    /// The task last seen to run on each CPU, and since when.
    running: FxHashMap<u32, (Task, u64)>,
}

impl SidebandBuilder {
    /// Adds a record, if it is about threads or memory.
    pub fn add(&mut self, record: &Record<'_>, body: Body<'_>, origin: RecordOrigin) {
        if let Body::BuildId(entry) = body {
            self.add_build_id(entry);
        }
        self.sideband.has_switches |= matches!(body, Body::Switch { .. });
        if let Some(change) = change(record, body, origin) {
            self.push(origin.time, origin.cpu, change);
        }
    }

    pub fn push(&mut self, time: u64, cpu: u32, change: Change) {
        if let Change::Runs { task } = change {
            // Most `ITRACE_START` records and half of all switches name the task that is already
            // running.
            if self.running.get(&cpu).is_some_and(|&(last, since)| last == task && since <= time) {
                return;
            }
            self.running.insert(cpu, (task, time));
        }
        self.sideband.changes.push(TimedChange { time, cpu, change });
    }

    pub fn finish(mut self, perf: &PerfFile) -> Sideband {
        perf.build_ids().for_each(|entry| self.add_build_id(entry));
        self.sideband.architecture = architecture(&perf.features().arch);
        self.sideband.os_release = perf.features().os_release.clone();
        self.sideband.cpuid = perf.features().cpuid.clone();
        self.sideband.hostname = perf.features().hostname.clone();
        self.sideband.is_monotonic = perf.attrs().iter().any(|attr| {
            attr.fields.flags.get() & layout::ATTR_USE_CLOCKID != 0
                && attr.fields.clockid.get().cast_signed() == libc::CLOCK_MONOTONIC
        });
        self.sideband.changes.sort_by_cached_key(|change| change.time);
        self.sideband
    }

    fn add_build_id(&mut self, entry: BuildIdEntry<'_>) {
        // A guest's file must not lend its build ID to the host's file at the same path.
        let is_guest_file = matches!(entry.mode, Mode::GUEST_KERNEL | Mode::GUEST_USER)
            && entry.filename.starts_with(b"/");
        if let Some(id) = BuildId::new(entry.id).filter(|_| !is_guest_file) {
            self.sideband.build_ids.push((path(entry.filename), id));
        }
    }
}

fn change(record: &Record<'_>, body: Body<'_>, origin: RecordOrigin) -> Option<Change> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let task = |thread: &layout::Thread| Task { pid: thread.pid.get(), tid: thread.tid.get() };
    let child = |fork: &layout::Fork| Task { pid: fork.pid.get(), tid: fork.tid.get() };
    Some(match body {
        Body::Mmap { map, prot, build_id, inode, filename } => Change::Map(Map {
            task: Task { pid: map.pid.get(), tid: map.tid.get() },
            mode: record.mode(),
            start: map.start.get(),
            len: map.len.get(),
            offset: match map.pgoff.get() {
                // simpleperf starts the kernel's map at its reference symbol, and gives no offset.
                0 if filename == b"[kernel.kallsyms]_stext" => map.start.get(),
                offset => offset,
            },
            path: path(filename),
            build_id: BuildId::new(build_id),
            inode: inode.filter(|inode| inode.ino.get() != 0).map(|inode| Inode {
                major: inode.maj.get(),
                minor: inode.min.get(),
                number: inode.ino.get(),
                generation: inode.ino_generation.get(),
            }),
            kind: map_kind(record, prot),
        }),
        Body::Comm { thread, comm } => {
            Change::Comm { task: task(thread), name: text(comm), exec: record.has(misc::COMM_EXEC) }
        }
        Body::Fork(fork) => Change::Fork {
            task: child(fork),
            parent: Task { pid: fork.ppid.get(), tid: fork.ptid.get() },
            inherits_maps: !record.has(misc::FORK_EXEC),
        },
        Body::Exit(exit) => Change::Exit { task: child(exit) },
        Body::ItraceStart(thread) => Change::Runs { task: task(thread) },
        Body::Switch { next_prev } if record.has(misc::SWITCH_OUT) => {
            Change::Runs { task: task(next_prev?) }
        }
        Body::Switch { .. } if origin.task.tid != NO_ID => Change::Runs { task: origin.task },
        Body::Ksymbol { symbol, name } => Change::KernelSymbol {
            address: symbol.addr.get(),
            len: symbol.len.get().into(),
            name: text(name),
            removed: symbol.flags.get() & layout::KSYMBOL_UNREGISTER != 0,
        },
        Body::TextPoke { addr, old, new } => {
            Change::TextPoke { address: addr, old: old.into(), new: new.into() }
        }
        _ => return None,
    })
}

/// perf marks a data map in `misc`, and simpleperf only in `prot`. The kernel's own maps have a
/// `prot` of 0.
fn map_kind(record: &Record<'_>, prot: Option<u32>) -> MapKind {
    let lacks_exec = prot.is_some_and(|prot| prot != 0 && prot & layout::PROT_EXEC == 0);
    if record.has(misc::MMAP_DATA) || lacks_exec { MapKind::Data } else { MapKind::Code }
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn architecture(uname: &str) -> Option<Architecture> {
    Some(match uname {
        "aarch64" | "arm64" => Architecture::Aarch64,
        "x86_64" => Architecture::X86_64,
        "i386" | "i486" | "i586" | "i686" => Architecture::I386,
        "riscv64" => Architecture::Riscv64,
        _ if uname.starts_with("arm") => Architecture::Arm,
        _ => return None,
    })
}
