//! Runs analyses over a trace.
//!
//! Analyses that can share a decode are grouped into a [`Pass`]. The plugin cuts the trace into
//! units, [`schedule`] spreads those over threads, and on each thread a [`collector`] checks the
//! decoder's output and packs it into batches.
//!
//! In a pass that has an order, the batches wait in the [`look_ahead`] until the [`merge`] cuts them
//! into portions. Those wait in the [`backlog`] for a thread to put their items in order and render
//! them. The [`pipeline`] says when each thread may go on.

mod advice;
mod backlog;
mod collector;
mod decoder_thread;
mod host_services;
mod look_ahead;
mod losses;
mod merge;
mod pass;
mod pipeline;
mod progress;
mod row_contexts;
mod schedule;

use std::ops::Range;

use hwtrace_capture::Result;

use crate::analysis::{Analysis, AnyAnalysis, Callbacks, Needs, Order, Stream, UnitList};
use crate::batch::Batch;
use crate::health::{Health, TraceHealth};
use crate::input::Input;
use losses::LossCounter;
use pass::Pass;
use progress::DecodeProgress;

/// Feeds the trace to `analyses`, and decodes it as few times as their needs allow.
pub fn run<'a>(input: &'a Input<'a>, analyses: Vec<&mut dyn AnyAnalysis<'a>>) -> Result<Health> {
    let mut groups: Vec<(Needs, Vec<_>)> = Vec::new();
    for analysis in analyses {
        let needs = analysis.any_needs();
        match groups.iter_mut().position(|(shared, _)| shared.absorb(&needs)) {
            Some(place) => groups[place].1.push(analysis),
            None => groups.push((needs, vec![analysis])),
        }
    }
    // Each trace keeps the health of its first pass. A pass that only lists packets goes last,
    // because it reads no code and so misses most problems.
    groups.sort_by_key(|(needs, _)| (needs.trace, needs.stream == Stream::Packets));
    let mut health = Health::default();
    for (needs, mut analyses) in groups {
        // In a trace that has both, flow and records come from different bytes.
        let adds_losses = input.traces[needs.trace].has_flow() && needs.stream != Stream::Packets;
        let found = run_pass(&Pass::new(input, needs)?, &mut analyses)?;
        match health.traces.last_mut().filter(|first| first.trace == found.trace) {
            Some(first) if adds_losses => first.add(found),
            Some(_) => {}
            None => health.traces.push(found),
        }
    }
    Ok(health)
}

/// Decodes with no analysis. Unless the order is [`Order::Any`], `take` gets each batch, on the
/// calling thread.
pub(crate) fn visit<'a>(
    input: &'a Input<'a>,
    needs: Needs,
    take: impl FnMut(&Batch),
) -> Result<Health> {
    struct Visit<F>(Needs, F);

    impl<F: FnMut(&Batch)> Analysis<'_> for Visit<F> {
        type Worker = ();

        fn needs(&self) -> Needs {
            self.0.clone()
        }

        fn worker(&self) {}

        fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
            if items.start == 0 {
                self.1(batch);
            }
            Ok(())
        }
    }

    run(input, vec![&mut Visit(needs, take)])
}

/// Cuts the trace into units of about `unit_bytes`, sorted by source. The caller picks some of them
/// for [`Needs::only`].
pub fn plan<'a>(input: &'a Input<'a>, needs: &Needs, unit_bytes: u64) -> Result<UnitList> {
    let only = Some(UnitList { unit_bytes, units: Vec::new() });
    let pass = Pass::new(input, Needs { order: Order::BySource, only, ..needs.clone() })?;
    Ok(UnitList { unit_bytes, units: pass.plan()? })
}

fn run_pass<'a>(pass: &Pass<'a>, analyses: &mut [&mut dyn AnyAnalysis<'a>]) -> Result<TraceHealth> {
    let Input { capture, machine, selection, tuning, monitor, .. } = pass.input;
    let only = pass.needs.only.as_ref();
    let units = only.map_or_else(|| pass.plan(), |only| Ok(only.units.clone()))?;
    let to_decode = units.iter().map(|unit| pass.unit_bytes(unit)).sum();
    let progress = DecodeProgress::new(capture, *monitor, to_decode, tuning.threads);
    let threads = tuning.threads.min(units.len()).max(1);
    let mut counters = Vec::new();
    attach_all(analyses, threads, Vec::new(), &mut |callbacks| {
        counters = schedule::decode(pass, &progress, &units, threads, callbacks)?;
        Ok(())
    })?;
    let (trace, bytes) = (pass.trace, pass.selected_bytes(&units));
    let gaps = advice::sideband_gaps(capture, machine, trace, selection);
    Ok(TraceHealth {
        trace: pass.needs.trace,
        name: trace.name().to_owned(),
        bytes,
        decoded_any: counters.iter().any(|counter| counter.decoded_any),
        suspects_a_build: counters.iter().any(LossCounter::suspects_a_build),
        losses: losses::total(&counters, gaps, machine, trace.chunks, bytes),
    })
}

/// Calls `decode` with the callbacks of all the analyses. Each analysis lends its own only for the
/// length of a call to [`AnyAnalysis::attach`], so those calls must nest.
fn attach_all<'a>(
    analyses: &mut [&mut dyn AnyAnalysis<'a>],
    threads: usize,
    attached: Vec<Callbacks<'_>>,
    decode: &mut dyn FnMut(Vec<Callbacks<'_>>) -> Result<()>,
) -> Result<()> {
    let Some((first, rest)) = analyses.split_first_mut() else { return decode(attached) };
    first.attach(
        attached.len(),
        threads,
        Box::new(|next| {
            let mut attached: Vec<Callbacks<'_>> = attached;
            attached.push(next);
            attach_all(rest, threads, attached, decode)
        }),
    )
}
