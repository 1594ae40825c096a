//! The symbols and source lines of a mapping.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use hwtrace_capture::MapKind;

use super::{Mapping, MappingOrigin, jit_map_path};
use crate::code::{
    BinaryRole, DebugInfo, Image, InlinedCall, MissingCause, SourceFrame, SourceRow, Symbol,
    SymbolKind,
};
use crate::machine::kernel::Kernel;
use crate::machine::module::{ModuleCode, Veneers};

impl Mapping {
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
            MappingOrigin::Jit(map, _) => map.at(address).or_else(in_image),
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

    /// All the names of the function at `address`, if it is `shown` under one of them.
    pub fn aliases(&self, address: u64, shown: &str) -> impl Iterator<Item = &str> {
        let listed = || match &self.origin {
            MappingOrigin::Kernel(kernel) | MappingOrigin::Module(kernel, _) => kernel
                .kallsyms
                .table()?
                .aliases(address.wrapping_sub(kernel.kallsyms_slide()), shown),
            _ => None,
        };
        let in_image =
            || self.binary.image().ok()?.symbol_table().aliases(self.link_address(address)?, shown);
        listed().or_else(in_image).into_iter().flatten()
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
    pub fn missed_for_symbols(&self) -> Option<String> {
        self.missed_file.get().filter(|()| self.kind == MapKind::Code)?;
        if let Some(path) = self.missing_perf_map() {
            let fix = "if a JIT wrote it, put it beside the capture, or under --symfs";
            return Some(format!("{} was not found; {fix}", path.display()));
        }
        let missing = self.image().err().filter(|missing| missing.cause != MissingCause::NoFile);
        missing.map(ToString::to_string)
    }

    /// For anonymous code, the path at which a JIT would list its names, if no such file is found.
    pub(in crate::machine) fn missing_perf_map(&self) -> Option<PathBuf> {
        let MappingOrigin::Jit(map, pid) = &self.origin else { return None };
        map.is_missing().then(|| jit_map_path(*pid))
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

    /// Whether a symbol could cover any of `addresses`. It is false if they are outside the file's
    /// segments.
    pub fn may_name(&self, addresses: &RangeInclusive<u64>) -> bool {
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
}
