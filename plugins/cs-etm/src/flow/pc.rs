//! A program counter.

use hwtrace_plugin_api::Isa;

/// An address and its instruction set in one word. The set is in the low bits, which alignment
/// frees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pc(pub(super) u64);

const T32: u64 = 1;
const A32: u64 = 2;

impl Pc {
    #[inline]
    pub fn new(address: u64, isa: Isa) -> Self {
        Self(match isa {
            Isa::T32 => address | T32,
            Isa::A32 => address & !3 | A32,
            _ => address & !3,
        })
    }

    /// Converts an address whose bit 0 marks T32, as in `BX`. Other addresses must be multiples of
    /// 4.
    #[inline]
    pub fn interworking(address: u64, aarch64: bool) -> Self {
        Self(if aarch64 || address & T32 != 0 { address } else { address | A32 })
    }

    pub fn isa(self) -> Isa {
        match self.0 & 3 {
            0 => Isa::A64,
            A32 => Isa::A32,
            _ => Isa::T32,
        }
    }

    pub fn address(self) -> u64 {
        self.0 & if self.isa() == Isa::T32 { !1 } else { !3 }
    }

    /// The same address, after a change of execution state.
    pub fn in_state(self, aarch64: bool) -> Self {
        Self::interworking(self.address() | self.0 & T32, aarch64)
    }
}
