//! Plays a run as instruction flow, and picks it up again after damage.

use hwtrace_plugin_api::{AUX_COLLISION, AUX_PARTIAL, AUX_TRUNCATED, Chunk, ProblemKind};

use crate::flow::{Cause, Walker};
use crate::protocol::{Derailed, Protocol};
use crate::stream::{Player, Trail};

const BEFORE_SYNC: Cause = Cause::new(ProblemKind::UNSYNCHRONISED, "before the first sync point");
const CUT_SHORT: Cause = Cause::new(ProblemKind::UNSYNCHRONISED, "a packet is cut short");
const BUFFER_FULL: Cause = Cause::new(
    ProblemKind::OVERFLOW,
    "the AUX buffer was full; record with a larger one, as `hwtrace record` or perf's -m,128M does",
);
/// TRBE stops at the buffer's limit, and the core runs on untraced until it takes the interrupt.
const BUFFER_WRAPPED: Cause = Cause::new(
    ProblemKind::OVERFLOW,
    "tracing paused where the AUX buffer wrapped; record with a larger one, as `hwtrace record` or perf's -m,128M does",
);

/// What the flags of a chunk's AUX record say was lost after it.
fn loss_after(chunk: &Chunk<'_>) -> Option<Cause> {
    match chunk.flags {
        flags if flags & AUX_TRUNCATED != 0 => Some(BUFFER_FULL),
        flags if flags & (AUX_COLLISION | AUX_PARTIAL) != 0 => Some(BUFFER_WRAPPED),
        _ => None,
    }
}

enum State {
    Synced,
    /// Waits for an A-sync. The cause is held back while the bytes could be mere padding.
    Skipping(Option<Cause>),
}

pub struct Follower<'w, 'a, 's> {
    protocol: Box<dyn Protocol>,
    walker: Walker<'w, 'a, 's>,
    state: State,
    /// No A-sync has passed yet, so the time is not known.
    is_cold: bool,
    loss_at_end: Option<Cause>,
}

impl<'w, 'a, 's> Follower<'w, 'a, 's> {
    pub fn new(protocol: Box<dyn Protocol>, walker: Walker<'w, 'a, 's>, chunk: &Chunk<'_>) -> Self {
        let state = State::Skipping(Some(BEFORE_SYNC));
        Self { protocol, walker, state, is_cold: true, loss_at_end: loss_after(chunk) }
    }

    fn skip(&mut self, position: u64, bytes: &[u8]) {
        let State::Skipping(held @ Some(_)) = &mut self.state else { return };
        let padding = self.protocol.alignment().padding;
        if let Some(index) = bytes.iter().position(|byte| !padding.contains(byte))
            && let Some(cause) = held.take()
        {
            self.walker.rebase(position + index as u64);
            if self.is_cold {
                return self.walker.lose_before_start(cause);
            }
            self.protocol.settle(&mut self.walker);
            self.walker.lose(cause);
            self.protocol.reset();
        }
    }
}

impl<'w> Player<'w> for Follower<'w, '_, '_> {
    fn trail(&mut self) -> &mut Trail<'w> {
        self.walker.trail()
    }

    fn play(&mut self, position: u64, bytes: &[u8], after_sync: Option<&[u8]>) -> usize {
        let mut followed = 0;
        if let State::Synced = self.state {
            self.walker.trim();
            self.walker.rebase(position);
            let Derailed { index, cause } =
                match self.protocol.follow(bytes, after_sync, &mut self.walker) {
                    Ok(len) if len == bytes.len() || after_sync.is_none() => return len,
                    Ok(index) => Derailed { index, cause: CUT_SHORT },
                    Err(derailed) => derailed,
                };
            (followed, self.state) = (index, State::Skipping(Some(cause)));
        }
        self.skip(position + followed as u64, &bytes[followed..]);
        bytes.len()
    }

    fn start(&mut self, ahead: &[u8]) {
        self.is_cold = false;
        self.walker.begin(self.protocol.first_timestamp(ahead));
    }

    fn checkpoint(&mut self, position: u64) -> bool {
        self.walker.rebase(position);
        self.walker.checkpoint(matches!(self.state, State::Skipping(None)));
        !self.walker.is_past_the_request()
    }

    fn sync(&mut self, _: u64, _: &[u8]) {
        self.state = State::Synced;
        self.protocol.sync();
    }

    fn unmute(&mut self) {
        self.walker.unmute();
        if !self.is_cold {
            self.walker.announce();
        }
    }

    fn finish(&mut self, position: u64) {
        if self.is_cold {
            self.walker.begin(None);
        }
        self.walker.rebase(position);
        self.protocol.settle(&mut self.walker);
        if let Some(cause) = self.loss_at_end {
            self.walker.lose(cause);
        }
        self.walker.finish();
    }
}
