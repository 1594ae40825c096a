//! From bytes to packets.

use super::address::{Address, AddressForm, AddressHistory};
use super::atoms;
use super::packet::{ContextUpdate, Etm4Packet};
use crate::bits::bit;
use crate::config::Etm4Config;
use crate::flow::{Atoms, Security};

/// An A-sync is this many zeros, then 0x80.
pub const SYNC_ZEROS: usize = 11;
pub const IGNORE: u8 = 0x70;

const RESET_EXCEPTION: u16 = 0;
const TRANSACTION_FAILURE_EXCEPTION: u16 = 0x18;

/// The bytes of a packet. Each method gives `None` if they run out.
struct PacketBytes<'b> {
    bytes: &'b [u8],
    is_malformed: bool,
}

impl PacketBytes<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    /// The next 8 bytes, with zeros past the end.
    fn peek(&self) -> u64 {
        match self.bytes.first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => self.bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        }
    }

    fn fixed(&mut self, len: usize) -> Option<u64> {
        let value = self.peek() & !u64::MAX.unbounded_shl(8 * len as u32);
        self.bytes.split_off(..len).map(|_| value)
    }

    /// A number in groups of 7 bits, each but the last with bit 7 set.
    fn continued(&mut self) -> Option<u32> {
        let mut value = 0;
        for shift in (0..42).step_by(7) {
            let byte = self.byte()?;
            value |= u32::from(byte & 0x7f).unbounded_shl(shift);
            if byte & 0x80 == 0 {
                return Some(value);
            }
        }
        self.is_malformed = true;
        Some(value)
    }

    fn continued_if(&mut self, is_present: bool) -> Option<Option<u32>> {
        if is_present { self.continued().map(Some) } else { Some(None) }
    }
}

/// Parses packets, and keeps the state that later packets are compressed against.
#[derive(Clone, Copy)]
pub struct Etm4Parser {
    config: Etm4Config,
    pub history: AddressHistory,
    pub aarch64: bool,
    ticks: u64,
    threshold: u32,
}

impl Etm4Parser {
    pub fn new(config: Etm4Config) -> Self {
        Self { config, history: AddressHistory::default(), aarch64: true, ticks: 0, threshold: 0 }
    }

    /// Parses the packet at the start of `bytes`, and returns it with its length. A truncated
    /// packet gives `None` and leaves the state unchanged.
    #[inline]
    pub fn parse(&mut self, bytes: &[u8]) -> Option<(Etm4Packet, usize)> {
        let mut reader = PacketBytes { bytes, is_malformed: false };
        let packet = self.packet(&mut reader)?;
        let packet = if reader.is_malformed { Etm4Packet::Malformed } else { packet };
        Some((packet, bytes.len() - reader.bytes.len()))
    }

    /// As [`parse`](Self::parse), but `None` for any packet but a timestamp or a cycle count.
    #[inline(always)]
    pub fn parse_timing(&mut self, bytes: &[u8]) -> Option<(Etm4Packet, usize)> {
        let mut reader = PacketBytes { bytes, is_malformed: false };
        let packet = self.timing(reader.byte()?, &mut reader)?;
        (!reader.is_malformed).then_some((packet, bytes.len() - reader.bytes.len()))
    }

    #[inline]
    fn packet(&mut self, reader: &mut PacketBytes<'_>) -> Option<Etm4Packet> {
        let (header, config) = (reader.byte()?, self.config);
        let nibble = header & 0xf;
        Some(match header {
            atoms::FIRST_HEADER.. => Etm4Packet::Atoms(atoms::BY_HEADER[usize::from(header)]),
            0x00 => extension(reader)?,
            0x01 => self.trace_info(reader)?,
            0x02 | 0x03 | 0x0c..=0x1f => self.timing(header, reader)?,
            0x04 => Etm4Packet::TraceOn,
            0x05 if config.m_profile => Etm4Packet::FunctionReturn,
            0x06 => self.exception(reader)?,
            0x07 if !config.is_ete() => Etm4Packet::ExceptionReturn,
            0x09 if config.version() >= (5, 3) => Etm4Packet::Instrumentation {
                exception_level: reader.byte()?,
                value: reader.fixed(8)?,
            },
            0x0a if config.is_ete() => Etm4Packet::TransactionStart,
            0x0b if config.is_ete() => Etm4Packet::TransactionCommit,
            0x20..=0x2c if config.traces_loads_or_stores() => Etm4Packet::Data,
            0x2d => Etm4Packet::Commit(reader.continued()?),
            0x2e..=0x3f => cancel(header, reader)?,
            0x40..=0x6f if config.traces_conditionals() => conditional(header, reader)?,
            IGNORE => Etm4Packet::Ignore,
            0x71..=0x7f => Etm4Packet::Events(nibble),
            0x80 => Etm4Packet::AddressContext { address: None, context: None },
            0x81 => self.with_context(None, reader)?,
            0x82 | 0x83 => {
                self.with_context(Some(AddressForm::Long32 { is1: header == 0x83 }), reader)?
            }
            0x85 | 0x86 => {
                self.with_context(Some(AddressForm::Long64 { is1: header == 0x86 }), reader)?
            }
            0x88 if config.version() >= (4, 6) => Etm4Packet::TimestampMarker,
            0x90..=0x9f => {
                let Some(form) = AddressForm::of_target(nibble) else {
                    return Some(Etm4Packet::Reserved);
                };
                let address = self.address(form, reader)?;
                Etm4Packet::AddressContext { address: Some(self.remember(address)), context: None }
            }
            0xa0..=0xaf if config.has_q_elements() => self.q(nibble, reader)?,
            0xb0..=0xbf if config.is_ete() => {
                let Some(form) = AddressForm::of_source(nibble) else {
                    return Some(Etm4Packet::Reserved);
                };
                let address = self.address(form, reader)?;
                Etm4Packet::SourceAddress(self.remember(address))
            }
            _ => Etm4Packet::Reserved,
        })
    }

    #[inline]
    fn address(&self, form: AddressForm, reader: &mut PacketBytes<'_>) -> Option<Address> {
        let (address, len) = self.history.expand(form, reader.peek(), self.aarch64);
        reader.bytes.split_off(..len).map(|_| address)
    }

    fn remember(&mut self, address: Address) -> Address {
        self.history.push(address);
        address
    }

    fn with_context(
        &mut self,
        form: Option<AddressForm>,
        reader: &mut PacketBytes<'_>,
    ) -> Option<Etm4Packet> {
        let address = match form {
            Some(form) => Some(self.address(form, reader)?),
            None => None,
        };
        let info = reader.byte()?;
        let mut id = |is_present, len| match is_present && len != 0 {
            true => reader.fixed(len).map(|id| Some(id as u32)),
            false => Some(None),
        };
        let context = ContextUpdate {
            exception_level: info & 3,
            security: match (bit(info, 3), bit(info, 5)) {
                (false, false) => Security::Secure,
                (false, true) => Security::NonSecure,
                (true, false) => Security::Root,
                (true, true) => Security::Realm,
            },
            aarch64: bit(info, 4),
            vmid: id(bit(info, 6), self.config.vmid_bytes())?,
            context_id: id(bit(info, 7), self.config.context_id_bytes())?,
        };
        self.aarch64 = context.aarch64;
        let width = if context.aarch64 { u64::MAX } else { u32::MAX.into() };
        let address = address.map(|address| self.remember(address) & width);
        Some(Etm4Packet::AddressContext { address, context: Some(context) })
    }

    fn q(&mut self, nibble: u8, reader: &mut PacketBytes<'_>) -> Option<Etm4Packet> {
        let address = match AddressForm::of_target(nibble) {
            None if nibble == 0xc || nibble == 0xf => None,
            None | Some(AddressForm::Long64 { .. }) => return Some(Etm4Packet::Reserved),
            Some(form) => Some(self.address(form, reader)?),
        };
        let count = reader.continued_if(nibble != 0xf)?;
        Some(Etm4Packet::Q { count, address: address.map(|address| self.remember(address)) })
    }

    fn trace_info(&mut self, reader: &mut PacketBytes<'_>) -> Option<Etm4Packet> {
        let present = reader.continued()?;
        let mut sections = [0; 5];
        for (index, section) in sections.iter_mut().enumerate() {
            *section = reader.continued_if(present >> index & 1 == 1)?.unwrap_or(0);
        }
        let [info, _key, speculation, threshold, _commit_window] = sections;
        (self.history, self.ticks, self.threshold) = (AddressHistory::default(), 0, threshold);
        Some(Etm4Packet::TraceInfo { info, speculation, threshold })
    }

    #[inline(always)]
    fn timing(&mut self, header: u8, reader: &mut PacketBytes<'_>) -> Option<Etm4Packet> {
        match header {
            0x02 | 0x03 => self.timestamp(header & 1 == 1, reader),
            0x0c..=0x1f => self.cycle_count(header, reader),
            _ => None,
        }
    }

    #[inline(always)]
    fn timestamp(&mut self, has_cycles: bool, reader: &mut PacketBytes<'_>) -> Option<Etm4Packet> {
        // The bytes up to the first without bit 7 replace the low bits, seven each. Their number
        // varies from packet to packet, so it is found without a branch.
        let payload = reader.peek();
        let len = (!payload & 0x8080_8080_8080_8080).trailing_zeros() as usize / 8 + 1;
        reader.bytes.split_off(..len.min(8))?;
        let pairs = payload & 0x007f_007f_007f_007f | (payload & 0x7f00_7f00_7f00_7f00) >> 1;
        let fours = pairs & 0x0000_3fff_0000_3fff | (pairs & 0x3fff_0000_3fff_0000) >> 2;
        let low = fours & 0x0fff_ffff | fours >> 32 << 28;
        let ticks = match len {
            // The ninth byte has no continuation bit.
            9 => low | u64::from(reader.byte()?) << 56,
            _ => self.ticks >> (7 * len) << (7 * len) | low & ((1 << (7 * len)) - 1),
        };
        let cycles = reader.continued_if(has_cycles)?;
        self.ticks = ticks;
        Some(Etm4Packet::Timestamp { ticks, cycles })
    }

    fn exception(&mut self, reader: &mut PacketBytes<'_>) -> Option<Etm4Packet> {
        let info = reader.byte()?;
        let mut number = u16::from(info >> 1 & 0x1f);
        if info & 0x80 != 0 {
            number |= u16::from(reader.byte()? & 0x1f) << 5;
        }
        let special = match number {
            RESET_EXCEPTION if self.config.is_ete() => Etm4Packet::Reset,
            TRANSACTION_FAILURE_EXCEPTION if self.config.is_ete() => Etm4Packet::TransactionFailure,
            _ => return Some(Etm4Packet::Exception { number, is_at_target: info & 0x41 == 0x40 }),
        };
        // These two have no return address. One byte takes its place, and the history gets a 0.
        reader.byte()?;
        self.remember(0);
        Some(special)
    }

    fn cycle_count(&self, header: u8, reader: &mut PacketBytes<'_>) -> Option<Etm4Packet> {
        let (commits, flag) = (self.config.cycle_counts_commit(), header & 1 == 1);
        let (commit, excess) = match header {
            0x0c | 0x0d => {
                let byte = u32::from(reader.byte()?);
                let commit = match flag {
                    true => {
                        self.config.max_speculation().saturating_add(byte >> 4).saturating_sub(15)
                    }
                    false => (byte >> 4) + 1,
                };
                (Some(commit), Some(byte & 0xf))
            }
            0x0e | 0x0f => (reader.continued_if(commits)?, reader.continued_if(!flag)?),
            _ => (Some(u32::from(header >> 2 & 3) + 1), Some(u32::from(header & 3))),
        };
        let cycles = excess.map(|excess| excess.saturating_add(self.threshold));
        Some(Etm4Packet::CycleCount { cycles, commit: commit.filter(|_| commits) })
    }
}

fn extension(reader: &mut PacketBytes<'_>) -> Option<Etm4Packet> {
    Some(match reader.byte()? {
        0x03 => Etm4Packet::Discard,
        0x05 => Etm4Packet::Overflow,
        0x00 => {
            // Real A-syncs are removed before parsing, so this is a damaged one.
            for _ in 2..=SYNC_ZEROS {
                if reader.byte()? != 0 {
                    break;
                }
            }
            Etm4Packet::Malformed
        }
        _ => Etm4Packet::Malformed,
    })
}

fn cancel(header: u8, reader: &mut PacketBytes<'_>) -> Option<Etm4Packet> {
    const FIRST: [Atoms; 4] = [Atoms::NONE, Atoms::one(true), Atoms::new(3, 2), Atoms::one(false)];
    let (atoms, count) = match header {
        0x2e | 0x2f => (Atoms::NONE, reader.continued()?),
        0x30..=0x37 => (FIRST[usize::from(header & 3)], u32::from(header >> 2 & 1)),
        _ => (FIRST[usize::from(header & 1)], u32::from(header >> 1 & 3) + 2),
    };
    Some(Etm4Packet::Cancel { atoms, count, mispredict: header != 0x2e })
}

/// Skips a packet about a conditional instruction, or its result.
fn conditional(header: u8, reader: &mut PacketBytes<'_>) -> Option<Etm4Packet> {
    let (bytes, numbers) = match header {
        0x47 | 0x4b | 0x4f | 0x60..=0x67 => return Some(Etm4Packet::Reserved),
        0x50..=0x5f | 0x6d => (1, 0),
        0x68..=0x6b => (0, 2),
        0x6c | 0x6e | 0x6f => (0, 1),
        _ => (0, 0),
    };
    reader.fixed(bytes)?;
    for _ in 0..numbers {
        reader.continued()?;
    }
    Some(Etm4Packet::Data)
}
