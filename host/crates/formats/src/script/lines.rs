//! Puts a sample's fields together into a line, from cached pieces.

use hwtrace_analysis::flow::BranchFlags;
use hwtrace_analysis::itrace::{BranchRecord, ContextAddress, Render, TraceSample};
use hwtrace_capture::text::printable;
use hwtrace_plugin_api::{DataSource, Isa};
use hwtrace_program::machine::Machine;

use super::addresses::{AddressKey, AddressWriter};
use super::data_source;
use super::fields::ScriptFields;
use super::flags::{write_branch_flags, write_entry_flags};
use super::layout::LineLayout;
use super::options::{ScriptOptions, TraceView};
use super::prefix::PrefixWriter;
use super::text_cache::TextCache;
use crate::encode::Encode;

/// The width of the binary's name in `--call-trace`.
const CALL_TRACE_DSO_WIDTH: usize = 50;

pub struct LineRenderer<'a> {
    pub options: ScriptOptions,
    /// By event.
    pub layouts: Vec<LineLayout<'a>>,
    pub prefixes: PrefixWriter<'a>,
    addresses: AddressWriter<'a>,
    flags: TextCache<BranchFlags>,
    branches: TextCache<(AddressKey, AddressKey)>,
    code: TextCache<AddressKey>,
    instructions: TextCache<(AddressKey, Isa)>,
    call_names: TextCache<AddressKey>,
    branch_entries: TextCache<AddressKey>,
    data_sources: TextCache<u64>,
    /// As in perf, these two columns grow to fit the widest text so far.
    data_source_width: usize,
    call_width: usize,
}

impl Render for LineRenderer<'_> {
    fn prefetch(&mut self, ips: impl Iterator<Item = ContextAddress>) {
        self.code.warm(ips.map(|ip| self.addresses.key(ip)));
    }

    #[inline]
    fn render(&mut self, out: &mut Vec<u8>, sample: &TraceSample<'_>) {
        let layout = &self.layouts[sample.event];
        let fields = layout.fields;
        self.prefixes.write(out, layout, sample);
        if fields.has(ScriptFields::FLAGS) {
            self.flags.write(out, sample.flags, |out| write_branch_flags(out, sample.flags));
        }
        match layout.is_branch {
            true => self.write_branch(out, fields, sample),
            false => self.write_other(out, fields, sample),
        }
        out.push(b'\n');
    }
}

impl<'a> LineRenderer<'a> {
    pub fn new(machine: &'a Machine, options: ScriptOptions, layouts: Vec<LineLayout<'a>>) -> Self {
        Self {
            prefixes: PrefixWriter::new(machine, &options, layouts.len()),
            addresses: AddressWriter::new(machine, &options),
            layouts,
            options,
            flags: TextCache::default(),
            branches: TextCache::default(),
            code: TextCache::default(),
            instructions: TextCache::default(),
            call_names: TextCache::default(),
            branch_entries: TextCache::default(),
            data_sources: TextCache::default(),
            data_source_width: 0,
            call_width: 0,
        }
    }

    #[inline]
    fn write_branch(&mut self, out: &mut Vec<u8>, fields: ScriptFields, sample: &TraceSample<'_>) {
        if fields.has(ScriptFields::CALLINDENT) {
            self.write_call(out, fields, sample);
        }
        let (key, addresses) =
            ((self.addresses.key(sample.ip), self.addresses.key(sample.addr)), &self.addresses);
        self.branches.write(out, key, |out| {
            if fields.has(ScriptFields::IP) {
                out.push(b' ');
                addresses.write(out, fields, sample.ip);
            }
            if fields.has(ScriptFields::ADDR) {
                out.text(" => ");
                addresses.write(out, fields, sample.addr);
            }
            if fields.has(ScriptFields::IP) {
                addresses.write_source_line(out, fields, sample.ip);
            }
            addresses.write_instruction(out, fields, sample.ip, sample.isa);
        });
    }

    /// The function that a branch enters or leaves, indented by its depth.
    fn write_call(&mut self, out: &mut Vec<u8>, fields: ScriptFields, sample: &TraceSample<'_>) {
        if fields.has(ScriptFields::DSO) && !fields.has(ScriptFields::IP | ScriptFields::ADDR) {
            let width =
                if self.options.view == Some(TraceView::Calls) { CALL_TRACE_DSO_WIDTH } else { 0 };
            out.push(b'(');
            out.left_aligned(width, |out| self.addresses.write_dso_name(out, sample.ip));
            out.text(")\t");
        }
        let enters = sample.flags.intersects(BranchFlags::CALL | BranchFlags::TRACE_BEGIN);
        let leaves = sample.flags.intersects(BranchFlags::RETURN | BranchFlags::TRACE_END);
        let (at, start) = (if enters { sample.addr } else { sample.ip }, out.len());
        if (enters || leaves) && at.address != 0 {
            out.resize(start + 4 * sample.depth, b' ');
            let (key, addresses) = (self.addresses.key(at), &self.addresses);
            self.call_names.write(out, key, |out| match addresses.symbol(at) {
                Some((name, _)) => out.text(&printable(name)),
                None => out.right_aligned(16, |out| out.hex(at.address)),
            });
        }
        let len = out.len() - start;
        if len > self.call_width || (len > 0 && len + 52 < self.call_width) {
            self.call_width = (len + 4).next_multiple_of(32);
        }
        out.resize(start + self.call_width.max(len), b' ');
    }

    #[inline]
    fn write_other(&mut self, out: &mut Vec<u8>, fields: ScriptFields, sample: &TraceSample<'_>) {
        if fields.has(ScriptFields::SYNTH) {
            self.write_listed(out, sample);
        }
        if fields.has(ScriptFields::ADDR | ScriptFields::DATA_SRC | ScriptFields::WEIGHT) {
            self.write_access(out, fields, sample);
        }
        if self.layouts[sample.event].shows_call_chain {
            self.write_call_chain(out, fields, sample);
        } else if fields.has(ScriptFields::IP) {
            self.write_code(out, b' ', fields, sample.ip);
        }
        if fields.has(ScriptFields::BRANCH_STACK) {
            sample
                .branch_stack
                .iter()
                .for_each(|branch| self.write_branch_entry(out, fields, branch));
        }
        if fields.has(ScriptFields::INSTRUCTION) {
            let (key, addresses) = (self.addresses.key(sample.ip), &self.addresses);
            self.instructions.write(out, (key, sample.isa), |out| {
                addresses.write_instruction(out, fields, sample.ip, sample.isa);
            });
        }
        if fields.has(ScriptFields::PHYS_ADDR) {
            out.right_aligned(16, |out| out.hex(sample.physical_address));
        }
    }

    #[inline]
    fn write_code(
        &mut self,
        out: &mut Vec<u8>,
        separator: u8,
        fields: ScriptFields,
        at: ContextAddress,
    ) {
        let (key, addresses) = (self.addresses.key(at), &self.addresses);
        out.push(separator);
        self.code.write(out, key, |out| {
            addresses.write(out, fields, at);
            addresses.write_source_line(out, fields, at);
        });
    }

    fn write_call_chain(
        &mut self,
        out: &mut Vec<u8>,
        fields: ScriptFields,
        sample: &TraceSample<'_>,
    ) {
        out.push(b'\n');
        let frames = std::iter::once(&sample.ip).chain(sample.callers);
        for &frame in frames.take(self.options.max_stack.unwrap_or(usize::MAX)) {
            self.write_code(out, b'\t', fields, frame);
            out.push(b'\n');
        }
    }

    fn write_listed(&mut self, out: &mut Vec<u8>, sample: &TraceSample<'_>) {
        let Some((rows, row)) = sample.row else { return };
        let start = out.len();
        for listed in &mut self.layouts[sample.event].listed {
            let Some(raw) = rows.columns[listed.index].get(row) else { continue };
            out.text(&listed.label[usize::from(out.len() == start)..]);
            listed.writer.write(out, raw, || listed.column.value(raw));
        }
    }

    fn write_access(&mut self, out: &mut Vec<u8>, fields: ScriptFields, sample: &TraceSample<'_>) {
        if fields.has(ScriptFields::ADDR) {
            out.right_aligned(16, |out| out.hex(sample.addr.address));
        }
        if fields.has(ScriptFields::DATA_SRC) {
            let (start, source) = (out.len(), sample.data_source);
            self.data_sources
                .write(out, source, |out| out.text(&data_source::describe(DataSource(source))));
            self.data_source_width = self.data_source_width.max(out.len() - start);
            out.resize(start + self.data_source_width, b' ');
        }
        if fields.has(ScriptFields::WEIGHT) {
            out.right_aligned(16, |out| out.decimal(sample.weight));
        }
    }

    fn write_branch_entry(
        &mut self,
        out: &mut Vec<u8>,
        fields: ScriptFields,
        branch: &BranchRecord,
    ) {
        let by_symbol = !fields.has(ScriptFields::BRSTACK) && fields.has(ScriptFields::BRSTACKSYM);
        for (separator, at) in [(if by_symbol { "" } else { " " }, branch.from), ("/", branch.to)] {
            let (key, addresses) = (self.addresses.key(at), &self.addresses);
            out.text(separator);
            self.branch_entries.write(out, key, |out| {
                if by_symbol {
                    addresses.write_symbol(out, at, true);
                } else {
                    let offset =
                        addresses.file_offset(at).filter(|_| !fields.has(ScriptFields::BRSTACK));
                    out.text("0x");
                    out.hex(offset.unwrap_or(at.address));
                }
                addresses.write_dso(out, fields, at);
            });
        }
        write_entry_flags(out, branch.flags);
    }
}
