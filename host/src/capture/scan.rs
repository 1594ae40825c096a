//! The one pass over a perf.data's records that opens it. It steps over the trace bytes.

use hwtrace_plugin_api::{Clock, NO_ID, NO_TIME};

use super::changes::SidebandBuilder;
use super::queues::AuxRecords;
use super::{Capture, Task};
use crate::Result;
use crate::perf::layout::{TimeConv, TimeConvShort, record, sample};
use crate::perf::{Attrs, Body, Ending, Malformed, PerfFile, Record, SampleId};

/// A record's sample id, with the usual stand-ins for what it lacks.
#[derive(Clone, Copy)]
pub struct Origin {
    pub task: Task,
    pub cpu: u32,
    pub time: u64,
    /// 0 is never an id.
    pub id: u64,
}

impl From<SampleId> for Origin {
    fn from(sample: SampleId) -> Self {
        Self {
            task: Task { pid: sample.pid.unwrap_or(NO_ID), tid: sample.tid.unwrap_or(NO_ID) },
            cpu: sample.cpu.unwrap_or(NO_ID),
            time: sample.time.filter(|&time| time != u64::MAX).unwrap_or(NO_TIME),
            id: sample.id.unwrap_or(0),
        }
    }
}

pub fn read(perf: PerfFile) -> Result<Capture> {
    let mut scan = Scan::default();
    let mut records = perf.records();
    while let Some(record) = records.next_record() {
        match record {
            Ok(record) => scan.add(&record, perf.attrs())?,
            // The ending already explains why the last record is not whole.
            Err(damage) if damage.is_cut_short() && ends_in_records(&perf) => {}
            Err(damage) => scan.breaks.push(damage),
        }
    }
    drop(records);

    let (mut damage, notes) = (scan.damage(&perf), scan.notes(&perf));
    let lacks_records = scan.lost > 0 || ends_in_records(&perf) || scan.has_damaged_records();
    let aux = scan.aux.into_traces(&perf, lacks_records)?;
    if aux.missing_bytes > 0 {
        damage.push(format!(
            "the capture lacks {} bytes of trace that its AUX records announce",
            aux.missing_bytes
        ));
    }
    Ok(Capture {
        traces: aux.traces,
        sideband: scan.sideband.finish(&perf),
        damage,
        notes,
        files: aux.copies.into_iter().collect(),
        clock: scan.clock,
        perf: Some(perf),
        ..Capture::default()
    })
}

fn ends_in_records(perf: &PerfFile) -> bool {
    matches!(perf.ending(), Ending::Unfinished | Ending::CutInRecords)
}

#[derive(Default)]
struct Scan {
    sideband: SidebandBuilder,
    aux: AuxRecords,
    clock: Clock,
    /// How many records the kernel dropped.
    lost: u64,
    /// Places past which records cannot be found.
    breaks: Vec<Malformed>,
    /// The first record whose body is damaged, and how many are.
    skipped: Option<(Malformed, u64)>,
}

impl Scan {
    #[inline]
    fn add(&mut self, record: &Record<'_>, attrs: &Attrs) -> Result<()> {
        if record.kind == record::SAMPLE {
            return self.add_sample(record, attrs);
        }
        match record.parse(attrs) {
            Ok((Body::TimeConv(conversion, short), _)) => self.clock = clock(conversion, short),
            Ok((Body::Lost(count), _)) => self.lost = self.lost.saturating_add(count),
            Ok((body, sample_id)) => {
                self.aux.add(record, body, sample_id.into(), attrs);
                self.sideband.add(record, body, sample_id.into());
            }
            Err(damage) => self.skip(damage),
        }
        Ok(())
    }

    fn add_sample(&mut self, record: &Record<'_>, attrs: &Attrs) -> Result<()> {
        let attr = attrs.index_of(record);
        if attrs.get(attr).is_some_and(|attr| attr.sample_type() & sample::AUX != 0) {
            match record.sample(attrs) {
                Ok(sample) => self.aux.add_sample(record, &sample, attr)?,
                Err(damage) => self.skip(damage),
            }
        }
        Ok(())
    }

    fn skip(&mut self, damage: Malformed) {
        self.skipped.get_or_insert((damage, 0)).1 += 1;
    }

    fn has_damaged_records(&self) -> bool {
        self.skipped.is_some() || !self.breaks.is_empty()
    }

    fn damage(&self, perf: &PerfFile) -> Vec<String> {
        let len = perf.bytes().len();
        let ending = match perf.ending() {
            Ending::Whole => None,
            Ending::Unfinished => Some(
                "the recorder did not finish the capture (was it killed?), so its last records, \
                 build IDs and PMU names are missing"
                    .into(),
            ),
            Ending::CutInRecords => Some(format!(
                "the capture is cut short at {len} bytes, so its last records, build IDs and PMU \
                 names are missing"
            )),
            Ending::CutInFeatures => Some(format!(
                "the capture is cut short at {len} bytes, after its records, so build IDs or PMU \
                 names may be missing"
            )),
        };
        let breaks = self.breaks.iter().map(|damage| format!("records are missing: {damage}"));
        let skipped = self.skipped.map(|(first, count)| {
            format!("damaged records were skipped ({count} in all): {first}")
        });
        ending.into_iter().chain(breaks).chain(skipped).collect()
    }

    fn notes(&self, perf: &PerfFile) -> Vec<String> {
        let lost = (self.lost > 0).then(|| {
            let count = self.lost;
            format!("the kernel had no room for {count} of its records; record with a larger -m")
        });
        let ignored = (perf.ignored_features().iter())
            .map(|(number, damage)| format!("feature section {number} was ignored: {damage}"));
        lost.into_iter().chain(ignored).collect()
    }
}

fn clock(conversion: &TimeConv, short: Option<&TimeConvShort>) -> Clock {
    if short.is_some_and(|short| short.cap_user_time_zero == 0) {
        return Clock::default();
    }
    let short = short.filter(|short| short.cap_user_time_short != 0);
    Clock {
        time_zero: conversion.time_zero.get(),
        time_cycles: short.map_or(0, |short| short.time_cycles.get()),
        time_mask: short.map_or(0, |short| short.time_mask.get()),
        time_mult: conversion.time_mult.get() as u32,
        time_shift: conversion.time_shift.get() as u32,
    }
}
