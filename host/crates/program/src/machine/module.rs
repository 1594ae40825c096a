//! The linked code of one loaded kernel module, and the names of its veneers. Both are made on
//! first use.

use std::sync::OnceLock;

use super::kernel::Kernel;
use crate::code::{Image, Symbol, SymbolKind, link_module};
use crate::isa::a64::veneer;

#[derive(Default)]
pub(super) struct ModuleCode {
    /// Whether it was loaded after the recording began, and so after kcore was copied.
    pub is_late: bool,
    linked: OnceLock<Vec<u8>>,
    veneers: OnceLock<Veneers>,
}

impl ModuleCode {
    pub fn new(is_late: bool) -> Self {
        Self { is_late, ..Self::default() }
    }

    pub fn linked(&self, kernel: &Kernel, image: &Image, start: u64) -> &[u8] {
        let link = || link_module(image, start, |imports, from| kernel.resolve(imports, from));
        self.linked.get_or_init(link)
    }

    /// `code` gives the module's code, which is at `start`.
    pub fn veneers<'a>(
        &self,
        kernel: &Kernel,
        start: u64,
        code: impl FnOnce() -> &'a [u8],
    ) -> &Veneers {
        let named = |(address, target)| match kernel.function_at(target) {
            Some(name) => (address, format!("{name}@plt")),
            None => (address, ".plt".to_owned()),
        };
        self.veneers.get_or_init(|| Veneers(veneer::find(start, code()).map(named).collect()))
    }
}

/// The address and the name of each veneer, sorted by address.
pub(super) struct Veneers(Vec<(u64, String)>);

impl Veneers {
    pub fn at(&self, address: u64) -> Option<Symbol<'_>> {
        let (start, name) = self.0[..self.started_by(address)].last()?;
        let (start, end) = (*start, start.saturating_add(veneer::SIZE));
        (address < end).then_some(Symbol {
            name,
            raw_name: name,
            start,
            end,
            kind: SymbolKind::Stub,
        })
    }

    /// The first veneer that starts above `address`.
    pub fn next_above(&self, address: u64) -> Option<u64> {
        Some(self.0.get(self.started_by(address))?.0)
    }

    fn started_by(&self, address: u64) -> usize {
        self.0.partition_point(|(start, _)| *start <= address)
    }
}
