//! The loop that nearly all of a trace goes through.

use super::address::{Form, History};
use super::atoms;
use crate::flow::{Atoms, Pc, Track};

/// Follows atoms and target addresses for as long as `track` can take them.
///
/// Gives back the rest of the bytes, and any atoms that are left of the last packet.
#[inline(always)]
pub fn common_packets<'b, const AARCH64: bool>(
    mut bytes: &'b [u8],
    history: &mut History,
    track: &mut impl Track,
) -> (&'b [u8], Atoms) {
    while let Some(&[header, ref payload @ ..]) = bytes.first_chunk::<9>() {
        if header >= atoms::FIRST_HEADER {
            bytes = &bytes[1..];
            let left_over = track.atoms(atoms::BY_HEADER[usize::from(header)]);
            if !left_over.is_empty() {
                return (bytes, left_over);
            }
            continue;
        }
        let expand = |header: u8| {
            Some(history.expand(
                Form::of_target(header & 0xf)?,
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
            Some((address, len)) if track.jump(Pc::interworking(address, AARCH64)) => {
                history.push(address);
                bytes = &bytes[1 + len..];
            }
            _ => break,
        }
    }
    (bytes, Atoms::NONE)
}
