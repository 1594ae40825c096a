//! A folder for one test.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Args, Run, binary, plugin_dir};
use crate::Elf;
use crate::perf::{Mapping, PerfData};

/// Tiny work units have this size, or cut a larger capture into about this many, to keep tests quick.
const TINY_UNIT_BYTES: u64 = 16;
const TINY_UNITS: u64 = 150;

/// A temporary folder that is the working directory and the home of what runs in it.
///
/// `hwtrace` finds [`Case::data`] by default, and gets `--symfs` once anything is in [`Case::symfs`].
pub struct Case {
    folder: TempDir,
}

impl Default for Case {
    fn default() -> Self {
        Self::new()
    }
}

impl Case {
    pub fn new() -> Self {
        Self { folder: TempDir::new().expect("there should be a temporary folder") }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Where the capture goes.
    pub fn data(&self) -> PathBuf {
        self.path("perf.data")
    }

    /// The root of the traced machine's files.
    pub fn symfs(&self) -> PathBuf {
        self.path("symfs")
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        let folder = path.parent().expect("a file is in a folder");
        fs::create_dir_all(folder).and_then(|()| fs::write(&path, content)).expect("cannot write");
        path
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.path(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Puts a program at the absolute `path` of the traced machine, and returns its mapping.
    /// `/vmlinux` is mapped as the kernel, and must start with the symbol `_text`.
    pub fn install(&self, path: &str, elf: &Elf) -> Mapping {
        self.write(format!("symfs{path}"), elf.to_bytes());
        match path {
            "/vmlinux" => {
                Mapping { file_offset: elf.address, ..elf.mapping("[kernel.kallsyms]_text") }
            }
            _ => elf.mapping(path),
        }
    }

    /// Finishes a capture in which `prog` runs `/prog` from time 1 and leaves one AUX record.
    pub fn capture(&self, mut perf: PerfData, program: &Elf, aux: &[u8], flags: u64) {
        perf.time(1).exec("prog").mmap(&self.install("/prog", program)).itrace_start();
        perf.time(1_000_000).trace(aux, flags);
        perf.finish().expect("cannot write the capture");
    }

    /// Any program, set to run here with none of the user's settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_clear().env("HOME", self.folder.path());
        command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
        command
    }

    /// `hwtrace` with exactly `args`, for a test that sets its input or environment.
    pub fn hwtrace(&self, args: impl Args) -> Command {
        let mut command = self.command(binary());
        command.args(args.into_args());
        command
    }

    /// Runs a program such as [`tool`](super::tool) finds.
    #[track_caller]
    pub fn run_tool(&self, program: impl AsRef<OsStr>, args: impl Args) -> Run {
        Run::of(self.command(program).args(args.into_args()))
    }

    /// Runs `hwtrace`.
    #[track_caller]
    pub fn run(&self, args: impl Args) -> Run {
        let mut args = args.into_args();
        if self.symfs().exists() && !args.iter().any(|arg| arg == "--symfs") {
            args.extend("--symfs symfs".into_args());
        }
        Run::of(&mut self.hwtrace(args))
    }

    /// Runs `hwtrace` with its plugins loaded from shared libraries.
    #[track_caller]
    pub fn run_loaded(&self, args: impl Args) -> Run {
        let loading = crate::args!["--no-builtin-plugins", "--plugin-dir", plugin_dir()];
        self.run([loading.into_args(), args.into_args()].concat())
    }

    /// Runs `hwtrace` built in and loaded, on 1, 4 and 64 threads, with usual and tiny units and
    /// batches. Asserts the same exit status, stdout, stderr and `-o` file from all.
    #[track_caller]
    pub fn every_path(&self, args: impl Args) -> Run {
        let args = args.into_args();
        let mut results = self.paths().into_iter().map(|(loaded, options)| {
            let line = [options.into_args(), args.clone()].concat();
            let run = if loaded { self.run_loaded(line) } else { self.run(line) };
            (run, self.output_file(&args))
        });
        let (first, first_file) = results.next().expect("there is a path");
        for (run, file) in results {
            let both = format!("\n  {}\n  {}", first.command, run.command);
            assert_eq!((first.code, &first.stderr), (run.code, &run.stderr), "these differ:{both}");
            let lines = first.stdout.lines().zip(run.stdout.lines());
            let difference = lines.enumerate().find(|(_, (one, other))| one != other);
            assert!(
                first.stdout_bytes == run.stdout_bytes,
                "stdout differs at {difference:?}:{both}"
            );
            assert!(first_file == file, "the output files differ:{both}");
        }
        first
    }

    /// Whether the plugins are loaded from files, and the other options of each way to run.
    fn paths(&self) -> [(bool, String); 4] {
        let size = fs::metadata(self.data()).map_or(0, |file| file.len());
        let tiny = TINY_UNIT_BYTES.max(size / TINY_UNITS);
        [
            (false, "-j 1".into()),
            (true, "-j 4".into()),
            (false, format!("-j 64 --unit-bytes {tiny} --batch-len 3")),
            (true, format!("-j 1 --unit-bytes {} --batch-len 1", 30 * tiny + 1)),
        ]
    }

    fn output_file(&self, args: &[OsString]) -> Option<Vec<u8>> {
        let path = self.path(args.iter().skip_while(|arg| *arg != "-o").nth(1)?);
        path.is_file().then(|| fs::read(path).ok())?
    }
}

/// `command`, made to heed Ctrl-C. Tests that a script runs in the background inherit it ignored.
pub fn interruptible(command: &Command) -> Command {
    let mut wrapper = Command::new("env");
    wrapper.arg("--default-signal").arg(command.get_program()).args(command.get_args());
    wrapper.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapper.current_dir(command.get_current_dir().expect("a command of a Case"));
    wrapper
}
