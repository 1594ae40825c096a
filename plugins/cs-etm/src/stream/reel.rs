//! Plays the part of a run that one unit owns.
//!
//! A unit owns what follows each A-sync that ends in its window, up to the next A-sync, and the
//! start of each run that begins there. It starts some way earlier, muted, so that by its first
//! A-sync it is in the state that a decoder of the whole run would be in.

use super::sync::SyncFinder;
use super::{Piece, Trail};

/// A unit starts at the last A-sync that is at least this far before its own first one.
const WARM_UP_BYTES: usize = 1024;
/// How much [`Player::start`] can see ahead.
const LOOKAHEAD_BYTES: usize = 1024;
/// How much [`Player::play`] can see past an A-sync: the packets that restate the core's state.
const AFTER_SYNC_BYTES: usize = 64;
/// How much is copied at a time: little enough to stay in the first-level cache.
const REFILL_BYTES: usize = 16 << 10;

/// Takes a run, cut at its A-syncs. Positions count its bytes, from an arbitrary start.
pub trait Player<'a> {
    fn trail(&mut self) -> &mut Trail<'a>;

    /// Takes what it can of `bytes`, and says how much. If an A-sync or the end of the run comes
    /// next, it gets the first bytes `after_sync`, if any, and must take all of `bytes`.
    fn play(&mut self, position: u64, bytes: &[u8], after_sync: Option<&[u8]>) -> usize;

    /// The bytes `ahead` follow the first A-sync.
    fn start(&mut self, ahead: &[u8]);

    /// Passes on all that came before `position`, where an A-sync starts. Says whether to go on.
    fn checkpoint(&mut self, position: u64) -> bool;

    fn sync(&mut self, position: u64, packet: &[u8]);

    /// The unit owns what comes next.
    fn unmute(&mut self);

    /// The run ends at `position`.
    fn finish(&mut self, position: u64);
}

/// Joins pieces, so that a player sees no seams.
#[derive(Default)]
pub struct Reel {
    bytes: Vec<u8>,
    finder: Option<SyncFinder>,
}

/// The bytes that a reel has yet to take.
struct Supply<'a> {
    piece: Piece<'a>,
    taken: usize,
    /// The position of the piece's first byte.
    position: u64,
    own_window: u32,
    /// The positions of the owned piece, as far as they are known.
    own: std::ops::Range<u64>,
    is_dry: bool,
}

impl<'a> Supply<'a> {
    fn enter(&mut self, trail: &mut Trail<'a>) {
        trail.push(self.position, self.piece.clone());
        if self.piece.index == self.own_window {
            self.own = self.position..self.position + self.piece.bytes().len() as u64;
        }
    }

    /// Adds at least `least` bytes. It enters no window that it need not.
    fn refill(&mut self, bytes: &mut Vec<u8>, least: usize, trail: &mut Trail<'a>) {
        let goal = bytes.len() + least;
        while bytes.len() < goal && !self.is_dry {
            let rest = &self.piece.bytes()[self.taken..];
            let len = rest.len().min(REFILL_BYTES);
            bytes.extend_from_slice(&rest[..len]);
            self.taken += len;
            if len != 0 {
                continue;
            }
            let Some(next) = self.piece.next() else {
                self.is_dry = true;
                break;
            };
            self.position += self.taken as u64;
            (self.piece, self.taken) = (next, 0);
            self.enter(trail);
        }
    }
}

impl Reel {
    /// Plays what `own` owns of its run, in a protocol whose A-sync has this many `zeros`.
    pub fn play<'a>(&mut self, own: &Piece<'a>, zeros: usize, player: &mut impl Player<'a>) {
        self.finder.take_if(|finder| finder.packet().len() != zeros + 1);
        let finder = &*self.finder.get_or_insert_with(|| SyncFinder::new(zeros));
        let (bytes, sync_len) = (&mut self.bytes, finder.packet().len());

        let mut is_muted = own.previous().is_some();
        let (piece, sync_end) = match is_muted.then(|| finder.first_end(own)) {
            Some(Some(end)) => warm_up_start(finder, own, end),
            Some(None) => return,
            None => (own.clone(), None),
        };
        // The first A-sync may start in an earlier piece, so it is not copied but made up.
        bytes.clear();
        bytes.extend(sync_end.map_or(&[][..], |_| finder.packet()));
        let (taken, position, unknown) = (sync_end.unwrap_or(0), sync_len as u64, u64::MAX);
        let mut base = position + taken as u64 - bytes.len() as u64;
        let mut supply = Supply {
            piece,
            taken,
            position,
            own_window: own.index,
            own: unknown..unknown,
            is_dry: false,
        };
        supply.enter(player.trail());
        if !is_muted {
            player.unmute();
        }

        let mut is_cold = true;
        loop {
            supply.refill(bytes, 1, player.trail());
            let mut at = 0;
            while let Some(len) = finder.find(&bytes[at..]) {
                let next = at + len + sync_len;
                let in_sight = if is_cold { LOOKAHEAD_BYTES } else { AFTER_SYNC_BYTES };
                supply.refill(bytes, (next + in_sight).saturating_sub(bytes.len()), player.trail());
                let ahead = &bytes[next..bytes.len().min(next + in_sight)];
                player.play(base + at as u64, &bytes[at..at + len], Some(ahead));
                let position = base + (at + len) as u64;
                at = next;
                if std::mem::take(&mut is_cold) {
                    player.start(ahead);
                }
                let last_byte = position + zeros as u64;
                if !player.checkpoint(position) || last_byte >= supply.own.end {
                    return;
                }
                if is_muted && last_byte >= supply.own.start {
                    is_muted = false;
                    player.unmute();
                }
                player.sync(position, finder.packet());
            }
            if supply.is_dry {
                player.play(base + at as u64, &bytes[at..], Some(&[]));
                return player.finish(base + bytes.len() as u64);
            }
            // The last bytes may be the start of an A-sync.
            let ready = bytes.len().saturating_sub(zeros).max(at);
            at += player.play(base + at as u64, &bytes[at..ready], None);
            bytes.drain(..at);
            base += at as u64;
            player.trail().forget_before(base);
        }
    }
}

/// The piece to start in, and the end of the A-sync there; with none, it starts its run.
fn warm_up_start<'a>(
    finder: &SyncFinder,
    own: &Piece<'a>,
    own_sync_end: usize,
) -> (Piece<'a>, Option<usize>) {
    let (mut piece, mut len, mut to_skip) = (own.clone(), own_sync_end, WARM_UP_BYTES);
    loop {
        if let Some(end) = finder.last_end(&piece, len.saturating_sub(to_skip)) {
            return (piece, Some(end));
        }
        to_skip = to_skip.saturating_sub(len);
        let Some(previous) = piece.previous() else { return (piece, None) };
        len = previous.bytes().len();
        piece = previous;
    }
}
