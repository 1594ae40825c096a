//! The `importer/2` interface: an importer that knows of ELF files and of the user's options.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use abi_stable::StableAbi;

use crate::callbacks::State;
use crate::importer::as_path;
use crate::status::{attempt, guard};
use crate::{Failure, Import, InterfaceTable, NO_ADDRESS, Result, Setting, Slice, Status, Str};

/// As [`Importer`](crate::Importer), with ELF files. A plugin may have one for each of its formats.
/// Since API 1.1.
pub trait ElfImporter {
    /// What `--input-format` calls the container. It replaces an `importer/1` of the same format.
    const FORMAT: &'static str;
    /// Whether to ask it only after all other importers, because its format has no signature.
    const IS_LAST_RESORT: bool = false;

    fn recognises(request: &ImportRequest<'_>) -> bool;

    fn import(
        request: &ImportRequest<'_>,
        import: &mut Import<'_>,
        loader: &mut ElfLoader<'_>,
    ) -> Result<()>;
}

/// A program, and where it was in memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct ElfFile<'a> {
    pub path: Slice<'a, u8>,
    /// The address of its lowest loadable segment, or [`NO_ADDRESS`] if it ran where it was linked.
    pub address: u64,
}

impl<'a> ElfFile<'a> {
    pub fn new(path: &'a Path, address: Option<u64>) -> Self {
        Self { path: path.as_os_str().as_bytes().into(), address: address.unwrap_or(NO_ADDRESS) }
    }

    pub fn path(&self) -> &'a Path {
        as_path(self.path)
    }

    pub fn address(&self) -> Option<u64> {
        (self.address != NO_ADDRESS).then_some(self.address)
    }
}

/// What the user asked to read.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct ImportRequest<'a> {
    pub path: Slice<'a, u8>,
    /// The files of `--elf`. The host itself loads them into every thread, above all other memory.
    pub elf_files: Slice<'a, ElfFile<'a>>,
    /// The user's values for the plugin's options, without those that a config gives for one PMU.
    pub options: Slice<'a, Setting<'a>>,
}

impl<'a> ImportRequest<'a> {
    pub fn new(path: &'a Path, elf_files: &'a [ElfFile<'a>], options: &'a [Setting<'a>]) -> Self {
        let path = path.as_os_str().as_bytes().into();
        Self { path, elf_files: elf_files.into(), options: options.into() }
    }

    pub fn path(&self) -> &'a Path {
        as_path(self.path)
    }
}

/// Collects the ELF files that a container names. The host opens them.
#[repr(C)]
#[derive(StableAbi)]
pub struct ElfLoader<'a> {
    state: State<'a>,
    load: unsafe extern "C" fn(state: *mut c_void, tid: u32, file: &ElfFile<'_>),
}

callbacks!(ElfLoader<'a>: ElfLoaderTarget {
    /// Gives a thread the file's code, symbols and source lines, above any raw memory image.
    fn load(tid: u32, file: &ElfFile<'_>);
});

/// The table of `importer/2`.
#[repr(C)]
#[derive(StableAbi)]
pub struct ElfImporterTable {
    format: Str<'static>,
    /// Not 0 if it is to be asked only after all other importers.
    is_last_resort: u32,
    recognises: extern "C" fn(request: &ImportRequest<'_>, failure: &mut Failure<'_>) -> Status,
    import: extern "C" fn(
        request: &ImportRequest<'_>,
        import: &mut Import<'_>,
        loader: &mut ElfLoader<'_>,
        failure: &mut Failure<'_>,
    ) -> Status,
}

// SAFETY: no other table has this id.
unsafe impl InterfaceTable for ElfImporterTable {
    const ID: &'static str = "importer/2";
}

impl ElfImporterTable {
    /// The table that calls `I`.
    pub const fn of<I: ElfImporter>() -> Self {
        Self {
            format: Str::new(I::FORMAT),
            is_last_resort: I::IS_LAST_RESORT as u32,
            recognises: recognises::<I>,
            import: import::<I>,
        }
    }

    pub fn format(&self) -> Str<'static> {
        self.format
    }

    pub fn is_last_resort(&self) -> bool {
        self.is_last_resort != 0
    }

    pub fn recognises(&self, request: &ImportRequest<'_>) -> bool {
        attempt(|failure| (self.recognises)(request, failure)).is_ok()
    }

    pub fn import(
        &self,
        request: &ImportRequest<'_>,
        import: &mut Import<'_>,
        loader: &mut ElfLoader<'_>,
    ) -> Result<(), String> {
        attempt(|failure| (self.import)(request, import, loader, failure))
    }
}

extern "C" fn recognises<I: ElfImporter>(
    request: &ImportRequest<'_>,
    failure: &mut Failure<'_>,
) -> Status {
    guard(failure, || I::recognises(request).then_some(()).ok_or_else(|| "another format".into()))
}

extern "C" fn import<I: ElfImporter>(
    request: &ImportRequest<'_>,
    import: &mut Import<'_>,
    loader: &mut ElfLoader<'_>,
    failure: &mut Failure<'_>,
) -> Status {
    guard(failure, || I::import(request, import, loader))
}
