//! One decode of one trace, for all the analyses that can share it.

use std::ops::Range;

use hwtrace_capture::{Error, Result};
use hwtrace_plugin_api::{NO_TIME, OFFERS_PACKETS, Position, Product, Request, Role, Slice, Unit};

use super::losses::LossCounter;
use super::progress::DecodeProgress;
use super::schedule;
use crate::analysis::{Analysis, AnyAnalysis, Callbacks, Needs, Order, Stream, UnitList};
use crate::batch::Batch;
use crate::health::{Health, TraceHealth};
use crate::input::Input;
use crate::monitor::Silent;
use crate::plugin::Table;
use crate::select::Filter;
use crate::trace::OpenTrace;

const KIB: u64 = 1 << 10;

/// Decodes as few times as the analyses' needs allow.
pub fn run<'a>(input: &'a Input<'a>, analyses: Vec<&mut dyn AnyAnalysis<'a>>) -> Result<Health> {
    let mut groups: Vec<(Needs, Vec<_>)> = Vec::new();
    for analysis in analyses {
        let needs = analysis.any_needs();
        match groups.iter_mut().position(|(shared, _)| shared.absorb(&needs)) {
            Some(place) => groups[place].1.push(analysis),
            None => groups.push((needs, vec![analysis])),
        }
    }
    // A trace's health is that of its first pass, and a listing meets the fewest problems.
    groups.sort_by_key(|(needs, _)| (needs.trace, needs.stream == Stream::Packets));
    let mut health = Health::default();
    for (needs, mut analyses) in groups {
        health.traces.push(Pass::new(input, needs)?.run(&mut analyses)?);
    }
    health.traces.dedup_by_key(|health| health.trace);
    Ok(health)
}

/// Decodes for `needs` alone. If they have an order, `take` gets each batch on this thread.
pub fn visit<'a>(input: &'a Input<'a>, needs: Needs, take: impl FnMut(&Batch)) -> Result<Health> {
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

/// All the units of about `unit_bytes` that `needs` would decode, by source, to pick some from.
pub fn plan<'a>(input: &'a Input<'a>, needs: &Needs, unit_bytes: u64) -> Result<UnitList> {
    let only = Some(UnitList { unit_bytes, units: Vec::new() });
    let pass = Pass::new(input, Needs { order: Order::BySource, only, ..needs.clone() })?;
    Ok(UnitList { unit_bytes, units: pass.plan()? })
}

pub(super) struct Pass<'a> {
    pub input: &'a Input<'a>,
    pub trace: &'a OpenTrace<'a>,
    pub trace_bytes: u64,
    /// The analyses' needs, widened by those of the user's filters.
    pub needs: Needs,
    /// The columns to ask the plugin for.
    pub columns: Vec<u32>,
    /// The user's `--where`.
    pub filter: Option<Filter>,
    pub progress: DecodeProgress<'a>,
}

impl<'a> Pass<'a> {
    fn new(input: &'a Input<'a>, mut needs: Needs) -> Result<Self> {
        let (trace, selection) = (&input.traces[needs.trace], &input.selection);
        let mut filter = None;
        needs.time |= selection.filters_time();
        if selection.filters_time() && !trace.has_own_times() {
            if trace.chunks.iter().all(|chunk| chunk.time == NO_TIME) {
                return Err(input.lacks_times());
            }
            input.remarks.note(format!(
                "the {} trace has no timestamps, so --time picks whole AUX records",
                trace.name()
            ));
        }
        match needs.stream {
            Stream::Table(index) => {
                let table = &trace.schema.tables[index];
                filter = selection.row_filter(table)?;
                needs.contexts |= selection.filters_context() || selection.filters_code();
                // What cannot be placed is a problem, whichever outputs share the decode.
                needs.contexts |= trace.attribution.lacks_times;
                needs.time |= needs.contexts;
                let roles = [
                    (Role::TIME, needs.time),
                    (Role::THREAD, needs.contexts),
                    (Role::MODE, needs.contexts),
                    (Role::CODE_ADDRESS, selection.filters_code() || trace.attribution.lacks_times),
                ];
                let roles = roles.into_iter().filter(|(_, needed)| *needed);
                needs.columns.extend(roles.filter_map(|(role, _)| table.role(role)));
                needs.columns.extend(filter.iter().flat_map(Filter::columns));
            }
            Stream::Packets if !trace.schema.offers(OFFERS_PACKETS) => {
                return Err(trace.plugin.error("it does not list packets"));
            }
            _ if selection.filters_rows() => {
                return Err(Error::Usage(
                    "--where filters records, not instruction flow or packets".to_owned(),
                ));
            }
            _ => {}
        }
        needs.columns.sort_unstable();
        needs.columns.dedup();
        let columns = needs.columns.iter().map(|&column| column as u32).collect();
        let (trace_bytes, progress) =
            (trace.bytes(), DecodeProgress::new(input.capture, &Silent, 0));
        Ok(Self { input, trace, trace_bytes, needs, columns, filter, progress })
    }

    pub fn table(&self) -> Option<&'a Table> {
        let Stream::Table(index) = self.needs.stream else { return None };
        Some(&self.trace.schema.tables[index])
    }

    pub fn request(&self) -> Request<'_> {
        let (product, table) = match self.needs.stream {
            Stream::Flow => (Product::FLOW, 0),
            Stream::Table(index) => (Product::RECORDS, index as u32),
            Stream::Packets => (Product::PACKETS, 0),
        };
        let (from, until) = self.input.selection.time_bounds().unwrap_or((NO_TIME, u64::MAX));
        let fixed_unit_bytes =
            self.needs.only.as_ref().map(|it| it.unit_bytes).or(self.input.tuning.unit_bytes);
        Request {
            product,
            table,
            columns: Slice::new(&self.columns),
            unit_bytes: fixed_unit_bytes.unwrap_or_else(|| self.suitable_unit_bytes()),
            batch_len: self.input.tuning.batch_len,
            from: if self.needs.history { NO_TIME } else { from },
            until,
            wants_time: self.needs.time.into(),
        }
    }

    /// Large units cost less to start. Ordered ones wait in memory, and by time one for each source.
    fn suitable_unit_bytes(&self) -> u64 {
        let sources = self.trace.schema.sources.len().max(1) as u64;
        match self.needs.order {
            Order::Any | Order::Seams => (self.trace_bytes
                / (16 * self.input.tuning.threads as u64))
                .clamp(128 * KIB, 2048 * KIB),
            // A byte of flow or packets can become hundreds of bytes of text.
            Order::BySource if self.table().is_none() => 32 * KIB,
            Order::BySource => 128 * KIB,
            // Most units then give no rows, and handing them over would cost more than their scan.
            Order::ByTime if self.table().is_some() && self.input.selection.filters_time() => {
                (4096 * KIB / sources).clamp(16 * KIB, 1024 * KIB)
            }
            Order::ByTime => (2048 * KIB / sources).clamp(16 * KIB, 128 * KIB),
        }
    }

    pub fn unit_bytes(&self, unit: &Unit) -> u64 {
        unit.pieces(self.trace.chunks).map(|(_, bytes)| bytes.len() as u64).sum()
    }

    fn plan(&self) -> Result<Vec<Unit>> {
        let (trace, sources) = (self.trace, &self.trace.schema.sources);
        let mut units =
            trace.session.plan(&self.request()).map_err(|reason| trace.plugin.error(reason))?;
        let exists = |at: Position| {
            trace
                .chunks
                .get(at.chunk as usize)
                .is_some_and(|chunk| at.offset <= chunk.data.len() as u64)
        };
        let is_sound = |unit: &Unit| {
            (unit.source as usize) < sources.len()
                && unit.start <= unit.end
                && exists(unit.start)
                && exists(unit.end)
        };
        if !units.iter().all(is_sound) {
            return Err(trace.plugin.error("it planned a unit outside its sources or chunks"));
        }
        units.retain(|unit| self.needs.history || self.selects(unit));
        if self.needs.order == Order::BySource {
            units.sort_by_key(|unit| unit.source);
        }
        Ok(units)
    }

    /// Whether the user's filters want any of a unit's source.
    pub fn selects(&self, unit: &Unit) -> bool {
        let cpu = self.trace.schema.sources[unit.source as usize].cpu;
        cpu.is_none_or(|cpu| self.input.selection.admits_cpu(cpu))
    }

    /// The size of the chunks that the user's CPUs and times pick. Losses are shares of that.
    fn selected_bytes(&self, units: &[Unit]) -> u64 {
        let (selection, trace) = (&self.input.selection, self.trace);
        if !selection.filters_anything() {
            return self.trace_bytes;
        }
        let touched = units.iter().filter(|unit| self.selects(unit));
        let mut chunks = Vec::from_iter(touched.flat_map(|it| it.start.chunk..=it.end.chunk));
        chunks.sort_unstable();
        chunks.dedup();
        let is_in_time = |&index: &usize| {
            trace.chunks[index].time == NO_TIME || selection.admits_span(trace.period(index))
        };
        let selected = chunks.into_iter().map(|index| index as usize).filter(is_in_time);
        selected.map(|index| trace.chunks[index].data.len() as u64).sum()
    }

    fn run(mut self, analyses: &mut [&mut dyn AnyAnalysis<'a>]) -> Result<TraceHealth> {
        let only = self.needs.only.as_ref();
        let units = only.map_or_else(|| self.plan(), |only| Ok(only.units.clone()))?;
        let bytes = units.iter().map(|unit| self.unit_bytes(unit)).sum();
        self.progress = DecodeProgress::new(self.input.capture, self.input.monitor, bytes);
        let threads = self.input.tuning.threads.min(units.len()).max(1);
        let mut tallies = Vec::new();
        attach_all(analyses, threads, Vec::new(), &mut |attached| {
            tallies = schedule::decode(&self, &units, threads, attached)?;
            Ok(())
        })?;
        Ok(LossCounter::total(tallies, self.input, self.needs.trace, self.selected_bytes(&units)))
    }
}

/// Each analysis lends its workers only for the length of a call, so the calls nest.
fn attach_all<'a>(
    analyses: &mut [&mut dyn AnyAnalysis<'a>],
    threads: usize,
    attached: Vec<Callbacks<'_>>,
    decode: &mut dyn FnMut(Vec<Callbacks<'_>>) -> Result<()>,
) -> Result<()> {
    let Some((first, rest)) = analyses.split_first_mut() else { return decode(attached) };
    first.attach(
        threads,
        Box::new(|next| {
            let mut attached: Vec<Callbacks<'_>> = attached;
            attached.push(next);
            attach_all(rest, threads, attached, decode)
        }),
    )
}
