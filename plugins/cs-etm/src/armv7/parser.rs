//! Reading packets: the state that compresses them, and the fields that both protocols share.

use super::config::Config;
use super::packet::{Address, Body, Exception, InstructionSet, Packet, Reason, Security};
use super::{etm3, ptm};

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    CutShort,
    Malformed(&'static str),
}

pub(super) type Result<T> = std::result::Result<T, Fault>;

pub(super) const RESERVED_HEADER: Fault = Fault::Malformed("a reserved packet header");

/// What earlier packets leave for later ones to build on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parser {
    pub(super) address: Address,
    pub(super) security: Security,
    /// As traced, so perhaps in Gray code.
    timestamp: Option<u64>,
}

impl Parser {
    /// The packet at the start of `bytes`. A fault leaves the state as it was.
    pub fn parse(&mut self, config: &Config, bytes: &[u8]) -> Result<Packet> {
        let mut fields = Fields { config, state: *self, bytes, len: 0, cycles: None };
        let header = fields.byte()?;
        let body = match config.is_ptm() {
            true => ptm::body(&mut fields, header),
            false => etm3::body(&mut fields, header),
        }?;
        *self = fields.state;
        Ok(Packet { body, cycles: fields.cycles, len: fields.len })
    }
}

pub(super) const fn bit(byte: u8, bit: u8) -> bool {
    byte >> bit & 1 == 1
}

/// The bytes of one packet, as it is read.
pub(super) struct Fields<'a> {
    pub(super) config: &'a Config,
    pub(super) state: Parser,
    pub(super) cycles: Option<u32>,
    bytes: &'a [u8],
    len: usize,
}

impl Fields<'_> {
    pub(super) fn byte(&mut self) -> Result<u8> {
        let byte = *self.bytes.get(self.len).ok_or(Fault::CutShort)?;
        self.len += 1;
        Ok(byte)
    }

    pub(super) fn little_endian(&mut self, len: usize) -> Result<u32> {
        (0..len).try_fold(0, |value, index| Ok(value | u32::from(self.byte()?) << (8 * index)))
    }

    /// A field of `width` bits, 7 to a byte until one has a clear top bit; and how many were given.
    pub(super) fn continued(&mut self, width: u32) -> Result<(u64, u32)> {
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
    pub(super) fn common(&mut self, header: u8) -> Result<Body> {
        Ok(match header {
            0x00 => return Err(Fault::Malformed("a zero outside an A-sync")),
            0x0c => Body::Trigger,
            0x3c => Body::Vmid(self.byte()?),
            0x42 | 0x46 => self.timestamp()?,
            0x66 => Body::Ignore,
            0x6e => Body::ContextId(self.context_id()?.unwrap_or(0)),
            0x76 => Body::ExceptionReturn,
            _ => return Err(RESERVED_HEADER),
        })
    }

    fn timestamp(&mut self) -> Result<Body> {
        let width = self.config.timestamp_bits();
        let (low, given) = self.continued(width)?;
        let high = |last: u64| last >> given << given;
        let traced = if given == width { Some(0) } else { self.state.timestamp.map(high) };
        self.state.timestamp = traced.map(|high| high | low);
        let from_gray = |code| [1, 2, 4, 8, 16, 32].iter().fold(code, |bits, by| bits ^ bits >> by);
        let gray = self.config.gray_timestamps();
        Ok(Body::Timestamp(
            self.state.timestamp.map(|code| if gray { from_gray(code) } else { code }),
        ))
    }

    pub(super) fn context_id(&mut self) -> Result<Option<u32>> {
        let len = self.config.context_id_bytes();
        Ok(Some(self.little_endian(len)?).filter(|_| len > 0))
    }

    /// Takes in an I-sync's information byte.
    pub(super) fn isync_info(&mut self, info: u8) -> Reason {
        let hyp = self.config.has_hyp() && bit(info, 1);
        self.state.security = Security { non_secure: bit(info, 3), hyp };
        [Reason::Periodic, Reason::TraceOn, Reason::Overflow, Reason::DebugExit]
            [usize::from(info >> 5 & 3)]
    }

    /// Takes in an I-sync's address, whose low bit says Thumb.
    pub(super) fn isync_address(&mut self, word: u32, info: u8) -> Address {
        let set = if word & 1 == 1 { InstructionSet::Thumb } else { InstructionSet::Arm };
        let set = set.with_alternative(bit(info, 2));
        self.state.address = Address { value: word & !1, set, is_known: true };
        self.state.address
    }

    /// Takes in a compressed address that starts with `first`.
    pub(super) fn address(&mut self, first: u8) -> Result<AddressEnd> {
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
        self.state.address = Address { value: ((high | low) << alignment) as u32, set, is_known };
        Ok(end)
    }

    /// The first exception byte; also the only information byte of a waypoint update.
    pub(super) fn information_byte(&mut self) -> Result<u8> {
        let byte = self.byte()?;
        self.state.address.set = self.state.address.set.with_alternative(bit(byte, 6));
        Ok(byte)
    }

    pub(super) fn branch(&mut self, header: u8) -> Result<Body> {
        let exception = match self.address(header)? {
            AddressEnd::Plain => None,
            AddressEnd::InformationFollows => Some(self.exception()?),
            AddressEnd::OldException(byte) => {
                let number = etm3::old_exception_number(byte, self.state.address.value);
                Some(Exception { number, cancels: bit(byte, 6), security: self.state.security })
            }
        };
        Ok(Body::Branch(self.state.address, exception))
    }

    fn exception(&mut self) -> Result<Exception> {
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
        self.state.security = Security { non_secure: bit(first, 0), hyp };
        let cancels = bit(first, 5) && !self.config.is_ptm();
        Ok(Exception { number, cancels, security: self.state.security })
    }
}

/// What the last byte of a compressed address says besides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AddressEnd {
    Plain,
    InformationFollows,
    /// The form of ETMv3.0 to 3.2, which fits an exception in this byte.
    OldException(u8),
}
