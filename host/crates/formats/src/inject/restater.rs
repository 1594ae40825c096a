//! Tells perf again of the name and the maps that a sample ran with.
//!
//! perf gives a sample the maps that its process has at the sample's time. A trace with no timestamps
//! has no such time, so after an `exec` perf would take all of it for the last program's.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use hwtrace_analysis::itrace::{ContextAddress, TraceSample};
use hwtrace_capture::MapKind;
use hwtrace_capture::perf::SampleId;
use hwtrace_capture::perf::layout::{misc, record};
use hwtrace_engine::{Input, OpenTrace};
use hwtrace_plugin_api::{Mode, NO_ID};
use hwtrace_program::machine::{Context, Machine, Mapping};
use rustc_hash::FxHashMap;

use super::events::OutputEvent;
use super::records::{RecordEncoder, write_sample_id};

const PROT_READ_AND_EXEC: u32 = 5;
const MAP_PRIVATE: u32 = 2;

/// What perf has been told since the last of the capture's own records.
pub struct Restater<'a> {
    machine: &'a Machine,
    /// By thread ID.
    comms: FxHashMap<u32, Arc<str>>,
    /// By process ID. No two of a process overlap.
    maps: FxHashMap<u32, Vec<&'a Mapping>>,
}

impl<'a> Restater<'a> {
    /// `None` if perf can tell from times, or if no process replaced any code.
    pub fn new(Input { machine, traces, .. }: &'a Input<'a>) -> Option<Self> {
        let is_needed =
            !traces.iter().all(OpenTrace::has_own_times) && !machine.replacements().is_empty();
        is_needed.then(|| Self { machine, comms: FxHashMap::default(), maps: FxHashMap::default() })
    }

    /// Call it when one of the capture's own records is written, since that may change either.
    pub fn forget(&mut self) {
        self.comms.clear();
        self.maps.clear();
    }

    /// Writes the records that must come just before `sample`, as those of `event` at `time`.
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        event: &OutputEvent,
        sample: &TraceSample<'_>,
        time: u64,
    ) {
        let context = self.machine.context(sample.ip.context).filter(|it| it.tid != NO_ID);
        let Some(&Context { pid, tid, cpu, ref comm, .. }) = context else { return };
        let (cpu, time) = (Some(cpu), Some(time));
        let origin = SampleId { pid: Some(pid), tid: Some(tid), cpu, time, ..SampleId::default() };
        if self.comms.get(&tid) != Some(comm) {
            self.comms.insert(tid, Arc::clone(comm));
            out.record(record::COMM, 0, |out| {
                out.halves(pid, tid);
                out.padded(comm.as_bytes());
                write_sample_id(out, event, origin);
            });
        }
        let branches = sample.branch_stack.iter().flat_map(|it| [&it.from, &it.to]);
        // The sample's own address comes last, so that it wins if two of the maps overlap.
        let places = branches.chain(sample.callers).chain([&sample.addr, &sample.ip]);
        let told = self.maps.entry(pid).or_default();
        for mapping in places.filter_map(|&place| user_code(self.machine, place)) {
            if told.iter().all(|it| it.id != mapping.id) {
                told.retain(|it| it.end <= mapping.start || mapping.end <= it.start);
                told.push(mapping);
                write_map(out, (pid, tid), mapping, |out| write_sample_id(out, event, origin));
            }
        }
    }
}

/// The mapping of code at `place`, if the capture has a record of it for a process.
fn user_code(machine: &Machine, place: ContextAddress) -> Option<&Mapping> {
    machine.mapping_at(place.context, place.address).filter(|it| {
        (it.mode, it.kind) == (Mode::USER, MapKind::Code)
            && !it.is_jitted()
            && it.id != machine.ambiguous().id
    })
}

fn write_map(
    out: &mut Vec<u8>,
    (pid, tid): (u32, u32),
    mapping: &Mapping,
    write_origin: impl FnOnce(&mut Vec<u8>),
) {
    let (mut identity, mut flags) = ([0; 24], Mode::USER.0 as u16);
    if let Some(id) = mapping.build_id.as_ref().map(|id| id.as_bytes()) {
        (identity[0], flags) = (id.len() as u8, flags | misc::MMAP_BUILD_ID);
        identity[4..][..id.len()].copy_from_slice(id);
    }
    out.record(record::MMAP2, flags, |out| {
        out.halves(pid, tid);
        [mapping.start, mapping.end - mapping.start, mapping.offset]
            .into_iter()
            .for_each(|it| out.word(it));
        out.extend(identity);
        out.halves(PROT_READ_AND_EXEC, MAP_PRIVATE);
        out.padded(mapping.path.as_os_str().as_bytes());
        write_origin(out);
    });
}
