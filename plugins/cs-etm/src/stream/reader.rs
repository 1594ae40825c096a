//! Reads the part of a segment that one work unit owns.
//!
//! A work unit owns the bytes from each A-sync that ends in its window up to the next A-sync, and
//! the start of each segment that begins in its window. It starts decoding earlier than that, with
//! its output muted. After this warm-up, it is in the same state as a decoder of the whole segment
//! would be.

use super::fragment::{Fragment, OffsetMap};
use super::sync::SyncFinder;

/// The warm-up starts at the last A-sync that is at least this far before the first owned A-sync.
const WARM_UP_BYTES: usize = 1024;
/// How many bytes [`PacketSink::start`] can look ahead.
const LOOKAHEAD_BYTES: usize = 1024;
/// How many bytes [`PacketSink::consume`] can see past an A-sync. This covers the packets that
/// restate the core's state there.
const AFTER_SYNC_BYTES: usize = 64;
/// How much is copied at a time: little enough to stay in the first-level cache.
pub const REFILL_BYTES: usize = 16 << 10;

/// Receives a segment, split at its A-syncs. Positions count its bytes from an arbitrary origin.
pub trait PacketSink<'a> {
    fn offsets(&mut self) -> &mut OffsetMap<'a>;

    /// Consumes the whole packets in `bytes`, and returns their length.
    ///
    /// `after_sync` is `Some` if an A-sync or the end of the segment follows `bytes`, and holds the
    /// first bytes after that A-sync. All of `bytes` must then be consumed.
    fn consume(&mut self, position: u64, bytes: &[u8], after_sync: Option<&[u8]>) -> usize;

    /// Called at the first A-sync, with the bytes that follow it.
    fn start(&mut self, ahead: &[u8]);

    /// Flushes the output up to the A-sync at `position`. Returns whether decoding should continue.
    fn checkpoint(&mut self, position: u64) -> bool;

    /// Receives the A-sync `packet` itself.
    fn sync(&mut self, position: u64, packet: &[u8]);

    /// Ends the warm-up: the work unit owns what comes next.
    fn unmute(&mut self);

    /// Called when the segment ends, at `position`.
    fn finish(&mut self, position: u64);
}

/// Copies fragments into one buffer, so that a packet may span two of them.
#[derive(Default)]
pub struct StreamReader {
    bytes: Vec<u8>,
    finder: Option<SyncFinder>,
}

/// Supplies a [`StreamReader`] with the bytes of one fragment after another.
struct FragmentReader<'a> {
    fragment: Fragment<'a>,
    taken: usize,
    /// The stream position of the fragment's first byte.
    position: u64,
    own_window: u32,
    /// The stream positions of the owned fragment. Both ends are `u64::MAX` until it is reached.
    own: std::ops::Range<u64>,
    is_exhausted: bool,
}

impl<'a> FragmentReader<'a> {
    fn enter(&mut self, offsets: &mut OffsetMap<'a>) {
        offsets.push(self.position, self.fragment.clone());
        if self.fragment.window == self.own_window {
            self.own = self.position..self.position + self.fragment.bytes().len() as u64;
        }
    }

    /// Appends at least `least` bytes, unless the segment ends first. It moves to the next fragment
    /// only when it must, since that may mean deformatting another window.
    fn refill(&mut self, bytes: &mut Vec<u8>, least: usize, offsets: &mut OffsetMap<'a>) {
        let goal = bytes.len() + least;
        while bytes.len() < goal && !self.is_exhausted {
            let rest = &self.fragment.bytes()[self.taken..];
            let len = rest.len().min(REFILL_BYTES);
            bytes.extend_from_slice(&rest[..len]);
            self.taken += len;
            if len != 0 {
                continue;
            }
            let Some(next) = self.fragment.next() else {
                self.is_exhausted = true;
                break;
            };
            self.position += self.taken as u64;
            (self.fragment, self.taken) = (next, 0);
            self.enter(offsets);
        }
    }
}

impl StreamReader {
    /// Passes `sink` the part of a segment that belongs to the fragment `own`. The protocol's
    /// A-sync has this many `zeros`.
    pub fn read<'a>(&mut self, own: &Fragment<'a>, zeros: usize, sink: &mut impl PacketSink<'a>) {
        self.finder.take_if(|finder| finder.packet().len() != zeros + 1);
        let finder = &*self.finder.get_or_insert_with(|| SyncFinder::new(zeros));
        let (bytes, sync_len) = (&mut self.bytes, finder.packet().len());

        let mut is_muted = own.previous().is_some();
        let (fragment, sync_end) = match is_muted.then(|| finder.first_end(own)) {
            Some(Some(end)) => warm_up_start(finder, own, end),
            Some(None) => return,
            None => (own.clone(), None),
        };
        // The first A-sync may start in an earlier fragment, so its bytes are synthesised rather
        // than copied.
        bytes.clear();
        bytes.extend(sync_end.map_or(&[][..], |_| finder.packet()));
        let (taken, position, unknown) = (sync_end.unwrap_or(0), sync_len as u64, u64::MAX);
        let mut base = position + taken as u64 - bytes.len() as u64;
        let mut input = FragmentReader {
            fragment,
            taken,
            position,
            own_window: own.window,
            own: unknown..unknown,
            is_exhausted: false,
        };
        input.enter(sink.offsets());
        if !is_muted {
            sink.unmute();
        }

        let mut awaits_first_sync = true;
        loop {
            input.refill(bytes, 1, sink.offsets());
            let mut at = 0;
            while let Some(len) = finder.find(&bytes[at..]) {
                let next = at + len + sync_len;
                let lookahead = if awaits_first_sync { LOOKAHEAD_BYTES } else { AFTER_SYNC_BYTES };
                input.refill(bytes, (next + lookahead).saturating_sub(bytes.len()), sink.offsets());
                let ahead = &bytes[next..bytes.len().min(next + lookahead)];
                sink.consume(base + at as u64, &bytes[at..at + len], Some(ahead));
                let position = base + (at + len) as u64;
                at = next;
                if std::mem::take(&mut awaits_first_sync) {
                    sink.start(ahead);
                }
                let last_byte = position + zeros as u64;
                if !sink.checkpoint(position) || last_byte >= input.own.end {
                    return;
                }
                if is_muted && last_byte >= input.own.start {
                    is_muted = false;
                    sink.unmute();
                }
                sink.sync(position, finder.packet());
            }
            if input.is_exhausted {
                sink.consume(base + at as u64, &bytes[at..], Some(&[]));
                return sink.finish(base + bytes.len() as u64);
            }
            // The last bytes may be the start of an A-sync.
            let ready = bytes.len().saturating_sub(zeros).max(at);
            at += sink.consume(base + at as u64, &bytes[at..ready], None);
            bytes.drain(..at);
            base += at as u64;
            sink.offsets().forget_before(base);
        }
    }
}

/// The fragment in which the warm-up starts, and the end of the A-sync there. Without such an
/// A-sync, the warm-up starts at the beginning of the segment.
fn warm_up_start<'a>(
    finder: &SyncFinder,
    own: &Fragment<'a>,
    own_sync_end: usize,
) -> (Fragment<'a>, Option<usize>) {
    let (mut fragment, mut len, mut to_skip) = (own.clone(), own_sync_end, WARM_UP_BYTES);
    loop {
        if let Some(end) = finder.last_end(&fragment, len.saturating_sub(to_skip)) {
            return (fragment, Some(end));
        }
        to_skip = to_skip.saturating_sub(len);
        let Some(previous) = fragment.previous() else { return (fragment, None) };
        len = previous.bytes().len();
        fragment = previous;
    }
}
