//! The fast loop for the packets that make up nearly all of a trace.

use super::address::{AddressForm, AddressHistory};
use super::atoms;
use super::packet::Etm4Packet;
use super::parser::Etm4Parser;
use crate::flow::{Atoms, FastPath, Pc};

/// Where the fast loop stopped.
pub struct Stop<'b> {
    pub rest: &'b [u8],
    /// Any atoms of the last packet that were not taken.
    pub left_over: Atoms,
    /// The last timestamp that was taken.
    pub ticks: Option<u64>,
}

/// Passes on atoms, target addresses, timestamps and cycle counts, for as long as `fast_path` takes
/// them.
#[inline(always)]
pub fn common_packets<'b, const AARCH64: bool>(
    mut rest: &'b [u8],
    parser: &mut Etm4Parser,
    fast_path: &mut impl FastPath,
) -> Stop<'b> {
    let (mut history, mut ticks) = (parser.history, None);
    let left_over = loop {
        let left_over = atoms_and_targets::<AARCH64>(&mut rest, &mut history, fast_path);
        // A timestamp that is refused is parsed again, which gives the same value.
        match left_over.is_empty().then(|| parser.parse_timing(rest)).flatten() {
            Some((Etm4Packet::Timestamp { ticks: now, .. }, len)) if fast_path.timestamp(now) => {
                (ticks, rest) = (Some(now), &rest[len..]);
            }
            Some((Etm4Packet::CycleCount { cycles: Some(cycles), .. }, len))
                if fast_path.cycles(cycles.into()) =>
            {
                rest = &rest[len..];
            }
            _ => break left_over,
        }
    };
    parser.history = history;
    Stop { rest, left_over, ticks }
}

/// Returns any atoms of the last packet that were not taken.
#[inline(always)]
fn atoms_and_targets<const AARCH64: bool>(
    bytes: &mut &[u8],
    history: &mut AddressHistory,
    fast_path: &mut impl FastPath,
) -> Atoms {
    while let Some(&[header, ref payload @ ..]) = bytes.first_chunk::<9>() {
        if header >= atoms::FIRST_HEADER {
            *bytes = &bytes[1..];
            let left_over = fast_path.atoms(atoms::BY_HEADER[usize::from(header)]);
            if !left_over.is_empty() {
                return left_over;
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
                *bytes = &bytes[1 + len..];
            }
            _ => break,
        }
    }
    Atoms::NONE
}
