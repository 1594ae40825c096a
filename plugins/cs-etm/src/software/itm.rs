//! The packets of an ITM, which carry the DWT's too.
//!
//! Most firmware leaves syncs off, or sends one in millions of cycles. So where the parser does not
//! know that it is at the start of a packet, it also accepts a long run of plausible packets.

use std::fmt::{self, Display, Formatter};

use hwtrace_plugin_api::ProblemKind;

use super::parser::{SoftwareParser, SoftwareSink};
use super::record::{KINDS, Record, RecordKind};
use crate::bits::bit;
use crate::flow::LossCause;

const UNALIGNED: LossCause =
    LossCause::new(ProblemKind::UNSYNCHRONISED, "the ITM's bytes do not start with a whole packet");
const CUT_SHORT: LossCause =
    LossCause::new(ProblemKind::UNSYNCHRONISED, "an ITM packet is cut short");
const MALFORMED: LossCause = LossCause::bad_packet("a reserved or malformed ITM packet");
const OVERFLOW: LossCause = LossCause::new(
    ProblemKind::OVERFLOW,
    "the ITM dropped packets; make the trace port faster, or sample the PC less often",
);

const SYNC: &[u8] = &[0, 0, 0, 0, 0, 0x80];
/// A random byte starts a plausible packet about half the time, so a run this long is no accident.
const PROVING_RUN: usize = 32;
/// A run may start inside a real packet, but falls into step within this many.
const DOUBTFUL_PACKETS: usize = 4;
const PORTS_PER_PAGE: u16 = 32;
const GLOBAL_LOW_BITS: u32 = 26;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ItmPacket {
    Sync,
    /// A zero that comes before a sync's own, or that fills the rest of a buffer.
    Padding,
    Overflow,
    Stimulus {
        port: u8,
        value: u32,
        bits: u8,
    },
    Hardware {
        discriminator: u8,
        value: u32,
        bits: u8,
    },
    LocalTimestamp {
        delta: u64,
        is_late: bool,
    },
    /// The low bits of the global timestamp. If `wraps`, the high bits have changed too.
    GlobalLow {
        value: u64,
        bits: u32,
        wraps: bool,
    },
    GlobalHigh(u64),
    Page(u8),
    OtherExtension,
}

impl ItmPacket {
    /// The packet at the start of `bytes`, and its length.
    #[inline(always)]
    fn parse(bytes: &[u8]) -> Result<(Self, usize), LossCause> {
        let (&header, payload) = bytes.split_first().ok_or(CUT_SHORT)?;
        if header & 3 != 0 {
            let (len, id) = (1 << ((header & 3) - 1), header >> 3);
            let value = match payload.first_chunk() {
                Some(&word) => u32::from_le_bytes(word) & u32::MAX >> (32 - 8 * len),
                None => (payload.get(..len).ok_or(CUT_SHORT)?.iter())
                    .rfold(0, |value, &byte| value << 8 | u32::from(byte)),
            };
            let bits = 8 * len as u8;
            return Ok(match bit(header, 2) {
                false => (Self::Stimulus { port: id, value, bits }, 1 + len),
                true => (Self::Hardware { discriminator: id, value, bits }, 1 + len),
            });
        }
        let field = header >> 4 & 7;
        Ok(match header {
            0x00 if bytes.starts_with(SYNC) => (Self::Sync, SYNC.len()),
            0x00 if bytes.iter().take(SYNC.len()).all(|&byte| byte == 0) => (Self::Padding, 1),
            0x70 => (Self::Overflow, 1),
            0x10 | 0x20 | 0x30 | 0x40 | 0x50 | 0x60 => {
                (Self::LocalTimestamp { delta: field.into(), is_late: false }, 1)
            }
            0xc0 | 0xd0 | 0xe0 | 0xf0 => {
                let (delta, len) = continued(payload, 4)?;
                (Self::LocalTimestamp { delta, is_late: header != 0xc0 }, 1 + len)
            }
            0x94 => {
                let (value, len) = continued(payload, 4)?;
                let (bits, wraps) = (GLOBAL_LOW_BITS.min(7 * len as u32), value >> 27 == 1);
                (Self::GlobalLow { value: value & ((1 << bits) - 1), bits, wraps }, 1 + len)
            }
            0xb4 => {
                let (value, len) = continued(payload, 6)?;
                (Self::GlobalHigh(value), 1 + len)
            }
            _ if header & 0x8f == 0x08 => (Self::Page(field), 1),
            _ if header & 0x8f == 0x0c => (Self::OtherExtension, 1),
            _ if header & 0x8b == 0x88 => {
                // The fourth byte of an extension has no continuation bit.
                let len = payload.iter().take(3).take_while(|&&byte| bit(byte, 7)).count() + 1;
                payload.get(..len).map(|_| (Self::OtherExtension, 1 + len)).ok_or(CUT_SHORT)?
            }
            _ => return Err(MALFORMED),
        })
    }

    /// Whether a real core is likely to send it. Few have more than one page of ports.
    fn is_plausible(self) -> bool {
        match self {
            Self::Page(_) | Self::OtherExtension => false,
            Self::Hardware { discriminator, value, bits } => {
                hardware_kind(discriminator, value, bits) != RecordKind::Reserved
            }
            _ => true,
        }
    }
}

/// Whether `bytes` are all writes to one port, apart from a last packet that is cut short.
pub fn writes_to_one_port(mut bytes: &[u8]) -> bool {
    let mut first = None;
    loop {
        match ItmPacket::parse(bytes) {
            Ok((ItmPacket::Stimulus { port, .. }, len)) if *first.get_or_insert(port) == port => {
                bytes = &bytes[len..];
            }
            other => return other == Err(CUT_SHORT),
        }
    }
}

/// A number in at most `most` groups of 7 bits, and how many there were.
fn continued(payload: &[u8], most: usize) -> Result<(u64, usize), LossCause> {
    let mut value = 0;
    for index in 0..most {
        let byte = *payload.get(index).ok_or(CUT_SHORT)?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if !bit(byte, 7) {
            return Ok((value, index + 1));
        }
    }
    Err(MALFORMED)
}

#[inline]
fn hardware_kind(discriminator: u8, value: u32, bits: u8) -> RecordKind {
    let is_odd = bit(discriminator, 0);
    match (discriminator, bits) {
        (0, 8) => RecordKind::Counter,
        (1, 16) => match value >> 12 & 3 {
            1 => RecordKind::ExceptionEntry,
            2 => RecordKind::ExceptionExit,
            3 => RecordKind::ExceptionReturn,
            _ => RecordKind::Reserved,
        },
        (2, 32) => RecordKind::Pc,
        (2, 8) => RecordKind::Sleep,
        (3, 8) => RecordKind::PmuOverflow,
        (8..=15, _) if is_odd => RecordKind::DataAddress,
        // No instruction is at an odd address, so Armv8-M uses one to report a bare match.
        (8..=15, 8) if bit(value, 0) => RecordKind::DataMatch,
        (8..=15, _) => RecordKind::DataPc,
        (16..=23, _) if is_odd => RecordKind::DataWrite,
        (16..=23, _) => RecordKind::DataRead,
        _ => RecordKind::Reserved,
    }
}

/// How a run of plausible packets from the start of some bytes ends.
enum Run {
    Broken,
    /// At a sync, which is at this index.
    AtSync(usize),
    /// It is long, or goes on to the end of the trace. Its doubtful packets end at this index.
    Unbroken(usize),
}

impl Run {
    fn of(bytes: &[u8]) -> Self {
        let (mut index, mut doubtful) = (0, 0);
        for count in 0..PROVING_RUN {
            match ItmPacket::parse(&bytes[index..]) {
                Ok((ItmPacket::Sync, _)) => return Self::AtSync(index),
                Ok((ItmPacket::Padding, _)) => break,
                Ok((packet, len)) if packet.is_plausible() => index += len,
                Err(cause) if cause == CUT_SHORT && count > 0 => break,
                _ => return Self::Broken,
            }
            if count < DOUBTFUL_PACKETS {
                doubtful = index;
            }
        }
        Self::Unbroken(doubtful)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Alignment {
    /// At the start of a segment or after padding, where a packet probably starts.
    #[default]
    Likely,
    Known,
    Lost,
}

#[derive(Default)]
pub struct ItmParser {
    alignment: Alignment,
    page: u16,
    local_ticks: u64,
    global_low: u64,
    /// `None` until the trace gives it, and again from when the low bits wrap.
    global_high: Option<u64>,
    global_ticks: Option<u64>,
}

impl SoftwareParser for ItmParser {
    fn parse(
        &mut self,
        base: u64,
        bytes: &[u8],
        len: usize,
        sink: &mut impl SoftwareSink,
    ) -> usize {
        let mut index = 0;
        while index < len {
            let (position, rest) = (base + index as u64, &bytes[index..]);
            if self.alignment != Alignment::Known {
                index += self.align(position, rest, sink);
                continue;
            }
            match ItmPacket::parse(rest) {
                Ok((ItmPacket::Padding, _)) => self.alignment = Alignment::Likely,
                Ok((packet, len)) => {
                    sink.packet(position, &rest[..len], &packet);
                    self.apply(packet, position, sink);
                    index += len;
                }
                Err(cause) => {
                    sink.lose(position, cause);
                    sink.skip(position, rest[0]);
                    (self.alignment, index) = (Alignment::Lost, index + 1);
                }
            }
        }
        index
    }
}

impl ItmParser {
    /// Looks for the start of a packet at the start of `bytes`. Returns how many it has passed.
    fn align(&mut self, position: u64, bytes: &[u8], sink: &mut impl SoftwareSink) -> usize {
        let (alignment, skipped) = match (self.alignment, Run::of(bytes)) {
            (_, Run::AtSync(0)) => (Alignment::Known, 0),
            // A serial line that is low, as in a reset, reads as zeros.
            (Alignment::Likely, _) if bytes[0] == 0 => return 1,
            (Alignment::Likely, Run::Unbroken(_)) => (Alignment::Known, 0),
            (Alignment::Likely, _) => {
                sink.lose(position, UNALIGNED);
                (Alignment::Lost, 0)
            }
            (_, Run::AtSync(index) | Run::Unbroken(index)) => (Alignment::Known, index),
            (_, Run::Broken) => (Alignment::Lost, 1),
        };
        self.alignment = alignment;
        (position..).zip(&bytes[..skipped]).for_each(|(at, &byte)| sink.skip(at, byte));
        skipped
    }

    #[inline(always)]
    fn apply(&mut self, packet: ItmPacket, position: u64, sink: &mut impl SoftwareSink) {
        let global_ticks = self.global_ticks;
        match packet {
            ItmPacket::Stimulus { port, value, bits } => sink.record(Record {
                port: Some(self.page * PORTS_PER_PAGE + u16::from(port)),
                global_ticks,
                ..Record::new(RecordKind::Write, value.into(), bits)
            }),
            ItmPacket::Hardware { discriminator, value, bits } => sink.record(Record {
                comparator: matches!(discriminator, 8..=23).then_some(discriminator >> 1 & 3),
                global_ticks,
                ..Record::new(hardware_kind(discriminator, value, bits), value.into(), bits)
            }),
            // A local timestamp follows the packets that it is for.
            ItmPacket::LocalTimestamp { delta, .. } => {
                self.local_ticks = self.local_ticks.wrapping_add(delta);
                sink.date(self.local_ticks);
            }
            ItmPacket::GlobalLow { value, bits, wraps } => {
                self.global_low = self.global_low >> bits << bits | value;
                self.set_global_high(self.global_high.filter(|_| !wraps));
            }
            ItmPacket::GlobalHigh(high) => self.set_global_high(Some(high)),
            ItmPacket::Overflow => sink.lose(position, OVERFLOW),
            ItmPacket::Page(page) => self.page = page.into(),
            ItmPacket::Sync => self.page = 0,
            ItmPacket::Padding | ItmPacket::OtherExtension => {}
        }
    }

    fn set_global_high(&mut self, high: Option<u64>) {
        let whole = high.map(|high| high << GLOBAL_LOW_BITS | self.global_low);
        (self.global_high, self.global_ticks) = (high, whole.or(self.global_ticks));
    }
}

/// The first word is OpenCSD's name for the packet.
impl Display for ItmPacket {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Sync | Self::Padding => f.write_str("ITM_ASYNC"),
            Self::Overflow => f.write_str("ITM_OVERFLOW"),
            Self::Stimulus { port, value, .. } => write!(f, "ITM_SWIT port {port} {value:#x}"),
            Self::Hardware { discriminator, value, bits } => {
                let kind = KINDS[hardware_kind(discriminator, value, bits) as usize].name;
                write!(f, "ITM_DWT {kind} {value:#x}")
            }
            Self::LocalTimestamp { delta, is_late } => {
                write!(f, "ITM_TS_LOCAL +{delta}{}", if is_late { " delayed" } else { "" })
            }
            Self::GlobalLow { value, wraps, .. } => {
                write!(f, "ITM_GTS_1 {value:#x}{}", if wraps { " wrap" } else { "" })
            }
            Self::GlobalHigh(value) => write!(f, "ITM_GTS_2 {value:#x}"),
            Self::Page(page) => write!(f, "ITM_EXTENSION page {page}"),
            Self::OtherExtension => f.write_str("ITM_EXTENSION"),
        }
    }
}
