//! Puts a sample's fields together into a line, from cached pieces.

use hwtrace_analysis::flow::BranchFlags;
use hwtrace_analysis::itrace::{BranchRecord, ContextAddress, Render, TraceSample};
use hwtrace_capture::text::{printable, seconds};
use hwtrace_engine::{Input, Moment, Problem, Slides, kind_name};
use hwtrace_plugin_api::{Block, DataSource, Isa, NO_ADDRESS, NO_TIME, Step};

use super::addresses::{AddressKey, AddressWriter};
use super::data_source;
use super::fields::ScriptFields;
use super::flags::{write_branch_flags, write_entry_flags};
use super::layout::LineLayout;
use super::line_head::LineHead;
use super::options::{ScriptOptions, TraceView};
use super::prefix::PrefixWriter;
use super::text_cache::TextCache;
use crate::encode::{Encode, hex_column};

/// The width of the binary's name in `--call-trace`.
const CALL_TRACE_DSO_WIDTH: usize = 50;
const ARROW: &str = " => ";

/// Where the addresses are in a branch's cached text. Processes that load the code at different
/// addresses share that text, and each overwrites those columns.
#[derive(Clone, Copy)]
struct BranchText {
    /// The source and the target in the shared blocks, which the text has, and their regions.
    addresses: [u64; 2],
    regions: [u32; 2],
    target_column: u32,
}

impl BranchText {
    /// Puts other addresses into the `text` that it is about.
    #[inline]
    fn replace(&self, text: &mut [u8], fields: ScriptFields, [from, to]: [u64; 2]) {
        if fields.has(ScriptFields::IP) {
            replace_address(text, 1, from);
        }
        if fields.has(ScriptFields::ADDR) {
            replace_address(text, self.target_column as usize, to);
        }
    }
}

/// A clone is for another thread, and shares the cached text.
#[derive(Clone)]
pub struct LineRenderer<'a> {
    input: &'a Input<'a>,
    slides: Slides<'a>,
    pub options: ScriptOptions,
    /// By event.
    pub layouts: Vec<LineLayout<'a>>,
    prefixes: PrefixWriter<'a>,
    addresses: AddressWriter<'a>,
    flags: TextCache<BranchFlags>,
    /// By [`TraceSample::site`]. These hold for all processes, once their addresses are replaced.
    branch_sites: TextCache<(u32, u32), BranchText>,
    code_sites: TextCache<(u32, u32), u64>,
    branches: TextCache<(AddressKey, AddressKey)>,
    code: TextCache<AddressKey>,
    instructions: TextCache<(AddressKey, Isa)>,
    call_dsos: TextCache<AddressKey>,
    call_names: TextCache<AddressKey>,
    branch_entries: TextCache<AddressKey>,
    data_sources: TextCache<u64>,
    /// As in perf, these two columns grow to fit the widest text so far.
    data_source_width: usize,
    call_width: usize,
}

impl Render for LineRenderer<'_> {
    fn prefetch(&mut self, ips: impl Iterator<Item = ContextAddress>) {
        // Neighbours mostly share a context, so the first one's will do for a guess.
        let mut space = None;
        let key = |ip: ContextAddress| {
            (*space.get_or_insert_with(|| self.addresses.key(ip).0), ip.address)
        };
        self.code.warm(ips.map(key));
    }

    #[inline]
    fn render(&mut self, out: &mut Vec<u8>, sample: &TraceSample<'_>) {
        out.extend_from_slice(self.prefixes.of(&self.layouts[sample.event], sample));
        self.write_rest(out, sample);
    }

    #[inline]
    fn repeat_branches(
        &mut self,
        out: &mut Vec<u8>,
        like: &TraceSample<'_>,
        sites: &mut impl Iterator<Item = (Step, Step)>,
    ) -> Option<(Step, Step)> {
        let (layout, slides) = (&self.layouts[like.event], &mut self.slides);
        if layout.fields.has(ScriptFields::FLAGS | ScriptFields::INSTRUCTION) {
            return sites.next();
        }
        let (prefix, context) = (self.prefixes.of(layout, like), like.ip.context);
        let sites = sites.map(|(left, entered)| (left.0, entered.0));
        let unknown = self.branch_sites.for_known(sites, |text, about| {
            out.extend_from_slice(prefix);
            let start = out.len();
            out.extend_from_slice(text);
            out.push(b'\n');
            let BranchText { addresses: [from, to], regions: [left, entered], .. } = *about;
            let (from_slide, to_slide) = (slides.of(context, left), slides.of(context, entered));
            if from_slide | to_slide != 0 {
                let ran_at = [from.wrapping_add(from_slide), to.wrapping_add(to_slide)];
                about.replace(&mut out[start..], layout.fields, ran_at);
            }
        });
        unknown.map(|(left, entered)| (Step(left), Step(entered)))
    }

    fn error(
        &mut self,
        out: &mut Vec<u8>,
        problem: &Problem,
        Moment { time, context, .. }: Moment,
    ) {
        let Some(context) = self.input.machine.context(context) else { return };
        let [cpu, pid, tid] = [context.cpu, context.pid, context.tid].map(u32::cast_signed);
        let time = match time {
            NO_TIME => "0".to_owned(),
            _ => seconds(time),
        };
        let ip = if problem.address == NO_ADDRESS { 0 } else { problem.address };
        let (code, kind, detail) =
            (problem.kind.0, kind_name(problem.kind), printable(&problem.detail));
        out.text(&format!(
            " instruction trace error type 1 time {time} cpu {cpu} pid {pid} tid {tid} ip {ip:#x} \
             code {code}: {kind}{}{detail}\n",
            if detail.is_empty() { "" } else { ": " },
        ));
    }

    fn pause(&mut self) {
        self.prefixes.release();
        self.flags.release();
        self.branch_sites.release();
        self.code_sites.release();
        self.branches.release();
        self.code.release();
        self.instructions.release();
        self.branch_entries.release();
    }
}

impl<'a> LineRenderer<'a> {
    pub fn new(input: &'a Input<'a>, options: ScriptOptions, layouts: Vec<LineLayout<'a>>) -> Self {
        let machine = &input.machine;
        Self {
            prefixes: PrefixWriter::new(machine, &options, layouts.len()),
            addresses: AddressWriter::new(machine, &options),
            input,
            slides: Slides::new(machine),
            layouts,
            options,
            flags: TextCache::default(),
            branch_sites: TextCache::default(),
            code_sites: TextCache::default(),
            branches: TextCache::default(),
            code: TextCache::default(),
            instructions: TextCache::default(),
            call_dsos: TextCache::default(),
            call_names: TextCache::default(),
            branch_entries: TextCache::default(),
            data_sources: TextCache::default(),
            data_source_width: 0,
            call_width: 0,
        }
    }

    pub fn write_head(&mut self, out: &mut Vec<u8>, head: LineHead) {
        let (sample, layout) = (head.sample(), || &self.layouts[head.event as usize]);
        match head.kind {
            LineHead::SAMPLE => out.extend_from_slice(self.prefixes.of(layout(), &sample)),
            LineHead::SIDEBAND => {
                self.prefixes.write_plain(out, layout().fields, sample.ip.context, head.time);
            }
            _ => {}
        }
    }

    /// Writes all of a sample's line that follows its [`LineHead`].
    #[inline(always)]
    pub fn write_rest(&mut self, out: &mut Vec<u8>, sample: &TraceSample<'_>) {
        let LineLayout { fields, is_branch, .. } = self.layouts[sample.event];
        if fields.has(ScriptFields::FLAGS) {
            self.flags.write(out, sample.flags, |out| write_branch_flags(out, sample.flags));
        }
        match is_branch {
            true => self.write_branch(out, fields, sample),
            false => self.write_other(out, fields, sample),
        }
        out.push(b'\n');
    }

    #[inline]
    fn write_branch(&mut self, out: &mut Vec<u8>, fields: ScriptFields, sample: &TraceSample<'_>) {
        if fields.has(ScriptFields::CALLINDENT) {
            self.write_call(out, fields, sample);
        }
        let (addresses, start) = (&self.addresses, out.len());
        let make = |out: &mut Vec<u8>| {
            if fields.has(ScriptFields::IP) {
                out.push(b' ');
                addresses.write(out, fields, sample.ip);
            }
            let target_column = (out.len() - start + ARROW.len()) as u32;
            if fields.has(ScriptFields::ADDR) {
                out.text(ARROW);
                addresses.write(out, fields, sample.addr);
            }
            if fields.has(ScriptFields::IP) {
                addresses.write_source_line(out, fields, sample.ip);
            }
            target_column
        };
        if let Some(site) = sample.site {
            let about = self.branch_sites.write(out, site, |out| {
                let ends = [site.0, site.1].map(|step| {
                    (step != TraceSample::NO_STEP).then(|| &self.input.blocks[Step(step)])
                });
                let addresses =
                    [ends[0].map_or(0, Block::last_address), ends[1].map_or(0, |it| it.start)];
                let regions = ends.map(|block| block.map_or(0, |it| it.region));
                let about = BranchText { addresses, regions, target_column: make(out) };
                about.replace(&mut out[start..], fields, addresses);
                about
            });
            let ran_at = [sample.ip.address, sample.addr.address];
            if about.addresses != ran_at {
                about.replace(&mut out[start..], fields, ran_at);
            }
        } else {
            let key = (addresses.key(sample.ip), addresses.key(sample.addr));
            self.branches.write(out, key, |out| _ = make(out));
        }
        self.write_instruction(out, fields, sample);
    }

    #[inline(always)]
    fn write_instruction(
        &mut self,
        out: &mut Vec<u8>,
        fields: ScriptFields,
        sample: &TraceSample<'_>,
    ) {
        if fields.has(ScriptFields::INSTRUCTION) {
            let (key, addresses) = (self.addresses.key(sample.ip), &self.addresses);
            self.instructions.write(out, (key, sample.isa), |out| {
                addresses.write_instruction(out, fields, sample.ip, sample.isa);
            });
        }
    }

    /// The function that a branch enters or leaves, indented by its depth.
    fn write_call(&mut self, out: &mut Vec<u8>, fields: ScriptFields, sample: &TraceSample<'_>) {
        if fields.has(ScriptFields::DSO) && !fields.has(ScriptFields::IP | ScriptFields::ADDR) {
            let width =
                if self.options.view == Some(TraceView::Calls) { CALL_TRACE_DSO_WIDTH } else { 0 };
            self.call_dsos.write(out, self.addresses.key(sample.ip), |out| {
                out.push(b'(');
                out.left_aligned(width, |out| self.addresses.write_dso_name(out, sample.ip));
                out.text(")\t");
            });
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
        // As in perf, the column grows at once, and shrinks only for a much shorter name.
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
            self.write_code(out, b' ', fields, sample.ip, sample.site);
        }
        if fields.has(ScriptFields::BRANCH_STACK) {
            sample
                .branch_stack
                .iter()
                .for_each(|branch| self.write_branch_entry(out, fields, branch));
        }
        self.write_instruction(out, fields, sample);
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
        site: Option<(u32, u32)>,
    ) {
        out.push(separator);
        let (addresses, start) = (&self.addresses, out.len());
        let make = |out: &mut Vec<u8>| {
            addresses.write(out, fields, at);
            addresses.write_source_line(out, fields, at);
        };
        let Some(site) = site else { return self.code.write(out, addresses.key(at), make) };
        let written = self.code_sites.write(out, site, |out| {
            make(out);
            at.address
        });
        if written != at.address {
            replace_address(out, start, at.address);
        }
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
            self.write_code(out, b'\t', fields, frame, None);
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

#[inline]
fn replace_address(out: &mut [u8], column: usize, address: u64) {
    out[column..][..16].copy_from_slice(&hex_column(address));
}
