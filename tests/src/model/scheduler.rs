//! Shares the CPUs among the processes. In each round every CPU runs one process for one chunk.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::{Context, Result};

use super::sinks::{Chunk, Sinks};
use super::truth::Tally;
use super::{Observation, Pmu, Recorder, Truth, Unit};
use crate::perf::{PerfData, Stamp, Target};
use crate::programs::{Event, Events, Exception, Program};

const START_TIME: u64 = 1_000_000_000;
/// The time that the kernel takes for an exception or a context switch.
const KERNEL_TIME: u64 = 500;
/// How many more processes than CPUs are alive at once. Each may be a running emulator.
const WAITING_PROCESSES: usize = 3;

struct Process {
    pid: u32,
    /// The program that it has yet to exec.
    name: Option<String>,
    last_cpu: u32,
    events: Events,
    tally: Tally,
    instructions_left: u64,
}

pub(super) struct Scheduler<'a> {
    recorder: &'a Recorder,
    symfs: &'a Path,
    perf: PerfData,
    sinks: Sinks<'a>,
    truth: Truth,
}

impl<'a> Scheduler<'a> {
    pub fn new(recorder: &'a Recorder, perf: PerfData, symfs: &'a Path) -> Self {
        Self { recorder, symfs, perf, sinks: Sinks::new(recorder), truth: Truth::default() }
    }

    pub fn run(mut self, programs: &[&dyn Program]) -> Result<Truth> {
        let mut units = self.recorder.units();
        let mut last_pids = vec![None; units.len()];
        let mut unstarted = programs.iter().zip(Recorder::FIRST_PID..);
        let mut ready = VecDeque::new();
        let mut now = START_TIME;
        loop {
            let room = units.len() + WAITING_PROCESSES - ready.len();
            for (program, pid) in unstarted.by_ref().take(room) {
                ready.push_back(self.spawn(*program, pid)?);
            }
            if ready.is_empty() {
                break;
            }
            let running: Vec<Process> = ready.drain(..ready.len().min(units.len())).collect();
            let (mut chunks, mut ended) = (Vec::new(), Vec::new());
            let start = now + KERNEL_TIME;
            for ((mut process, (cpu, unit)), last_pid) in
                running.into_iter().zip(&mut units).zip(&mut last_pids)
            {
                self.perf.cpu(*cpu).time(start);
                if let (Some(_), Some(&Target::Command(shell))) =
                    (&process.name, self.perf.target())
                    && shell != process.pid
                {
                    self.perf.process(shell).fork(process.pid, process.pid);
                }
                self.switch(last_pid.replace(process.pid), process.pid);
                if let Some(name) = process.name.take() {
                    self.perf.exec(&name);
                }
                process.last_cpu = *cpu;
                let end = self.run_chunk(&mut process, unit.as_mut())?;
                if self.follows_tasks() && process.instructions_left > 0 {
                    self.perf.time(end).switch_out();
                }
                now = now.max(end);
                chunks.push(Chunk {
                    stamp: Stamp { time: end, ..self.perf.stamp },
                    bytes: unit.take(),
                });
                if process.instructions_left > 0 {
                    ready.push_back(process);
                } else {
                    ended.push(process);
                }
            }
            self.sinks.write(&mut self.perf, chunks);
            now += KERNEL_TIME;
            for process in ended {
                self.perf.process(process.pid).cpu(process.last_cpu).time(now).exit();
                process.tally.add_to(&mut self.truth, self.symfs)?;
            }
            self.perf.finished_round();
        }
        self.sinks.finish(&mut self.perf);
        self.perf.finish().context("cannot write the capture")?;
        self.truth.merge_blocks();
        Ok(self.truth)
    }

    fn spawn(&self, program: &dyn Program, pid: u32) -> Result<Process> {
        let accesses = matches!(self.recorder.pmu, Pmu::Spe(_));
        Ok(Process {
            pid,
            name: Some(program.name().to_owned()),
            last_cpu: 0,
            events: program.start(self.symfs, accesses)?,
            tally: Tally::default(),
            instructions_left: self.recorder.instruction_limit,
        })
    }

    /// The events stop and start with the traced tasks, and say nothing of any other.
    fn follows_tasks(&self) -> bool {
        matches!(self.perf.target(), Some(Target::Command(_) | Target::Threads(_)))
    }

    fn switch(&mut self, from: Option<u32>, to: u32) {
        const IDLE: u32 = 0;
        if !self.follows_tasks() {
            if from == Some(to) {
                self.perf.process(to);
                return;
            }
            self.perf.process(from.unwrap_or(IDLE)).switch_to(to, to);
        }
        self.perf.process(to).itrace_start();
        if let (Pmu::CoreSight(setup), None) = (&self.recorder.pmu, from) {
            setup.hardware_id(&mut self.perf);
        }
        if self.follows_tasks() {
            self.perf.switch_in();
        }
    }

    /// Runs the current process until the unit is full or the process ends, and returns the time.
    fn run_chunk(&mut self, process: &mut Process, unit: &mut dyn Unit) -> Result<u64> {
        let Stamp { tid, cpu, mut time, .. } = self.perf.stamp;
        let mut accesses = Vec::new();
        time += KERNEL_TIME;
        for event in &mut process.events {
            let mut step = match event? {
                Event::Ran(step) => step,
                Event::Accessed(access) => {
                    accesses.push(access);
                    continue;
                }
                Event::Mapped(mapping) => {
                    // perf 7.3 has the kernel put a file's build ID in the record.
                    if self.perf.target().is_some() && !mapping.build_id.is_empty() {
                        self.perf.mmap_with_build_id(&mapping);
                    } else {
                        self.perf.mmap(&mapping);
                    }
                    process.tally.mappings.push(mapping);
                    continue;
                }
            };
            process.instructions_left =
                process.instructions_left.saturating_sub(step.instructions());
            let last = process.instructions_left == 0 || unit.size() >= self.recorder.chunk_bytes;
            step.exception = step.exception.or(last.then_some(Exception::Interrupt));

            unit.observe(&Observation { step, accesses: &accesses, tid, time }, &mut self.truth);
            process.tally.count(&step);
            if self.recorder.keep_ranges {
                self.truth.extend_ranges(&self.recorder.pmu, cpu, tid, &step);
            }
            accesses.clear();
            time += step.instructions() + step.exception.map_or(0, |_| KERNEL_TIME);
            if last {
                return Ok(time);
            }
        }
        process.instructions_left = 0;
        Ok(time)
    }
}
