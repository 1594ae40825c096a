//! Which builds a profile is for, and which file each goes to.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hwtrace_analysis::counts::{BuildCounts, BuildKey, Counts};
use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{BuildId, Error, Result};
use hwtrace_program::code::{BinaryCache, CodePaths};
use rustc_hash::FxHashMap;

/// The fewest hex digits that are accepted as the prefix of a build ID.
const MIN_DIGITS: usize = 8;
/// How many characters of a binary's name go into the name of its profile.
const MAX_NAME: usize = 128;

/// What one file of a format can hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Capacity {
    OneBuild,
    /// Several binaries, but only one build of each.
    OneBuildOfEach,
    AnyBuilds,
}

/// The builds that `--binary` picks. Never empty.
pub(super) fn builds<'c>(counts: &'c Counts, binary: Option<&str>) -> Result<Vec<&'c BuildCounts>> {
    let is_wanted = |build: &&BuildCounts| {
        let id = build.identity.to_string();
        binary.is_none_or(|binary| {
            is_id(binary, &id) || build.paths.iter().any(|path| is_name(binary, path))
        })
    };
    let mut builds: Vec<_> = counts.builds.values().filter(is_wanted).collect();
    let on_disk = binary.filter(|_| builds.is_empty()).and_then(identity_of_file);
    builds.extend(on_disk.and_then(|identity| counts.builds.get(&identity)));
    builds.sort_by_key(|build| build.name());
    if let Some(build) = builds.iter().find(|build| counts.mixed.contains(&build.identity)) {
        return Err(Error::Input(format!(
            "{} has counts from both an instruction trace and samples, which do not add up; \
             make a profile of each kind",
            build.name()
        )));
    }
    match binary {
        _ if !builds.is_empty() => Ok(builds),
        Some(binary) => Err(Error::Input(why_absent(counts, binary))),
        None => Err(Error::Input("the inputs hold no counts".to_owned())),
    }
}

/// The build of the ELF file at `path` on this machine.
fn identity_of_file(path: &str) -> Option<BuildKey> {
    let image = BinaryCache::default().open(path.as_ref(), &CodePaths::default()).ok()?;
    Some(BuildKey::of(&image))
}

fn digits(binary: &str) -> String {
    binary.trim_start_matches("0x").to_lowercase()
}

/// Whether `binary` is a prefix of a build ID. Other tools pad a short ID with zeros.
fn is_id(binary: &str, id: &str) -> bool {
    let digits = digits(binary);
    digits.len() >= MIN_DIGITS && format!("{id:0<40}").starts_with(&digits)
}

/// Whether `binary` is the path, its base name, or perf's name for the kernel or a module.
fn is_name(binary: &str, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_kernel = name == "vmlinux" && binary == "[kernel.kallsyms]";
    path == binary
        || name == binary
        || is_kernel
        || hwtrace_program::machine::module_name(&name) == binary
}

fn why_absent(counts: &Counts, binary: &str) -> String {
    let on_disk = identity_of_file(binary);
    let is_on_disk = |id| on_disk == Some(BuildKey::BuildId(id));
    let has_id = |id: &Option<BuildId>| {
        id.is_some_and(|id| is_on_disk(id) || is_id(binary, &id.to_string()))
    };
    let mapped = counts.mapped.iter().find(|((path, id), _)| is_name(binary, path) || has_id(id));
    match (mapped.map(|(_, file)| file.linked_image()), &on_disk) {
        (Some(Ok(_)), _) => {
            format!("{binary} was mapped, but none of its code is in the selected trace")
        }
        (Some(Err(missing)), _) => format!("{binary} has no counts: {missing}"),
        (None, Some(identity)) => format!(
            "{binary} ({identity}) is not a build in the input, which has {}",
            listed(counts.builds.values())
        ),
        _ if binary.len() >= MIN_DIGITS
            && digits(binary).chars().all(|c| c.is_ascii_hexdigit()) =>
        {
            format!(
                "build ID {binary} is not in the input, which has {}",
                listed(counts.builds.values())
            )
        }
        _ => {
            let names = Vec::from_iter(counts.builds.values().map(BuildCounts::name));
            unknown_name("binary", binary, names.iter().map(AsRef::as_ref))
        }
    }
}

fn listed<'b>(builds: impl IntoIterator<Item = &'b BuildCounts>) -> String {
    let each = builds.into_iter().map(|build| format!("{} ({})", build.name(), build.identity));
    each.collect::<Vec<_>>().join(", ")
}

/// A file to write, or `None` for stdout, and the builds that go into it.
pub(super) type OutputFile<'c> = (Option<PathBuf>, Vec<&'c BuildCounts>);

/// Assigns the builds to files, and creates the output folder if `path` names one. `picked` says
/// whether the user gave `--binary`.
pub(super) fn files<'c>(
    path: Option<&Path>,
    extension: &str,
    builds: Vec<&'c BuildCounts>,
    capacity: Capacity,
    picked: bool,
) -> Result<Vec<OutputFile<'c>>> {
    let is_folder = |path: &&Path| {
        let is_special = path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir());
        let is_plainly = path.is_dir() || path.as_os_str().as_bytes().ends_with(b"/");
        let extensions = [extension, "txt"];
        let is_named_as_file =
            path.extension().is_some_and(|own| extensions.iter().any(|it| own == *it));
        is_plainly
            || (capacity == Capacity::OneBuild && !picked && !is_special && !is_named_as_file)
    };
    if let Some(folder) = path.filter(is_folder) {
        if folder.is_file() {
            return Err(Error::Usage(format!(
                "{} is a file; pick its binary with --binary, or name a folder for a file each",
                folder.display()
            )));
        }
        let action = format!("cannot create {}", folder.display());
        std::fs::create_dir_all(folder).map_err(Error::io(action))?;
        let paths = file_stems(&builds).into_iter();
        let paths = paths.map(|stem| folder.join(stem).with_added_extension(extension));
        return Ok(paths.zip(builds).map(|(path, build)| (Some(path), vec![build])).collect());
    }
    let clash = match capacity {
        Capacity::OneBuild => Some(&builds[..]).filter(|builds| builds.len() > 1),
        Capacity::OneBuildOfEach => {
            builds.chunk_by(|a, b| a.name() == b.name()).find(|it| it.len() > 1)
        }
        Capacity::AnyBuilds => None,
    };
    match clash {
        None => Ok(vec![(path.map(Path::to_owned), builds)]),
        Some(clash) => Err(Error::Input(format!(
            "one profile cannot mix {}; pick one with --binary and its name or build ID, or write a file for each with -o FOLDER/",
            listed(clash.iter().copied())
        ))),
    }
}

/// A unique file name for each build, which is safe in a path and in a shell.
fn file_stems(builds: &[&BuildCounts]) -> Vec<String> {
    let harmless = |(place, c): (usize, char)| {
        if c.is_ascii_alphanumeric() || (place > 0 && ".+-".contains(c)) { c } else { '_' }
    };
    let stems: Vec<String> = (builds.iter())
        .map(|build| build.name().chars().take(MAX_NAME).enumerate().map(harmless).collect())
        .collect();
    let mut uses = FxHashMap::<String, usize>::default();
    stems.iter().for_each(|stem| *uses.entry(stem.to_lowercase()).or_default() += 1);
    // A truncated name may equal that of another binary, whose profile an earlier run wrote here.
    let stem_of = |(stem, build): (String, &&BuildCounts)| {
        let is_cut = build.name().chars().count() > MAX_NAME;
        if is_cut || uses[&stem.to_lowercase()] > 1 {
            format!("{stem}@{}", build.identity)
        } else {
            stem
        }
    };
    stems.into_iter().zip(builds).map(stem_of).collect()
}
