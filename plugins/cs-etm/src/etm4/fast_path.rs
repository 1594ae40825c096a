//! The fast loop for atom and target address packets, which make up nearly all of a trace.

use super::address::{AddressForm, AddressHistory};
use super::atoms;
use crate::flow::{Atoms, FastPath, Pc};

/// Follows atoms and target addresses for as long as `fast_path` can handle them.
///
/// Returns the remaining bytes, and any atoms of the last packet that were not followed.
#[inline(always)]
pub fn common_packets<'b, const AARCH64: bool>(
    mut bytes: &'b [u8],
    history: &mut AddressHistory,
    fast_path: &mut impl FastPath,
) -> (&'b [u8], Atoms) {
    while let Some(&[header, ref payload @ ..]) = bytes.first_chunk::<9>() {
        if header >= atoms::FIRST_HEADER {
            bytes = &bytes[1..];
            let left_over = fast_path.atoms(atoms::BY_HEADER[usize::from(header)]);
            if !left_over.is_empty() {
                return (bytes, left_over);
            }
            continue;
        }
        let expand = |header: u8| {
            Some(history.expand(
                AddressForm::of_target(header & 0xf)?,
                u64::from_le_bytes(*payload),
                AARCH64,
            ))
        };
        // The usual headers have arms of their own, so that each is compiled for its one form.
        let target = match header {
            0x95 => expand(0x95),
            0x9a => expand(0x9a),
            0x90..=0x9f => expand(header),
            _ => None,
        };
        match target {
            Some((address, len)) if fast_path.jump(Pc::interworking(address, AARCH64)) => {
                history.push(address);
                bytes = &bytes[1 + len..];
            }
            _ => break,
        }
    }
    (bytes, Atoms::NONE)
}
