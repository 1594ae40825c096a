//! Checks what a decoder returns, and turns it into batches.

use hwtrace_plugin_api::{
    self as api, ColumnType, ContextId, Event, EventKind, NO_ID, NO_TIME, SinkTarget, Slice, Step,
    Unit,
};
use hwtrace_program::machine::Stretch;

use super::losses::LossCounter;
use super::pass::Pass;
use super::row_contexts::fill_times_and_contexts;
use crate::analysis::{Needs, Order, Stream};
use crate::batch::{Batch, Cells};
use crate::flow::{Item, ItemKind, Moment, Problem};
use crate::plugin::Column;
use crate::select::{RowFilter, SpanCursor};

/// A flow batch closes at this many steps or items, so that it stays in the cache.
const FLOW_STEPS: usize = 1 << 14;
const FLOW_ITEMS: usize = 1 << 11;
/// A batch that is neither merged nor rendered is smaller, so that it and what its worker makes of
/// it stay in the cache.
const SMALL_FLOW_STEPS: usize = 1 << 11;
/// A plugin that returns more steps and events than this for each byte of trace, or more rows or
/// packets, is taken to be in an endless loop, unless it has announced a repeat.
const MAX_FLOW_PER_BYTE: u64 = 1 << 12;
const MAX_ROWS_PER_BYTE: u64 = 1 << 6;
/// A unit may read past its bounds, to the ends of its chunks and this much further.
const READ_AHEAD_BYTES: u64 = 4 << 10;

/// Receives a decoder's output for one unit.
pub(super) struct Collector<'c, 'a> {
    pass: &'c Pass<'a>,
    losses: &'c mut LossCounter<'a>,
    batch: &'c mut Batch,
    /// Receives each full batch. If it does not take the buffers, they are reused.
    deliver: &'c mut dyn FnMut(&mut Batch),
    unit: Unit,
    filter: Option<RowFilter<'a>>,
    time: u64,
    context: Option<ContextId>,
    context_selected: bool,
    /// The last context that was narrowed to an interval of time, that interval, and the result.
    in_interval: Option<((ContextId, u64), ContextId)>,
    spans: Option<SpanCursor<'a>>,
    /// Whether the flow is in the call that `--call` names, if it names one.
    is_in_call: bool,
    /// The untimed stretch that the context stands for, until it has been reported as ambiguous.
    open_stretch: Option<Stretch>,
    /// How much more output the plugin may return before it counts as stuck.
    items_left: u64,
    /// The first way in which the plugin broke the ABI's rules.
    fault: Option<String>,
}

impl<'c, 'a> Collector<'c, 'a> {
    pub fn new(
        pass: &'c Pass<'a>,
        unit: &Unit,
        losses: &'c mut LossCounter<'a>,
        batch: &'c mut Batch,
        deliver: &'c mut dyn FnMut(&mut Batch),
    ) -> Self {
        let chunks = unit.pieces(pass.trace.chunks).map(|(chunk, _)| &pass.trace.chunks[chunk]);
        let bytes = READ_AHEAD_BYTES + chunks.map(|chunk| chunk.data.len() as u64).sum::<u64>();
        let is_flow = pass.needs.stream == Stream::Flow;
        let per_byte = if is_flow { MAX_FLOW_PER_BYTE } else { MAX_ROWS_PER_BYTE };
        let spans = pass.input.selection.spans.as_ref().map(|spans| spans.cursor(unit));
        Self {
            pass,
            losses,
            batch,
            deliver,
            unit: *unit,
            filter: pass.filter.clone(),
            open_stretch: None,
            time: NO_TIME,
            context: None,
            context_selected: false,
            in_interval: None,
            is_in_call: spans.as_ref().is_none_or(|spans| spans.is_inside),
            spans,
            items_left: bytes.saturating_mul(per_byte),
            fault: None,
        }
    }

    pub fn finish(mut self) -> Result<(), String> {
        self.flush();
        self.fault.map_or(Ok(()), Err)
    }

    fn flush(&mut self) {
        if !self.batch.is_empty() {
            (self.batch.source, self.batch.unit) = (self.unit.source as usize, self.unit);
            (self.deliver)(self.batch);
        }
        self.batch.flow.clear();
        self.batch.rows.len = 0;
        self.batch.listing.packets.clear();
    }

    /// Runs `take` on `len` items, unless the plugin has already broken a rule.
    fn accept(&mut self, len: usize, take: impl FnOnce(&mut Self) -> Result<(), &'static str>) {
        // An empty call counts as one item, so that a loop of those is caught too. The upper limit
        // lets a single absurd length reach the check that names it.
        let Some(left) = self.items_left.checked_sub((len as u64).clamp(1, 1 << 16)) else {
            return self.pass.give_up_on_plugin();
        };
        self.items_left = left;
        if self.fault.is_none() && len > 0 {
            self.fault = take(self).err().map(|what| format!("it returned {what}"));
        }
    }

    fn expect_flow(&self) -> Result<(), &'static str> {
        (self.pass.needs.stream == Stream::Flow).then_some(()).ok_or("flow that was not asked for")
    }

    #[inline(always)]
    fn push(&mut self, kind: ItemKind<'_>) {
        let is_in_time = self.pass.input.selection.admits_time(self.time);
        let selected = self.context_selected && is_in_time && self.is_in_call;
        let mut context = self.context.unwrap_or_default();
        if let Some(length) = self.pass.needs.interval.filter(|_| self.time != NO_TIME) {
            context = self.narrowed(context, self.time - self.time % length);
        }
        self.batch.flow.push(Item { moment: Moment { time: self.time, context, selected }, kind });
        let Needs { order, renders, .. } = self.pass.needs;
        let is_small = matches!(order, Order::Any | Order::BySource) && !renders;
        let max_steps = if is_small { SMALL_FLOW_STEPS } else { FLOW_STEPS };
        if self.batch.flow.steps().len() >= max_steps || self.batch.flow.len() >= FLOW_ITEMS {
            self.flush();
        }
    }

    /// The context that stands for `context` in the interval that begins at `start`.
    fn narrowed(&mut self, context: ContextId, start: u64) -> ContextId {
        let (key, machine) = ((context, start), &self.pass.input.machine);
        self.in_interval.take_if(|(known, _)| *known != key);
        self.in_interval.get_or_insert_with(|| (key, machine.in_interval(context, start))).1
    }

    fn take_steps(&mut self, steps: &[Step]) -> Result<(), &'static str> {
        self.expect_flow()?;
        self.context.ok_or("steps before any context")?;
        // A step is valid if neither it nor its distance below the last is negative. In this form
        // the check vectorises on any CPU.
        let last = (2 * self.pass.input.blocks.count() as u32).wrapping_sub(1);
        let signs = steps.iter().fold(0, |signs, step| signs | step.0 | last.wrapping_sub(step.0));
        if signs.cast_signed() < 0 {
            return Err("a step of a block that it never defined");
        }
        self.losses.decoded_any = true;
        if let Some(stretch) = self.open_stretch.filter(|_| self.is_ambiguous(steps)) {
            self.losses.add_ambiguous(stretch, self.context_lacks_thread());
            self.open_stretch = None;
        }
        match self.spans {
            None => self.push(ItemKind::Steps(steps)),
            Some(spans) => self.push_by_span(spans, steps),
        }
        Ok(())
    }

    #[inline(never)]
    fn push_by_span(&mut self, mut spans: SpanCursor<'a>, steps: &[Step]) {
        let input = self.pass.input;
        spans.split((&input.machine, &input.blocks), steps, &mut |steps, is_inside| {
            self.is_in_call = is_inside;
            self.push(ItemKind::Steps(steps));
        });
        self.spans = Some(spans);
    }

    fn context_lacks_thread(&self) -> bool {
        let context = self.context.and_then(|id| self.pass.input.machine.context(id));
        context.is_none_or(|context| context.tid == NO_ID)
    }

    fn is_ambiguous(&self, steps: &[Step]) -> bool {
        let (machine, blocks) = (&self.pass.input.machine, &self.pass.input.blocks);
        let has_no_binary = |&step: &Step| {
            machine
                .mapping_of(blocks[step].region)
                .is_some_and(|it| it.id == machine.ambiguous().id)
        };
        self.counts_losses() && (self.context_lacks_thread() || steps.iter().any(has_no_binary))
    }

    /// Call stacks need flow from outside `--cpu`, `--time` and `--call`, but losses there are not reported.
    fn counts_losses(&self) -> bool {
        let is_flow = self.pass.needs.stream == Stream::Flow;
        self.pass.selects(&self.unit)
            && self.is_in_call
            && (!is_flow || self.pass.input.selection.admits_time(self.time))
    }

    fn take_event(&mut self, event: &Event) -> Result<(), &'static str> {
        self.expect_flow()?;
        match event.kind {
            EventKind::TIME => self.time = event.value,
            EventKind::REPEAT => self.items_left = self.items_left.saturating_add(event.value),
            EventKind::CONTEXT => {
                let id = ContextId(u32::try_from(event.value).unwrap_or(NO_ID));
                let context = self.pass.input.machine.context(id).ok_or("an unknown context")?;
                (self.context, self.open_stretch) = (Some(id), context.open_stretch);
                self.context_selected = self.pass.input.selection.admits_context(context);
            }
            _ => {
                if let Some(spans) = &mut self.spans {
                    spans.pass(event);
                    self.is_in_call = spans.is_inside;
                }
                self.push(ItemKind::Event(event));
            }
        }
        Ok(())
    }

    fn take_rows(&mut self, given: &api::Rows<'_>) -> Result<(), &'static str> {
        let pass = self.pass;
        let table = pass.table().ok_or("rows that were not asked for")?;
        let chunk =
            pass.trace.chunks.get(given.chunk as usize).ok_or("rows of an unknown chunk")?;
        if given.columns.len() != pass.columns.len() {
            return Err("rows with another number of columns than was asked for");
        }
        if given.len > MAX_ROWS_PER_BYTE * (chunk.data.len() as u64 + READ_AHEAD_BYTES) {
            return Err("more rows than their chunk can hold");
        }
        let rows = &mut self.batch.rows;
        let len = given.len as usize;
        rows.columns.resize_with(table.columns.len(), Default::default);
        for (&column, given) in pass.columns.iter().zip(given.columns.iter()) {
            let (cells, column) =
                (&mut rows.columns[column as usize], &table.columns[column as usize]);
            let is_text = column.kind == ColumnType::TEXT;
            if given.values.len() != len || !(is_text || [0, len].contains(&given.present.len())) {
                return Err("a column of another length than its rows");
            }
            if is_text {
                number_texts(column, given, cells)
                    .ok_or("texts that are longer than their bytes")?;
                continue;
            }
            given.values.as_slice().clone_into(&mut cells.values);
            cells.present.clear();
            cells.present.extend(given.present.iter().map(|&present| present != 0));
            cells.present.resize(len, true);
        }
        rows.len = len;
        self.losses.decoded_any = true;
        let (source, chunk) = (self.unit.source as usize, given.chunk as usize);
        fill_times_and_contexts(
            pass.locator(),
            &pass.needs,
            table,
            source,
            chunk,
            rows,
            self.losses,
        );
        if let Some(filter) = &mut self.filter {
            *rows = rows.pick(&filter.evaluate(rows), &pass.needs.columns);
        }
        self.flush();
        Ok(())
    }

    fn take_packets(&mut self, given: &api::Packets<'_>) -> Result<(), &'static str> {
        if self.pass.needs.stream != Stream::Packets {
            return Err("packets that were not asked for");
        }
        self.pass.trace.chunks.get(given.chunk as usize).ok_or("packets of an unknown chunk")?;
        let lens = given.packets.iter().fold((0, 0), |(bytes, text), packet| {
            (bytes + packet.bytes_len as usize, text + packet.text_len as usize)
        });
        if lens != (given.bytes.len(), given.text.0.len()) {
            return Err("packets whose lengths do not add up to their bytes and text");
        }
        let listing = &mut self.batch.listing;
        listing.chunk = given.chunk as usize;
        given.packets.as_slice().clone_into(&mut listing.packets);
        given.bytes.as_slice().clone_into(&mut listing.bytes);
        given.text.0.as_slice().clone_into(&mut listing.text);
        self.losses.decoded_any = true;
        self.flush();
        Ok(())
    }

    fn take_problem(&mut self, problem: &api::Problem<'_>) {
        let detail = self.losses.intern_detail(problem);
        if self.counts_losses() {
            self.losses.add(&self.pass.input.machine, self.context.unwrap_or_default(), problem);
        }
        if problem.count > 0 && self.pass.needs.stream == Stream::Flow {
            let api::Problem { kind, file_offset, address, .. } = *problem;
            self.push(ItemKind::Problem(&Problem { kind, detail, file_offset, address }));
        }
    }
}

/// Fills the `cells` of a text column with the numbers of its texts.
fn number_texts(column: &Column, given: &api::Values<'_>, cells: &mut Cells) -> Option<()> {
    let mut bytes = given.present.as_slice();
    cells.values.clear();
    cells.present.clear();
    for &len in given.values.iter() {
        let text = bytes.split_off(..len as usize)?;
        cells.push((len > 0).then(|| column.texts.number(&String::from_utf8_lossy(text))));
    }
    Some(())
}

impl SinkTarget<'_> for Collector<'_, '_> {
    fn steps(&mut self, steps: Slice<'_, Step>) {
        self.accept(steps.len(), |this| this.take_steps(&steps));
    }

    fn event(&mut self, event: &Event) {
        self.accept(1, |this| this.take_event(event));
    }

    fn rows(&mut self, rows: &api::Rows<'_>) {
        self.accept(rows.len as usize, |this| this.take_rows(rows));
    }

    fn packets(&mut self, packets: &api::Packets<'_>) {
        self.accept(packets.packets.len(), |this| this.take_packets(packets));
    }

    fn problem(&mut self, problem: &api::Problem<'_>) {
        self.accept(1, |this| {
            this.take_problem(problem);
            Ok(())
        });
    }
}
