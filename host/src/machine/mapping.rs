//! A binary at an address.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use hwtrace_plugin_api::{Isa, Mode};
use object::Architecture;

use super::kernel::Kernel;
use crate::capture::MapKind;
use crate::code::{
    Binary, BuildId, Bundle, Cause, Frame, Image, Missing, Segment, Symbol, SymbolKind, SymbolList,
    link_module,
};

/// Processes that map the same file in the same place share one. Addresses are run-time addresses.
pub struct Mapping {
    /// Its place in [`Machine::mappings`](super::Machine::mappings).
    pub id: u32,
    /// As recorded.
    pub path: PathBuf,
    /// What perf calls the dso.
    pub name: Arc<str>,
    pub start: u64,
    /// Exclusive.
    pub end: u64,
    pub offset: u64,
    pub build_id: Option<BuildId>,
    pub mode: Mode,
    pub kind: MapKind,
    pub(super) binary: Arc<Binary>,
    pub(super) origin: Origin,
    pub(super) bias: OnceLock<Option<u64>>,
    /// Set once a symbol was wanted from its file, and there was none to read.
    pub(super) missed_file: OnceLock<()>,
}

/// How the binary got to its addresses.
pub(super) enum Origin {
    /// A range of a file.
    File,
    /// Memory that a JIT compiler may have written to, its map, and its process.
    Jit(Arc<SymbolList>, u32),
    /// The kernel itself.
    Kernel(Arc<Kernel>),
    /// A module, and its code once linked.
    Module(Arc<Kernel>, OnceLock<Vec<u8>>),
    /// Code that the kernel made, such as a BPF program.
    Generated(Arc<Kernel>),
}

impl Mapping {
    /// The file behind it, searched for on first use. For kernel code with no file, kcore.
    pub fn image(&self) -> Result<&Image, &Missing> {
        self.binary.image().or_else(|missing| self.kcore().ok_or(missing))
    }

    /// Its own file, never kcore. It can outlast the capture.
    pub(crate) fn binary(&self) -> &Arc<Binary> {
        &self.binary
    }

    /// Where its files were looked for, if anything has needed them.
    pub fn searched_places(&self) -> Vec<PathBuf> {
        let mut places = self.binary.searched_places();
        match &self.origin {
            Origin::Jit(map, _) => places.extend_from_slice(map.searched_places()),
            Origin::Kernel(kernel) | Origin::Module(kernel, _) => {
                places.extend_from_slice(kernel.kallsyms.searched_places());
                places.extend(kernel.kcore.iter().flat_map(|kcore| kcore.searched_places()));
            }
            Origin::File | Origin::Generated(_) => {}
        }
        places
    }

    /// Adds the files that give its code, symbols and lines, apart from kcore.
    pub fn add_to(&self, bundle: &mut Bundle) {
        self.binary.add_to(bundle);
        match &self.origin {
            Origin::Jit(map, pid) => bundle.add_jit_map(&jit_map_path(*pid), map),
            Origin::Kernel(kernel) | Origin::Module(kernel, _) => {
                bundle.add_kallsyms(&kernel.kallsyms)
            }
            Origin::File | Origin::Generated(_) => {}
        }
    }

    /// The symbol that perf would show for `address`.
    pub fn symbol(&self, address: u64) -> Option<Symbol<'_>> {
        let in_image = || {
            let image = self.binary.image().inspect_err(|_| _ = self.missed_file.set(()));
            let symbol = image.ok()?.symbol(self.link_address(address)?)?;
            Some(symbol.moved_by(self.bias()?))
        };
        match &self.origin {
            Origin::File => in_image(),
            Origin::Jit(map, _) => map.at(address),
            Origin::Kernel(kernel) => kernel.listed_symbol(address).or_else(in_image),
            Origin::Module(kernel, _) => {
                // Modules move apart from the kernel, so another boot's kallsyms is no use.
                let is_ours =
                    |symbol: &Symbol| kernel.kallsyms_slide() == 0 && symbol.start >= self.start;
                kernel.listed_symbol(address).filter(is_ours).or_else(in_image)
            }
            Origin::Generated(_) => (self.start..self.end).contains(&address).then(|| Symbol {
                name: &self.name,
                raw_name: &self.name,
                start: self.start,
                end: self.end,
                kind: SymbolKind::Function,
            }),
        }
    }

    /// How far it is from `address` to the start of the next symbol.
    pub fn distance_to_next_symbol(&self, address: u64) -> Option<u64> {
        let in_image =
            || self.binary.image().ok()?.distance_to_next_symbol(self.link_address(address)?);
        let listed = match &self.origin {
            Origin::Jit(map, _) => map.distance_to_next(address),
            Origin::Kernel(kernel) | Origin::Module(kernel, _) => {
                kernel.distance_to_next_listed(address)
            }
            Origin::File | Origin::Generated(_) => None,
        };
        listed.into_iter().chain(in_image()).min()
    }

    /// Why its file is missing, if that has left code without a name.
    pub fn missed_for_symbols(&self) -> Option<&Missing> {
        self.missed_file.get().filter(|()| self.kind == MapKind::Code)?;
        self.image().err().filter(|missing| missing.cause != Cause::NoFile)
    }

    /// The source of the instruction at `address`: innermost inlined function first.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let place = self.binary.image().ok().zip(self.link_address(address));
        place.map(|(image, address)| image.frames(address)).unwrap_or_default()
    }

    /// The code from `address` on, for as far as it is in one piece. The kernel's is from kcore if
    /// there is one, and without the pokes that [`Machine::region`](super::Machine::region) applies.
    pub fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.code().into_iter().find_map(|(start, bytes)| {
            bytes.get(address.checked_sub(start)? as usize..).filter(|rest| !rest.is_empty())
        })
    }

    /// The instruction set of all its code, for records, which do not give theirs.
    pub fn only_isa(&self) -> Option<Isa> {
        (self.image().ok()?.architecture() == Architecture::Aarch64).then_some(Isa::A64)
    }

    /// False if `addresses` are outside all that its file loads, so that no symbol covers them.
    pub(super) fn may_name(&self, addresses: &RangeInclusive<u64>) -> bool {
        if !matches!(self.origin, Origin::File) {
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

    /// A run-time address less its link address.
    pub fn bias(&self) -> Option<u64> {
        *self.bias.get_or_init(|| {
            let Ok(image) = self.binary.image() else { return self.kcore().map(|_| 0) };
            match &self.origin {
                Origin::Kernel(kernel) => kernel.vmlinux_slide(),
                Origin::Module(..) => Some(self.start),
                _ => {
                    let segment = self.segment(image)?;
                    let file_start = self.start.wrapping_sub(self.offset);
                    Some(file_start.wrapping_add(segment.offset).wrapping_sub(segment.address))
                }
            }
        })
    }

    /// The segment that this mapping loads. Segments can share a page of the file.
    fn segment<'a>(&self, image: &'a Image) -> Option<&'a Segment> {
        let end = self.offset.saturating_add(self.end - self.start);
        let overlap = |segment: &Segment| {
            let segment_end = segment.offset.saturating_add(segment.file_size);
            segment_end.min(end).saturating_sub(segment.offset.max(self.offset))
        };
        let overlapping = image.segments().iter().filter(|segment| overlap(segment) > 0);
        overlapping.max_by_key(|s| (s.executable == (self.kind == MapKind::Code), overlap(s)))
    }

    /// The stretches of code that there are for this mapping, each with its address.
    pub(super) fn code(&self) -> Vec<(u64, &[u8])> {
        if let Some(kcore) = self.kcore() {
            return loaded_segments(kcore, 0);
        }
        let Ok(image) = self.binary.image() else { return Vec::new() };
        match &self.origin {
            Origin::Kernel(_) => {
                self.bias().map(|slide| loaded_segments(image, slide)).unwrap_or_default()
            }
            Origin::Module(kernel, linked) => {
                let link = || link_module(image, self.start, |imports| kernel.resolve(imports));
                vec![(self.start, linked.get_or_init(link))]
            }
            _ => vec![(self.start, image.file_range(self.offset, self.end - self.start))],
        }
    }

    pub(super) fn is_generated(&self) -> bool {
        matches!(self.origin, Origin::Generated(_))
    }

    fn kcore(&self) -> Option<&Image> {
        match &self.origin {
            Origin::File | Origin::Jit(..) => None,
            Origin::Kernel(kernel) | Origin::Module(kernel, _) | Origin::Generated(kernel) => {
                kernel.kcore_with(self.start..self.end)
            }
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

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}..{:#x} {:?} at {:#x}", self.start, self.end, self.path, self.offset)
    }
}
