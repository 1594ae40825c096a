//! Formats packets for the listing, under the names that OpenCSD gives them.

use std::fmt::Write;

use super::address::{Address, AddressForm};
use super::atoms;
use super::packet::{ContextUpdate, Etm4Packet};
use crate::config::Etm4Config;
use crate::flow::{Atoms, Security};

/// Appends the name of `packet`, which starts with `header`, and its fields.
#[inline]
pub fn describe(packet: &Etm4Packet, header: u8, config: &Etm4Config, line: &mut String) {
    push_name(packet, header, line);
    match *packet {
        Etm4Packet::Atoms(atoms) => push_atoms(atoms, line),
        Etm4Packet::AddressContext { address, context } => {
            address.inspect(|&address| push_address(address, line));
            context.inspect(|context| push_context(context, line));
        }
        Etm4Packet::SourceAddress(address) => push_address(address, line),
        Etm4Packet::Q { count, address } => {
            push_count("instructions", count, line);
            address.inspect(|&address| push_address(address, line));
        }
        Etm4Packet::Exception { number, is_at_target } => {
            push_field(" number=", number.into(), line);
            line.push_str(exception_name(number, config.m_profile));
            line.push_str(if is_at_target { ", at a branch target" } else { "" });
        }
        Etm4Packet::TraceInfo { info, speculation, threshold } => {
            push_field(" info=", info.into(), line);
            push_count("speculation", Some(speculation).filter(|&depth| depth != 0), line);
            push_count("threshold", Some(threshold).filter(|&cycles| cycles != 0), line);
        }
        Etm4Packet::Timestamp { ticks, cycles } => {
            push_field(" ", ticks, line);
            push_count("cycles", cycles, line);
        }
        Etm4Packet::CycleCount { cycles, commit } => {
            push_count("cycles", cycles, line);
            push_count("commit", commit, line);
        }
        Etm4Packet::Commit(count) => push_count("commit", Some(count), line),
        Etm4Packet::Cancel { atoms, count, mispredict } => {
            push_atoms(atoms, line);
            push_count("cancel", Some(count).filter(|&count| count != 0), line);
            line.push_str(if mispredict { " mispredict" } else { "" });
        }
        Etm4Packet::Events(fired) => push_field(" events=", fired.into(), line),
        Etm4Packet::Instrumentation { exception_level, value } => {
            push_count("el", Some(exception_level.into()), line);
            push_field(" value=", value, line);
        }
        _ => {}
    }
}

#[inline]
fn push_name(packet: &Etm4Packet, header: u8, line: &mut String) {
    let name = match packet {
        Etm4Packet::Atoms(_) => {
            line.push_str("I_ATOM_F");
            return line.push(char::from(b'0' + atoms::decode(header).0));
        }
        Etm4Packet::AddressContext { address: None, .. } => "I_CTXT",
        Etm4Packet::AddressContext { context: None, .. } => {
            return push_form("I_ADDR_", AddressForm::of_target(header & 0xf), line);
        }
        Etm4Packet::AddressContext { .. } => match header {
            0x82 => "I_ADDR_CTXT_L_32IS0",
            0x83 => "I_ADDR_CTXT_L_32IS1",
            0x85 => "I_ADDR_CTXT_L_64IS0",
            _ => "I_ADDR_CTXT_L_64IS1",
        },
        Etm4Packet::SourceAddress(_) => {
            return push_form("I_SRC_ADDR_", AddressForm::of_source(header & 0xf), line);
        }
        Etm4Packet::Q { .. } => "I_Q",
        Etm4Packet::Exception { .. } => "I_EXCEPT",
        Etm4Packet::ExceptionReturn => "I_EXCEPT_RTN",
        Etm4Packet::FunctionReturn => "I_FUNC_RET",
        Etm4Packet::Reset => "I_PE_RESET",
        Etm4Packet::TraceInfo { .. } => "I_TRACE_INFO",
        Etm4Packet::TraceOn => "I_TRACE_ON",
        Etm4Packet::Timestamp { .. } => "I_TIMESTAMP",
        Etm4Packet::TimestampMarker => "I_TS_MARKER",
        Etm4Packet::CycleCount { .. } => match header {
            0x0e | 0x0f => "I_CCNT_F1",
            0x0c | 0x0d => "I_CCNT_F2",
            _ => "I_CCNT_F3",
        },
        Etm4Packet::Commit(_) => "I_COMMIT",
        Etm4Packet::Cancel { .. } => match header {
            0x2e => "I_CANCEL_F1",
            0x2f => "I_CANCEL_F1_MISPRED",
            0x30..=0x33 => "I_MISPREDICT",
            0x34..=0x37 => "I_CANCEL_F2",
            _ => "I_CANCEL_F3",
        },
        Etm4Packet::Discard => "I_DISCARD",
        Etm4Packet::Overflow => "I_OVERFLOW",
        Etm4Packet::Events(_) => "I_EVENT",
        Etm4Packet::Instrumentation { .. } => "I_ITE",
        Etm4Packet::TransactionStart => "I_TRANS_ST",
        Etm4Packet::TransactionCommit => "I_TRANS_COMMIT",
        Etm4Packet::TransactionFailure => "I_TRANS_FAIL",
        Etm4Packet::Ignore => "I_IGNORE",
        Etm4Packet::Data => match header {
            0x20..=0x27 => "I_NUM_DS_MKR",
            0x28..=0x2c => "I_UNNUM_DS_MKR",
            0x6c => "I_COND_I_F1",
            0x40..=0x42 => "I_COND_I_F2",
            0x6d => "I_COND_I_F3",
            0x43 => "I_COND_FLUSH",
            0x48..=0x4e => "I_COND_RES_F2",
            0x50..=0x5f => "I_COND_RES_F3",
            0x44..=0x46 => "I_COND_RES_F4",
            _ => "I_COND_RES_F1",
        },
        Etm4Packet::Reserved => "I_RESERVED",
        Etm4Packet::Malformed => "I_BAD_SEQUENCE",
    };
    line.push_str(name);
}

fn push_form(prefix: &str, form: Option<AddressForm>, line: &mut String) {
    line.push_str(prefix);
    let (size, is1) = match form {
        Some(AddressForm::Short { is1 }) => ("S_IS", is1),
        Some(AddressForm::Long32 { is1 }) => ("L_32IS", is1),
        Some(AddressForm::Long64 { is1 }) => ("L_64IS", is1),
        _ => return line.push_str("MATCH"),
    };
    line.push_str(size);
    line.push(if is1 { '1' } else { '0' });
}

fn push_atoms(atoms: Atoms, line: &mut String) {
    if !atoms.is_empty() {
        line.push(' ');
        atoms.iter().for_each(|taken| line.push(if taken { 'E' } else { 'N' }));
    }
}

fn push_address(address: Address, line: &mut String) {
    push_field(" ", address & !1, line);
}

/// Appends `value` in hexadecimal. This is many times faster than `write!`.
#[inline]
fn push_field(label: &str, value: u64, line: &mut String) {
    line.push_str(label);
    line.push_str("0x");
    let digit = |place: u32| b"0123456789abcdef"[(value >> (4 * place) & 0xf) as usize] & 0x7f;
    line.extend((0..(value | 1).ilog2() / 4 + 1).rev().map(|place| char::from(digit(place))));
}

fn push_count(name: &str, count: Option<u32>, line: &mut String) {
    if let Some(count) = count {
        // Writing to a string cannot fail.
        let _ = write!(line, " {name}={count}");
    }
}

fn push_context(context: &ContextUpdate, line: &mut String) {
    line.push_str(if context.aarch64 { " AArch64 EL" } else { " AArch32 EL" });
    line.push(char::from(b'0' + context.exception_level));
    line.push_str(match context.security {
        Security::Secure => " Secure",
        Security::NonSecure => " Non-secure",
        Security::Realm => " Realm",
        Security::Root => " Root",
    });
    context.context_id.inspect(|&id| push_field(" cid=", id.into(), line));
    context.vmid.inspect(|&id| push_field(" vmid=", id.into(), line));
}

fn exception_name(number: u16, m_profile: bool) -> &'static str {
    match (m_profile, number) {
        (false, 0) | (true, 1) => " reset",
        (false, 1) | (true, 24) => " debug halt",
        (false, 2) | (true, 11) => " call",
        (false, 3) => " trap",
        (false, 4) => " system error",
        (false, 6) => " instruction debug",
        (false, 7) => " data debug",
        (false, 10) => " alignment",
        (false, 11) => " instruction fault",
        (false, 12) => " data fault",
        (false, 14) | (true, 16..=23 | 0x208..) => " IRQ",
        (false, 15) => " FIQ",
        (true, 2) => " NMI",
        (true, 3) => " HardFault",
        (true, 4) => " MemManage",
        (true, 5) => " BusFault",
        (true, 6) => " UsageFault",
        (true, 12) => " DebugMonitor",
        (true, 14) => " PendSV",
        (true, 15) => " SysTick",
        (true, 25) => " lazy FP push",
        (true, 26) => " lockup",
        _ => "",
    }
}
