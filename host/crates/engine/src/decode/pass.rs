//! What one decode of one trace asks of its plugin: the stream, the columns and the units.

use hwtrace_capture::{Error, Lack, Result};
use hwtrace_plugin_api::{
    NO_TIME, OFFERS_PACKETS, OFFERS_RELATIVE_FLOW, Plan, PlanTarget, Position, Product, Request,
    Role, Slice, Unit,
};

use crate::analysis::{Needs, Order, Stream, UnitList};
use crate::input::Input;
use crate::locator::Locator;
use crate::monitor::NO_PROGRESS;
use crate::plugin::Table;
use crate::select::RowFilter;
use crate::trace::OpenTrace;

const KIB: u64 = 1 << 10;
/// A plugin may plan this many units, and for each source one more for each chunk and for each
/// [`LEAST_UNIT_BYTES`] of trace. Past that it is taken to be in an endless loop.
const SPARE_UNITS: u64 = 1 << 20;
const LEAST_UNIT_BYTES: u64 = 64;

pub(super) struct Pass<'a> {
    pub input: &'a Input<'a>,
    pub trace: &'a OpenTrace<'a>,
    trace_bytes: u64,
    /// The analyses' needs, widened by those of the user's filters.
    pub needs: Needs,
    /// The columns to ask the plugin for.
    pub columns: Vec<u32>,
    /// The user's filters, if there are any and the pass is of a table.
    pub filter: Option<RowFilter<'a>>,
}

impl<'a> Pass<'a> {
    pub fn new(input: &'a Input<'a>, mut needs: Needs) -> Result<Self> {
        let (trace, selection) = (&input.traces[needs.trace], &input.selection);
        let mut filter = None;
        needs.time |= selection.filters_time() || needs.interval.is_some();
        if let Some(spans) = &selection.spans {
            if needs.stream == Stream::Packets {
                return Err(Error::Usage(
                    "--call narrows instruction flow, not packets".to_owned(),
                ));
            }
            needs.only = Some(match (needs.trace, needs.stream) == (spans.trace, Stream::Flow) {
                true if needs.history => spans.units.clone(),
                true => spans.needed_units(),
                // No record is part of a call.
                false => UnitList { units: Vec::new(), ..spans.units },
            });
        }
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
                filter = RowFilter::new(selection, input.capture, &input.machine, table)?;
                let condition = filter.as_ref().and_then(|it| it.condition.as_deref());
                needs.contexts |= condition.is_some_and(|it| it.reads_contexts());
                needs.contexts |= selection.filters_context() || selection.filters_code();
                // Rows of unknown origin are reported as losses, and that report must not depend
                // on whether some analysis happens to read contexts.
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
                needs.columns.extend(condition.iter().flat_map(|it| it.columns()));
                filter = filter.filter(|_| !needs.history);
            }
            Stream::Packets if !trace.schema.offers(OFFERS_PACKETS) => {
                return Err(trace.plugin.error("it does not list packets"));
            }
            _ if selection.filters_rows() && !needs.makes_rows => {
                let fault = "--where filters records, not instruction flow or packets";
                // If the trace has a table, the caller's advice is to choose that one.
                let advice = match trace.schema.tables.is_empty() {
                    true => "; use a filter such as --symbols, --dsos or --time, or --table calls",
                    false => "",
                };
                let fault = format!("{fault}{advice}");
                return Err(selection.bad_condition(Error::Lacking { fault, lack: Lack::Records }));
            }
            _ => {}
        }
        needs.columns.sort_unstable();
        needs.columns.dedup();
        let columns = needs.columns.iter().map(|&column| column as u32).collect();
        Ok(Self { input, trace, trace_bytes: trace.bytes(), needs, columns, filter })
    }

    pub fn locator(&self) -> Locator<'a> {
        self.input.locator(self.needs.trace)
    }

    pub fn table(&self) -> Option<&'a Table> {
        let Stream::Table(index) = self.needs.stream else { return None };
        Some(&self.trace.schema.tables[index])
    }

    /// Whether the plugin gives blocks relative to their regions, so that processes share them.
    pub fn is_relative(&self) -> bool {
        self.needs.shares_blocks && self.trace.schema.offers(OFFERS_RELATIVE_FLOW)
    }

    pub fn request(&self) -> Request<'_> {
        let (product, table) = match self.needs.stream {
            Stream::Flow if self.is_relative() => (Product::RELATIVE_FLOW, 0),
            Stream::Flow => (Product::FLOW, 0),
            Stream::Table(index) => (Product::RECORDS, index as u32),
            Stream::Packets => (Product::PACKETS, 0),
        };
        let selection = &self.input.selection;
        // Spans count the instructions of a unit, so the decoder must not leave any out.
        let may_skip = selection.spans.is_none() && !self.needs.makes_rows;
        let bounds = selection.time_bounds().filter(|_| may_skip);
        let (from, until) = bounds.unwrap_or((NO_TIME, u64::MAX));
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

    /// Larger units cost less to start. But in an ordered pass decoded units wait in memory: at least
    /// one for every thread, and in a merge by time one for every source.
    fn suitable_unit_bytes(&self) -> u64 {
        let sources = self.trace.schema.sources.len().max(1) as u64;
        let threads = self.input.tuning.threads.max(1) as u64;
        let small = |most: u64| most.min(4096 * KIB / threads).max(16 * KIB);
        match self.needs.order {
            Order::Any | Order::Seams => {
                (self.trace_bytes / (16 * threads)).clamp(128 * KIB, 2048 * KIB)
            }
            // A byte of flow or packets can become hundreds of bytes of text.
            Order::BySource if self.table().is_none() => small(32 * KIB),
            Order::BySource => small(128 * KIB),
            // Most units lie outside --time and give no rows. Passing small ones between threads
            // would cost more than scanning them.
            Order::ByTime if self.table().is_some() && self.input.selection.filters_time() => {
                (4096 * KIB / sources).clamp(16 * KIB, 1024 * KIB)
            }
            Order::ByTime => small((2048 * KIB / sources).min(128 * KIB)),
        }
    }

    pub fn unit_bytes(&self, unit: &Unit) -> u64 {
        unit.pieces(self.trace.chunks).map(|(_, bytes)| bytes.len() as u64).sum()
    }

    /// Asks the plugin to cut the trace into units, checks them, and keeps those that are needed.
    pub fn plan(&self) -> Result<Vec<Unit>> {
        let (trace, sources) = (self.trace, &self.trace.schema.sources);
        let request = self.request();
        let per_source = trace.chunks.len() as u64
            + self.trace_bytes / request.unit_bytes.clamp(1, LEAST_UNIT_BYTES);
        let most = per_source.saturating_mul(sources.len() as u64).saturating_add(SPARE_UNITS);
        let mut planned = PlannedUnits { pass: self, units: Vec::new(), most };
        (trace.session.call(|it| it.plan_into(&request, &mut Plan::new(&mut planned))))
            .map_err(|reason| trace.plugin.error(reason))?;
        let mut units = planned.units;
        if units.len() as u64 >= most {
            return Err(trace.plugin.error("it planned more units than its trace can hold"));
        }
        let exists = |at: Position| {
            trace
                .chunks
                .get(at.chunk as usize)
                .is_some_and(|chunk| at.offset <= chunk.data.len() as u64)
        };
        let is_valid = |unit: &Unit| {
            (unit.source as usize) < sources.len()
                && unit.start <= unit.end
                && exists(unit.start)
                && exists(unit.end)
        };
        if !units.iter().all(is_valid) {
            return Err(trace.plugin.error("it planned a unit outside its sources or chunks"));
        }
        units.retain(|unit| self.needs.history || self.selects(unit));
        if self.needs.order == Order::BySource {
            units.sort_by_key(|unit| unit.source);
        }
        Ok(units)
    }

    /// Tells the monitor that the plugin is in an endless loop.
    #[cold]
    pub fn give_up_on_plugin(&self) {
        self.input.monitor.plugin_is_stuck(&self.trace.session.task, NO_PROGRESS);
    }

    /// Whether a unit's source passes `--cpu`.
    pub fn selects(&self, unit: &Unit) -> bool {
        let cpu = self.trace.schema.sources[unit.source as usize].cpu;
        cpu.is_none_or(|cpu| self.input.selection.admits_cpu(cpu))
    }

    /// The size of the chunks that pass `--cpu` and `--time`. Losses are percentages of this.
    pub fn selected_bytes(&self, units: &[Unit]) -> u64 {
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
}

struct PlannedUnits<'p, 'a> {
    pass: &'p Pass<'a>,
    units: Vec<Unit>,
    most: u64,
}

impl PlanTarget<'_> for PlannedUnits<'_, '_> {
    fn unit(&mut self, unit: &Unit) {
        match (self.units.len() as u64) < self.most {
            true => self.units.push(*unit),
            false => self.pass.give_up_on_plugin(),
        }
    }
}
