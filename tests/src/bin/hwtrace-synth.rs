//! Writes emulated captures, each with the truth about it in `OUTPUT.truth.json`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, value_parser};
use hwtrace_tests::coresight::{self, PidField};
use hwtrace_tests::model::{Pmu, Recorder};
use hwtrace_tests::programs::{Emulated, Program};
use hwtrace_tests::{ptt, spe};

/// Traces AArch64 programs under qemu-user into the perf.data that hardware would give.
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    trace: Trace,
    /// The capture. What ran goes to OUTPUT.truth.json
    #[arg(short, long, global = true, default_value = "perf.data")]
    output: PathBuf,
    /// For the model's random choices
    #[arg(long, global = true, default_value_t = 1)]
    seed: u64,
}

#[derive(Subcommand)]
enum Trace {
    /// ETE, in a TRBE for each CPU
    Ete(Flow),
    /// ETMv4, in formatter frames
    Etm4(Flow),
    /// SPE, with events and latencies from a toy cache
    Spe {
        #[command(flatten)]
        machine: Machine,
        /// Instructions between samples, on average
        #[arg(long, default_value_t = 64, value_parser = value_parser!(u64).range(1..))]
        period: u64,
        /// Give branch records the previous branch's target
        #[arg(long)]
        previous_targets: bool,
    },
    /// Modelled PCIe traffic, with its devices listed in OUTPUT.pci
    Ptt {
        #[arg(long, default_value_t = 1 << 20)]
        entries: usize,
        /// 8DW entries, not 4DW
        #[arg(long)]
        wide: bool,
        /// Have the host refuse some reads of one device, and leave a few unanswered
        #[arg(long)]
        failures: bool,
    },
}

#[derive(Args)]
struct Machine {
    /// A program and its arguments, split at spaces. It is recorded as /NAME
    #[arg(long, required = true, value_name = "COMMAND")]
    run: Vec<String>,
    /// Run each command this many times, as separate processes
    #[arg(long, default_value_t = 1)]
    copies: usize,
    /// The folder that receives the programs and their libraries
    #[arg(long, default_value = "symfs")]
    symfs: PathBuf,
    /// Where dynamic programs find their libraries
    #[arg(long, default_value = Emulated::SYSROOT)]
    sysroot: PathBuf,
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=256))]
    cpus: u32,
    /// Stop each thread after about this many instructions
    #[arg(long)]
    instructions: Option<u64>,
    /// The trace that a thread leaves before it is interrupted: one AUX record
    #[arg(long, default_value_t = 1 << 20)]
    chunk_bytes: usize,
    /// Put all of a buffer's trace in one AUX record
    #[arg(long)]
    one_record: bool,
    /// A buffer for each thread, not each CPU
    #[arg(long)]
    per_thread: bool,
    #[arg(long)]
    no_timestamps: bool,
}

#[derive(Args)]
struct Flow {
    #[command(flatten)]
    machine: Machine,
    #[arg(long)]
    return_stack: bool,
    /// Put the PID in VMID, as a kernel at EL2 does
    #[arg(long)]
    vmid: bool,
    #[arg(long)]
    cycle_counts: bool,
    /// Trace this many elements ahead, with cancels and mispredicts
    #[arg(long, default_value_t = 0, value_name = "DEPTH")]
    speculation: u32,
    /// The trace between sync points
    #[arg(long, default_value_t = 4096)]
    sync_bytes: usize,
    /// The trace between timestamps
    #[arg(long, default_value_t = 512)]
    timestamp_bytes: usize,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let truth = match &cli.trace {
        Trace::Ete(flow) => flow.record(&cli, coresight::Setup::ete())?,
        Trace::Etm4(flow) => flow.record(&cli, coresight::Setup::etm4())?,
        &Trace::Spe { ref machine, period, previous_targets } => {
            let setup = spe::Setup {
                period,
                timestamps: !machine.no_timestamps,
                per_thread: machine.per_thread,
                ..spe::Setup::cpus(machine.cpus as usize)
            };
            machine.record(&cli, Recorder { previous_targets, ..Recorder::new(setup) })?
        }
        &Trace::Ptt { entries, wide, failures } => {
            let format = if wide { ptt::Format::Dw8 } else { ptt::Format::Dw4 };
            let mut traffic = ptt::Traffic::new(cli.seed);
            traffic.has_failures = failures;
            traffic.record(format, entries, &cli.output).context("cannot write the capture")?;
            fs::write(cli.output.with_added_extension("pci"), ptt::Traffic::DEVICES)
                .context("cannot write the list of devices")?;
            serde_json::to_string(&traffic.truth)?
        }
    };
    fs::write(cli.output.with_added_extension("truth.json"), truth)
        .context("cannot write the truth")
}

impl Flow {
    fn record(&self, cli: &Cli, base: coresight::Setup) -> Result<String> {
        let pmu = Pmu::CoreSight(coresight::Setup {
            cpus: (0..self.machine.cpus).collect(),
            per_thread: self.machine.per_thread,
            timestamps: !self.machine.no_timestamps,
            pid_field: if self.vmid { PidField::Vmid } else { PidField::ContextId },
            return_stack: self.return_stack,
            cycle_counts: self.cycle_counts,
            cycle_counts_commit: self.speculation > 0,
            speculation_depth: self.speculation,
            ..base
        });
        let Self { sync_bytes, timestamp_bytes, .. } = *self;
        self.machine.record(cli, Recorder { sync_bytes, timestamp_bytes, ..Recorder::new(pmu) })
    }
}

impl Machine {
    /// Returns the truth as JSON.
    fn record(&self, cli: &Cli, recorder: Recorder) -> Result<String> {
        let recorder = Recorder {
            chunk_bytes: self.chunk_bytes,
            one_record: self.one_record,
            instruction_limit: self.instructions.unwrap_or(u64::MAX),
            seed: cli.seed,
            ..recorder
        };
        let programs: Vec<Emulated> = self.run.iter().map(|line| self.program(line)).collect();
        let processes = Vec::from_iter(programs.iter().map(|program| program as &dyn Program));
        let truth = recorder.record(&processes.repeat(self.copies), &cli.output, &self.symfs)?;
        Ok(serde_json::to_string(&truth)?)
    }

    fn program(&self, line: &str) -> Emulated {
        let mut words = line.split_whitespace().map(String::from);
        let program = Emulated::new(words.next().unwrap_or_default());
        Emulated { arguments: words.collect(), sysroot: self.sysroot.clone(), ..program }
    }
}
