//! The `recorder/1` interface: presets that turn a machine's PMUs into events for `perf record`.
#![allow(unsafe_code)]

use std::ffi::c_void;

use abi_stable::StableAbi;

use crate::callbacks::State;
use crate::status::{attempt, bad_option, guard};
use crate::{Failure, InterfaceTable, OptionSpec, Pmu, Result, Setting, Slice, Status, Str};

/// Records the PMUs that the same plugin's [`Matcher`](crate::Matcher) claims.
pub trait Recorder {
    /// The first is the default.
    const PRESETS: &'static [Preset<'static>];
    /// What `hwtrace record --set` takes with any of the presets.
    const OPTIONS: &'static [OptionSpec<'static>] = &[];

    /// Says what `hwtrace record --list` shows of a PMU.
    fn describe(pmu: Pmu<'_>, facts: &mut PmuFacts<'_>) -> Result<()>;

    /// Adds a preset's events, or refuses what the driver would.
    fn build(request: &RecordRequest<'_>, recording: &mut Recording<'_>) -> Result<()>;
}

/// A usual way to record.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Preset<'a> {
    pub name: Str<'a>,
    pub help: Str<'a>,
}

impl<'a> Preset<'a> {
    pub const fn new(name: &'a str, help: &'a str) -> Self {
        Self { name: Str::new(name), help: Str::new(help) }
    }
}

/// A boolean option. If a recorder declares it, the host saves the machine's PCI devices beside the
/// capture, unless the user sets it to false. Since API 1.1.
pub const OPTION_SAVE_PCI_DEVICES: &str = "save_pci_devices";

/// The user wants the kernel traced as well as user code.
pub const RECORD_KERNEL: u64 = 0x1;
/// The user named running processes to follow.
pub const RECORD_PROCESSES: u64 = 0x2;

/// What the user asked to record.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct RecordRequest<'a> {
    /// One of the plugin's presets.
    pub preset: Str<'a>,
    /// The PMUs that the plugin claims and the user allows, sorted by name. There is at least one.
    pub pmus: Slice<'a, Pmu<'a>>,
    /// The user's values for the recorder's options, already checked against their types.
    pub options: Slice<'a, Setting<'a>>,
    /// `RECORD_*` bits.
    pub flags: u64,
}

impl<'a> RecordRequest<'a> {
    /// The value of an option, if the user set it.
    pub fn option(&self, name: &str) -> Option<Str<'a>> {
        Setting::last(&self.options, name)
    }

    /// The value of an integer option, if the user set it. A boolean is 0 or 1.
    pub fn number(&self, name: &str) -> Result<Option<u64>> {
        let parse = |value: Str<'_>| {
            let text = value.text();
            let number = text.parse::<bool>().map(u64::from).or_else(|_| text.parse());
            number.map_err(|_| bad_option(format!("{name}={text} is out of range")))
        };
        self.option(name).map(parse).transpose()
    }

    /// perf's modifiers for the privilege levels that the user wants traced.
    pub fn modifiers(&self) -> &'static str {
        if self.flags & RECORD_KERNEL == 0 { "u" } else { "uk" }
    }
}

/// Collects what there is to know about a PMU.
#[repr(C)]
#[derive(StableAbi)]
pub struct PmuFacts<'a> {
    state: State<'a>,
    fact: unsafe extern "C" fn(state: *mut c_void, name: Str<'_>, value: Str<'_>),
}

callbacks!(PmuFacts<'a>: PmuFactsTarget {
    /// Adds a line, such as the PMU's sinks or filters.
    fn fact(name: Str<'_>, value: Str<'_>);
});

/// Collects the plugin's part of perf's command line.
#[repr(C)]
#[derive(StableAbi)]
pub struct Recording<'a> {
    state: State<'a>,
    event: unsafe extern "C" fn(state: *mut c_void, event: Str<'_>),
    argument: unsafe extern "C" fn(state: *mut c_void, argument: Str<'_>),
    needs_whole_cpus: unsafe extern "C" fn(state: *mut c_void),
    needs_kernel_access: unsafe extern "C" fn(state: *mut c_void),
    note: unsafe extern "C" fn(state: *mut c_void, note: Str<'_>),
}

callbacks!(Recording<'a>: RecordingTarget {
    /// Adds an event, in the syntax of perf's `-e`.
    fn event(event: Str<'_>);
    /// Adds one argument of `perf record`, after the events so far. `-m,SIZE` gives the largest AUX
    /// buffer that is of use, which the host lowers to fit the machine; `--mmap-pages=,SIZE` is exact.
    fn argument(argument: Str<'_>);
    /// Says that the PMU cannot follow a task, so that perf gets `-a` unless the user named CPUs.
    fn needs_whole_cpus();
    /// Says that the events take the same permission as tracing the kernel.
    fn needs_kernel_access();
    /// Tells the user what the recording will lack.
    fn note(note: Str<'_>);
});

/// The table of `recorder/1`.
#[repr(C)]
#[derive(StableAbi)]
pub struct RecorderTable {
    presets: Slice<'static, Preset<'static>>,
    options: Slice<'static, OptionSpec<'static>>,
    describe:
        extern "C" fn(pmu: &Pmu<'_>, facts: &mut PmuFacts<'_>, failure: &mut Failure<'_>) -> Status,
    build: extern "C" fn(
        request: &RecordRequest<'_>,
        recording: &mut Recording<'_>,
        failure: &mut Failure<'_>,
    ) -> Status,
}

// SAFETY: no other table has this id.
unsafe impl InterfaceTable for RecorderTable {
    const ID: &'static str = "recorder/1";
}

impl RecorderTable {
    /// The table that calls `R`.
    pub const fn of<R: Recorder>() -> Self {
        Self {
            presets: Slice::new(R::PRESETS),
            options: Slice::new(R::OPTIONS),
            describe: describe::<R>,
            build: build::<R>,
        }
    }

    pub fn presets(&self) -> &'static [Preset<'static>] {
        self.presets.as_slice()
    }

    pub fn options(&self) -> &'static [OptionSpec<'static>] {
        self.options.as_slice()
    }

    pub fn describe(&self, pmu: Pmu<'_>, facts: &mut PmuFacts<'_>) -> Result<(), String> {
        attempt(|failure| (self.describe)(&pmu, facts, failure))
    }

    pub fn build(
        &self,
        request: &RecordRequest<'_>,
        recording: &mut Recording<'_>,
    ) -> Result<(), String> {
        attempt(|failure| (self.build)(request, recording, failure))
    }
}

extern "C" fn describe<R: Recorder>(
    pmu: &Pmu<'_>,
    facts: &mut PmuFacts<'_>,
    failure: &mut Failure<'_>,
) -> Status {
    guard(failure, || R::describe(*pmu, facts))
}

extern "C" fn build<R: Recorder>(
    request: &RecordRequest<'_>,
    recording: &mut Recording<'_>,
    failure: &mut Failure<'_>,
) -> Status {
    guard(failure, || R::build(request, recording))
}
