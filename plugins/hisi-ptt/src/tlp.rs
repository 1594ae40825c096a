//! The fields of a TLP's header.
//!
//! TLP types follow each other unpredictably, so the accessors select values and do not branch.

use std::hint::select_unpredictable as select;

use crate::entry::{EntryFormat, bits};
use crate::names::{self, TlpError, TlpKind};

/// One traced TLP header. An accessor returns `None` if the TLP's type or the entry's format lacks
/// the field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tlp {
    /// The header's words as captured. 4DW packs the first in a layout of its own.
    pub words: [u32; 4],
    /// Header word 0 in PCIe's layout, with zeros for what 4DW drops.
    dw0: u32,
    pub(crate) prefix: u32,
    /// The entry's time field.
    pub stamp: u32,
    pub kind: TlpKind,
    pub format: EntryFormat,
}

impl EntryFormat {
    /// Replaces `tlps` with those of the whole entries in `buffer`.
    pub fn read(self, buffer: &[u8], tlps: &mut Vec<Tlp>) {
        tlps.clear();
        match self {
            EntryFormat::FourDw => tlps.extend(buffer.as_chunks().0.iter().map(read_4dw)),
            EntryFormat::EightDw => tlps.extend(buffer.as_chunks().0.iter().map(read_8dw)),
        }
    }
}

#[inline]
fn word_array<const N: usize>(entry: &[u8]) -> [u32; N] {
    std::array::from_fn(|index| u32::from_le_bytes(entry.as_chunks().0[index]))
}

#[inline]
fn read_4dw(entry: &[u8; 16]) -> Tlp {
    let words: [u32; 4] = word_array(entry);
    let field = |high, low| bits(words[0], high, low);
    let (fmt_and_type, t9, t8, th) = (field(31, 25), field(24, 24), field(23, 23), field(22, 22));
    Tlp {
        words,
        dw0: fmt_and_type << 24 | t9 << 23 | t8 << 19 | th << 16 | field(20, 11),
        prefix: 0,
        stamp: field(10, 0),
        kind: TlpKind::of(fmt_and_type as u8),
        format: EntryFormat::FourDw,
    }
}

#[inline]
fn read_8dw(entry: &[u8; 32]) -> Tlp {
    let [_marker, prefix, dw0, dw1, dw2, dw3, _reserved, stamp] = word_array(entry);
    let kind = TlpKind::of(bits(dw0, 31, 24) as u8);
    Tlp { words: [dw0, dw1, dw2, dw3], dw0, prefix, stamp, kind, format: EntryFormat::EightDw }
}

/// Fields that every type has.
impl Tlp {
    fn dw0_bit(&self, bit: u32) -> bool {
        bits(self.dw0, bit, bit) == 1
    }

    fn has_whole_dw0(&self) -> bool {
        (self.format == EntryFormat::EightDw) & self.kind.is_known()
    }

    fn has_data(&self) -> bool {
        self.dw0_bit(30) & self.kind.is_known()
    }

    /// The word that holds the requester and the tag.
    fn transaction_id(&self) -> u32 {
        self.words[1 + usize::from(self.kind.is_completion())]
    }

    pub fn requester(&self) -> Option<u32> {
        self.kind.is_known().then_some(bits(self.transaction_id(), 31, 16))
    }

    /// The 10-bit tag. A posted write with processing hints has none, since its steering tag is
    /// there.
    pub fn tag(&self) -> Option<u32> {
        let high = bits(self.dw0, 23, 23) << 9 | bits(self.dw0, 19, 19) << 8;
        let steered = (self.kind == TlpKind::MWr) & self.has_hints();
        (self.kind.is_known() & !steered).then_some(high | bits(self.transaction_id(), 15, 8))
    }

    /// The words carried or asked for, from 1 to 1024.
    pub fn length(&self) -> Option<u32> {
        let reserved =
            self.kind.is_any([TlpKind::Msg, TlpKind::Cpl, TlpKind::CplLk, TlpKind::Unknown]);
        (!reserved).then_some(self.length_words())
    }

    fn length_words(&self) -> u32 {
        bits(self.dw0.wrapping_sub(1), 9, 0) + 1
    }

    /// The bytes that follow the header on the link, if any do.
    pub fn payload_size(&self) -> Option<u32> {
        self.has_data().then_some(4 * self.length_words())
    }

    pub fn payload_bytes(&self) -> Option<u32> {
        self.kind.is_known().then_some(4 * self.length_words() * u32::from(self.has_data()))
    }

    /// The bytes that a read asks for, in whole words as its completions will carry them.
    pub fn requested_bytes(&self) -> Option<u32> {
        (self.kind.is_non_posted() & !self.has_data()).then_some(4 * self.length_words())
    }

    pub fn traffic_class(&self) -> Option<u32> {
        self.has_whole_dw0().then_some(bits(self.dw0, 22, 20))
    }

    pub fn no_snoop(&self) -> Option<bool> {
        self.has_whole_dw0().then_some(self.dw0_bit(12))
    }

    pub fn relaxed_ordering(&self) -> Option<bool> {
        self.has_whole_dw0().then_some(self.dw0_bit(13))
    }

    pub fn id_ordering(&self) -> Option<bool> {
        self.has_whole_dw0().then_some(self.dw0_bit(18))
    }

    pub fn poisoned(&self) -> Option<bool> {
        self.has_whole_dw0().then_some(self.dw0_bit(14))
    }

    pub fn digest(&self) -> Option<bool> {
        self.has_whole_dw0().then_some(self.dw0_bit(15))
    }

    /// A bit of 4DW entries that the kernel names but does not explain.
    pub fn so(&self) -> Option<bool> {
        (self.format == EntryFormat::FourDw).then_some(bits(self.words[0], 21, 21) == 1)
    }

    /// The one-bit fields that are set, in the order of `names::FLAGS`; `None` if none is.
    pub fn flags(&self) -> Option<u32> {
        let fields = [
            self.no_snoop(),
            self.relaxed_ordering(),
            self.id_ordering(),
            self.address_type().map(|at| at == 1),
            self.address_type().map(|at| at == 2),
            self.poisoned(),
            self.digest(),
            self.byte_count_modified(),
            self.execute(),
            self.privileged(),
            self.so(),
        ];
        let flags = fields.iter().rfold(0, |flags, &bit| flags << 1 | u32::from(bit == Some(true)));
        (flags != 0).then_some(flags)
    }

    /// The error that the TLP reports, or else `Poisoned` if its EP bit is set.
    #[inline]
    pub fn error(&self) -> Option<TlpError> {
        let failed = self.kind.is_completion() & (bits(self.words[1], 15, 13) != names::SUCCESSFUL);
        if failed | self.kind.is_message() | self.dw0_bit(14) {
            self.classify_error()
        } else {
            None
        }
    }

    #[cold]
    fn classify_error(&self) -> Option<TlpError> {
        match (self.status(), self.message()) {
            (Some(names::UNSUPPORTED_REQUEST), _) => Some(TlpError::UnsupportedRequest),
            (Some(names::COMPLETER_ABORT), _) => Some(TlpError::CompleterAbort),
            (Some(3 | 5..), _) => Some(TlpError::ReservedStatus),
            (_, Some(names::ERR_COR)) => Some(TlpError::Correctable),
            (_, Some(names::ERR_NONFATAL)) => Some(TlpError::NonFatal),
            (_, Some(names::ERR_FATAL)) => Some(TlpError::Fatal),
            _ => self.poisoned()?.then_some(TlpError::Poisoned),
        }
    }
}

/// Fields of requests.
impl Tlp {
    fn has_long_header(&self) -> bool {
        self.dw0_bit(29)
    }

    fn has_hints(&self) -> bool {
        self.kind.is_memory() & self.dw0_bit(16)
    }

    /// The address, with the processing hint in bits 1:0.
    fn address_field(&self) -> u64 {
        let [.., first, second] = self.words.map(u64::from);
        select(self.has_long_header(), first << 32 | second, first)
    }

    pub fn address(&self) -> Option<u64> {
        let addressed = self.kind.is_memory() | self.kind.is_io() | self.routed(names::BY_ADDRESS);
        addressed.then_some(self.address_field() & !3)
    }

    /// The 4 KiB page of a memory request, which may not cross into another.
    pub fn page(&self) -> Option<u64> {
        self.kind.is_memory().then_some(self.address_field() & !0xfff)
    }

    pub fn address_type(&self) -> Option<u32> {
        (self.has_whole_dw0() & self.kind.is_memory()).then_some(bits(self.dw0, 11, 10))
    }

    /// Atomics have no byte enables, and other non-posted requests with processing hints put their
    /// steering tag in that field.
    fn has_byte_enables(&self) -> bool {
        let plain = self.kind.is_non_posted() & !self.kind.is_atomic() & !self.has_hints();
        plain | (self.kind == TlpKind::MWr)
    }

    pub fn first_byte_enables(&self) -> Option<u32> {
        self.has_byte_enables().then_some(bits(self.words[1], 3, 0))
    }

    pub fn last_byte_enables(&self) -> Option<u32> {
        self.has_byte_enables().then_some(bits(self.words[1], 7, 4))
    }

    pub fn processing_hint(&self) -> Option<u32> {
        self.has_hints().then_some(self.address_field() as u32 & 3)
    }

    pub fn steering_tag(&self) -> Option<u32> {
        let (in_tag, in_byte_enables) = (bits(self.words[1], 15, 8), bits(self.words[1], 7, 0));
        self.has_hints().then_some(select(self.kind == TlpKind::MWr, in_tag, in_byte_enables))
    }

    /// The byte offset in configuration space.
    pub fn register(&self) -> Option<u32> {
        self.kind.is_configuration().then_some(bits(self.words[2], 11, 2) << 2)
    }
}

/// Fields of completions.
impl Tlp {
    /// The function that sent a completion, or that a configuration request is for.
    pub fn completer(&self) -> Option<u32> {
        let word = self.words[2 - usize::from(self.kind.is_completion())];
        (self.kind.is_completion() | self.kind.is_configuration()).then_some(bits(word, 31, 16))
    }

    pub fn status(&self) -> Option<u32> {
        self.kind.is_completion().then_some(bits(self.words[1], 15, 13))
    }

    pub fn byte_count_modified(&self) -> Option<bool> {
        self.kind.is_completion().then_some(bits(self.words[1], 12, 12) == 1)
    }

    /// The bytes still due, this completion's included, from 1 to 4096.
    pub fn byte_count(&self) -> Option<u32> {
        self.kind.is_completion().then_some(bits(self.words[1].wrapping_sub(1), 11, 0) + 1)
    }

    pub fn lower_address(&self) -> Option<u32> {
        self.kind.is_completion().then_some(bits(self.words[2], 6, 0))
    }
}

/// Fields of messages.
impl Tlp {
    fn routed(&self, routing: u32) -> bool {
        self.kind.is_message() & (bits(self.dw0, 26, 24) == routing)
    }

    pub fn routing(&self) -> Option<u32> {
        self.kind.is_message().then_some(bits(self.dw0, 26, 24))
    }

    pub fn message(&self) -> Option<u32> {
        self.kind.is_message().then_some(bits(self.words[1], 7, 0))
    }

    pub fn destination(&self) -> Option<u32> {
        self.routed(names::BY_ID).then_some(bits(self.words[2], 31, 16))
    }

    pub fn vendor(&self) -> Option<u32> {
        matches!(self.message(), Some(names::VENDOR_DEFINED_0 | names::VENDOR_DEFINED_1))
            .then_some(bits(self.words[2], 15, 0))
    }
}

/// Fields of the prefix.
impl Tlp {
    pub fn prefix(&self) -> Option<u32> {
        (self.prefix != 0).then_some(self.prefix)
    }

    fn has_pasid(&self) -> bool {
        bits(self.prefix, 31, 24) == 0b1001_0001
    }

    pub fn pasid(&self) -> Option<u32> {
        self.has_pasid().then_some(bits(self.prefix, 19, 0))
    }

    pub fn execute(&self) -> Option<bool> {
        self.has_pasid().then_some(bits(self.prefix, 22, 22) == 1)
    }

    pub fn privileged(&self) -> Option<bool> {
        self.has_pasid().then_some(bits(self.prefix, 23, 23) == 1)
    }
}
