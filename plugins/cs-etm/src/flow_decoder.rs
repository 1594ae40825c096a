//! Decodes a segment of trace to instruction flow, and resynchronises after damage.

use hwtrace_plugin_api::{
    AUX_COLLISION, AUX_OVERWRITE, AUX_PARTIAL, AUX_TRUNCATED, Chunk, ProblemKind,
};

use crate::flow::{LossCause, Walker};
use crate::protocol::{Protocol, SyncLoss};
use crate::stream::{OffsetMap, PacketSink};

const BEFORE_SYNC: LossCause =
    LossCause::new(ProblemKind::UNSYNCHRONISED, "before the first sync point");
const CUT_SHORT: LossCause = LossCause::new(ProblemKind::UNSYNCHRONISED, "a packet is cut short");
const BUFFER_FULL: LossCause = LossCause::new(
    ProblemKind::OVERFLOW,
    "the AUX buffer was full; record with a larger one, as `hwtrace record` or perf's -m,128M does",
);
/// TRBE stops at the buffer's limit, and the core runs on untraced until it takes the interrupt.
const BUFFER_WRAPPED: LossCause = LossCause::new(
    ProblemKind::OVERFLOW,
    "tracing paused where the AUX buffer wrapped; record with a larger one, as `hwtrace record` or perf's -m,128M does",
);
/// The host also gives this flag to a record whose end the file lacks.
const PARTIAL: LossCause = LossCause::new(
    ProblemKind::OVERFLOW,
    "an AUX record has only part of its trace; unless the capture is damaged, record with a larger buffer, as `hwtrace record` or perf's -m,128M does",
);
const SNAPSHOT_ENDS: LossCause = LossCause::new(
    ProblemKind::OVERFLOW,
    "a snapshot ends inside an AUX record; that is normal in snapshot mode",
);

/// The loss that the flags of a chunk's AUX record report at the end of that chunk.
fn loss_after(chunk: &Chunk<'_>) -> Option<LossCause> {
    match chunk.flags {
        flags if flags & AUX_TRUNCATED != 0 => Some(BUFFER_FULL),
        flags if flags & AUX_COLLISION != 0 => Some(BUFFER_WRAPPED),
        flags if flags & AUX_PARTIAL != 0 && flags & AUX_OVERWRITE != 0 => Some(SNAPSHOT_ENDS),
        flags if flags & AUX_PARTIAL != 0 => Some(PARTIAL),
        _ => None,
    }
}

enum SyncState {
    Synced,
    /// Bytes are skipped up to the next A-sync. The loss is reported, and the cause taken, only at
    /// the first byte that is not padding, since padding costs no trace.
    Skipping(Option<LossCause>),
}

pub struct FlowDecoder<'w, 'a, 's> {
    protocol: Box<dyn Protocol>,
    walker: Walker<'w, 'a, 's>,
    state: SyncState,
    /// The time is not known until the first A-sync has passed.
    awaits_first_sync: bool,
    loss_at_end: Option<LossCause>,
}

impl<'w, 'a, 's> FlowDecoder<'w, 'a, 's> {
    pub fn new(protocol: Box<dyn Protocol>, walker: Walker<'w, 'a, 's>, chunk: &Chunk<'_>) -> Self {
        let state = SyncState::Skipping(Some(BEFORE_SYNC));
        Self { protocol, walker, state, awaits_first_sync: true, loss_at_end: loss_after(chunk) }
    }

    /// Skips undecodable `bytes`, and starts the pending loss unless they are all padding.
    fn skip(&mut self, position: u64, bytes: &[u8]) {
        let SyncState::Skipping(held @ Some(_)) = &mut self.state else { return };
        let padding = self.protocol.sync_format().padding;
        if let Some(index) = bytes.iter().position(|byte| !padding.contains(byte))
            && let Some(cause) = held.take()
        {
            self.walker.set_base(position + index as u64);
            if self.awaits_first_sync {
                return self.walker.lose_before_begin(cause);
            }
            self.protocol.flush(&mut self.walker);
            self.walker.lose(cause);
            self.protocol.reset();
        }
    }
}

impl<'w> PacketSink<'w> for FlowDecoder<'w, '_, '_> {
    fn offsets(&mut self) -> &mut OffsetMap<'w> {
        self.walker.offsets()
    }

    fn consume(&mut self, position: u64, bytes: &[u8], after_sync: Option<&[u8]>) -> usize {
        let mut followed = 0;
        if let SyncState::Synced = self.state {
            self.walker.set_base(position);
            let SyncLoss { index, cause } =
                match self.protocol.follow(bytes, after_sync, &mut self.walker) {
                    Ok(len) if len == bytes.len() || after_sync.is_none() => return len,
                    Ok(index) => SyncLoss { index, cause: CUT_SHORT },
                    Err(loss) => loss,
                };
            (followed, self.state) = (index, SyncState::Skipping(Some(cause)));
        }
        self.skip(position + followed as u64, &bytes[followed..]);
        bytes.len()
    }

    fn start(&mut self, ahead: &[u8]) {
        self.awaits_first_sync = false;
        self.walker.begin(self.protocol.first_timestamp(ahead));
    }

    fn checkpoint(&mut self, position: u64) -> bool {
        self.walker.set_base(position);
        self.walker.checkpoint(matches!(self.state, SyncState::Skipping(None)));
        !self.walker.is_past_time_range()
    }

    fn sync(&mut self, _: u64, _: &[u8]) {
        self.state = SyncState::Synced;
    }

    fn unmute(&mut self) {
        self.walker.unmute();
        if !self.awaits_first_sync {
            self.walker.announce();
        }
    }

    fn finish(&mut self, position: u64) {
        if self.awaits_first_sync {
            self.walker.begin(None);
        }
        self.walker.set_base(position);
        self.protocol.flush(&mut self.walker);
        if let Some(cause) = self.loss_at_end {
            self.walker.lose(cause);
        }
        self.walker.finish();
    }
}
