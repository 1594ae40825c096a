//! Encodes the records of the output file.

use hwtrace_analysis::itrace::{BranchRecord, ContextAddress, TraceSample};
use hwtrace_capture::perf::layout::{EventHeader, chain, record, sample};
use hwtrace_capture::perf::{self, Attr, Record, SampleId};
use hwtrace_plugin_api::{Mode, NO_ID};
use hwtrace_program::machine::Machine;
use zerocopy::IntoBytes;

use super::events::OutputEvent;

const HEADER_SIZE: usize = size_of::<EventHeader>();

/// Appends the parts of a record.
pub trait RecordEncoder {
    fn word(&mut self, word: u64);
    fn halves(&mut self, low: u32, high: u32);
    /// Appends a header and what `body` writes. Returns false, and appends nothing, if that is too
    /// large for a record.
    fn record(&mut self, kind: u32, misc: u16, body: impl FnOnce(&mut Self)) -> bool;
    /// Appends text and at least one zero byte, up to a multiple of eight bytes.
    fn padded(&mut self, text: &[u8]);
}

impl RecordEncoder for Vec<u8> {
    #[inline]
    fn word(&mut self, word: u64) {
        self.extend_from_slice(&word.to_le_bytes());
    }

    #[inline]
    fn halves(&mut self, low: u32, high: u32) {
        self.word(u64::from(high) << 32 | u64::from(low));
    }

    #[inline]
    fn record(&mut self, kind: u32, misc: u16, body: impl FnOnce(&mut Self)) -> bool {
        let start = self.len();
        self.word(0);
        body(self);
        let Ok(size) = u16::try_from(self.len() - start) else {
            self.truncate(start);
            return false;
        };
        let header = EventHeader { kind: kind.into(), misc: misc.into(), size: size.into() };
        self[start..][..HEADER_SIZE].copy_from_slice(header.as_bytes());
        true
    }

    fn padded(&mut self, text: &[u8]) {
        let end = self.len() + (text.len() + 1).next_multiple_of(8);
        self.extend_from_slice(text);
        self.resize(end, 0);
    }
}

#[inline]
pub fn write_synthesised(
    out: &mut Vec<u8>,
    machine: &Machine,
    event: &OutputEvent,
    sample: &TraceSample<'_>,
) {
    let Some(context) = machine.context(sample.ip.context) else { return };
    out.record(record::SAMPLE, context.mode.0 as u16, |out| {
        out.word(event.ids[0]);
        out.word(sample.ip.address);
        out.halves(context.pid, context.tid);
        out.word(sample.time);
        if event.has(sample::ADDR) {
            out.word(sample.addr.address);
        }
        out.halves(context.cpu, 0);
        out.word(sample.period);
        if event.has(sample::CALLCHAIN) {
            write_call_chain(out, machine, sample.ip, sample.callers);
        }
        // A sample in perf.data has no field for its flags, so they are its raw data.
        if event.has(sample::RAW) {
            out.halves(size_of::<u32>() as u32, sample.flags.0);
        }
        if event.has(sample::BRANCH_STACK) {
            write_branch_stack(out, sample.branch_stack);
        }
        if event.has(sample::WEIGHT) {
            [sample.weight, sample.data_source, sample.physical_address]
                .into_iter()
                .for_each(|word| out.word(word));
        }
    });
}

/// What `L` and `G` add to one of the capture's samples.
pub struct History<'h> {
    pub ip: ContextAddress,
    pub stack: &'h [BranchRecord],
    pub callers: &'h [ContextAddress],
}

/// Copies one of the capture's samples. It gains the fields that its output event adds, and loses
/// any AUX data.
pub fn write_kept(
    out: &mut Vec<u8>,
    machine: &Machine,
    (old, new): (&Attr, &OutputEvent),
    (record, fields): (&Record<'_>, &perf::SampleRecord<'_>),
    history: &History<'_>,
) -> bool {
    use sample::{ADDR, CPU, ID, IDENTIFIER, IP, PERIOD, STREAM_ID, TID, TIME};
    let bytes = record.bytes;
    let had = |field| old.sample_type() & field != 0;
    let start_of = |part: &[u8]| part.as_ptr().addr() - bytes.as_ptr().addr();
    let end_of =
        |part: Option<&[u8]>, absent| part.map_or(absent, |part| start_of(part) + part.len());
    let first = HEADER_SIZE + 8 * usize::from(had(IDENTIFIER));
    let words = old.sample_type() & (IP | TID | TIME | ADDR | ID | STREAM_ID | CPU | PERIOD);
    let chain_at =
        end_of(fields.read.map(IntoBytes::as_bytes), first + 8 * words.count_ones() as usize);
    let stack_at = end_of(fields.raw.or(fields.callchain.map(IntoBytes::as_bytes)), chain_at);
    let end = fields.aux.map_or(bytes.len(), |aux| start_of(aux) - 8);
    out.record(record::SAMPLE, record.misc, |out| {
        out.word(fields.origin.id.filter(|id| new.ids.contains(id)).unwrap_or(new.ids[0]));
        out.extend_from_slice(&bytes[first..chain_at]);
        if new.has(sample::CALLCHAIN) && !had(sample::CALLCHAIN) {
            write_call_chain(out, machine, history.ip, history.callers);
        }
        out.extend_from_slice(&bytes[chain_at..stack_at]);
        if new.has(sample::BRANCH_STACK) && !had(sample::BRANCH_STACK) {
            write_branch_stack(out, history.stack);
        }
        out.extend_from_slice(&bytes[stack_at..end]);
    })
}

/// Copies a sideband record, and replaces its `sample_id` with one for the event `new`.
pub fn write_sideband(
    out: &mut Vec<u8>,
    (old, new): (&Attr, &OutputEvent),
    record: &Record<'_>,
    origin: SampleId,
) -> bool {
    let old_id_size = 8 * old.sample_id_type().count_ones() as usize;
    let is_kernels = record.kind < record::USER_TYPE_START;
    let body =
        &record.bytes[HEADER_SIZE..record.bytes.len() - if is_kernels { old_id_size } else { 0 }];
    out.record(record.kind, record.misc, |out| {
        out.extend_from_slice(body);
        if is_kernels {
            write_sample_id(out, new, origin);
        }
    })
}

/// Appends the `sample_id` with which `event` ends a sideband record.
pub fn write_sample_id(out: &mut Vec<u8>, event: &OutputEvent, origin: SampleId) {
    let thread =
        u64::from(origin.tid.unwrap_or(NO_ID)) << 32 | u64::from(origin.pid.unwrap_or(NO_ID));
    let id = [
        (sample::TID, thread),
        (sample::TIME, origin.time.unwrap_or(0)),
        (sample::ID, event.ids[0]),
        (sample::STREAM_ID, event.ids[0]),
        (sample::CPU, origin.cpu.unwrap_or(NO_ID).into()),
        (sample::IDENTIFIER, event.ids[0]),
    ];
    id.into_iter().filter(|(field, _)| event.has(*field)).for_each(|(_, word)| out.word(word));
}

fn write_branch_stack(out: &mut Vec<u8>, stack: &[BranchRecord]) {
    out.word(stack.len() as u64);
    for branch in stack {
        [branch.from.address, branch.to.address, branch.flags]
            .into_iter()
            .for_each(|word| out.word(word));
    }
}

fn write_call_chain(
    out: &mut Vec<u8>,
    machine: &Machine,
    ip: ContextAddress,
    callers: &[ContextAddress],
) {
    let (start, mut last_mark) = (out.len(), None);
    out.word(0);
    for frame in std::iter::once(&ip).chain(callers) {
        let mark = match machine.context(frame.context).map(|context| context.mode) {
            Some(Mode::KERNEL) => chain::KERNEL,
            Some(Mode::HYPERVISOR) => chain::HYPERVISOR,
            Some(Mode::GUEST_KERNEL) => chain::GUEST_KERNEL,
            Some(Mode::GUEST_USER) => chain::GUEST_USER,
            _ => chain::USER,
        };
        if last_mark.replace(mark) != Some(mark) {
            out.word(mark);
        }
        out.word(frame.address);
    }
    let count = (out.len() - start) as u64 / 8 - 1;
    out[start..][..8].copy_from_slice(&count.to_le_bytes());
}
