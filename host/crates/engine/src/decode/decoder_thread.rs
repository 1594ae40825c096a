//! One thread's share of a pass: its decoder, and the analyses' workers.

use std::cell::Cell;
use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_plugin_api::{Block, DecoderHandle, Host, Sink, Unit};

use super::collector::Collector;
use super::host_services::HostServices;
use super::losses::LossCounter;
use super::pass::Pass;
use super::progress::DecodeProgress;
use crate::analysis::{AnyPrepared, ConsumeFn, Order, ProcessFn, Stream};
use crate::batch::Batch;

/// A batch, with what each analysis's worker made of it.
pub(super) struct ProcessedBatch {
    pub batch: Batch,
    prepared: Vec<AnyPrepared>,
}

impl ProcessedBatch {
    /// Gives some of the batch's items to each analysis.
    pub fn hand_over(&self, items: Range<usize>, consumers: &mut [ConsumeFn<'_>]) -> Result<()> {
        let mut pairs = consumers.iter_mut().zip(&self.prepared);
        pairs.try_for_each(|(consume, prepared)| consume(&self.batch, items.clone(), prepared))
    }
}

pub(super) struct DecoderThread<'t, 'a, 'w> {
    pass: &'t Pass<'a>,
    progress: &'t DecodeProgress<'t>,
    decoder: DecoderHandle<'t>,
    bad_block: &'t Cell<Option<Block>>,
    workers: Vec<ProcessFn<'w>>,
    losses: LossCounter<'a>,
    /// The batch being filled. Its buffers are reused from unit to unit.
    batch: Batch,
}

impl<'a, 'w> DecoderThread<'_, 'a, 'w> {
    /// Makes a decoder on the calling thread, lends it to `work`, and returns the losses that it
    /// met.
    pub fn run(
        pass: &Pass<'a>,
        progress: &DecodeProgress<'_>,
        workers: Vec<ProcessFn<'w>>,
        work: impl FnOnce(&mut DecoderThread<'_, 'a, 'w>) -> Result<()>,
    ) -> Result<LossCounter<'a>> {
        let bad_block = &Cell::new(None);
        let mut services = HostServices { pass, bad_block };
        let decoder = (pass.trace.session.decoder(pass.request(), Host::new(&mut services)))
            .map_err(|reason| pass.trace.plugin.error(reason))?;
        let (losses, batch) = Default::default();
        let mut thread =
            DecoderThread { pass, progress, decoder, bad_block, workers, losses, batch };
        work(&mut thread)?;
        Ok(thread.losses)
    }

    /// Decodes a unit and runs the workers on its batches. It returns the batches only if the pass
    /// has an order.
    pub fn decode(&mut self, unit: &Unit) -> Result<Vec<ProcessedBatch>> {
        self.decode_in_parts(unit, usize::MAX, &mut drop)
    }

    /// As [`decode`](Self::decode), but gives the batches so far to `hand_on` whenever they reach
    /// `part_len` steps and items, and returns only the rest.
    pub fn decode_in_parts(
        &mut self,
        unit: &Unit,
        part_len: usize,
        hand_on: &mut dyn FnMut(Vec<ProcessedBatch>),
    ) -> Result<Vec<ProcessedBatch>> {
        let (mut kept, mut len) = (Vec::new(), 0);
        let mut deliver = |batch: &mut Batch| {
            let prepared = self.workers.iter_mut().map(|process| process(batch)).collect();
            let batch = match (self.pass.needs.order, self.pass.needs.stream) {
                (Order::Any, _) => return,
                (Order::Seams, Stream::Flow) => {
                    let (source, unit, flow) = (batch.source, batch.unit, batch.flow.seams());
                    Batch { source, unit, flow, ..Batch::default() }
                }
                _ => std::mem::take(batch),
            };
            len += batch.len() + batch.flow.steps.len();
            kept.push(ProcessedBatch { batch, prepared });
            if len >= part_len {
                hand_on(std::mem::take(&mut kept));
                len = 0;
            }
        };
        let mut collector =
            Collector::new(self.pass, unit, &mut self.losses, &mut self.batch, &mut deliver);
        let decoded = self.decoder.decode(unit, &mut Sink::new(&mut collector));
        let collected = collector.finish();
        let blocks_valid = self.bad_block.get().map_or(Ok(()), |block| {
            Err(format!("it defined an impossible block at {:#x}", block.start))
        });
        // A bad block causes the other errors, so it is the one to report.
        blocks_valid
            .and(decoded)
            .and(collected)
            .map_err(|reason| self.pass.trace.plugin.error(reason))?;
        self.progress.advance(self.pass.unit_bytes(unit));
        Ok(kept)
    }
}
