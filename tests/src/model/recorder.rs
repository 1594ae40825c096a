//! What to record, and how.

use std::path::Path;

use anyhow::Result;

use super::etm_unit::EtmUnit;
use super::scheduler::Scheduler;
use super::spe_unit::SpeUnit;
use super::{Truth, Unit};
use crate::perf::{PerfData, Target, attr_flag};
use crate::programs::Program;
use crate::{Case, Random, coresight, spe};

/// The kind of trace, with the machine's CPUs and their settings.
#[derive(Clone, Debug)]
pub enum Pmu {
    CoreSight(coresight::Setup),
    Spe(spe::Setup),
}

impl From<coresight::Setup> for Pmu {
    fn from(setup: coresight::Setup) -> Self {
        Self::CoreSight(setup)
    }
}

impl From<spe::Setup> for Pmu {
    fn from(setup: spe::Setup) -> Self {
        Self::Spe(setup)
    }
}

/// Stands in for `perf record`. Change it with `Recorder { seed: 2, ..Recorder::new(setup) }`.
#[derive(Clone, Debug)]
pub struct Recorder {
    pub pmu: Pmu,
    /// CoreSight is recorded with `-a`, and not for a command, unless it is per thread.
    pub all_cpus: bool,
    /// A thread is interrupted after this much trace, and its CPU may go to another.
    pub chunk_bytes: usize,
    /// All chunks of a buffer go into one AUX record, not one each.
    pub one_record: bool,
    /// Instruction trace between sync points.
    pub sync_bytes: usize,
    /// Instruction trace between timestamps.
    pub timestamp_bytes: usize,
    /// SPE branch records give the target of the previous taken branch.
    pub previous_targets: bool,
    /// Each thread is stopped at the end of the step that reaches this count.
    pub instruction_limit: u64,
    /// Fills [`Truth::ranges`].
    pub keep_ranges: bool,
    pub seed: u64,
}

impl Recorder {
    /// The process ID of the first program. The others count up from it.
    pub const FIRST_PID: u32 = 1000;

    pub fn new(pmu: impl Into<Pmu>) -> Self {
        Self {
            pmu: pmu.into(),
            all_cpus: false,
            chunk_bytes: 1 << 20,
            one_record: false,
            sync_bytes: 4096,
            timestamp_bytes: 512,
            previous_targets: false,
            instruction_limit: u64::MAX,
            keep_ranges: false,
            seed: 1,
        }
    }

    /// Writes the case's capture and files.
    #[track_caller]
    pub fn capture(&self, case: &Case, programs: &[&dyn Program]) -> Truth {
        self.record(programs, &case.data(), &case.symfs()).expect("the programs should be traced")
    }

    /// Runs each program as a process. Writes the capture to `data` and their files under `symfs`.
    pub fn record(&self, programs: &[&dyn Program], data: &Path, symfs: &Path) -> Result<Truth> {
        Scheduler::new(self, self.create(data, programs.len())?, symfs).run(programs)
    }

    /// The CPUs, by number.
    pub(super) fn units(&self) -> Vec<(u32, Box<dyn Unit + '_>)> {
        let random = |cpu: u32| Random::new(self.seed ^ u64::from(cpu) << 32);
        match &self.pmu {
            Pmu::CoreSight(setup) => (setup.cpus.iter())
                .map(|&cpu| (cpu, Box::new(EtmUnit::new(self, setup, random(cpu))) as _))
                .collect(),
            Pmu::Spe(setup) => (0..setup.midrs.len() as u32)
                .map(|cpu| (cpu, Box::new(SpeUnit::new(self, setup, random(cpu))) as _))
                .collect(),
        }
    }

    fn create(&self, data: &Path, processes: usize) -> Result<PerfData> {
        match &self.pmu {
            Pmu::CoreSight(setup) => {
                let target = match (setup.per_thread, self.all_cpus) {
                    (true, _) => Target::Threads((Self::FIRST_PID..).take(processes).collect()),
                    (_, true) => Target::AllCpus,
                    // Several programs are the children of a shell.
                    _ => Target::Command(Self::FIRST_PID - u32::from(processes > 1)),
                };
                Ok(setup.record(target, data)?)
            }
            Pmu::Spe(setup) => {
                let mut header = setup.header();
                header.events[0].flags |= attr_flag::EXCLUDE_KERNEL | attr_flag::EXCLUDE_HV;
                header.events[1].flags |= attr_flag::CONTEXT_SWITCH;
                let mut perf = header.create(data)?;
                setup.preamble(&mut perf);
                Ok(perf)
            }
        }
    }
}
