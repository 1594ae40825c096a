//! Address compression. A packet gives an address relative to the last three.

use std::hint::select_unpredictable;

/// An address with bit 0 set for instruction set 1, which is T32.
pub type Address = u64;

/// How a packet encodes an address. `is1` selects instruction set 1, which is T32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressForm {
    /// The address equals this entry of the history.
    Match(u8),
    Short {
        is1: bool,
    },
    Long32 {
        is1: bool,
    },
    Long64 {
        is1: bool,
    },
}

impl AddressForm {
    /// From the low nibble of a Target Address or Q header.
    #[inline(always)]
    pub const fn of_target(nibble: u8) -> Option<Self> {
        Some(match nibble {
            0..=2 => Self::Match(nibble),
            0x5 | 0x6 => Self::Short { is1: nibble == 0x6 },
            0xa | 0xb => Self::Long32 { is1: nibble == 0xb },
            0xd | 0xe => Self::Long64 { is1: nibble == 0xe },
            _ => return None,
        })
    }

    /// From the low nibble of a Source Address header.
    pub const fn of_source(nibble: u8) -> Option<Self> {
        let is1 = nibble & 1 == 1;
        Some(match nibble {
            0..=2 => Self::Match(nibble),
            0x4 | 0x5 => Self::Short { is1 },
            0x6 | 0x7 => Self::Long32 { is1 },
            0x8 | 0x9 => Self::Long64 { is1 },
            _ => return None,
        })
    }
}

/// The last three addresses, newest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressHistory([Address; 3]);

impl AddressHistory {
    /// Decodes an address in `form` from `payload`, the next 8 bytes. Also returns the bytes it
    /// used.
    #[inline(always)]
    pub fn expand(&self, form: AddressForm, payload: u64, aarch64: bool) -> (Address, usize) {
        let newest = self.0[0];
        let (low, high) = (payload & 0x7f, payload >> 8 & 0xff);
        let long = |is1| match is1 {
            false => payload & !0xffff | (high & 0x7f) << 9 | low << 2,
            true => payload & !0xff | low << 1 | 1,
        };
        match form {
            // An index that is not a constant would keep the history out of registers.
            AddressForm::Match(index) => {
                let older = select_unpredictable(index == 1, self.0[1], self.0[2]);
                (select_unpredictable(index == 0, newest, older), 0)
            }
            AddressForm::Short { is1 } => {
                let (shift, more) = (2 - u64::from(is1), payload >> 7 & 1);
                let changed = (1 << (7 + 8 * more + shift)) - 1;
                let bits = (low | high << 7) << shift | u64::from(is1);
                (newest & !changed | bits & changed, 1 + more as usize)
            }
            AddressForm::Long32 { is1 } => {
                let kept = if aarch64 { newest & !0xffff_ffff } else { 0 };
                (kept | long(is1) & 0xffff_ffff, 4)
            }
            AddressForm::Long64 { is1 } => (long(is1), 8),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, address: Address) {
        self.0 = [address, self.0[0], self.0[1]];
    }
}
