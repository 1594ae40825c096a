//! The packets of an STM, which are those of MIPI's STPv2.
//!
//! The stream is made of nibbles, of which each byte has the earlier in its low half. A field has its
//! most significant nibble first. Indexes in this file count nibbles.

use std::fmt::{self, Display, Formatter};

use hwtrace_plugin_api::ProblemKind;
use memchr::memmem;

use super::parser::{SoftwareParser, SoftwareSink};
use super::record::{Record, RecordKind};
use crate::bits::from_gray;
use crate::flow::LossCause;

const BEFORE_SYNC: LossCause =
    LossCause::new(ProblemKind::UNSYNCHRONISED, "before the STM's first sync point");
const CUT_SHORT: LossCause =
    LossCause::new(ProblemKind::UNSYNCHRONISED, "an STM packet is cut short");
const MALFORMED: LossCause = LossCause::bad_packet("a reserved or malformed STM packet");
const DROPPED: LossCause = LossCause::new(
    ProblemKind::OVERFLOW,
    "the STM dropped writes; write to its guaranteed ports, or write less",
);

/// An ASYNC is 21 nibbles of all ones, and then a zero.
const SYNC_NIBBLES: usize = 22;
const BINARY_VERSION: u64 = 3;
const GRAY_VERSION: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Null,
    Master,
    MasterError,
    GlobalError,
    Channel,
    Data,
    MarkedData,
    Flag,
    Version,
    Trigger,
    Frequency,
}

/// What a header says of its packet.
#[derive(Clone, Copy, Debug)]
struct Layout {
    operation: Operation,
    header_nibbles: u8,
    value_nibbles: u8,
    has_timestamp: bool,
}

impl Layout {
    /// The layout for the three nibbles in `header`, of which the last ones may be payload.
    const fn of(header: usize) -> Option<Self> {
        use Operation::*;
        let (header_nibbles, code) = match header {
            0xf00..=0xf0f => (3, header),
            0xf10.. => (2, header >> 4),
            _ => (1, header >> 8),
        };
        // The low two bits of most data headers give the size.
        let size = 2 << (code & 3);
        let (operation, value_nibbles, has_timestamp) = match code {
            0x0 => (Null, 0, false),
            0x1 => (Master, 2, false),
            0x2 => (MasterError, 2, false),
            0x3 => (Channel, 2, false),
            0x4..=0x7 => (Data, size, false),
            0x8..=0xb => (MarkedData, size, true),
            0xc => (Data, 1, false),
            0xd => (MarkedData, 1, true),
            0xe => (Flag, 0, true),
            0xf1 => (Master, 4, false),
            0xf2 => (GlobalError, 2, false),
            0xf3 => (Channel, 4, false),
            0xf4..=0xf7 => (Data, size, true),
            0xf8..=0xfb => (MarkedData, size, false),
            0xfc => (Data, 1, true),
            0xfd => (MarkedData, 1, false),
            0xfe => (Flag, 0, false),
            0xf00 => (Version, 1, false),
            0xf01 => (Null, 0, true),
            0xf06 | 0xf07 => (Trigger, 2, code == 0xf07),
            0xf08 | 0xf09 => (Frequency, 8, code == 0xf09),
            _ => return None,
        };
        Some(Self { operation, header_nibbles, value_nibbles, has_timestamp })
    }
}

static LAYOUTS: [Option<Layout>; 1 << 12] = {
    let (mut table, mut header) = ([None; 1 << 12], 0);
    while header < table.len() {
        table[header] = Layout::of(header);
        header += 1;
    }
    table
};

/// The nibbles of `bytes` from `index` on, with the first at the top. At least 31 are valid, and any
/// past the end are zeros.
#[inline(always)]
fn nibbles_from(bytes: &[u8], index: usize) -> u128 {
    const LOW_HALVES: u128 = u128::from_ne_bytes([0x0f; 16]);
    let rest = bytes.get(index / 2..).unwrap_or_default();
    let padded = || std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
    let word = u128::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded));
    ((word & LOW_HALVES) << 4 | word >> 4 & LOW_HALVES) << (4 * (index % 2))
}

/// The first `count` of some nibbles, which is at most 16.
#[inline(always)]
fn leading(nibbles: u128, count: usize) -> u64 {
    ((nibbles >> 64) as u64).unbounded_shr(64 - 4 * count as u32)
}

/// Where the first ASYNC at or after `from` starts.
fn next_sync(bytes: &[u8], from: usize) -> Option<usize> {
    let mut start = from / 2;
    loop {
        let run = start + memmem::find(bytes.get(start..)?, &[0xff; SYNC_NIBBLES / 2 - 1])?;
        let after = run + bytes[run..].iter().position(|&byte| byte != 0xff)?;
        let zero = 2 * after + usize::from(bytes[after] & 0xf == 0xf);
        let is_sync = |&index: &usize| {
            index >= from && nibbles_from(bytes, index) >> 40 == (1 << (4 * SYNC_NIBBLES)) - 16
        };
        if let Some(index) = (zero + 1).checked_sub(SYNC_NIBBLES).filter(is_sync) {
            return Some(index);
        }
        start = after;
    }
}

#[derive(Clone, Copy, Debug)]
struct StmPacket {
    layout: Layout,
    value: u64,
    ticks: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SyncState {
    Synced,
    /// Nibbles are skipped up to the next ASYNC. The loss starts at the first that is not padding.
    Skipping(Option<LossCause>),
}

pub struct StmParser {
    state: SyncState,
    /// 1 if the first nibble of the next piece has been read.
    first_index: usize,
    /// `None` after an error of an unknown master.
    master: Option<u16>,
    channel: u16,
    is_gray: bool,
    /// The last timestamp as it was traced, which may be in Gray code.
    timestamp: u64,
}

impl Default for StmParser {
    fn default() -> Self {
        let state = SyncState::Skipping(Some(BEFORE_SYNC));
        Self { state, first_index: 0, master: None, channel: 0, is_gray: false, timestamp: 0 }
    }
}

impl SoftwareParser for StmParser {
    fn parse(
        &mut self,
        base: u64,
        bytes: &[u8],
        len: usize,
        sink: &mut impl SoftwareSink,
    ) -> usize {
        let position = |index: usize| base + index as u64 / 2;
        let span = |index: usize, len: usize| &bytes[index / 2..(index + len).div_ceil(2)];
        let mut index = self.first_index;
        while index < 2 * len {
            let sync = next_sync(bytes, index);
            let end = sync.unwrap_or(2 * bytes.len());
            while index < end.min(2 * len) {
                if let SyncState::Skipping(held) = &mut self.state {
                    let byte = bytes[index / 2];
                    if let Some(cause) = held.take_if(|_| byte >> (4 * (index % 2)) & 0xf != 0) {
                        sink.lose(position(index), cause);
                    }
                    if held.is_none() && index % 2 == 1 {
                        sink.skip(position(index), byte);
                    }
                    index += 1;
                    continue;
                }
                match self.packet(bytes, index, end) {
                    Ok((packet, len)) => {
                        sink.packet(position(index), span(index, len), &packet);
                        self.apply(packet, position(index), sink);
                        index += len;
                    }
                    // An ASYNC may have more ones than it needs.
                    Err(_)
                        if nibbles_from(bytes, index).leading_ones() >= 4 * SYNC_NIBBLES as u32 =>
                    {
                        index += 1;
                    }
                    Err(cause) => self.state = SyncState::Skipping(Some(cause)),
                }
            }
            if sync == Some(index) {
                sink.packet(position(index), span(index, SYNC_NIBBLES), &"ASYNC");
                (self.state, index) = (SyncState::Synced, index + SYNC_NIBBLES);
            }
        }
        self.first_index = index % 2;
        index / 2
    }
}

impl StmParser {
    /// The packet at `index`, which must stop by `end`, and its length.
    #[inline(always)]
    fn packet(
        &mut self,
        bytes: &[u8],
        index: usize,
        end: usize,
    ) -> Result<(StmPacket, usize), LossCause> {
        let nibbles = nibbles_from(bytes, index);
        let Some(layout) = LAYOUTS[leading(nibbles, 3) as usize] else {
            let reaches_end = nibbles.leading_ones() as usize / 4 >= end - index;
            return Err(if reaches_end { CUT_SHORT } else { MALFORMED });
        };
        let value = leading(nibbles << (4 * layout.header_nibbles), layout.value_nibbles.into());
        let mut len = usize::from(layout.header_nibbles + layout.value_nibbles);
        let mut timestamp = None;
        if layout.has_timestamp {
            let field = nibbles_from(bytes, index + len);
            let count = match leading(field, 1) as usize {
                0xd => 14,
                0xe => 16,
                0xf if index + len < end => return Err(MALFORMED),
                count => count,
            };
            let kept = self.timestamp & u64::MAX.unbounded_shl(4 * count as u32);
            (timestamp, len) = (Some(kept | leading(field << 4, count)), len + 1 + count);
        }
        if index + len > end {
            return Err(CUT_SHORT);
        }
        if layout.operation == Operation::Version
            && ![BINARY_VERSION, GRAY_VERSION].contains(&value)
        {
            return Err(MALFORMED);
        }
        self.timestamp = timestamp.unwrap_or(self.timestamp);
        let ticks = timestamp.map(|code| if self.is_gray { from_gray(code) } else { code });
        Ok((StmPacket { layout, value, ticks }, len))
    }

    #[inline(always)]
    fn apply(&mut self, packet: StmPacket, position: u64, sink: &mut impl SoftwareSink) {
        let StmPacket { layout: Layout { operation, value_nibbles, .. }, value, ticks } = packet;
        let bits = 4 * value_nibbles;
        let kind = match operation {
            Operation::Data | Operation::MarkedData => RecordKind::Write,
            Operation::Flag => RecordKind::Flag,
            Operation::Trigger => RecordKind::Trigger,
            Operation::Frequency => RecordKind::Frequency,
            Operation::Null if ticks.is_some() => RecordKind::Timestamp,
            Operation::Null => return,
            Operation::Master => return self.switch_to(Some(value as u16)),
            Operation::Version => {
                self.is_gray = value == GRAY_VERSION;
                return self.switch_to(Some(0));
            }
            // The short form keeps the high bits of the channel.
            Operation::Channel => {
                self.channel = (u64::from(self.channel) >> bits << bits | value) as u16;
                return;
            }
            Operation::MasterError | Operation::GlobalError => {
                self.switch_to(self.master.filter(|_| operation == Operation::MasterError));
                sink.lose(position, DROPPED);
                RecordKind::Error
            }
        };
        let has_port = matches!(kind, RecordKind::Write | RecordKind::Flag | RecordKind::Trigger);
        sink.record(Record {
            master: self.master.filter(|_| has_port || kind == RecordKind::Error),
            port: has_port.then_some(self.channel),
            is_marked: operation == Operation::MarkedData,
            ticks,
            ..Record::new(kind, value, bits)
        });
    }

    fn switch_to(&mut self, master: Option<u16>) {
        (self.master, self.channel) = (master, 0);
    }
}

/// The first word is the protocol's name for the packet.
impl Display for StmPacket {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let bits = 4 * self.layout.value_nibbles;
        match self.layout.operation {
            Operation::Null => f.write_str("NULL"),
            Operation::Master => write!(f, "M{bits}"),
            Operation::MasterError => f.write_str("MERR"),
            Operation::GlobalError => f.write_str("GERR"),
            Operation::Channel => write!(f, "C{bits}"),
            Operation::Data => write!(f, "D{bits}"),
            Operation::MarkedData => write!(f, "D{bits}M"),
            Operation::Flag => f.write_str("FLAG"),
            Operation::Version => f.write_str("VERSION"),
            Operation::Trigger => f.write_str("TRIG"),
            Operation::Frequency => f.write_str("FREQ"),
        }?;
        if self.ticks.is_some() {
            f.write_str("TS")?;
        }
        if bits > 0 {
            write!(f, " {:#x}", self.value)?;
        }
        self.ticks.map_or(Ok(()), |ticks| write!(f, " at {ticks:#x}"))
    }
}
