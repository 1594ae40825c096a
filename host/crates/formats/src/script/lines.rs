//! Puts a sample's fields together into a line, from cached pieces.

use hwtrace_analysis::flow::BranchFlags;
use hwtrace_analysis::itrace::{BranchRecord, Location, Render, Sample};
use hwtrace_capture::text::printable;
use hwtrace_plugin_api::{DataSource, Isa};
use hwtrace_program::machine::Machine;

use super::data_source;
use super::fields::Fields;
use super::flags::{write_branch_flags, write_entry_flags};
use super::heads::Heads;
use super::layout::Layout;
use super::options::{ScriptOptions, TraceView};
use super::places::{PlaceId, Places};
use super::text_cache::TextCache;
use crate::encode::Encode;

/// The width of the binary's name in `--call-trace`.
const CALL_TRACE_DSO_WIDTH: usize = 50;

pub struct Lines<'a> {
    pub options: ScriptOptions,
    /// By event.
    pub layouts: Vec<Layout<'a>>,
    pub heads: Heads<'a>,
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

impl Render for Lines<'_> {
    fn expect(&mut self, ips: impl Iterator<Item = Location>) {
        self.code.warm(ips.map(|ip| self.places.id(ip)));
    }

    #[inline]
    fn render(&mut self, out: &mut Vec<u8>, sample: &Sample<'_>) {
        let layout = &self.layouts[sample.event];
        let fields = layout.fields;
        self.heads.write(out, layout, sample);
        if fields.has(Fields::FLAGS) {
            self.flags.write(out, sample.flags, |out| write_branch_flags(out, sample.flags));
        }
        match layout.is_branch {
            true => self.write_branch(out, fields, sample),
            false => self.write_other(out, fields, sample),
        }
        out.push(b'\n');
    }
}

impl<'a> Lines<'a> {
    pub fn new(machine: &'a Machine, options: ScriptOptions, layouts: Vec<Layout<'a>>) -> Self {
        Self {
            heads: Heads::new(machine, &options, layouts.len()),
            places: Places::new(machine, &options),
            layouts,
            options,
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

    #[inline]
    fn write_branch(&mut self, out: &mut Vec<u8>, fields: Fields, sample: &Sample<'_>) {
        if fields.has(Fields::CALLINDENT) {
            self.write_call(out, fields, sample);
        }
        let (key, places) =
            ((self.places.id(sample.ip), self.places.id(sample.addr)), &self.places);
        self.branches.write(out, key, |out| {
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
    fn write_call(&mut self, out: &mut Vec<u8>, fields: Fields, sample: &Sample<'_>) {
        if fields.has(Fields::DSO) && !fields.has(Fields::IP | Fields::ADDR) {
            let width =
                if self.options.view == Some(TraceView::Calls) { CALL_TRACE_DSO_WIDTH } else { 0 };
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
    fn write_other(&mut self, out: &mut Vec<u8>, fields: Fields, sample: &Sample<'_>) {
        if fields.has(Fields::SYNTH) {
            self.write_listed(out, sample);
        }
        if fields.has(Fields::ADDR | Fields::DATA_SRC | Fields::WEIGHT) {
            self.write_access(out, fields, sample);
        }
        if self.layouts[sample.event].shows_call_chain {
            self.write_call_chain(out, fields, sample);
        } else if fields.has(Fields::IP) {
            self.write_code(out, b' ', fields, sample.ip);
        }
        if fields.has(Fields::BRANCH_STACK) {
            sample.branch_stack.iter().for_each(|branch| self.write_stacked(out, fields, branch));
        }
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
    fn write_code(&mut self, out: &mut Vec<u8>, separator: u8, fields: Fields, place: Location) {
        let (id, places) = (self.places.id(place), &self.places);
        out.push(separator);
        self.code.write(out, id, |out| {
            places.write(out, fields, place);
            places.write_source_line(out, fields, place);
        });
    }

    fn write_call_chain(&mut self, out: &mut Vec<u8>, fields: Fields, sample: &Sample<'_>) {
        out.push(b'\n');
        let frames = std::iter::once(&sample.ip).chain(sample.callers);
        for &frame in frames.take(self.options.max_stack.unwrap_or(usize::MAX)) {
            self.write_code(out, b'\t', fields, frame);
            out.push(b'\n');
        }
    }

    fn write_listed(&mut self, out: &mut Vec<u8>, sample: &Sample<'_>) {
        let Some((rows, row)) = sample.row else { return };
        let start = out.len();
        for listed in &mut self.layouts[sample.event].listed {
            let Some(raw) = rows.columns[listed.index].get(row) else { continue };
            out.text(&listed.label[usize::from(out.len() == start)..]);
            listed.writer.write(out, raw, || listed.column.value(raw));
        }
    }

    fn write_access(&mut self, out: &mut Vec<u8>, fields: Fields, sample: &Sample<'_>) {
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

    fn write_stacked(&mut self, out: &mut Vec<u8>, fields: Fields, branch: &BranchRecord) {
        let by_symbol = !fields.has(Fields::BRSTACK) && fields.has(Fields::BRSTACKSYM);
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
}
