//! What a capture says about a binary that it needs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hwtrace_capture::BuildId;
use object::Architecture;

use crate::code::{CodeFinder, FileChecks, TracedKernel};

/// What a table of build IDs calls the vdso of 32-bit processes on a 64-bit kernel.
pub(crate) const COMPAT_VDSO: &str = "[vdso32]";

/// What a binary is to the capture, which decides where to look for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BinaryRole {
    Program,
    Vdso,
    Kernel,
    Module,
    /// Memory with no file.
    Anonymous,
    /// An ELF file at a path on this machine.
    LocalElf,
    /// A raw memory image at a path on this machine.
    LocalRaw,
}

impl BinaryRole {
    /// What the binary is called in its entry of a build-ID cache.
    pub(crate) fn name_in_cache(self) -> &'static str {
        if self == BinaryRole::Vdso { "vdso" } else { "elf" }
    }
}

/// A binary that a capture needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BinarySpec {
    pub role: BinaryRole,
    /// The path that the capture gives.
    pub path: PathBuf,
    pub build_id: Option<BuildId>,
    pub architecture: Option<Architecture>,
    /// For the kernel and what comes with it: its modules and its vdsos.
    pub kernel: Option<Arc<TracedKernel>>,
    /// For a program or library with no build ID.
    pub checks: Option<FileChecks>,
    pub paths: Arc<CodeFinder>,
}

impl BinarySpec {
    /// A binary of which only the path is known.
    pub fn new(role: BinaryRole, path: &Path, paths: Arc<CodeFinder>) -> Self {
        let (build_id, architecture, kernel, checks) = Default::default();
        Self { role, path: path.into(), build_id, architecture, kernel, checks, paths }
    }

    /// The recorded path without its ` (deleted)`, or for a module without its `.xz`, `.gz` or
    /// `.zst`.
    pub(crate) fn file(&self) -> &Path {
        let path = self.path.as_os_str().as_bytes();
        let suffixes: &[&str] =
            if self.role == BinaryRole::Module { &[".xz", ".gz", ".zst"] } else { &[" (deleted)"] };
        let plain = suffixes.iter().find_map(|suffix| path.strip_suffix(suffix.as_bytes()));
        Path::new(OsStr::from_bytes(plain.unwrap_or(path)))
    }

    /// The build IDs under which it may be in a build-ID cache.
    pub(crate) fn build_ids(&self) -> impl Iterator<Item = BuildId> {
        let listed = self.checks.iter().flat_map(|checks| &checks.build_ids);
        self.build_id.into_iter().chain(listed.copied())
    }

    pub(crate) fn is_compat_vdso(&self) -> bool {
        self.role == BinaryRole::Vdso && self.path == *COMPAT_VDSO
    }

    /// The name of a module for which the capture has no path.
    pub(crate) fn bare_module_name(&self) -> Option<&str> {
        let name = self.path.to_str().filter(|_| self.role == BinaryRole::Module)?;
        name.strip_prefix('[')?.strip_suffix(']')
    }

    pub(crate) fn has_erratum_843419(&self) -> bool {
        self.kernel.as_ref().is_some_and(|kernel| kernel.has_erratum_843419)
    }

    /// The spec of the kernel that this binary comes with.
    pub(crate) fn vmlinux(&self) -> Self {
        let build_id = self.kernel.as_ref().and_then(|kernel| kernel.build_id);
        Self { role: BinaryRole::Kernel, build_id, ..self.clone() }
    }

    /// What the user can do if the binary is not found.
    pub(crate) fn fix(&self) -> &'static str {
        let has_kcore = self.kernel.as_ref().is_some_and(|kernel| kernel.kcore.is_some());
        match self.role {
            BinaryRole::Kernel if !has_kcore => {
                "give the traced kernel with -k VMLINUX, or record with --kcore"
            }
            BinaryRole::Module if self.bare_module_name().is_none() => {
                "give the module's file with --symfs, or record with --kcore"
            }
            _ => self.fix_for_file(),
        }
    }

    /// As [`fix`](Self::fix), where a copy of the kernel's memory cannot stand in for the file.
    pub(crate) fn fix_for_file(&self) -> &'static str {
        match self.role {
            BinaryRole::Program if self.build_id.is_none() => "give the traced build with --symfs",
            BinaryRole::Program => "give the traced machine's copy with --symfs or --buildid-dir",
            BinaryRole::Vdso if self.is_compat_vdso() => "give the traced kernel with -k VMLINUX",
            BinaryRole::Vdso if self.build_id.is_some() => {
                "give the traced machine's build-ID cache with --buildid-dir, or its kernel with \
                 -k VMLINUX"
            }
            BinaryRole::Vdso => {
                "run `hwtrace archive` on the traced machine, or give its kernel with -k VMLINUX"
            }
            BinaryRole::Kernel => "give the traced kernel with -k VMLINUX",
            BinaryRole::Module if self.bare_module_name().is_some() => {
                "name the module's file NAME.ko and put it in the folder given to --symfs"
            }
            BinaryRole::Module => "give the module's file with --symfs",
            BinaryRole::Anonymous => {
                "have a JIT write a jitdump file, as `node --perf-prof` does; for code that the \
                 kernel generates, record with --kcore"
            }
            BinaryRole::LocalElf | BinaryRole::LocalRaw => "check the path",
        }
    }
}
