//! The capture's own records, which are merged by time into the synthesised samples.

use std::borrow::Cow;

use hwtrace_capture::perf::layout::{BranchEntry, chain, record};
use hwtrace_capture::perf::{Attrs, Record, SampleId};
use hwtrace_engine::Input;
use hwtrace_plugin_api::{ContextId, NO_ID, NO_TIME, Whereabouts};

use super::{BranchRecord, ContextAddress, TraceSample};

pub struct CaptureRecord<'a> {
    /// `NO_TIME` if it has none.
    pub time: u64,
    /// The context that made the record and, for a sample, its instruction pointer.
    pub ip: ContextAddress,
    kind: u32,
    misc: u16,
    bytes: Cow<'a, [u8]>,
}

impl<'a> CaptureRecord<'a> {
    pub fn record(&self) -> Record<'_> {
        let Self { kind, misc, ref bytes, .. } = *self;
        Record { kind, misc, bytes, payload: &[], offset: 0, was_compressed: false }
    }

    pub fn is_sample(&self) -> bool {
        self.kind == record::SAMPLE
    }

    /// Passes the record to `take` as a sample. `stack` and `callers` are used if it has no branch
    /// stack or call chain of its own.
    pub fn as_sample(
        &self,
        attrs: &Attrs,
        stack: &[BranchRecord],
        callers: &[ContextAddress],
        take: impl FnOnce(TraceSample<'_>),
    ) {
        let record = self.record();
        let Ok(fields) = record.sample(attrs) else { return };
        let place = |address| ContextAddress { address, ..self.ip };
        let branch = |entry: &BranchEntry| BranchRecord {
            from: place(entry.from.get()),
            to: place(entry.to.get()),
            flags: entry.flags.get(),
        };
        let own_stack = fields.branch_stack.map(|it| Vec::from_iter(it.entries.iter().map(branch)));
        let own_callers = fields.callchain.map(|chain| {
            let addresses =
                chain.iter().map(|word| word.get()).filter(|&it| it < chain::FIRST_MARK);
            Vec::from_iter(addresses.skip(1).map(place))
        });
        take(TraceSample {
            time: self.time,
            period: fields
                .period
                .unwrap_or(attrs[attrs.index_of(&record)].fields.sample_period.get()),
            ip: self.ip,
            addr: place(fields.addr.unwrap_or(0)),
            weight: fields.weight.unwrap_or(0),
            data_source: fields.data_src.unwrap_or(0),
            physical_address: fields.phys_addr.unwrap_or(0),
            branch_stack: own_stack.as_deref().unwrap_or(stack),
            callers: own_callers.as_deref().unwrap_or(callers),
            ..TraceSample::default()
        });
    }

    /// The valid records of the `wanted` kinds, in order of time. Damaged ones were reported when
    /// the capture was opened.
    pub fn all(input: &Input<'a>, wanted: impl Fn(u32) -> bool) -> Vec<Self> {
        let Some(perf) = input.capture.perf() else { return Vec::new() };
        let (mut all, mut records) = (Vec::new(), perf.records());
        while let Some(record) = records.next_record() {
            let Some(record) = record.ok().filter(|record| wanted(record.kind)) else { continue };
            let parsed = match record.kind {
                record::SAMPLE => record.sample(perf.attrs()).map(|it| (it.origin, it.ip)),
                _ => record.parse(perf.attrs()).map(|(_, origin)| (origin, None)),
            };
            let Ok((origin, ip)) = parsed else { continue };
            let time = origin.time.filter(|&time| time != u64::MAX).unwrap_or(NO_TIME);
            let bytes = match record.was_compressed {
                true => Cow::Owned(record.bytes.to_vec()),
                false => {
                    Cow::Borrowed(&perf.bytes()[record.offset as usize..][..record.bytes.len()])
                }
            };
            let ip = ContextAddress {
                context: locate(input, &record, origin, time),
                address: ip.unwrap_or(0),
            };
            all.push(Self { time, ip, kind: record.kind, misc: record.misc, bytes });
        }
        all.sort_by_key(|record| record.time);
        all
    }
}

fn locate(input: &Input<'_>, record: &Record<'_>, origin: SampleId, time: u64) -> ContextId {
    let (cpu, tid) = (origin.cpu.unwrap_or(NO_ID), origin.tid.unwrap_or(NO_ID));
    input.machine.locate(&Whereabouts { time, cpu, tid, mode: record.mode() }).context
}
