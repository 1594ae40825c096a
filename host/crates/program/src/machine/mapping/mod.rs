//! A binary at an address: what it is, which file backs it, and how its addresses translate.

mod code;
mod names;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use hwtrace_capture::{BuildId, Inode, Map, MapKind};
use hwtrace_plugin_api::Mode;

use super::kernel::Kernel;
use super::module::ModuleCode;
use crate::code::{Binary, BinaryRole, Bundle, Image, JitDump, LoadSegment, Missing, SymbolList};

/// A binary, or anonymous memory, at a range of run-time addresses. Processes that map the same
/// file at the same address share one `Mapping`. One for anonymous memory spans all addresses, and
/// a process maps only parts of it.
#[derive(Clone)]
pub struct Mapping {
    /// Its index in [`Machine::mappings`](super::Machine::mappings).
    pub id: u32,
    /// The path that the capture gives.
    pub path: PathBuf,
    /// What perf calls the dso.
    pub name: Arc<str>,
    pub start: u64,
    /// Exclusive.
    pub end: u64,
    pub offset: u64,
    pub build_id: Option<BuildId>,
    /// Set only if the capture has several files at this path, and no build ID for each.
    pub inode: Option<Inode>,
    pub mode: Mode,
    pub kind: MapKind,
    /// Whether the user asked for inlined functions to count as functions.
    pub shows_inlined: bool,
    pub(super) binary: Arc<Binary>,
    pub(super) origin: MappingOrigin,
    pub(super) bias: OnceLock<Option<u64>>,
    /// Set when a symbol was looked up and the file was missing.
    pub(super) missed_file: OnceLock<()>,
    /// Set when a name or a line was looked up that only a debug file could have given.
    pub(super) missed_debug_file: OnceLock<()>,
    /// For text that seems to have been moved onto huge pages, the mapping of that anonymous memory.
    pub(super) moved_onto: Option<u32>,
}

/// How the binary got to its addresses.
#[derive(Clone)]
pub(super) enum MappingOrigin {
    /// A range of a file.
    File,
    /// Anonymous code, with the symbols from `/tmp/perf-PID.map` and that PID.
    Jit(Arc<SymbolList>, u32),
    /// One function of a jitdump file, by its index there. The mapping's path and offset are that
    /// file's.
    Jitted(Arc<JitDump>, usize),
    /// The kernel itself.
    Kernel(Arc<Kernel>),
    /// KPTI's trampoline, a second address for part of the kernel. The mapping covers all the
    /// addresses that it could have.
    Trampoline(Arc<Kernel>),
    Module(Arc<Kernel>, Arc<ModuleCode>),
    /// Code that the kernel made, such as a BPF program.
    Generated(Arc<Kernel>),
}

impl Mapping {
    pub(super) fn new(
        id: u32,
        map: &Map,
        name: Arc<str>,
        binary: Arc<Binary>,
        origin: MappingOrigin,
    ) -> Self {
        let Map { start, offset, build_id, inode, mode, kind, .. } = *map;
        let (shows_inlined, bias, missed_file, missed_debug_file, moved_onto) = Default::default();
        Self {
            id,
            path: map.path.clone(),
            name,
            start,
            end: map.end(),
            offset,
            build_id,
            inode,
            mode,
            kind,
            shows_inlined,
            binary,
            origin,
            bias,
            missed_file,
            missed_debug_file,
            moved_onto,
        }
    }

    /// A binary at its link addresses, in no machine. It gives names and lines, but no code.
    pub fn unrelocated(path: &Path, build_id: Option<BuildId>, binary: Arc<Binary>) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        let map = Map { build_id, ..Map::new(path, 0, u64::MAX) };
        Self {
            bias: Some(0).into(),
            ..Self::new(u32::MAX, &map, name, binary, MappingOrigin::File)
        }
    }

    /// The file behind it, searched for on first use. For kernel code with no file, kcore.
    pub fn image(&self) -> Result<&Image, &Missing> {
        self.binary.image().or_else(|missing| self.kcore().ok_or(missing))
    }

    /// Its own binary, even where the code comes from kcore. The binary can outlive the capture.
    pub fn binary(&self) -> &Arc<Binary> {
        &self.binary
    }

    /// A key that is equal for all mappings of one file of the traced machine. It is valid only in
    /// this process.
    pub fn file(&self) -> (*const Binary, Option<Inode>) {
        (Arc::as_ptr(&self.binary), self.inode)
    }

    /// Whether it is user code from a file, which other processes may have at other addresses.
    pub fn is_user_file(&self) -> bool {
        matches!(self.origin, MappingOrigin::File)
            && (self.kind, self.mode) == (MapKind::Code, Mode::USER)
    }

    /// Whether a JIT compiler logged its code.
    pub fn is_jitted(&self) -> bool {
        matches!(self.origin, MappingOrigin::Jitted(..))
    }

    /// Whether it is a process's anonymous code, whose bytes nothing has kept.
    pub fn is_anonymous_code(&self) -> bool {
        matches!(self.origin, MappingOrigin::Jit(..))
    }

    /// Whether the capture has anonymous memory here, which is only thought to be a copy of the file.
    pub fn is_moved(&self) -> bool {
        self.moved_onto.is_some()
    }

    /// Whether it is the code of a program or library that no build ID vouches for.
    pub fn is_unchecked_program(&self) -> bool {
        (self.build_id.is_none() || self.is_moved())
            && self.kind == MapKind::Code
            && self.binary.role() == BinaryRole::Program
    }

    /// Whether its code is from a file that could not be checked by build ID.
    pub fn is_unchecked(&self) -> bool {
        let is_kernel_file = matches!(self.binary.role(), BinaryRole::Kernel | BinaryRole::Module);
        self.is_unchecked_program()
            || self.build_id.is_none() && is_kernel_file && !self.is_from_kcore()
    }

    pub fn is_from_kcore(&self) -> bool {
        self.kcore().is_some()
    }

    /// Whether it is a module whose calls into the kernel have no targets, for want of symbols.
    pub fn is_unlinked_module(&self) -> bool {
        matches!(&self.origin, MappingOrigin::Module(kernel, _) if !kernel.can_link())
            && !self.is_from_kcore()
    }

    /// Where its files were looked for, if anything has needed them.
    pub fn searched_places(&self) -> Vec<PathBuf> {
        let mut places = self.binary.searched_places();
        match &self.origin {
            MappingOrigin::Jit(map, _) => places.extend_from_slice(map.searched_places()),
            MappingOrigin::Kernel(kernel)
            | MappingOrigin::Trampoline(kernel)
            | MappingOrigin::Module(kernel, _) => {
                places.extend_from_slice(kernel.kallsyms.searched_places());
                places.extend(kernel.kcore.iter().flat_map(|kcore| kcore.searched_places()));
            }
            MappingOrigin::File | MappingOrigin::Jitted(..) | MappingOrigin::Generated(_) => {}
        }
        places
    }

    /// Adds the files that give its code, symbols and lines, apart from kcore.
    pub fn add_to(&self, bundle: &mut Bundle) {
        self.binary.add_to(bundle);
        match &self.origin {
            MappingOrigin::Jit(map, pid) => bundle.add_jit_map(&jit_map_path(*pid), map),
            MappingOrigin::Jitted(dump, _) => bundle.add_jitdump(&self.path, dump),
            MappingOrigin::Kernel(kernel)
            | MappingOrigin::Trampoline(kernel)
            | MappingOrigin::Module(kernel, _) => {
                bundle.add_kallsyms(&kernel.kallsyms);
                bundle.add_modules(&kernel.listed_modules);
            }
            MappingOrigin::File | MappingOrigin::Generated(_) => {}
        }
    }

    /// The virtual address that the image has for `address`.
    pub fn link_address(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.bias()?))
    }

    /// Where `address` is in the mapped file. Opens no file.
    pub fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }

    /// The load bias: a run-time address minus its link address.
    pub fn bias(&self) -> Option<u64> {
        *self.bias.get_or_init(|| {
            let shift = match &self.origin {
                MappingOrigin::Trampoline(kernel) => kernel.trampoline()?.shift(),
                _ => 0,
            };
            let Ok(image) = self.binary.image() else { return self.kcore().map(|_| shift) };
            match &self.origin {
                MappingOrigin::Kernel(kernel) | MappingOrigin::Trampoline(kernel) => {
                    Some(kernel.vmlinux_slide()?.wrapping_add(shift))
                }
                MappingOrigin::Module(..) => Some(self.start),
                _ => {
                    let segment = self.segment(image)?;
                    let file_start = self.start.wrapping_sub(self.offset);
                    Some(file_start.wrapping_add(segment.offset).wrapping_sub(segment.address))
                }
            }
        })
    }

    /// The segment that this mapping loads. Segments can share a page of the file.
    fn segment<'a>(&self, image: &'a Image) -> Option<&'a LoadSegment> {
        let end = self.offset.saturating_add(self.end - self.start);
        let overlap = |segment: &LoadSegment| {
            let segment_end = segment.offset.saturating_add(segment.file_size);
            segment_end.min(end).saturating_sub(segment.offset.max(self.offset))
        };
        let overlapping = image.segments().iter().filter(|segment| overlap(segment) > 0);
        overlapping.max_by_key(|s| (s.executable == (self.kind == MapKind::Code), overlap(s)))
    }

    pub(super) fn is_generated(&self) -> bool {
        matches!(self.origin, MappingOrigin::Generated(_))
    }

    fn kcore(&self) -> Option<&Image> {
        match &self.origin {
            MappingOrigin::File | MappingOrigin::Jit(..) | MappingOrigin::Jitted(..) => None,
            MappingOrigin::Module(_, module) if module.is_late => None,
            MappingOrigin::Trampoline(kernel) => kernel.kcore.as_ref()?.image().ok(),
            MappingOrigin::Kernel(kernel)
            | MappingOrigin::Module(kernel, _)
            | MappingOrigin::Generated(kernel) => kernel.kcore_with(self.start..self.end),
        }
    }
}

/// Where a process's JIT compiler names its code.
pub(super) fn jit_map_path(pid: u32) -> PathBuf {
    format!("/tmp/perf-{pid}.map").into()
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}..{:#x} {:?} at {:#x}", self.start, self.end, self.path, self.offset)
    }
}
