//! The `importer/1` interface: reading a trace from a container other than perf.data.
#![allow(unsafe_code)]

use std::ffi::{OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use abi_stable::StableAbi;

use crate::callbacks::State;
use crate::status::{attempt, guard};
use crate::{Failure, InterfaceTable, Result, Slice, Status, Str};

/// Reads another container for the same plugin's decoder.
pub trait Importer {
    /// What `--input-format` calls the container.
    const FORMAT: &'static str;

    /// Whether `path`, which is not a perf.data, is clearly such a container.
    fn recognises(path: &Path) -> bool;

    fn import(path: &Path, import: &mut Import<'_>) -> Result<()>;
}

/// A part of a file.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct FileRange<'a> {
    pub path: Slice<'a, u8>,
    pub offset: u64,
    /// The range stops at the end of the file if that comes first.
    pub len: u64,
}

impl<'a> FileRange<'a> {
    pub fn new(path: &'a Path, offset: u64, len: u64) -> Self {
        Self { path: path.as_os_str().as_bytes().into(), offset, len }
    }

    pub fn whole(path: &'a Path) -> Self {
        Self::new(path, 0, u64::MAX)
    }

    pub fn path(&self) -> &'a Path {
        as_path(self.path)
    }
}

pub(crate) fn as_path(bytes: Slice<'_, u8>) -> &Path {
    Path::new(OsStr::from_bytes(bytes.as_slice()))
}

/// Collects what an importer finds. The host opens the files.
#[repr(C)]
#[derive(StableAbi)]
pub struct Import<'a> {
    state: State<'a>,
    info: unsafe extern "C" fn(state: *mut c_void, info: Slice<'_, u8>),
    queue: unsafe extern "C" fn(state: *mut c_void, bytes: &FileRange<'_>, cpu: u32),
    thread: unsafe extern "C" fn(state: *mut c_void, tid: u32, name: Str<'_>),
    memory: unsafe extern "C" fn(state: *mut c_void, tid: u32, address: u64, bytes: &FileRange<'_>),
}

callbacks!(Import<'a>: ImportTarget {
    /// Sets [`Trace::info`](crate::Trace::info), in a layout of the plugin's choice.
    fn info(info: Slice<'_, u8>);
    /// Adds a queue of one chunk.
    fn queue(bytes: &FileRange<'_>, cpu: u32);
    /// Adds a thread with an address space of its own, which holds in every mode.
    fn thread(tid: u32, name: Str<'_>);
    /// Puts a raw memory image into a thread's address space. Since API 1.1, a part of an ELF file
    /// brings its symbols and source lines.
    fn memory(tid: u32, address: u64, bytes: &FileRange<'_>);
});

/// The table of `importer/1`.
#[repr(C)]
#[derive(StableAbi)]
pub struct ImporterTable {
    format: Str<'static>,
    recognises: extern "C" fn(path: Slice<'_, u8>, failure: &mut Failure<'_>) -> Status,
    import: extern "C" fn(
        path: Slice<'_, u8>,
        import: &mut Import<'_>,
        failure: &mut Failure<'_>,
    ) -> Status,
}

// SAFETY: no other table has this id.
unsafe impl InterfaceTable for ImporterTable {
    const ID: &'static str = "importer/1";
}

impl ImporterTable {
    /// The table that calls `I`.
    pub const fn of<I: Importer>() -> Self {
        Self { format: Str::new(I::FORMAT), recognises: recognises::<I>, import: import::<I> }
    }

    pub fn format(&self) -> Str<'static> {
        self.format
    }

    pub fn recognises(&self, path: &Path) -> bool {
        attempt(|failure| (self.recognises)(path.as_os_str().as_bytes().into(), failure)).is_ok()
    }

    pub fn import(&self, path: &Path, import: &mut Import<'_>) -> Result<(), String> {
        attempt(|failure| (self.import)(path.as_os_str().as_bytes().into(), import, failure))
    }
}

extern "C" fn recognises<I: Importer>(path: Slice<'_, u8>, failure: &mut Failure<'_>) -> Status {
    guard(failure, || {
        I::recognises(as_path(path)).then_some(()).ok_or_else(|| "another format".into())
    })
}

extern "C" fn import<I: Importer>(
    path: Slice<'_, u8>,
    import: &mut Import<'_>,
    failure: &mut Failure<'_>,
) -> Status {
    guard(failure, || I::import(as_path(path), import))
}
