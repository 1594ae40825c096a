//! Shares the CPUs among the threads. In each round every CPU runs one thread for one chunk.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::cache::Coherence;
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

/// What a process's threads share.
#[derive(Default)]
struct Process {
    tally: RefCell<Tally>,
    coherence: RefCell<Coherence>,
}

struct Thread {
    pid: u32,
    tid: u32,
    process: Rc<Process>,
    /// The program that it has yet to exec.
    name: Option<String>,
    last_cpu: u32,
    events: Events,
    instructions_left: u64,
}

pub(super) struct Scheduler<'a> {
    recorder: &'a Recorder,
    symfs: &'a Path,
    perf: PerfData,
    sinks: Sinks<'a>,
    truth: Truth,
    /// The threads that were started in this round.
    spawned: Vec<Thread>,
    next_tid: u32,
}

impl<'a> Scheduler<'a> {
    pub fn new(recorder: &'a Recorder, perf: PerfData, symfs: &'a Path) -> Self {
        let (sinks, truth) = (Sinks::new(recorder), Truth::default());
        Self { recorder, symfs, perf, sinks, truth, spawned: Vec::new(), next_tid: 0 }
    }

    pub fn run(mut self, programs: &[&dyn Program]) -> Result<Truth> {
        let mut units = self.recorder.units();
        let mut last_ids = vec![None; units.len()];
        let mut unstarted = programs.iter().zip(Recorder::FIRST_PID..);
        self.next_tid = Recorder::FIRST_PID + programs.len() as u32;
        let mut ready = VecDeque::new();
        let mut now = START_TIME;
        loop {
            let room = (units.len() + WAITING_PROCESSES).saturating_sub(ready.len());
            for (program, pid) in unstarted.by_ref().take(room) {
                ready.push_back(self.spawn(*program, pid)?);
            }
            if ready.is_empty() {
                break;
            }
            let running: Vec<Thread> = ready.drain(..ready.len().min(units.len())).collect();
            let (mut chunks, mut ended) = (Vec::new(), Vec::new());
            let start = now + KERNEL_TIME;
            for ((mut thread, (cpu, unit)), last_id) in
                running.into_iter().zip(&mut units).zip(&mut last_ids)
            {
                self.perf.cpu(*cpu).time(start);
                if let (Some(_), Some(&Target::Command(shell))) = (&thread.name, self.perf.target())
                    && shell != thread.pid
                {
                    self.perf.process(shell).fork(thread.pid, thread.pid);
                }
                let id = (thread.pid, thread.tid);
                self.switch(last_id.replace(id), id);
                if let Some(name) = thread.name.take() {
                    self.perf.exec(&name);
                }
                thread.last_cpu = *cpu;
                let end = self.run_chunk(&mut thread, unit.as_mut())?;
                if self.follows_tasks() && thread.instructions_left > 0 {
                    self.perf.time(end).switch_out();
                }
                now = now.max(end);
                chunks.push(Chunk {
                    stamp: Stamp { time: end, ..self.perf.stamp },
                    bytes: unit.take(),
                });
                if thread.instructions_left > 0 {
                    ready.push_back(thread);
                } else {
                    ended.push(thread);
                }
            }
            ready.extend(self.spawned.drain(..));
            self.sinks.write(&mut self.perf, chunks);
            now += KERNEL_TIME;
            for thread in ended {
                self.perf.thread(thread.pid, thread.tid).cpu(thread.last_cpu).time(now).exit();
                if let Some(process) = Rc::into_inner(thread.process) {
                    process.tally.borrow().add_to(&mut self.truth, self.symfs)?;
                }
            }
            self.perf.finished_round();
        }
        self.sinks.finish(&mut self.perf);
        self.perf.finish().context("cannot write the capture")?;
        self.truth.merge_blocks();
        Ok(self.truth)
    }

    fn spawn(&self, program: &dyn Program, pid: u32) -> Result<Thread> {
        let accesses = matches!(self.recorder.pmu, Pmu::Spe(_));
        Ok(Thread {
            pid,
            tid: pid,
            process: Rc::default(),
            name: Some(program.name().to_owned()),
            last_cpu: 0,
            events: program.start(self.symfs, accesses)?,
            instructions_left: self.recorder.instruction_limit,
        })
    }

    /// The events stop and start with the traced tasks, and say nothing of any other.
    fn follows_tasks(&self) -> bool {
        matches!(self.perf.target(), Some(Target::Command(_) | Target::Threads(_)))
    }

    /// Each thread is given by its process ID and its own.
    fn switch(&mut self, from: Option<(u32, u32)>, (pid, tid): (u32, u32)) {
        const IDLE: (u32, u32) = (0, 0);
        if !self.follows_tasks() {
            if from == Some((pid, tid)) {
                self.perf.thread(pid, tid);
                return;
            }
            let from = from.unwrap_or(IDLE);
            self.perf.thread(from.0, from.1).switch_to(pid, tid);
        }
        self.perf.thread(pid, tid).itrace_start();
        if let (Pmu::CoreSight(setup), None) = (&self.recorder.pmu, from) {
            setup.hardware_id(&mut self.perf);
        }
        if self.follows_tasks() {
            self.perf.switch_in();
        }
    }

    /// Runs the current thread until the unit is full or the thread ends, and returns the time.
    fn run_chunk(&mut self, thread: &mut Thread, unit: &mut dyn Unit) -> Result<u64> {
        let Stamp { pid, tid, cpu, mut time, .. } = self.perf.stamp;
        let mut tally = thread.process.tally.borrow_mut();
        let mut accesses = Vec::new();
        time += KERNEL_TIME;
        for event in &mut thread.events {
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
                    tally.mappings.push(mapping);
                    continue;
                }
                Event::Spawned(events) => {
                    let per_thread = matches!(self.perf.target(), Some(Target::Threads(_)));
                    ensure!(!per_thread, "a per-thread recording does not follow new threads");
                    self.perf.fork(pid, self.next_tid);
                    self.spawned.push(Thread {
                        pid,
                        tid: self.next_tid,
                        process: thread.process.clone(),
                        name: None,
                        last_cpu: cpu,
                        events,
                        instructions_left: self.recorder.instruction_limit,
                    });
                    self.next_tid += 1;
                    continue;
                }
            };
            thread.instructions_left = thread.instructions_left.saturating_sub(step.instructions());
            let last = thread.instructions_left == 0 || unit.size() >= self.recorder.chunk_bytes;
            step.exception = step.exception.or(last.then_some(Exception::Interrupt));

            let coherence =
                (Rc::strong_count(&thread.process) > 1).then_some(&thread.process.coherence);
            let seen = Observation { step, accesses: &accesses, pid, tid, coherence, time };
            unit.observe(&seen, &mut self.truth);
            tally.count(&step);
            if self.recorder.keep_ranges {
                self.truth.extend_ranges(&self.recorder.pmu, cpu, tid, &step);
            }
            accesses.clear();
            time += step.instructions() + step.exception.map_or(0, |_| KERNEL_TIME);
            if last {
                return Ok(time);
            }
        }
        thread.instructions_left = 0;
        Ok(time)
    }
}
