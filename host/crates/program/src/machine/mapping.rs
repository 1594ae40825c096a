//! A binary at an address.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use hwtrace_capture::{BuildId, Inode, MapKind};
use hwtrace_plugin_api::{Isa, Mode};
use object::Architecture;

use super::kernel::Kernel;
use super::module::{ModuleCode, Veneers};
use super::trampoline::Trampoline;
use crate::code::{
    Binary, BinaryRole, Bundle, DebugInfo, Image, InlinedCall, JitDump, LoadSegment, Missing,
    MissingCause, SourceFrame, SourceRow, Symbol, SymbolKind, SymbolList,
};
use crate::isa::CodeMemory;
use crate::isa::a64::Idioms;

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
    /// A binary at its link addresses, in no machine. It gives names and lines, but no code.
    pub fn unrelocated(path: &Path, build_id: Option<BuildId>, binary: Arc<Binary>) -> Self {
        Self {
            id: u32::MAX,
            path: path.into(),
            name: path.file_name().unwrap_or_default().to_string_lossy().into(),
            start: 0,
            end: u64::MAX,
            offset: 0,
            build_id,
            inode: None,
            mode: Mode::UNKNOWN,
            kind: MapKind::Code,
            shows_inlined: false,
            binary,
            origin: MappingOrigin::File,
            bias: Some(0).into(),
            missed_file: OnceLock::new(),
            missed_debug_file: OnceLock::new(),
            moved_onto: None,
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

    /// The symbol that perf would show for `address`.
    pub fn symbol(&self, address: u64) -> Option<Symbol<'_>> {
        let in_image = || {
            let image = self.binary.image();
            // A search for a variable also asks neighbouring mappings. That does not make their
            // files needed.
            if image.is_err() && (self.start..self.end).contains(&address) {
                let _ = self.missed_file.set(());
            }
            let symbol = image.ok()?.symbol(self.link_address(address)?)?;
            if symbol.kind == SymbolKind::Unnamed {
                self.missed_debug_file.get_or_init(|| ());
            }
            Some(symbol.moved_by(self.bias()?))
        };
        match &self.origin {
            MappingOrigin::File => in_image(),
            MappingOrigin::Jit(map, _) => map.at(address),
            MappingOrigin::Jitted(dump, index) => {
                (self.start..self.end).contains(&address).then(|| dump.symbol(*index))
            }
            MappingOrigin::Kernel(kernel) => kernel.listed_symbol(address).or_else(in_image),
            MappingOrigin::Trampoline(kernel) => {
                let shift = kernel.trampoline()?.shift();
                Some(kernel.symbol(address.wrapping_sub(shift))?.moved_by(shift))
            }
            MappingOrigin::Module(kernel, module) => {
                // Modules are placed independently of the kernel, so another boot's kallsyms is of
                // no use.
                let is_ours =
                    |symbol: &Symbol| kernel.kallsyms_slide() == 0 && symbol.start >= self.start;
                let veneers = self.veneers(kernel, module);
                veneers.at(address).or_else(|| {
                    let symbol = kernel.listed_symbol(address).filter(is_ours).or_else(in_image)?;
                    // kallsyms gives no sizes, so its last function would take in the veneers.
                    let end = veneers.next_above(symbol.start).unwrap_or(u64::MAX).min(symbol.end);
                    (address < end).then_some(Symbol { end, ..symbol })
                })
            }
            MappingOrigin::Generated(_) => {
                (self.start..self.end).contains(&address).then(|| Symbol {
                    name: &self.name,
                    raw_name: &self.name,
                    start: self.start,
                    end: self.end,
                    kind: SymbolKind::Function,
                })
            }
        }
    }

    /// The name of the function at `address`: the innermost inlined one if those are shown, or else
    /// its symbol.
    pub fn function_name(&self, address: u64) -> Option<&str> {
        let inlined = self.inlined_at(address).0.map(InlinedCall::name);
        inlined.or_else(|| Some(self.symbol(address)?.name))
    }

    /// The innermost inlined call at `address` if those are shown, and an address up to which that is
    /// sure to hold.
    pub fn inlined_at(&self, address: u64) -> (Option<InlinedCall<'_>>, u64) {
        let info = self.shows_inlined.then(|| self.binary.image().ok()?.debug_info()).flatten();
        let found = info.and_then(|info| Some(info.inlined_at(self.link_address(address)?)));
        found.map_or((None, u64::MAX), |(call, len)| (call, address.saturating_add(len)))
    }

    /// How far past `address` another symbol may start.
    pub fn distance_to_next_symbol(&self, address: u64) -> Option<u64> {
        let in_image =
            || self.binary.image().ok()?.distance_to_next_symbol(self.link_address(address)?);
        let listed = match &self.origin {
            MappingOrigin::Jit(map, _) => map.distance_to_next(address),
            MappingOrigin::Kernel(kernel) => kernel.distance_to_next_listed(address),
            MappingOrigin::Trampoline(kernel) => {
                kernel.distance_to_next_listed(address.wrapping_sub(kernel.trampoline()?.shift()))
            }
            MappingOrigin::Module(kernel, module) => {
                let veneer =
                    self.veneers(kernel, module).next_above(address).map(|at| at - address);
                kernel.distance_to_next_listed(address).into_iter().chain(veneer).min()
            }
            MappingOrigin::File | MappingOrigin::Jitted(..) | MappingOrigin::Generated(_) => None,
        };
        listed.into_iter().chain(in_image()).min()
    }

    fn veneers<'a>(&self, kernel: &Kernel, module: &'a ModuleCode) -> &'a Veneers {
        module.veneers(kernel, self.start, || {
            let code = self.code_at(self.start).unwrap_or_default();
            &code[..code.len().min((self.end - self.start) as usize)]
        })
    }

    /// Why its file is missing, if that has left code without a name.
    pub fn missed_for_symbols(&self) -> Option<&Missing> {
        self.missed_file.get().filter(|()| self.kind == MapKind::Code)?;
        self.image().err().filter(|missing| missing.cause != MissingCause::NoFile)
    }

    /// Whether a debug file would have given names or lines that were asked for.
    pub fn missed_debug_file(&self) -> bool {
        let lacks_either = |image: &Image| image.is_stripped() || image.is_known_to_lack_dwarf();
        self.missed_debug_file.get().is_some()
            && self.binary.role() == BinaryRole::Program
            && self.binary.image().is_ok_and(lacks_either)
    }

    /// The source of the instruction at `address`: innermost inlined function first.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        if let MappingOrigin::Jitted(dump, index) = &self.origin {
            let frame = |SourceRow { file, line, .. }: SourceRow<'_>| {
                let function = Some(dump.symbol(*index).name.into());
                SourceFrame { function, file: file.map(String::from), line }
            };
            return Vec::from_iter(dump.source_row(*index, address).map(frame));
        }
        self.debug_info_at(address).map(|(info, address)| info.frames(address)).unwrap_or_default()
    }

    /// The file and line of the first of its [`frames`](Self::frames).
    pub fn source_row(&self, address: u64) -> Option<SourceRow<'_>> {
        match &self.origin {
            MappingOrigin::Jitted(dump, index) => dump.source_row(*index, address),
            _ => self.debug_info_at(address).and_then(|(info, address)| info.row(address)),
        }
    }

    /// Its DWARF, and the link address of `address`.
    fn debug_info_at(&self, address: u64) -> Option<(&DebugInfo, u64)> {
        let info = self.binary.image().ok()?.debug_info();
        if info.is_none() {
            self.missed_debug_file.get_or_init(|| ());
        }
        info.zip(self.link_address(address))
    }

    /// The code from `address` on, for as far as it is in one piece. The kernel's is from kcore if
    /// there is one, and without the pokes that [`Machine::region`](super::Machine::region) applies.
    pub fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.code().into_iter().find_map(|(start, bytes)| {
            bytes.get(address.checked_sub(start)? as usize..).filter(|rest| !rest.is_empty())
        })
    }

    /// The instruction set of all its code, if the file can have only one. Sampled records do not
    /// give theirs.
    pub fn only_isa(&self) -> Option<Isa> {
        let is_a64 = match &self.origin {
            MappingOrigin::Jitted(dump, _) => dump.is_a64,
            _ => self.image().ok()?.architecture() == Architecture::Aarch64,
        };
        is_a64.then_some(Isa::A64)
    }

    /// The instruction at `address`, if this is known to be A64 code.
    pub fn a64_word_at(&self, address: u64) -> Option<u32> {
        self.only_isa().filter(|&isa| isa == Isa::A64).and_then(|_| self.word_at(address))
    }

    /// The idioms of user code, for an address whose instruction set no decoded block has given.
    pub fn user_idioms(&self) -> Idioms<'_> {
        let isa = (self.mode == Mode::USER).then(|| self.only_isa()).flatten();
        Idioms::of(Some(self), isa.unwrap_or(Isa::OTHER))
    }

    /// Whether a symbol could cover any of `addresses`. It is false if they are outside the file's
    /// segments.
    pub(super) fn may_name(&self, addresses: &RangeInclusive<u64>) -> bool {
        if !matches!(self.origin, MappingOrigin::File) {
            return true;
        }
        let Some((image, bias)) = self.image().ok().zip(self.bias()) else { return false };
        image.segments().iter().any(|segment| {
            let start = segment.address.wrapping_add(bias);
            start <= *addresses.end()
                && *addresses.start() < start.saturating_add(segment.memory_size)
        })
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

    /// Each contiguous run of this mapping's code, with its address.
    pub(super) fn code(&self) -> Vec<(u64, &[u8])> {
        if let MappingOrigin::Trampoline(kernel) = &self.origin {
            let code = |it: &Trampoline| Some((it.addresses.start, kernel.code_at(it.text)?));
            return Vec::from_iter(kernel.trampoline().and_then(code));
        }
        if let MappingOrigin::Jitted(dump, index) = &self.origin {
            return vec![(self.start, dump.code(*index))];
        }
        if let Some(kcore) = self.kcore() {
            return loaded_segments(kcore, 0);
        }
        let Ok(image) = self.binary.image() else { return Vec::new() };
        match &self.origin {
            MappingOrigin::Kernel(_) => {
                self.bias().map(|slide| loaded_segments(image, slide)).unwrap_or_default()
            }
            MappingOrigin::Module(kernel, module) => {
                vec![(self.start, module.linked(kernel, image, self.start))]
            }
            _ => vec![(self.start, image.file_range(self.offset, self.end - self.start))],
        }
    }

    /// For the mapping of KPTI's trampoline, the addresses that it really has.
    pub(super) fn trampoline(&self) -> Option<Range<u64>> {
        let MappingOrigin::Trampoline(kernel) = &self.origin else { return None };
        Some(kernel.trampoline()?.addresses.clone())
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

fn loaded_segments(image: &Image, bias: u64) -> Vec<(u64, &[u8])> {
    image.loaded().map(|(address, bytes)| (address.wrapping_add(bias), bytes)).collect()
}

impl CodeMemory for Mapping {
    fn code_at(&self, address: u64) -> Option<&[u8]> {
        Mapping::code_at(self, address)
    }
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}..{:#x} {:?} at {:#x}", self.start, self.end, self.path, self.offset)
    }
}
