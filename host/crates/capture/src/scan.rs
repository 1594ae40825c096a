//! Reads a perf.data in one pass over its records, which skips the trace bytes.

use hwtrace_plugin_api::{AUX_OVERWRITE, Clock, NO_ID, NO_TIME};
use rustc_hash::FxHashMap;

use crate::aux_records::AuxRecords;
use crate::changes::SidebandBuilder;
use crate::origin::RecordOrigin;
use crate::perf::layout::{TimeConv, TimeConvShort, record, sample};
use crate::perf::{Body, Ending, Malformed, PerfFile, Record, Records, SampleId, SampleRecord};
use crate::periods::ChunkPeriods;
use crate::splitter::RingSplitter;
use crate::store::TraceStore;
use crate::trace::{AuxTrace, BufferOwner};
use crate::{CaptureFile, Change, Result, Sideband};

/// The parts of a capture that come from its records.
pub(crate) fn scan(perf: &PerfFile) -> Result<CaptureFile> {
    let mut scan = RecordScan::new(perf);
    scan.add_all(perf.initial_records())?;
    scan.add_all(perf.records())?;
    scan.finish()
}

struct RecordScan<'a> {
    perf: &'a PerfFile,
    sideband: SidebandBuilder,
    aux: AuxRecords,
    periods: ChunkPeriods,
    store: TraceStore<'a>,
    clock: Clock,
    /// The CPU that each sample id was opened on. Switch records often name theirs only that way.
    cpus: FxHashMap<u64, u32>,
    /// In a capture without times, the number of records read so far, which stands in for the time.
    ordinal: Option<u64>,
    /// When each CPU's last AUX record was written, if those records show which threads ran.
    last_aux: Option<FxHashMap<u32, u64>>,
    /// How much trace the hardware wrote in snapshot mode.
    snapshot_bytes: u64,
    /// Whether compressed records have been met, so that payloads may be compressed too.
    is_compressed: bool,
    /// How many records the kernel dropped.
    lost: u64,
    /// The first damaged record, and how many there are.
    damaged: Option<(Malformed, u64)>,
}

impl<'a> RecordScan<'a> {
    fn new(perf: &'a PerfFile) -> Self {
        let is_timed = perf.attrs().iter().any(|attr| attr.sample_id_type() & sample::TIME != 0);
        Self {
            perf,
            periods: ChunkPeriods::default(),
            cpus: FxHashMap::default(),
            ordinal: (!is_timed).then_some(NO_TIME),
            last_aux: perf.is_simpleperf_of_threads().then(FxHashMap::default),
            snapshot_bytes: 0,
            sideband: SidebandBuilder::default(),
            aux: AuxRecords::default(),
            store: TraceStore::new(perf.bytes()),
            clock: Clock::default(),
            is_compressed: false,
            lost: 0,
            damaged: None,
        }
    }

    fn ends_in_records(&self) -> bool {
        matches!(self.perf.ending(), Ending::Unfinished | Ending::CutInRecords)
    }

    fn add_all(&mut self, mut records: Records<'_>) -> Result<()> {
        while let Some(record) = records.next_record() {
            match record {
                Ok(record) if record.kind == record::SAMPLE => self.add_sample(&record)?,
                Ok(record) => self.add(&record)?,
                // The ending already explains why the last record is not whole.
                Err(damage) if damage.is_cut_short() && self.ends_in_records() => {}
                Err(damage) => self.add_damage(damage),
            }
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, record: &Record<'_>) -> Result<()> {
        self.is_compressed |= record.was_compressed;
        match record.parse(self.perf.attrs()) {
            Ok((Body::TimeConv(conversion, short), _)) => self.clock = clock(conversion, short),
            Ok((Body::Lost(count), _)) => self.lost = self.lost.saturating_add(count),
            Ok((Body::Auxtrace(header), _)) => {
                let (bytes, damage) = self.store.payload(record, self.is_compressed)?;
                self.aux.add_buffer(header, bytes);
                damage.into_iter().for_each(|damage| self.add_damage(damage));
            }
            Ok((body, sample_id)) => {
                let mut origin = self.origin(sample_id);
                self.aux.add(record, body, origin, self.perf.attrs());
                if origin.cpu == NO_ID {
                    origin.cpu = self.cpus.get(&origin.id).copied().unwrap_or(NO_ID);
                }
                self.note_buffer_use(record, body, origin);
                self.sideband.add(record, body, origin);
            }
            Err(damage) => self.add_damage(damage),
        }
        Ok(())
    }

    fn origin(&mut self, sample_id: SampleId) -> RecordOrigin {
        let origin = RecordOrigin::from(sample_id);
        self.ordinal = self.ordinal.map(|ordinal| ordinal + 1);
        RecordOrigin { time: self.ordinal.unwrap_or(origin.time), ..origin }
    }

    /// Notes which buffers there are, when they were written to, and how much.
    #[inline]
    fn note_buffer_use(&mut self, record: &Record<'_>, body: Body<'_>, origin: RecordOrigin) {
        match body {
            Body::IdIndex(entries) => {
                self.cpus.extend(entries.iter().map(|it| (it.id.get(), it.cpu.get() as u32)));
            }
            Body::ItraceStart(thread) => {
                self.periods.add_start(BufferOwner::Cpu(origin.cpu), origin.time);
                self.periods.add_start(BufferOwner::Thread(thread.tid.get()), origin.time);
            }
            Body::Aux(aux) if aux.flags.get() & AUX_OVERWRITE != 0 => {
                self.snapshot_bytes = self.snapshot_bytes.saturating_add(aux.aux_size.get());
            }
            // simpleperf records no context switches. But a thread's event closes its AUX record
            // as the thread leaves the CPU, so all the trace since the last record is that thread's.
            Body::Aux(_) if origin.task.tid != NO_ID => {
                let last = self.last_aux.as_mut().and_then(|it| it.insert(origin.cpu, origin.time));
                if let Some(start) = last.map(|time| time.saturating_add(1)) {
                    self.periods.add_start(BufferOwner::Cpu(origin.cpu), start);
                    self.sideband.push(start, origin.cpu, Change::Runs { task: origin.task });
                }
            }
            _ if record.kind == record::FINISHED_ROUND && self.ordinal.is_some() => {
                self.periods.add_round(origin.time);
            }
            _ => {}
        }
    }

    fn add_sample(&mut self, record: &Record<'_>) -> Result<()> {
        let attrs = self.perf.attrs();
        let attr = attrs.index_of(record);
        if attrs.get(attr).is_some_and(|attr| attr.sample_type() & sample::AUX != 0) {
            match record.sample(attrs) {
                Ok(SampleRecord { aux: Some(trace @ [_, ..]), origin, .. }) => {
                    let origin = self.origin(origin);
                    self.aux.add_sample(attr, origin, self.store.keep(record, trace)?);
                }
                Ok(_) => {}
                Err(damage) => self.add_damage(damage),
            }
        }
        Ok(())
    }

    fn add_damage(&mut self, damage: Malformed) {
        self.damaged.get_or_insert((damage, 0)).1 += 1;
    }

    fn finish(self) -> Result<CaptureFile> {
        let (mut damage, notes) = (self.damage(), self.notes());
        let lacks_records = self.lost > 0 || self.ends_in_records() || self.damaged.is_some();
        let mut splitter = RingSplitter::new(self.store, lacks_records);
        let traces = self.aux.into_traces(self.perf, &mut splitter)?;
        if let missing @ 1.. = splitter.missing_bytes {
            damage.push(format!(
                "the capture lacks {missing} bytes of the trace that its AUX records describe"
            ));
        }
        let is_untimed = self.ordinal.is_some();
        Ok(CaptureFile {
            has_overwritten_trace: self.snapshot_bytes > traces.iter().map(AuxTrace::size).sum(),
            traces,
            periods: self.periods.sorted(),
            sideband: Sideband { is_untimed, clock: self.clock, ..self.sideband.finish(self.perf) },
            damage,
            notes,
            files: splitter.store.into_files()?,
            ..CaptureFile::default()
        })
    }

    fn damage(&self) -> Vec<String> {
        let len = self.perf.bytes().len();
        let ending = match self.perf.ending() {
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
        let records = self.damaged.map(|(first, places)| match places {
            1 => format!("some of the capture's records are lost: {first}"),
            _ => format!("the capture's records are damaged in {places} places; first, {first}"),
        });
        ending.into_iter().chain(records).collect()
    }

    fn notes(&self) -> Vec<String> {
        let lost = (self.lost > 0).then(|| {
            let count = self.lost;
            format!("the kernel had no room for {count} of its records; record with a larger -m")
        });
        let ignored = (self.perf.ignored_features().iter())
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
