//! `hwtrace archive`: a capture and its code in one tar file.

mod needed;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use clap::{Arg, ArgAction, ArgMatches, Args, value_parser};

use crate::capture::{self, Capture, MapKind};
use crate::cli::{Action, Command, Globals};
use crate::code::{Bundle, Cause};
use crate::engine::{AnyAnalysis, Health, Input};
use crate::job::{
    Destination, Formatter, Job, JobOptions, Outcome, Output, OutputSpec, Readers, Start,
    open_capture,
};
use crate::machine::{Machine, Mapping};
use crate::text::printable;
use crate::{Error, Result};

/// The flags of a decoding job that say where a capture and its code are, and how it decodes.
const INPUT_FLAGS: [&str; 7] =
    ["input", "plugin", "plugin_option", "symfs", "buildid_dir", "vmlinux", "kallsyms"];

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
    let all_code = Arg::new("all_code")
        .long("all-code")
        .action(ArgAction::SetTrue)
        .help("Decode nothing, and take every file that is mapped as code, whether or not it ran");
    command.args([output, all_code]).args(inputs)
}

fn run(globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let registry = globals.registry()?;
    let mut job = Job { per_pmu: Vec::new(), ..globals.job(matches, &registry)? };
    // The archive holds the whole capture, whatever part of it a config selects.
    (job.options.filters, job.options.pmu) = Default::default();
    let input = job.options.input();
    let (output, _) = names(&input, matches.get_one("output"))?;
    if !matches.get_flag("all_code") {
        let (settings, path) = (matches.clone(), Some(output));
        job.outputs = vec![OutputSpec { formatter: &TAR, settings, path, origin: None }];
        return job.run(&registry, &Default::default());
    }
    let (capture, code) = (open_capture(&input, None, &registry)?, job.options.code_paths());
    code.check()?;
    let machine = Machine::new(&capture.sideband, &code.with_bundle_of(&input), Default::default());
    let mappings = Vec::from_iter(machine.mappings().filter(|it| it.kind == MapKind::Code));
    let notes = [capture.damage.clone(), write(&capture, &mappings, Some(&output))?].concat();
    Ok(Outcome { notes, incomplete: !capture.damage.is_empty(), ..Outcome::default() })
}

/// No config can name it as an output, since an archive takes no filters.
static TAR: Formatter = Formatter::new("archive", "tar", "A tar file", start);

struct Archive<'a> {
    input: &'a Input<'a>,
    path: Option<PathBuf>,
    analyses: Vec<needed::Addresses<'a>>,
}

fn start<'a>(Start { input, spec, .. }: Start<'a, '_>) -> Result<Box<dyn Output<'a> + 'a>> {
    Ok(Box::new(Archive { input, path: spec.path.clone(), analyses: needed::analyses(input) }))
}

impl<'a> Output<'a> for Archive<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        self.analyses.iter_mut().map(|analysis| analysis as _).collect()
    }

    fn needs_decoded_trace(&self) -> bool {
        false
    }

    fn finish(self: Box<Self>, _: &Health) -> Result<()> {
        let mappings = needed::mappings(self.input, &self.analyses);
        let notes = write(self.input.capture, &mappings, self.path.as_ref())?;
        notes.into_iter().for_each(|note| self.input.note(note));
        Ok(())
    }
}

/// Archives `capture` and the files of `mappings`, and returns lines for stderr.
fn write(
    capture: &Capture,
    mappings: &[&Mapping],
    output: Option<&PathBuf>,
) -> Result<Vec<String>> {
    let perf = capture.perf().ok_or_else(|| {
        Error::Input(format!("{} is not a perf.data; copy it as it is", capture.path.display()))
    })?;
    let (output, folder) = names(&capture.path, output)?;
    let mut out = Destination::open(Some(&output), &[&capture.path], Readers::Nobody)?;
    out.refuse_terminal("tar")?;
    let mut bundle = Bundle::default();
    mappings.iter().for_each(|mapping| mapping.add_to(&mut bundle));
    if let Some(kcore_dir) = &capture.sideband.kcore_dir {
        bundle.add_kcore_dir(kcore_dir)?;
    }
    let mut listing = Vec::from_iter(bundle.listing().map(|line| format!("archived: {line}")));
    listing.extend(missing_binaries(mappings).map(|line| format!("not archived: {line}")));
    let manifest = manifest(&listing);
    let own = [(Bundle::MANIFEST, manifest.as_bytes()), (capture::DATA, perf.bytes())];
    let files = own.into_iter().map(|(name, bytes)| (Path::new(name), bytes)).chain(bundle.files());
    write_tar(&mut out, &folder, files, modified(&capture.path))?;
    out.commit()?;
    listing.push(format!("unpack the archive, then run `hwtrace report -i {}`", folder.display()));
    Ok(listing)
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
fn missing_binaries(mappings: &[&Mapping]) -> impl Iterator<Item = String> {
    let missing: BTreeMap<_, _> = mappings
        .iter()
        .filter_map(|mapping| Some(((&mapping.path, mapping.build_id), mapping.image().err()?)))
        .filter(|(_, missing)| missing.cause != Cause::NoFile)
        .collect();
    missing.into_iter().map(|((path, _), missing)| format!("{}: {missing}", path.display()))
}

fn manifest(listing: &[String]) -> String {
    let mut text = "A hardware trace and its code, from `hwtrace archive`.\n\
                    Decode it with `hwtrace report -i THIS_FOLDER`, which needs this file.\n"
        .to_owned();
    text.extend(listing.iter().map(|line| format!("{}\n", printable(line))));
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
