//! The instructions of a mapping.

use std::ops::Range;

use hwtrace_plugin_api::{Isa, Mode};
use object::Architecture;

use super::{Mapping, MappingOrigin};
use crate::code::Image;
use crate::isa::CodeMemory;
use crate::isa::a64::Idioms;
use crate::machine::trampoline::Trampoline;

impl Mapping {
    /// The code from `address` on, for as far as it is in one piece. The kernel's is from kcore if
    /// there is one, and without the pokes that [`Machine::region`](crate::machine::Machine::region) applies.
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

    /// Each contiguous run of this mapping's code, with its address.
    pub(crate) fn code(&self) -> Vec<(u64, &[u8])> {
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
    pub(crate) fn trampoline(&self) -> Option<Range<u64>> {
        let MappingOrigin::Trampoline(kernel) = &self.origin else { return None };
        Some(kernel.trampoline()?.addresses.clone())
    }
}

fn loaded_segments(image: &Image, bias: u64) -> Vec<(u64, &[u8])> {
    image.loaded().map(|(address, bytes)| (address.wrapping_add(bias), bytes)).collect()
}

impl CodeMemory for Mapping {
    fn code_at(&self, address: u64) -> Option<&[u8]> {
        Mapping::code_at(self, address)
    }
}
