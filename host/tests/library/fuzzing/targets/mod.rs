//! One target for each parser. `tests/fuzz` gives them to libFuzzer, and the test beside this file
//! gives them seeded mutations.

mod armv7;
mod board;
mod containers;
mod files;
mod job;
mod kernel;
mod machine;
mod programs;
mod raw;
mod sysfs;
mod text;
mod traces;

use hwtrace_tests::damage::Specimen;
use hwtrace_tests::{Args, Case, workspace_root};

pub struct Target {
    pub name: &'static str,
    /// Sound inputs, without the byte of [`Choice`].
    seeds: fn() -> Vec<Vec<u8>>,
    /// Returns whether the input gave a result.
    run: fn(&Case, Choice, &[u8]) -> bool,
}

pub const TARGETS: &[Target] = &[
    traces::PERF_DATA,
    containers::BIG_ENDIAN,
    containers::SIMPLEPERF,
    traces::INFO,
    traces::FRAMES,
    traces::ETM4,
    armv7::ETM3,
    armv7::PTM,
    raw::ITM,
    raw::STM,
    raw::RAW,
    raw::FIRMWARE,
    raw::ANY_FILE,
    traces::SPE,
    traces::PTT,
    files::ELF,
    files::DWARF,
    files::PROBES,
    files::COUNTS,
    files::JITDUMP,
    files::APK,
    files::TAR,
    programs::UNWIND,
    programs::OTHER_MACHINES,
    programs::FIELDS,
    programs::SPLIT_DWARF,
    programs::SOURCE,
    programs::JIT_MAP,
    kernel::VMLINUX,
    kernel::MODULE,
    kernel::PATCHES,
    kernel::KALLSYMS,
    sysfs::SYSFS,
    text::SNAPSHOT,
    text::ITRACE,
    text::FILTERS,
    text::FLAGS,
    text::PLUGIN_OPTIONS,
    text::CONFIG,
    text::SPE_MODELS,
    text::PCI,
];

impl Target {
    /// Each sound input, with each choice of command. A large one is slow, and gets fewer.
    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let with_choices = |seed: Vec<u8>| {
            let choices = (0..Choice::COMMANDS).step_by(1 + 2 * (seed.len() >> 13));
            choices.map(move |choice| [&[choice][..], &seed].concat())
        };
        (self.seeds)().into_iter().flat_map(with_choices).collect()
    }

    /// Panics only if hwtrace has a bug. Returns whether `input` gave a result.
    pub fn run(&self, case: &Case, input: &[u8]) -> bool {
        input.split_first().is_some_and(|(&choice, rest)| (self.run)(case, Choice(choice), rest))
    }
}

/// An input's first byte, which says what to do with the rest.
#[derive(Clone, Copy)]
struct Choice(u8);

impl Choice {
    /// At least as many as any list to pick from.
    const COMMANDS: u8 = 48;

    fn pick<T: Copy>(self, items: &[T]) -> T {
        assert!(items.len() <= Self::COMMANDS.into());
        items[usize::from(self.0 & 0x7f) % items.len()]
    }

    fn run(self, case: &Case, input: &str, line: impl Args) -> bool {
        job::run(case, input, line, self.0 & 0x80 != 0)
    }

    /// Runs one of the commands that suit `specimen` on the case's perf.data.
    fn decode(self, case: &Case, specimen: Specimen) -> bool {
        self.run(case, "perf.data", self.pick(&specimen.commands()))
    }
}

/// The texts of `N` files, which have a zero byte between each two. Those that it lacks are empty.
fn texts<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut texts = input.splitn(N, |&byte| byte == 0);
    [(); N].map(|()| texts.next().unwrap_or_default())
}

/// A file of this repository.
fn read(path: &str) -> Vec<u8> {
    std::fs::read(workspace_root().join(path)).expect("the file is in the repository")
}

/// Takes a little-endian number off the front of `input`, or zero if it is used up.
fn take_u32(input: &mut &[u8]) -> u32 {
    let bytes = input.split_off(..4).and_then(|bytes| bytes.try_into().ok());
    bytes.map_or(0, u32::from_le_bytes)
}
