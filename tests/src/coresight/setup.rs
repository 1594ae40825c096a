//! How the trace units were configured, and what perf records about that.

use std::io;
use std::path::Path;

use super::{Context, frames};
use crate::perf::{Header, PMU_TYPE, PerfData, Target, TimeConv, aux_flag};
use crate::{Case, Elf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Etm4,
    Ete,
}

/// Where the kernel puts the running thread's ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PidField {
    None,
    ContextId,
    /// The kernel runs at EL2.
    Vmid,
}

/// The trace units of a machine, all alike. Change it with `Setup { timestamps: true, ..Setup::ete() }`.
#[derive(Clone, Debug)]
pub struct Setup {
    pub protocol: Protocol,
    pub cpus: Vec<u32>,
    /// Of AUXTRACE_INFO. From 2, trace IDs come in hardware ID records.
    pub info_version: u64,
    /// Formatter frames in a shared sink, not raw trace in one TRBE for each CPU.
    pub formatted: bool,
    /// One trace ID for all CPUs, which then need a sink each.
    pub shared_trace_id: Option<u8>,
    pub per_thread: bool,
    pub pipe: bool,
    pub pid_field: PidField,
    pub timestamps: bool,
    /// TS_SOURCE: timestamps are on the kernel's clock.
    pub kernel_clock: bool,
    pub return_stack: bool,
    pub cycle_counts: bool,
    /// Cycle-count packets also commit elements: TRCIDR0.COMMOPT is clear.
    pub cycle_counts_commit: bool,
    /// TRCIDR8: how many elements can wait for a commit.
    pub speculation_depth: u32,
    /// TRCIDR2.WFXMODE: WFI and WFE give atoms.
    pub wfx_waypoints: bool,
}

const AUXTRACE_CS_ETM: u32 = 3;
/// TRBE keeps its write pointer aligned, and the driver fills the gap with Ignore packets.
const TRBE_ALIGNMENT: usize = 64;
const IGNORE: u8 = 0x70;

impl Setup {
    /// ETE in a TRBE on CPU 0, with the PID in CONTEXTID and no timestamps.
    pub fn ete() -> Self {
        Self {
            protocol: Protocol::Ete,
            cpus: vec![0],
            info_version: 2,
            formatted: false,
            shared_trace_id: None,
            per_thread: false,
            pipe: false,
            pid_field: PidField::ContextId,
            timestamps: false,
            kernel_clock: true,
            return_stack: false,
            cycle_counts: false,
            cycle_counts_commit: false,
            speculation_depth: 0,
            wfx_waypoints: true,
        }
    }

    /// As [`Setup::ete`], but ETMv4 in formatter frames.
    pub fn etm4() -> Self {
        Self { protocol: Protocol::Etm4, formatted: true, wfx_waypoints: false, ..Self::ete() }
    }

    /// Writes the case's capture: process 1000, `prog`, runs `/prog` on the first CPU.
    pub fn capture(&self, case: &Case, program: &Elf, trace: &[u8]) {
        let perf = self.create(case.data()).expect("cannot create the capture");
        case.capture(perf, program, &self.sink_bytes(self.cpus[0], trace), self.aux_flags());
    }

    /// Starts a capture with the usual [`Setup::header`] and the [`Setup::preamble`].
    pub fn create(&self, path: impl AsRef<Path>) -> io::Result<PerfData> {
        let mut perf = self.header().create(path)?;
        self.preamble(&mut perf);
        Ok(perf)
    }

    pub fn header(&self) -> Header {
        let config = bits(&[
            (12, self.cycle_counts),
            (14, self.pid_field == PidField::ContextId),
            (15, self.pid_field == PidField::Vmid),
            (28, self.timestamps),
            (29, self.return_stack),
        ]);
        let header =
            Header::aux("cs_etm", config).cpus(self.cpus.iter().max().map_or(1, |cpu| cpu + 1));
        Header { per_thread: self.per_thread, pipe: self.pipe, ..header }
    }

    /// TIME_CONV, AUXTRACE_INFO and the hardware IDs. Leaves the first CPU current.
    pub fn preamble(&self, perf: &mut PerfData) {
        perf.time_conv(TimeConv::default()).auxtrace_info(AUXTRACE_CS_ETM, &self.info());
        for &cpu in &self.cpus {
            self.hardware_id(perf.cpu(cpu));
        }
        perf.cpu(self.cpus[0]);
    }

    /// Starts a capture of `target` as perf 7.3 does. The hardware IDs are yet to come.
    pub fn record(&self, target: Target, path: impl AsRef<Path>) -> io::Result<PerfData> {
        let mut header = self.header().recording(target);
        // The term has moved from bit 28 to a field for an interval.
        let config = &mut header.events[0].config[0];
        *config = *config & !(1 << 28) | bits(&[(4, self.timestamps)]);
        let mut perf = header.create(path)?;
        perf.time_conv(TimeConv::default()).id_index();
        perf.auxtrace_info(AUXTRACE_CS_ETM, &self.info()).finished_init();
        Ok(perf)
    }

    /// The driver's note of the current CPU's trace ID and sink, when that CPU first traces.
    pub fn hardware_id(&self, perf: &mut PerfData) {
        const MINOR_VERSION_WITH_SINK: u64 = 1 << 56;
        let cpu = perf.stamp.cpu;
        if self.info_version >= 2 {
            let id = u64::from(self.sink(cpu)) << 8 | u64::from(self.trace_id(cpu));
            perf.hardware_id(MINOR_VERSION_WITH_SINK | id);
        }
    }

    /// Adds what the current CPU's sink holds as one AUX record, placed as the sink's driver does.
    pub fn drain(&self, perf: &mut PerfData, bytes: &[u8]) {
        let alignment = if self.formatted { 1 } else { TRBE_ALIGNMENT as u64 };
        perf.aligned_trace(bytes, self.aux_flags(), alignment, IGNORE);
    }

    /// Adds packets from the current CPU as one AUX record, with any further `flags`.
    pub fn write(&self, perf: &mut PerfData, trace: &[u8], flags: u64) {
        perf.trace(&self.sink_bytes(perf.stamp.cpu, trace), self.aux_flags() | flags);
    }

    /// What the sink holds once `cpu` has sent it `trace`.
    pub fn sink_bytes(&self, cpu: u32, trace: &[u8]) -> Vec<u8> {
        if self.formatted {
            return frames(&[(self.trace_id(cpu), trace)]);
        }
        let mut padded = trace.to_vec();
        padded.resize(trace.len().next_multiple_of(TRBE_ALIGNMENT), IGNORE);
        padded
    }

    pub fn aux_flags(&self) -> u64 {
        if self.formatted { 0 } else { aux_flag::RAW }
    }

    pub fn trace_id(&self, cpu: u32) -> u8 {
        self.shared_trace_id.unwrap_or(legacy_trace_id(cpu))
    }

    /// Up to 32 CPUs share a formatted sink.
    pub fn sink(&self, cpu: u32) -> u32 {
        1 + if self.formatted && self.shared_trace_id.is_none() { cpu / 32 } else { cpu }
    }

    /// The context of thread `tid` at exception level `el`.
    pub fn context(&self, el: u8, tid: u32) -> Context {
        Context {
            vmid: (self.pid_field == PidField::Vmid).then_some(tid),
            context_id: (self.pid_field == PidField::ContextId).then_some(tid),
            ..Context::at(el)
        }
    }

    /// The words of AUXTRACE_INFO.
    pub fn info(&self) -> Vec<u64> {
        let pmu_and_cpus = u64::from(PMU_TYPE) << 32 | self.cpus.len() as u64;
        let mut words = vec![self.info_version, pmu_and_cpus, 0];
        for &cpu in &self.cpus {
            let mut parameters: Vec<u64> = self.registers(cpu).iter().map(|it| it.1).collect();
            parameters.extend((self.info_version > 0).then_some(u64::from(self.kernel_clock)));
            words.push(match self.protocol {
                Protocol::Etm4 => 0x4040_4040_4040_4040,
                Protocol::Ete => 0x5050_5050_5050_5050,
            });
            words.push(cpu.into());
            words.extend((self.info_version > 0).then_some(parameters.len() as u64));
            words.extend(parameters);
        }
        words
    }

    /// The registers that perf records, in its order.
    pub fn registers(&self, cpu: u32) -> Vec<(&'static str, u64)> {
        let in_vmid = self.pid_field == PidField::Vmid;
        let config = bits(&[
            (0, true),
            (4, self.cycle_counts),
            (6, self.pid_field == PidField::ContextId),
            (7, in_vmid),
            (11, self.timestamps),
            (12, self.return_stack),
            (15, in_vmid),
        ]);
        let trace_id =
            if self.info_version < 2 { self.trace_id(cpu) } else { legacy_trace_id(cpu) };
        // 64-bit timestamps, Q elements, four events, a return stack, cycle counting.
        let features = 0x0801_8ea1 | bits(&[(29, !self.cycle_counts_commit)]);
        // 20-bit cycle counts, 32-bit VMID and CONTEXTID, 64-bit addresses.
        let sizes = 0x1000_1088 | bits(&[(31, self.wfx_waypoints)]);
        let ete = self.protocol == Protocol::Ete;
        let mut registers = vec![
            ("TRCCONFIGR", config),
            ("TRCTRACEIDR", trace_id.into()),
            ("TRCIDR0", features),
            ("TRCIDR1", if ete { 0x4100_fff0 } else { 0x4100_f440 }),
            ("TRCIDR2", sizes),
            ("TRCIDR8", self.speculation_depth.into()),
            ("TRCAUTHSTATUS", 0xcc),
        ];
        // ETE 1.3, the first with instrumentation packets.
        registers.extend(ete.then_some(("TRCDEVARCH", 0x4773_5a13)));
        registers
    }
}

fn legacy_trace_id(cpu: u32) -> u8 {
    0x10 + 2 * (cpu % 32) as u8
}

fn bits(bits: &[(u32, bool)]) -> u64 {
    bits.iter().map(|&(bit, set)| u64::from(set) << bit).sum()
}
