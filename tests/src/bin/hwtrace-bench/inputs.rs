//! The captures to time: made here from our workloads, or found at hand.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hwtrace_tests::workspace_root;

use crate::big_program;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Ete,
    Frames,
    Spe,
    Ptt,
    Snapshot,
    /// Large in one way, for the jobs in `scale`.
    Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    /// Mostly the cost of starting.
    Small,
    Usual,
    /// Ten times the usual. Peers would take too long.
    Large,
}

pub struct Input {
    pub name: String,
    pub path: PathBuf,
    pub symfs: PathBuf,
    pub kind: Kind,
    pub size: Size,
}

/// Whether `--goals` includes the input called `name`. The others repeat what these show.
pub fn has_goals(name: &str) -> bool {
    name.contains('/')
        || ["-large", "hot-code", "dense", BIG_PROGRAM].iter().any(|it| name.contains(it))
}

const BIG_PROGRAM: &str = "functions-400000";

/// The captures of real programs in `HWTRACE_LARGE`. The rest there are shapes.
const LARGE_PROGRAMS: [(&str, Kind); 3] =
    [("gcc", Kind::Ete), ("python", Kind::Ete), ("python-spe", Kind::Spe)];

/// The longest of each kind in `HWTRACE_BOARD`. Those of the kernel have its kcore.
const BOARD: [(&str, Kind); 5] = [
    ("ete-vhe/python", Kind::Ete),
    ("ete-vhe/kernel-all", Kind::Ete),
    ("etm4-etr/user-kernel", Kind::Frames),
    ("spe-vhe/spe-pipeline", Kind::Spe),
    ("ptt/ptt-8dw", Kind::Ptt),
];

/// Each program's source and the compiler's flags.
const WORKLOADS: [(&str, &str); 3] =
    [("text.cpp", "-O2 -g -static"), ("search.c", "-O2 -g"), ("sprawl.c", "-O0")];

/// Each capture's name, and how `hwtrace-synth` makes it from which programs.
const CAPTURES: [(&str, &str, &str); 17] = [
    ("ete-small", "search", "ete --per-thread --no-timestamps --instructions 300000"),
    ("ete-thread", "text", "ete --per-thread --no-timestamps --instructions 100000000"),
    (
        "ete-one-record",
        "search",
        "ete --per-thread --no-timestamps --one-record --instructions 100000000",
    ),
    ("ete-cpus", "text search", "ete --copies 2 --cpus 4 --vmid --instructions 25000000"),
    // A timestamp after each atom packet, as `perf record` asks for by default.
    (
        "ete-dense-times",
        "text search",
        "ete --copies 2 --cpus 4 --vmid --timestamp-bytes 1 --instructions 25000000",
    ),
    ("ete-cpus-large", "text search", "ete --copies 2 --cpus 4 --vmid --instructions 250000000"),
    ("ete-hot-code", "sprawl", "ete --per-thread --no-timestamps --instructions 100000000"),
    (
        "ete-128-cpus",
        "text search",
        "ete --copies 150 --cpus 128 --chunk-bytes 16384 --instructions 330000",
    ),
    ("ete-tiny-records", "text", "ete --chunk-bytes 256 --instructions 100000000"),
    (
        "etm4-frames",
        "text search",
        "etm4 --copies 2 --cpus 4 --return-stack --chunk-bytes 262144 --instructions 25000000",
    ),
    ("spe-small", "text", "spe --instructions 1000000"),
    ("spe-cpus", "text search", "spe --copies 2 --cpus 4 --period 32 --instructions 32000000"),
    (
        "spe-cpus-large",
        "text search",
        "spe --copies 2 --cpus 4 --period 32 --instructions 320000000",
    ),
    ("ptt-small", "", "ptt --entries 3000"),
    ("ptt-4dw", "", "ptt --entries 2000000"),
    ("ptt-8dw", "", "ptt --entries 2000000 --wide"),
    ("ptt-8dw-large", "", "ptt --entries 20000000 --wide"),
];

/// The inputs whose names are `wanted`. Makes those that `folder` lacks.
pub fn prepare(folder: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<Input>> {
    fs::create_dir_all(folder.join("symfs"))?;
    let mut inputs = Vec::new();
    for (name, programs, options) in CAPTURES.into_iter().filter(|(name, ..)| wanted(name)) {
        let input = described(name.to_owned(), folder.join(name).with_extension("data"));
        if !input.path.with_added_extension("truth.json").exists() {
            eprintln!("making {name}");
            synthesise(&input, programs, options, folder)?;
        }
        inputs.push(input);
    }
    if wanted(BIG_PROGRAM) {
        let path = folder.join(BIG_PROGRAM).with_extension("data");
        let input = Input { kind: Kind::Shape, ..described(BIG_PROGRAM.to_owned(), path) };
        if !input.path.exists() {
            eprintln!("making {BIG_PROGRAM}");
            big_program::make(&input.path, &input.symfs)?;
        }
        inputs.push(input);
    }
    inputs.extend(at_hand()?.into_iter().filter(|input| wanted(&input.name)));
    Ok(inputs)
}

/// The kind and size of a capture are in its name, and its programs beside it.
fn described(name: String, path: PathBuf) -> Input {
    let kinds =
        [("ete-", Kind::Ete), ("etm4-", Kind::Frames), ("spe-", Kind::Spe), ("ptt-", Kind::Ptt)];
    let sizes = [("-small", Size::Small), ("-large", Size::Large)];
    let kind = kinds
        .into_iter()
        .find(|(part, _)| name.contains(part))
        .map_or(Kind::Snapshot, |(_, kind)| kind);
    let size = sizes
        .into_iter()
        .find(|(end, _)| name.ends_with(end))
        .map_or(Size::Usual, |(_, size)| size);
    let symfs = if path.is_dir() { path.clone() } else { path.with_file_name("symfs") };
    Input { name, path, symfs, kind, size }
}

fn at_hand() -> Result<Vec<Input>> {
    let mut inputs = captures_in("HWTRACE_CAPTURES", "standard")?;
    for input in captures_in("HWTRACE_LARGE", "large")? {
        let program = LARGE_PROGRAMS.iter().find(|(name, _)| input.name == format!("large/{name}"));
        inputs.push(Input { kind: program.map_or(Kind::Shape, |&(_, kind)| kind), ..input });
    }
    if let Some(folder) = path_from_env("HWTRACE_BOARD") {
        inputs.extend(BOARD.map(|(name, kind)| {
            let path = folder.join(format!("{name}.data"));
            let (name, symfs) = (format!("board/{name}"), path.with_file_name("symfs"));
            Input { name, path, symfs, kind, size: Size::Small }
        }));
    }
    let snapshot = workspace_root().join("../shared/corpus/snapshots/bugfix-exact-match");
    inputs.extend(
        snapshot.exists().then(|| described("real/bugfix-exact-match".to_owned(), snapshot)),
    );
    Ok(inputs)
}

/// The captures in the folder that `variable` names, if it is set, as `GROUP/NAME`.
fn captures_in(variable: &str, group: &str) -> Result<Vec<Input>> {
    let Some(folder) = path_from_env(variable) else { return Ok(Vec::new()) };
    let mut paths: Vec<_> =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "data"));
    paths.sort();
    let name = |path: &Path| format!("{group}/{}", path.file_stem().unwrap_or_default().display());
    Ok(paths.into_iter().map(|path| described(name(&path), path)).collect())
}

pub fn path_from_env(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from)
}

fn synthesise(input: &Input, programs: &str, options: &str, folder: &Path) -> Result<()> {
    let mut synth = Command::new(std::env::current_exe()?.with_file_name("hwtrace-synth"));
    synth.args(options.split(' ')).arg("-o").arg(&input.path);
    for program in programs.split_whitespace() {
        // More rounds than the instruction limit allows.
        synth.arg("--run").arg(format!("{} 1000000", compiled(program, folder)?.display()));
    }
    if !programs.is_empty() {
        synth.arg("--symfs").arg(&input.symfs);
    }
    run(&mut synth)
}

fn compiled(name: &str, folder: &Path) -> Result<PathBuf> {
    let program = folder.join(name);
    let (source, flags) = WORKLOADS
        .into_iter()
        .find(|(source, _)| source.starts_with(name))
        .context("no such workload")?;
    if !program.exists() {
        let mut compiler = Command::new(if source.ends_with(".c") {
            "aarch64-linux-gnu-gcc"
        } else {
            "aarch64-linux-gnu-g++"
        });
        compiler.arg(workspace_root().join("tests/workloads").join(source)).args(flags.split(' '));
        run(compiler.args(["-Wl,--build-id", "-o"]).arg(&program))?;
    }
    Ok(program)
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
