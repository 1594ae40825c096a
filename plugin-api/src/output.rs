//! Where a decoder puts what it finds.

use std::ffi::c_void;

use abi_stable::StableAbi;

use crate::callbacks::State;
use crate::{Event, NO_ADDRESS, Slice, Step, Str};

/// Takes one unit's output, in trace order. The host copies it before a call returns.
#[repr(C)]
#[derive(StableAbi)]
pub struct Sink<'a> {
    state: State<'a>,
    steps: unsafe extern "C" fn(state: *mut c_void, steps: Slice<'_, Step>),
    event: unsafe extern "C" fn(state: *mut c_void, event: &Event),
    rows: unsafe extern "C" fn(state: *mut c_void, rows: &Rows<'_>),
    packets: unsafe extern "C" fn(state: *mut c_void, packets: &Packets<'_>),
    problem: unsafe extern "C" fn(state: *mut c_void, problem: &Problem<'_>),
}

callbacks!(Sink<'a>: SinkTarget {
    /// Blocks that ran. Pass the pending ones before each event or problem.
    fn steps(steps: Slice<'_, Step>);
    /// What happened after the steps so far.
    fn event(event: &Event);
    /// Rows of the requested table.
    fn rows(rows: &Rows<'_>);
    /// Lines of a packet listing.
    fn packets(packets: &Packets<'_>);
    /// Trace that could not be decoded. In flow, a [`GAP`](crate::EventKind::GAP) goes before it.
    fn problem(problem: &Problem<'_>);
});

/// Rows from one chunk, column by column.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Rows<'a> {
    /// The chunk's CPU, thread and time stand in for those that a row lacks.
    pub chunk: u64,
    pub len: u64,
    /// One for each of [`Request::columns`](crate::Request::columns).
    pub columns: Slice<'a, Values<'a>>,
}

/// One column of [`Rows`].
///
/// In a [`TEXT`](crate::ColumnType::TEXT) column, `values` has the length of each row's text, which
/// is 0 for none, and `present` has the bytes of all the texts, one after another.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Values<'a> {
    pub values: Slice<'a, u64>,
    /// For each row, 0 if it has no value. Empty if every row has one.
    pub present: Slice<'a, u8>,
}

impl<'a> Values<'a> {
    /// Each row's value, in a column that is not text.
    pub fn numbers(self) -> impl Iterator<Item = Option<u64>> + 'a {
        let present = self.present.as_slice().iter().chain(std::iter::repeat(&1));
        let values = self.values.as_slice().iter();
        values.zip(present).map(|(&value, &present)| (present != 0).then_some(value))
    }

    /// Each row's text, in a text column.
    pub fn texts(self) -> impl Iterator<Item = Option<Str<'a>>> + 'a {
        let mut bytes = self.present.as_slice();
        let text = move |&len: &u64| bytes.split_off(..len as usize).filter(|_| len > 0);
        self.values.as_slice().iter().map(text).map(|text| Some(Str(text?.into())))
    }
}

/// Lines of a packet listing, from one chunk. Each line's bytes and text follow the last line's.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Packets<'a> {
    pub chunk: u64,
    pub packets: Slice<'a, Packet>,
    pub bytes: Slice<'a, u8>,
    pub text: Str<'a>,
}

/// One line of [`Packets`].
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Packet {
    /// Where the packet starts in its chunk.
    pub offset: u64,
    pub bytes_len: u32,
    pub text_len: u32,
}

/// Why trace was not decoded.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, StableAbi)]
pub struct ProblemKind(pub u32);

impl ProblemKind {
    /// The host has no code for `address`.
    pub const NO_CODE: ProblemKind = ProblemKind(0);
    /// The code at `address` cannot be what ran.
    pub const WRONG_CODE: ProblemKind = ProblemKind(1);
    /// The hardware dropped trace.
    pub const OVERFLOW: ProblemKind = ProblemKind(2);
    /// Bytes that come before the first point where decoding can start, or end inside a packet.
    pub const UNSYNCHRONISED: ProblemKind = ProblemKind(3);
    /// Bytes that break the protocol.
    pub const BAD_PACKET: ProblemKind = ProblemKind(4);
    /// Trace that this plugin does not decode.
    pub const UNSUPPORTED: ProblemKind = ProblemKind(5);
}

/// A stretch of trace that gave no result.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Problem<'a> {
    pub kind: ProblemKind,
    /// 1; or 0 to add `bytes` to a problem that was already passed, perhaps by another unit.
    pub count: u32,
    /// Where in the capture's file it starts.
    pub file_offset: u64,
    /// How many trace bytes it cost.
    pub bytes: u64,
    /// The code address at fault, in the current context; or [`NO_ADDRESS`].
    pub address: u64,
    /// A few words on the cause, and after a semicolon what the user can do about it; without that
    /// the host gives the usual advice for the kind. It sums the problems that have the same words.
    pub detail: Str<'a>,
}

impl<'a> Problem<'a> {
    pub const fn new(kind: ProblemKind, detail: &'a str, file_offset: u64, bytes: u64) -> Self {
        Self { kind, count: 1, file_offset, bytes, address: NO_ADDRESS, detail: Str::new(detail) }
    }
}
