//! What the kernel's mappings share: vmlinux, kallsyms, kcore and the KASLR slide.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::code::{Binary, Image, Imports, Symbol, SymbolList};

pub(super) struct Kernel {
    pub vmlinux: Arc<Binary>,
    pub kcore: Option<Arc<Binary>>,
    pub kallsyms: SymbolList,
    /// A symbol, and the address that it had while the capture was made.
    pub reference: Option<(String, u64)>,
    pub kallsyms_slide: OnceLock<u64>,
}

impl Kernel {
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
        let vmlinux = self.vmlinux.image().ok()?;
        // A stripped vmlinux still shows where `_text` is: its first segment starts there.
        let first = |name| vmlinux.segments().first().filter(|_| name == "_text");
        let Some((name, address)) = &self.reference else { return Some(0) };
        let linked = vmlinux.address_of(name).or_else(|| Some(first(name)?.address))?;
        Some(address.wrapping_sub(linked))
    }

    /// Not 0 if kallsyms was saved in another boot.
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

    /// Finds what a module imports.
    pub fn resolve(&self, imports: &mut Imports<'_>) {
        if let Some((vmlinux, slide)) = self.vmlinux.image().ok().zip(self.vmlinux_slide()) {
            vmlinux.resolve(imports, slide);
        }
        // Other modules' symbols are in the same place only in the same boot.
        if self.kallsyms_slide() == 0 {
            self.kallsyms.resolve(imports);
        }
    }
}
