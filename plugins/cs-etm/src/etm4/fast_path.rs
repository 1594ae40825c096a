//! The fast loop for the packets that make up nearly all of a trace.

use super::address::{AddressForm, AddressHistory};
use super::atoms;
use super::packet::Etm4Packet;
use super::parser::Etm4Parser;
use crate::config::Features;
use crate::flow::{Atoms, FastPath, Pc, Walker};

/// Follows or skips the common packets from `index`, and says where other packets start.
pub fn follow_fast<const AARCH64: bool>(
    parser: &mut Etm4Parser,
    features: Features,
    bytes: &[u8],
    index: usize,
    walker: &mut Walker,
) -> usize {
    let Stop { rest, left_over, ticks } = if !walker.is_running() {
        skip::<AARCH64>(&bytes[index..], parser, walker)
    } else if features.return_stack || features.branch_broadcast {
        follow_at_once::<AARCH64>(&bytes[index..], parser, walker)
    } else {
        follow_in_lanes::<AARCH64>(&bytes[index..], parser, walker)
    };
    let index = bytes.len() - rest.len();
    ticks.inspect(|&ticks| walker.passed_timestamp(ticks));
    if let Some(left_over) = left_over {
        walker.seek(index - 1);
        walker.atoms(left_over);
    }
    index
}

// Each of these three is a function of its own, so that its loop has all the registers.

#[inline(never)]
fn skip<'b, const AARCH64: bool>(
    rest: &'b [u8],
    parser: &mut Etm4Parser,
    walker: &mut Walker,
) -> Stop<'b> {
    let stop = walker.with_skip_state(|skip| common_packets::<AARCH64>(rest, parser, skip));
    stop.unwrap_or(Stop { rest, left_over: None, ticks: None })
}

#[inline(never)]
fn follow_at_once<'b, const AARCH64: bool>(
    bytes: &'b [u8],
    parser: &mut Etm4Parser,
    walker: &mut Walker,
) -> Stop<'b> {
    walker.with_cursor(|cursor| common_packets::<AARCH64>(bytes, parser, cursor))
}

#[inline(never)]
fn follow_in_lanes<'b, const AARCH64: bool>(
    bytes: &'b [u8],
    parser: &mut Etm4Parser,
    walker: &mut Walker,
) -> Stop<'b> {
    let before = *parser;
    let read = walker.with_read_ahead(|ahead| common_packets::<AARCH64>(bytes, parser, ahead));
    read.unwrap_or_else(|mut followed| {
        *parser = before;
        common_packets::<AARCH64>(bytes, parser, &mut followed)
    })
}

/// Where the fast loop stopped.
struct Stop<'b> {
    rest: &'b [u8],
    /// Any atoms of the last packet that were not taken.
    left_over: Option<Atoms>,
    /// The last timestamp that was taken.
    ticks: Option<u64>,
}

/// Passes on atoms, target addresses, timestamps and cycle counts, for as long as `fast_path` takes
/// them.
#[inline(always)]
fn common_packets<'b, const AARCH64: bool>(
    bytes: &'b [u8],
    parser: &mut Etm4Parser,
    fast_path: &mut impl FastPath,
) -> Stop<'b> {
    // An index takes one register, where a slice that shrinks would take two.
    let (mut history, mut ticks, mut at) = (parser.history, None, 0);
    let left_over = loop {
        let left_over = atoms_and_targets::<AARCH64>(bytes, &mut at, &mut history, fast_path);
        // A timestamp that is refused is parsed again, which gives the same value.
        match left_over.is_none().then(|| parser.parse_timing(&bytes[at..])).flatten() {
            Some((Etm4Packet::Timestamp { ticks: now, .. }, len)) if fast_path.timestamp(now) => {
                (ticks, at) = (Some(now), at + len);
            }
            Some((Etm4Packet::CycleCount { cycles: Some(cycles), .. }, len))
                if fast_path.cycles(cycles.into()) =>
            {
                at += len;
            }
            _ => break left_over,
        }
    };
    parser.history = history;
    Stop { rest: &bytes[at..], left_over, ticks }
}

/// Moves `at` past the packets that are taken. Returns any atoms of the last that were not.
#[inline(always)]
fn atoms_and_targets<const AARCH64: bool>(
    bytes: &[u8],
    at: &mut usize,
    history: &mut AddressHistory,
    fast_path: &mut impl FastPath,
) -> Option<Atoms> {
    while let Some(&header) = bytes.get(*at) {
        if header >= atoms::FIRST_HEADER {
            *at += 1;
            if let Some(left_over) = fast_path.atoms(atoms::BY_HEADER[usize::from(header)]) {
                return Some(left_over);
            }
            continue;
        }
        let Some(payload) = bytes[*at + 1..].first_chunk() else { break };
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
            0x9d => expand(0x9d),
            0x90..=0x9f => expand(header),
            _ => None,
        };
        match target {
            Some((address, len)) if fast_path.jump(Pc::interworking(address, AARCH64)) => {
                history.push(address);
                *at += 1 + len;
            }
            _ => break,
        }
    }
    None
}
