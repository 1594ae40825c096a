//! What the kernel's mappings share: vmlinux, kallsyms, kcore and the KASLR slide.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::trampoline::Trampoline;
use crate::code::{Binary, CodePaths, Image, Imports, ModuleList, Symbol, SymbolList};

pub(super) struct Kernel {
    pub vmlinux: Arc<Binary>,
    pub kcore: Option<Arc<Binary>>,
    pub kallsyms: SymbolList,
    pub kallsyms_notes: Vec<String>,
    /// A symbol, and the address that it had while the capture was made.
    pub reference: Option<(String, u64)>,
    pub kallsyms_slide: OnceLock<u64>,
    pub vmlinux_slide: OnceLock<Option<u64>>,
    /// The list of modules that goes with `kallsyms`.
    pub listed_modules: ModuleList,
    pub modules: Vec<LoadedModule>,
    pub trampoline: OnceLock<Option<Trampoline>>,
}

pub(super) struct LoadedModule {
    /// In brackets.
    pub name: String,
    pub start: u64,
    pub binary: Arc<Binary>,
}

impl Kernel {
    /// A sentence for each of its files that is of no use, if no loss would say so. A loss names a
    /// vmlinux, unless kcore stands in for it.
    pub fn notes(&self, paths: &CodePaths) -> impl Iterator<Item = String> {
        let unused = self.kcore.as_ref().and_then(|kcore| match kcore.image() {
            Err(missing) => Some(("the recording's kcore", missing)),
            Ok(_) => paths.vmlinux.as_ref().and_then(|_| Some(("-k", self.vmlinux.image().err()?))),
        });
        let unused = unused.map(|(name, missing)| format!("{name} is not used: {}", missing.cause));
        self.kallsyms_notes.iter().cloned().chain(unused)
    }

    /// Whether the addresses of its symbols are known, without which a module cannot be linked.
    pub fn can_link(&self) -> bool {
        self.placed_vmlinux().is_some() || !self.kallsyms.is_missing() && self.kallsyms_slide() == 0
    }

    /// The copy of the kernel's memory, if it has any of `addresses`.
    pub fn kcore_with(&self, addresses: Range<u64>) -> Option<&Image> {
        self.kcore.as_ref()?.image().ok().filter(|kcore| {
            kcore.segments().iter().any(|segment| {
                segment.address < addresses.end
                    && addresses.start < segment.address.saturating_add(segment.file_size)
            })
        })
    }

    /// How far KASLR moved the kernel from where vmlinux is linked.
    pub fn vmlinux_slide(&self) -> Option<u64> {
        Some(self.placed_vmlinux()?.1)
    }

    fn find_vmlinux_slide(&self) -> Option<u64> {
        let vmlinux = self.vmlinux.image().ok()?;
        // A stripped vmlinux still shows where `_text` is: its first segment starts there.
        let first = |name| vmlinux.segments().first().filter(|_| name == "_text");
        let Some((name, address)) = &self.reference else { return Some(0) };
        let linked = vmlinux.address_of(name).or_else(|| Some(first(name)?.address))?;
        Some(address.wrapping_sub(linked))
    }

    /// What to add to the addresses in kallsyms. It is 0 unless that was saved in another boot.
    pub fn kallsyms_slide(&self) -> u64 {
        let slide = || {
            let (name, address) = self.reference.as_ref()?;
            Some(address.wrapping_sub(self.kallsyms.address_of(name)?))
        };
        *self.kallsyms_slide.get_or_init(|| slide().unwrap_or(0))
    }

    pub fn listed_symbol(&self, address: u64) -> Option<Symbol<'_>> {
        let slide = self.kallsyms_slide();
        Some(self.kallsyms.at(address.wrapping_sub(slide))?.moved_by(slide))
    }

    pub fn distance_to_next_listed(&self, address: u64) -> Option<u64> {
        self.kallsyms.distance_to_next(address.wrapping_sub(self.kallsyms_slide()))
    }

    /// The symbol at an address of the kernel itself.
    pub fn symbol(&self, address: u64) -> Option<Symbol<'_>> {
        self.listed_symbol(address).or_else(|| {
            let (vmlinux, slide) = self.placed_vmlinux()?;
            Some(vmlinux.symbol(address.wrapping_sub(slide))?.moved_by(slide))
        })
    }

    /// The name of the function that starts at `address`, in the kernel or in a module.
    pub fn function_at(&self, address: u64) -> Option<&str> {
        let in_module = || {
            let below = self.modules.iter().filter(|module| module.start <= address);
            let LoadedModule { start, binary, .. } = below.max_by_key(|module| module.start)?;
            Some(binary.image().ok()?.symbol(address - start)?.moved_by(*start))
        };
        let starts_here = |symbol: &Symbol| symbol.start == address;
        let symbol = self.symbol(address).filter(starts_here).or_else(in_module);
        Some(symbol.filter(starts_here)?.name)
    }

    /// Finds what a module imports, from the kernel and from the modules that it `depends` on.
    pub fn resolve(&self, imports: &mut Imports<'_>, depends: &[&str]) {
        if let Some((vmlinux, slide)) = self.placed_vmlinux() {
            vmlinux.resolve(imports, slide);
        }
        for name in depends.iter().map(|name| format!("[{}]", name.replace('-', "_"))) {
            let module = self.modules.iter().find(|module| module.name == name);
            if let Some((module, Ok(image))) = module.map(|it| (it, it.binary.image())) {
                image.resolve(imports, module.start);
            }
        }
        // kallsyms has the right addresses for other modules only if it is from the traced boot.
        if self.kallsyms_slide() == 0 {
            self.kallsyms.resolve(imports);
        }
    }

    pub fn trampoline(&self) -> Option<&Trampoline> {
        let find = || Trampoline::find(|name| self.address_of(name), |at| self.code_at(at));
        self.trampoline.get_or_init(find).as_ref()
    }

    /// The code of the kernel itself from `address` on.
    pub fn code_at(&self, address: u64) -> Option<&[u8]> {
        let saved = self.kcore.as_ref().and_then(|kcore| kcore.image().ok()?.bytes_at(address));
        saved.or_else(|| {
            let (vmlinux, slide) = self.placed_vmlinux()?;
            vmlinux.bytes_at(address.wrapping_sub(slide))
        })
    }

    fn address_of(&self, name: &str) -> Option<u64> {
        let listed = self.kallsyms.address_of(name);
        listed.map(|address| address.wrapping_add(self.kallsyms_slide())).or_else(|| {
            let (vmlinux, slide) = self.placed_vmlinux()?;
            Some(vmlinux.address_of(name)?.wrapping_add(slide))
        })
    }

    fn placed_vmlinux(&self) -> Option<(&Image, u64)> {
        let slide = *self.vmlinux_slide.get_or_init(|| self.find_vmlinux_slide());
        self.vmlinux.image().ok().zip(slide)
    }
}
