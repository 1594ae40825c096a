//! The fields that ETMv3 and PTM packets share, and the state that they are compressed against.

use super::packet::{
    CodeAddress, Exception, InstructionSet, IsyncReason, PacketBody, SecurityBits,
};
use crate::bits::{bit, from_gray};
use crate::config::Armv7Config;

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    CutShort,
    Malformed(&'static str),
}

pub(super) type ParseResult<T> = Result<T, ParseError>;

pub(super) const RESERVED_HEADER: ParseError = ParseError::Malformed("a reserved packet header");

/// The state that later packets are compressed against.
#[derive(Clone, Copy, Debug, Default)]
pub struct ParserState {
    pub(super) address: CodeAddress,
    pub(super) security: SecurityBits,
    /// The last timestamp as it was traced, which may be in Gray code.
    timestamp: Option<u64>,
}

/// Reads the fields of one packet. It updates a copy of the parser's state as it goes.
pub(super) struct FieldReader<'a> {
    pub(super) config: &'a Armv7Config,
    pub(super) state: ParserState,
    pub(super) cycles: Option<u32>,
    bytes: &'a [u8],
    pub(super) len: usize,
}

impl<'a> FieldReader<'a> {
    pub(super) fn new(config: &'a Armv7Config, state: ParserState, bytes: &'a [u8]) -> Self {
        Self { config, state, bytes, len: 0, cycles: None }
    }

    pub(super) fn byte(&mut self) -> ParseResult<u8> {
        let byte = *self.bytes.get(self.len).ok_or(ParseError::CutShort)?;
        self.len += 1;
        Ok(byte)
    }

    pub(super) fn little_endian(&mut self, len: usize) -> ParseResult<u32> {
        (0..len).try_fold(0, |value, index| Ok(value | u32::from(self.byte()?) << (8 * index)))
    }

    /// Reads a field of up to `width` bits, 7 to a byte, until a byte has a clear top bit. Returns
    /// the value and the number of bits that were present.
    pub(super) fn continued(&mut self, width: u32) -> ParseResult<(u64, u32)> {
        let (mut value, mut given) = (0, 0);
        loop {
            let byte = self.byte()?;
            if width - given <= 8 {
                let last = u64::from(byte) & ((1 << (width - given)) - 1);
                return Ok((value | last << given, width));
            }
            (value, given) = (value | u64::from(byte & 0x7f) << given, given + 7);
            if !bit(byte, 7) {
                return Ok((value, given));
            }
        }
    }

    /// The packets that have the same header and layout in both protocols.
    pub(super) fn common(&mut self, header: u8) -> ParseResult<PacketBody> {
        Ok(match header {
            0x00 => return Err(ParseError::Malformed("a zero outside an A-sync")),
            0x0c => PacketBody::Trigger,
            0x3c => PacketBody::Vmid(self.byte()?),
            0x42 | 0x46 => self.timestamp()?,
            0x66 => PacketBody::Ignore,
            0x6e => PacketBody::ContextId(self.context_id()?.unwrap_or(0)),
            0x76 => PacketBody::ExceptionReturn,
            _ => return Err(RESERVED_HEADER),
        })
    }

    fn timestamp(&mut self) -> ParseResult<PacketBody> {
        let width = self.config.timestamp_bits();
        let (low, given) = self.continued(width)?;
        let high = |last: u64| last >> given << given;
        let traced = if given == width { Some(0) } else { self.state.timestamp.map(high) };
        self.state.timestamp = traced.map(|high| high | low);
        let gray = self.config.gray_timestamps();
        Ok(PacketBody::Timestamp(
            self.state.timestamp.map(|code| if gray { from_gray(code) } else { code }),
        ))
    }

    pub(super) fn context_id(&mut self) -> ParseResult<Option<u32>> {
        let len = self.config.context_id_bytes();
        Ok(Some(self.little_endian(len)?).filter(|_| len > 0))
    }

    /// Reads an I-sync's information byte into the state.
    pub(super) fn isync_info(&mut self, info: u8) -> IsyncReason {
        let hyp = self.config.has_hyp() && bit(info, 1);
        self.state.security = SecurityBits { non_secure: bit(info, 3), hyp };
        [IsyncReason::Periodic, IsyncReason::TraceOn, IsyncReason::Overflow, IsyncReason::DebugExit]
            [usize::from(info >> 5 & 3)]
    }

    /// Reads an I-sync's address into the state. Its low bit is set for Thumb.
    pub(super) fn isync_address(&mut self, word: u32, info: u8) -> CodeAddress {
        let set = if word & 1 == 1 { InstructionSet::Thumb } else { InstructionSet::Arm };
        let set = set.with_alternative(bit(info, 2));
        self.state.address = CodeAddress { value: word & !1, set, is_known: true };
        self.state.address
    }

    /// Reads a compressed address, whose first byte is `first`, into the state.
    pub(super) fn address(&mut self, first: u8) -> ParseResult<AddressEnd> {
        let (mut low, mut given) = (u64::from(first >> 1 & 0x3f), 6);
        let (mut byte, mut end) = (first, AddressEnd::Plain);
        let mut set = self.state.address.set;
        for index in 1..5 {
            if !bit(byte, 7) {
                break;
            }
            byte = self.byte()?;
            let has_flag = index == 4 || (!bit(byte, 7) && self.config.alternative_branches());
            if has_flag && bit(byte, 6) {
                end = AddressEnd::InformationFollows;
            }
            if index == 4 {
                set = match byte {
                    0x80.. if !self.config.is_ptm() => {
                        end = AddressEnd::OldException(byte);
                        InstructionSet::Arm
                    }
                    _ if bit(byte, 5) => InstructionSet::Jazelle,
                    _ if bit(byte, 4) => {
                        InstructionSet::Thumb.with_alternative(set == InstructionSet::ThumbEe)
                    }
                    _ => InstructionSet::Arm,
                };
            }
            let width = if has_flag { 6 } else { 7 };
            low |= u64::from(byte & ((1 << width) - 1)) << given;
            given += width;
        }
        let alignment = match set {
            InstructionSet::Arm => 2,
            InstructionSet::Thumb | InstructionSet::ThumbEe => 1,
            InstructionSet::Jazelle => 0,
        };
        // The cast drops the fifth byte's instruction-set bits.
        let high = u64::from(self.state.address.value) >> (given + alignment) << given;
        let is_known = self.state.address.is_known || given >= u32::BITS;
        self.state.address =
            CodeAddress { value: ((high | low) << alignment) as u32, set, is_known };
        Ok(end)
    }

    /// Reads the first exception byte, or the information byte of a waypoint update.
    pub(super) fn information_byte(&mut self) -> ParseResult<u8> {
        let byte = self.byte()?;
        self.state.address.set = self.state.address.set.with_alternative(bit(byte, 6));
        Ok(byte)
    }

    pub(super) fn branch(&mut self, header: u8) -> ParseResult<PacketBody> {
        let exception = match self.address(header)? {
            AddressEnd::Plain => None,
            AddressEnd::InformationFollows => Some(self.exception()?),
            AddressEnd::OldException(byte) => {
                let number = old_exception_number(byte, self.state.address.value);
                Some(Exception { number, cancels: bit(byte, 6), security: self.state.security })
            }
        };
        Ok(PacketBody::Branch(self.state.address, exception))
    }

    fn exception(&mut self) -> ParseResult<Exception> {
        let first = self.information_byte()?;
        let (mut number, mut hyp) = (u16::from(first >> 1 & 0xf), false);
        if bit(first, 7) {
            let second = self.byte()?;
            // ETMv3 may go straight to the byte that says where an instruction resumes.
            if self.config.is_ptm() || !bit(second, 6) {
                (number, hyp) = (number | u16::from(second & 0x1f) << 4, bit(second, 5));
                if bit(second, 7) && !self.config.is_ptm() {
                    self.byte()?;
                }
            }
        }
        self.state.security = SecurityBits { non_secure: bit(first, 0), hyp };
        let cancels = bit(first, 5) && !self.config.is_ptm();
        Ok(Exception { number, cancels, security: self.state.security })
    }
}

/// What the last byte of a compressed address says about an exception.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AddressEnd {
    Plain,
    InformationFollows,
    /// The form of ETMv3.0 to 3.2, which fits an exception in this byte.
    OldException(u8),
}

/// The number of an exception in the encoding of ETMv3.0 to 3.2, which identifies some exceptions
/// only by their vector address.
fn old_exception_number(fifth_byte: u8, vector: u32) -> u16 {
    use super::packet::exception::*;
    match fifth_byte >> 3 & 7 {
        1 => IRQ,
        4 => JAZELLE,
        5 => FIQ,
        6 => ASYNCHRONOUS_ABORT,
        7 => DEBUG_HALT,
        // The numbers from reset up follow the order of the vectors.
        _ => RESET + (vector >> 2 & 7) as u16,
    }
}
