//! One thread's share of a pass: its decoder, and the analyses' workers.

use std::cell::Cell;

use hwtrace_capture::Result;
use hwtrace_plugin_api::{
    Block, ContextId, DecoderHandle, Host, HostTarget, Region, Residence, Sink, Unit, Whereabouts,
};

use super::collector::Collector;
use super::losses::LossCounter;
use super::pass::Pass;
use crate::analysis::{Order, Prepared, ProcessFn, Stream};
use crate::batch::Batch;
use crate::input::Input;

/// A batch, with what each analysis's worker made of it.
pub(super) struct ProcessedBatch {
    pub batch: Batch,
    pub prepared: Vec<Prepared>,
}

pub(super) struct DecoderThread<'l, 'a, 'w> {
    pass: &'l Pass<'a>,
    decoder: DecoderHandle<'l>,
    bad_block: &'l Cell<Option<Block>>,
    processes: Vec<ProcessFn<'w>>,
    tally: LossCounter<'a>,
    batch: Batch,
}

impl<'a, 'w> DecoderThread<'_, 'a, 'w> {
    /// Makes a lane on this thread and lends it to `work`.
    pub fn run(
        pass: &Pass<'a>,
        processes: Vec<ProcessFn<'w>>,
        work: impl FnOnce(&mut DecoderThread<'_, 'a, 'w>) -> Result<()>,
    ) -> Result<LossCounter<'a>> {
        let bad_block = &Cell::new(None);
        let mut services = HostServices { input: pass.input, trace: pass.needs.trace, bad_block };
        let decoder = (pass.trace.session.decoder(pass.request(), Host::new(&mut services)))
            .map_err(|reason| pass.trace.plugin.error(reason))?;
        let (tally, batch) = Default::default();
        let mut lane = DecoderThread { pass, decoder, bad_block, processes, tally, batch };
        work(&mut lane)?;
        Ok(lane.tally)
    }

    /// Decodes and processes a unit. Returns its batches only if the pass has an order.
    pub fn decode(&mut self, unit: &Unit) -> Result<Vec<ProcessedBatch>> {
        self.decode_in_parts(unit, usize::MAX, &mut drop)
    }

    /// As [`decode`](Self::decode), but hands on the batches so far whenever they reach `part_len`
    /// steps and items.
    pub fn decode_in_parts(
        &mut self,
        unit: &Unit,
        part_len: usize,
        hand_on: &mut dyn FnMut(Vec<ProcessedBatch>),
    ) -> Result<Vec<ProcessedBatch>> {
        let (mut kept, mut len) = (Vec::new(), 0);
        let mut deliver = |batch: &mut Batch| {
            let prepared = self.processes.iter_mut().map(|process| process(batch)).collect();
            let batch = match (self.pass.needs.order, self.pass.needs.stream) {
                (Order::Any, _) => return,
                (Order::Seams, Stream::Flow) => {
                    Batch { source: batch.source, flow: batch.flow.seams(), ..Batch::default() }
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
            Collector::new(self.pass, unit, &mut self.tally, &mut self.batch, &mut deliver);
        let decoded = self.decoder.decode(unit, &mut Sink::new(&mut collector));
        let collected = collector.finish();
        let blocks_sound = self.bad_block.get().map_or(Ok(()), |block| {
            Err(format!("it defined an impossible block at {:#x}", block.start))
        });
        blocks_sound
            .and(decoded)
            .and(collected)
            .map_err(|reason| self.pass.trace.plugin.error(reason))?;
        self.pass.progress.advance(self.pass.unit_bytes(unit));
        Ok(kept)
    }
}

/// What a decoder can ask of the host.
struct HostServices<'s, 'a> {
    input: &'a Input<'a>,
    trace: usize,
    bad_block: &'s Cell<Option<Block>>,
}

impl<'h, 'a: 'h> HostTarget<'h> for HostServices<'_, 'a> {
    fn locate(&mut self, whereabouts: &Whereabouts) -> Residence {
        self.input.locate(self.trace, whereabouts)
    }

    fn region(&mut self, context: ContextId, address: u64) -> Region<'h> {
        self.input.machine.region(context, address)
    }

    fn define_block(&mut self, block: &Block) -> u32 {
        let len = block.end.wrapping_sub(block.start);
        let inside = |mapping: &hwtrace_program::machine::Mapping| {
            (mapping.start..mapping.end).contains(&block.start) && len <= mapping.end - block.start
        };
        let sizes_fit = (1..=len).contains(&block.instructions.into())
            && (1..=len).contains(&block.last_size.into());
        if sizes_fit && self.input.machine.mapping_of(block.region).is_some_and(inside) {
            return self.input.blocks.define(block);
        }
        self.bad_block.set(Some(*block));
        u32::MAX
    }
}
