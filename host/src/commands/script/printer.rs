//! Puts a sample's fields together into a line.
//!
//! Lines are many times the size of their trace, so they are made on the one thread that writes
//! them, from cached pieces and in a buffer that stays in the cache.

use hwtrace_plugin_api::{DataSource, Isa, NO_ADDRESS, NO_TIME};

use super::fields::Fields;
use super::flags::{write_branch_flags, write_entry_flags};
use super::heads::Heads;
use super::layout::Layout;
use super::places::{PlaceId, Places};
use super::text_cache::TextCache;
use super::{Settings, data_source, sideband};
use crate::Result;
use crate::encode::Encode;
use crate::engine::{Input, Problem, kind_name};
use crate::flow::{BranchFlags, Moment};
use crate::itrace::{BranchRecord, Location, Plan, Recorded, Sample, Sink};
use crate::job::{Destination, Spool};
use crate::perf::layout::record;
use crate::text::printable;

/// The width of the binary's name in `--call-trace`.
const CALL_TRACE_DSO_WIDTH: usize = 50;

pub struct Printer<'a> {
    input: &'a Input<'a>,
    settings: Settings,
    spool: Spool,
    layouts: Vec<Layout<'a>>,
    /// Where the layouts of the capture's own events start.
    first_recorded: usize,
    heads: Heads<'a>,
    places: Places<'a>,
    flags: TextCache<BranchFlags>,
    branches: TextCache<(PlaceId, PlaceId)>,
    code: TextCache<PlaceId>,
    instructions: TextCache<(PlaceId, Isa)>,
    call_names: TextCache<PlaceId>,
    stack_ends: TextCache<PlaceId>,
    data_sources: TextCache<u64>,
    /// As in perf, these two columns widen to suit their text so far.
    data_source_width: usize,
    call_width: usize,
}

impl<'a> Printer<'a> {
    pub fn new(plan: &Plan<'a>, settings: Settings, out: Destination) -> Self {
        let (input, layouts) = (plan.input, Layout::all(plan, &settings));
        Self {
            input,
            spool: Spool::new(out),
            first_recorded: plan.events.len(),
            heads: Heads::new(&input.machine, &settings, layouts.len()),
            places: Places::new(&input.machine, &settings),
            layouts,
            settings,
            flags: TextCache::default(),
            branches: TextCache::default(),
            code: TextCache::default(),
            instructions: TextCache::default(),
            call_names: TextCache::default(),
            stack_ends: TextCache::default(),
            data_sources: TextCache::default(),
            data_source_width: 0,
            call_width: 0,
        }
    }

    /// Whether a synthesised event's lines have any of `fields`.
    pub fn prints(&self, fields: Fields) -> bool {
        self.layouts[..self.first_recorded].iter().any(|layout| layout.fields.has(fields))
    }

    pub fn finish(self) -> Result<()> {
        self.spool.into_destination()?.commit()
    }

    #[inline]
    fn write_branch(&mut self, fields: Fields, sample: &Sample<'_>) {
        if fields.has(Fields::CALLINDENT) {
            self.write_call(fields, sample);
        }
        let (key, places) =
            ((self.places.id(sample.ip), self.places.id(sample.addr)), &self.places);
        self.branches.write(&mut self.spool.buffer, key, |out| {
            if fields.has(Fields::IP) {
                out.push(b' ');
                places.write(out, fields, sample.ip);
            }
            if fields.has(Fields::ADDR) {
                out.text(" => ");
                places.write(out, fields, sample.addr);
            }
            if fields.has(Fields::IP) {
                places.write_source_line(out, fields, sample.ip);
            }
            places.write_instruction(out, fields, sample.ip, sample.isa);
        });
    }

    /// The function that a branch enters or leaves, indented by its depth.
    fn write_call(&mut self, fields: Fields, sample: &Sample<'_>) {
        let out = &mut self.spool.buffer;
        if fields.has(Fields::DSO) && !fields.has(Fields::IP | Fields::ADDR) {
            let width = if self.settings.call_trace { CALL_TRACE_DSO_WIDTH } else { 0 };
            out.push(b'(');
            out.left_aligned(width, |out| self.places.write_dso_name(out, sample.ip));
            out.text(")\t");
        }
        let enters = sample.flags.intersects(BranchFlags::CALL | BranchFlags::TRACE_BEGIN);
        let leaves = sample.flags.intersects(BranchFlags::RETURN | BranchFlags::TRACE_END);
        let (place, start) = (if enters { sample.addr } else { sample.ip }, out.len());
        if (enters || leaves) && place.address != 0 {
            out.resize(start + 4 * sample.depth, b' ');
            let (id, places) = (self.places.id(place), &self.places);
            self.call_names.write(out, id, |out| match places.symbol(place) {
                Some((name, _)) => out.text(&printable(name)),
                None => out.right_aligned(16, |out| out.hex(place.address)),
            });
        }
        let len = out.len() - start;
        if len > self.call_width || (len > 0 && len + 52 < self.call_width) {
            self.call_width = (len + 4).next_multiple_of(32);
        }
        out.resize(start + self.call_width.max(len), b' ');
    }

    #[inline]
    fn write_other(&mut self, fields: Fields, sample: &Sample<'_>) {
        if fields.has(Fields::SYNTH) {
            self.write_listed(sample);
        }
        if fields.has(Fields::ADDR | Fields::DATA_SRC | Fields::WEIGHT) {
            self.write_access(fields, sample);
        }
        if self.layouts[sample.event].shows_call_chain {
            self.write_call_chain(fields, sample);
        } else if fields.has(Fields::IP) {
            self.write_code(b' ', fields, sample.ip);
        }
        if fields.has(Fields::BRANCH_STACK) {
            sample.branch_stack.iter().for_each(|branch| self.write_stacked(fields, branch));
        }
        let out = &mut self.spool.buffer;
        if fields.has(Fields::INSTRUCTION) {
            let (id, places) = (self.places.id(sample.ip), &self.places);
            self.instructions.write(out, (id, sample.isa), |out| {
                places.write_instruction(out, fields, sample.ip, sample.isa);
            });
        }
        if fields.has(Fields::PHYS_ADDR) {
            out.right_aligned(16, |out| out.hex(sample.physical_address));
        }
    }

    #[inline]
    fn write_code(&mut self, separator: u8, fields: Fields, place: Location) {
        let (id, places) = (self.places.id(place), &self.places);
        self.spool.buffer.push(separator);
        self.code.write(&mut self.spool.buffer, id, |out| {
            places.write(out, fields, place);
            places.write_source_line(out, fields, place);
        });
    }

    fn write_call_chain(&mut self, fields: Fields, sample: &Sample<'_>) {
        self.spool.buffer.push(b'\n');
        let frames = std::iter::once(&sample.ip).chain(sample.callers);
        for &frame in frames.take(self.settings.max_stack.unwrap_or(usize::MAX)) {
            self.write_code(b'\t', fields, frame);
            self.spool.buffer.push(b'\n');
        }
    }

    fn write_listed(&mut self, sample: &Sample<'_>) {
        let (Some((rows, row)), out) = (sample.row, &mut self.spool.buffer) else { return };
        let start = out.len();
        for listed in &mut self.layouts[sample.event].listed {
            let Some(raw) = rows.columns[listed.index].get(row) else { continue };
            out.text(&listed.label[usize::from(out.len() == start)..]);
            listed.writer.write(out, raw, || listed.column.value(raw));
        }
    }

    fn write_access(&mut self, fields: Fields, sample: &Sample<'_>) {
        let out = &mut self.spool.buffer;
        if fields.has(Fields::ADDR) {
            out.right_aligned(16, |out| out.hex(sample.addr.address));
        }
        if fields.has(Fields::DATA_SRC) {
            let (start, source) = (out.len(), sample.data_source);
            self.data_sources
                .write(out, source, |out| out.text(&data_source::describe(DataSource(source))));
            self.data_source_width = self.data_source_width.max(out.len() - start);
            out.resize(start + self.data_source_width, b' ');
        }
        if fields.has(Fields::WEIGHT) {
            out.right_aligned(16, |out| out.decimal(sample.weight));
        }
    }

    fn write_stacked(&mut self, fields: Fields, branch: &BranchRecord) {
        let by_symbol = !fields.has(Fields::BRSTACK) && fields.has(Fields::BRSTACKSYM);
        let out = &mut self.spool.buffer;
        for (separator, place) in
            [(if by_symbol { "" } else { " " }, branch.from), ("/", branch.to)]
        {
            let (id, places) = (self.places.id(place), &self.places);
            out.text(separator);
            self.stack_ends.write(out, id, |out| {
                if by_symbol {
                    places.write_symbol(out, place, true);
                } else {
                    let offset = places.file_offset(place).filter(|_| !fields.has(Fields::BRSTACK));
                    out.text("0x");
                    out.hex(offset.unwrap_or(place.address));
                }
                places.write_dso(out, fields, place);
            });
        }
        write_entry_flags(out, branch.flags);
    }

    #[inline]
    fn end_line(&mut self) {
        self.spool.buffer.push(b'\n');
        self.spool.drain_if_full();
    }
}

impl Sink for Printer<'_> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>) {
        let layout = &self.layouts[sample.event];
        let (fields, out) = (layout.fields, &mut self.spool.buffer);
        self.heads.write(out, layout, sample);
        if fields.has(Fields::FLAGS) {
            self.flags.write(out, sample.flags, |out| write_branch_flags(out, sample.flags));
        }
        match layout.is_branch {
            true => self.write_branch(fields, sample),
            false => self.write_other(fields, sample),
        }
        self.end_line();
    }

    fn error(&mut self, problem: &Problem, Moment { time, context, .. }: Moment) {
        let Some(context) = self.input.machine.context(context) else { return };
        let [cpu, pid, tid] = [context.cpu, context.pid, context.tid].map(u32::cast_signed);
        let time = match time {
            NO_TIME => "0".to_owned(),
            _ => format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000),
        };
        let ip = if problem.address == NO_ADDRESS { 0 } else { problem.address };
        let (code, kind, detail) =
            (problem.kind.0, kind_name(problem.kind), printable(&problem.detail));
        self.spool.buffer.text(&format!(
            " instruction trace error type 1 time {time} cpu {cpu} pid {pid} tid {tid} ip {ip:#x} \
             code {code}: {kind}{}{detail}",
            if detail.is_empty() { "" } else { ": " },
        ));
        self.end_line();
    }

    fn wants(&self, kind: u32) -> bool {
        kind == record::SAMPLE || sideband::is_shown(&self.settings, kind)
    }

    fn recorded(&mut self, recorded: &Recorded<'_>, stack: &[BranchRecord], callers: &[Location]) {
        let Some(attrs) = self.input.capture.perf().map(|perf| perf.attrs()) else { return };
        let record = recorded.record();
        let event = self.first_recorded + attrs.index_of(&record);
        if recorded.is_sample() {
            return recorded.as_sample(attrs, stack, callers, |sample| {
                self.sample(&Sample { event, ..sample })
            });
        }
        let (Ok((body, origin)), Some(layout)) = (record.parse(attrs), self.layouts.get(event))
        else {
            return;
        };
        if origin.cpu.is_none_or(|cpu| self.input.selection.admits_cpu(cpu)) {
            let out = &mut self.spool.buffer;
            self.heads.write_plain(out, layout.fields, recorded.ip.context, recorded.time);
            out.text(&printable(&sideband::describe(&record, body)));
            self.end_line();
        }
    }

    #[inline]
    fn status(&mut self) -> Result<()> {
        self.spool.status()
    }
}
