//! One thread's decoder, and the services that the host gives it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use hwtrace_capture::Result;
use hwtrace_plugin_api::{Block, DecoderHandle, Host, Sink, Unit};

use super::collector::Collector;
use super::host_services::HostServices;
use super::losses::LossCounter;
use super::pass::Pass;
use super::progress::DecodeProgress;
use crate::batch::Batch;
use crate::plugin::{PluginObject, in_host};

pub(super) struct DecoderThread<'t, 'a> {
    pass: &'t Pass<'a>,
    progress: &'t DecodeProgress<'t>,
    decoder: PluginObject<DecoderHandle<'t>>,
    bad_block: &'t Cell<Option<Block>>,
    losses: LossCounter<'a>,
    /// The batch being filled. Its buffers are reused from unit to unit.
    batch: Batch,
}

impl<'a> DecoderThread<'_, 'a> {
    /// Makes a decoder on the calling thread, lends it to `work`, and returns the losses that it
    /// met.
    pub fn run(
        pass: &Pass<'a>,
        progress: &DecodeProgress<'_>,
        work: impl FnOnce(&mut DecoderThread<'_, 'a>) -> Result<()>,
    ) -> Result<LossCounter<'a>> {
        let bad_block = &Cell::new(None);
        let mut services = HostServices { pass, bad_block };
        let (session, host) = (&pass.trace.session, Host::new(&mut services));
        let decoder = PluginObject::new(&session.task, || {
            session.call(|it| it.decoder(pass.request(), host))
        })
        .map_err(|reason| pass.trace.plugin.error(reason))?;
        let (losses, batch) = Default::default();
        let mut thread = DecoderThread { pass, progress, decoder, bad_block, losses, batch };
        work(&mut thread)?;
        Ok(thread.losses)
    }

    /// Decodes a unit, and gives each batch to `take`, which may swap it for another.
    pub fn decode(&mut self, unit: &Unit, take: &mut dyn FnMut(&mut Batch)) -> Result<()> {
        self.pass.input.monitor.may_go_on()?;
        // `take` can run a library user's code, which must not be called again once it has panicked.
        let (mut taken, input) = (Ok(()), self.pass.input);
        let mut deliver = |batch: &mut Batch| {
            if taken.is_ok() && input.check_instruction_addresses().is_ok() {
                taken = catch_unwind(AssertUnwindSafe(|| in_host(|| take(batch))));
            }
        };
        let mut collector =
            Collector::new(self.pass, unit, &mut self.losses, &mut self.batch, &mut deliver);
        let decoded = self.decoder.call_mut(|it| it.decode(unit, &mut Sink::new(&mut collector)));
        let collected = collector.finish();
        taken.unwrap_or_else(|panic| resume_unwind(panic));
        let blocks_valid = self.bad_block.get().map_or(Ok(()), |block| {
            Err(format!("it defined an impossible block at {:#x}", block.start))
        });
        // A bad block causes the other errors, so it is the one to report.
        blocks_valid
            .and(decoded)
            .and(collected)
            .map_err(|reason| self.pass.trace.plugin.error(reason))?;
        input.check_instruction_addresses()?;
        self.progress.advance(self.pass.unit_bytes(unit));
        Ok(())
    }
}
