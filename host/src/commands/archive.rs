//! `hwtrace archive`: a capture and its code in one tar file.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use clap::{Arg, ArgMatches, Args, value_parser};

use crate::capture::{self, MapKind};
use crate::cli::{Action, Command, Globals};
use crate::code::{Bundle, Cause};
use crate::job::{Destination, JobOptions, Outcome, Readers, open_capture};
use crate::machine::Machine;
use crate::text::printable;
use crate::{Error, Result};

/// The flags of a decoding job that say where a capture and its code are.
const INPUT_FLAGS: [&str; 5] = ["input", "symfs", "buildid_dir", "vmlinux", "kallsyms"];
/// How many missing binaries stderr names.
const MISSING_SHOWN: usize = 10;

inventory::submit!(Command {
    name: "archive",
    rank: 81,
    about: "Bundle a capture with the code that it needs, to decode on another machine",
    examples: "hwtrace archive -i perf.data -o run.tar\n\
               hwtrace archive --symfs ./sysroot -o - | zstd > run.tar.zst",
    flags,
    action: Action::Run(run),
});

fn flags(command: clap::Command) -> clap::Command {
    let job = JobOptions::augment_args(clap::Command::new(""));
    let inputs = job.get_arguments().filter(|arg| INPUT_FLAGS.contains(&arg.get_id().as_str()));
    let output = Arg::new("output")
        .short('o')
        .long("output")
        .value_name("PATH")
        .help("A .tar file, or - for stdout [default: the input's name and .hwtrace.tar]")
        .value_parser(value_parser!(PathBuf));
    command.arg(output).args(inputs)
}

fn run(globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let registry = globals.registry()?;
    let options = globals.job(matches, &registry)?.options;
    let input = options.input();
    let (output, folder) = names(&input, matches.get_one("output"))?;
    let capture = open_capture(&input, None, &registry)?;
    let perf = capture.perf().ok_or_else(|| {
        Error::Input(format!("{} is not a perf.data; copy it as it is", input.display()))
    })?;
    let code = options.code_paths();
    code.check()?;
    let machine = Machine::new(&capture.sideband, &code.with_bundle_of(&input), Default::default());

    let mut bundle = Bundle::default();
    machine.mappings().for_each(|mapping| mapping.add_to(&mut bundle));
    if let Some(kcore_dir) = &capture.sideband.kcore_dir {
        bundle.add_kcore_dir(kcore_dir)?;
    }
    let missing = missing_binaries(&machine);
    let manifest = manifest(&missing);
    let own = [(Bundle::MANIFEST, manifest.as_bytes()), (capture::DATA, perf.bytes())];
    let files = own.into_iter().map(|(name, bytes)| (Path::new(name), bytes)).chain(bundle.files());

    let mut destination = Destination::open(Some(&output), &[&input], Readers::Nobody)?;
    destination.refuse_terminal("tar")?;
    write_tar(&mut destination, &folder, files, modified(&input))?;
    destination.commit()?;

    let mut notes = capture.damage.clone();
    notes.extend(missing.iter().take(MISSING_SHOWN).map(|line| format!("not archived: {line}")));
    if missing.len() > MISSING_SHOWN {
        notes.push(format!("{} lists all {} missing binaries", Bundle::MANIFEST, missing.len()));
    }
    notes.push(format!("unpack the archive, then run `hwtrace report -i {}`", folder.display()));
    Ok(Outcome { notes, incomplete: !capture.damage.is_empty(), ..Outcome::default() })
}

/// The archive's path, and the name of the one folder that it unpacks to.
fn names(input: &Path, output: Option<&PathBuf>) -> Result<(PathBuf, PathBuf)> {
    let name = input.file_name().filter(|name| *name != "-").unwrap_or("perf.data".as_ref());
    let default = Path::new(name).with_added_extension("hwtrace.tar");
    let output = output.unwrap_or(&default);
    let tar = if *output == *"-" { &default } else { output };
    // `file_name` rules out the stems `.` and `..`.
    match tar.file_stem().and_then(|stem| Path::new(stem).file_name()) {
        Some(folder) if tar.extension().is_some_and(|extension| extension == "tar") => {
            Ok((output.clone(), folder.into()))
        }
        _ => Err(Error::Usage(format!(
            "{} is not NAME.tar; to compress the archive, pipe it from -o -",
            output.display()
        ))),
    }
}

/// A line for each binary of which neither a file nor the kernel's copy has the code.
fn missing_binaries(machine: &Machine) -> Vec<String> {
    let code = machine.mappings().filter(|mapping| mapping.kind == MapKind::Code);
    let missing: BTreeMap<_, _> = code
        .filter_map(|mapping| Some(((&mapping.path, mapping.build_id), mapping.image().err()?)))
        .filter(|(_, missing)| missing.cause != Cause::NoFile)
        .collect();
    missing.iter().map(|((path, _), missing)| format!("{}: {missing}", path.display())).collect()
}

fn manifest(missing: &[String]) -> String {
    let mut text = "A hardware trace and its code, from `hwtrace archive`.\n\
                    Decode it with `hwtrace report -i THIS_FOLDER`, which needs this file.\n"
        .to_owned();
    text.extend(missing.iter().map(|line| format!("Not archived: {}\n", printable(line))));
    text
}

/// Every file gets the capture's time, so that the same inputs give the same archive.
fn modified(input: &Path) -> u64 {
    let time = input.metadata().and_then(|metadata| metadata.modified()).unwrap_or(UNIX_EPOCH);
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn write_tar<'f>(
    out: impl Write,
    folder: &Path,
    files: impl Iterator<Item = (&'f Path, &'f [u8])>,
    modified: u64,
) -> io::Result<()> {
    let mut tar = tar::Builder::new(out);
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(bytes.len() as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(modified);
        tar.append_data(&mut header, folder.join(path), bytes)?;
    }
    tar.finish()
}
