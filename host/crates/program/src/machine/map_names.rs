//! What the name in a map record says about the binary behind it.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;

use hwtrace_capture::{Map, MapKind};
use hwtrace_plugin_api::Mode;

use crate::code::BinaryRole;

/// The name of a binary, function or thread that could be one of several.
pub(super) const AMBIGUOUS: &str = "[ambiguous]";

/// The kernel's name. In its map record, the name of a reference symbol follows.
pub(super) const KERNEL: &str = "[kernel.kallsyms]";

/// How the kernel names memory that has no file, and how the JITs of .NET and Android name theirs.
const ANONYMOUS: [&str; 10] = [
    "//anon",
    "/dev/zero",
    "/anon_hugepage",
    "/SYSV",
    "[stack",
    "[heap]",
    "[anon",
    "/memfd:doublemapper",
    "/memfd:jit-",
    "/memfd:/jit-",
];
/// libhugetlbfs gets its memory from a file of this name, which it deletes at once.
const HUGETLBFS: &str = "/libhugetlbfs.tmp.";

pub(super) fn role(map: &Map) -> BinaryRole {
    let path = map.path.as_os_str().as_bytes();
    let starts_with = |prefix: &&str| path.starts_with(prefix.as_bytes());
    let is_hugetlbfs = || {
        path.ends_with(b"(deleted)") && memchr::memmem::find(path, HUGETLBFS.as_bytes()).is_some()
    };
    match map.mode {
        _ if map.kind == MapKind::Raw => BinaryRole::LocalRaw,
        Mode::KERNEL if starts_with(&KERNEL) => BinaryRole::Kernel,
        Mode::KERNEL => BinaryRole::Module,
        _ if starts_with(&"[vdso") => BinaryRole::Vdso,
        _ if ANONYMOUS.iter().any(starts_with) || is_hugetlbfs() => BinaryRole::Anonymous,
        _ => BinaryRole::Program,
    }
}

/// `[nvme_core]` for `nvme-core.ko.xz`.
pub fn module_name(file_name: &str) -> String {
    match file_name.rsplit_once(".ko") {
        Some((stem, _)) if !stem.starts_with('[') => format!("[{}]", stem.replace('-', "_")),
        _ => file_name.into(),
    }
}

pub(super) fn file_name(map: &Map) -> Cow<'_, str> {
    map.path.file_name().unwrap_or(map.path.as_os_str()).to_string_lossy()
}
