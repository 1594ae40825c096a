//! Which builds a profile is for, and which file each goes to.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hwtrace_analysis::counts::{BuildCounts, Counts, Identity};
use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{BuildId, Error, Result};
use hwtrace_program::code::{CodePaths, Library};
use rustc_hash::FxHashMap;

/// The fewest digits that stand for a build ID.
const MIN_DIGITS: usize = 8;
/// The most of a binary's name that goes into a file's.
const MAX_NAME: usize = 128;

/// What one file of a format can hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Capacity {
    OneBuild,
    /// Several binaries, but it cannot keep two builds of one apart.
    OneBuildOfEach,
    AnyBuilds,
}

/// The builds that `--binary` picks. Never empty.
pub(super) fn builds<'c>(counts: &'c Counts, wish: Option<&str>) -> Result<Vec<&'c BuildCounts>> {
    let is_wanted = |build: &&BuildCounts| {
        let id = build.identity.to_string();
        wish.is_none_or(|wish| {
            is_id(wish, &id) || build.paths.iter().any(|path| is_name(wish, path))
        })
    };
    let mut builds: Vec<_> = counts.builds.values().filter(is_wanted).collect();
    let on_disk = wish.filter(|_| builds.is_empty()).and_then(identity_of_file);
    builds.extend(on_disk.and_then(|identity| counts.builds.get(&identity)));
    builds.sort_by_key(|build| build.name());
    if let Some(build) = builds.iter().find(|build| counts.mixed.contains(&build.identity)) {
        return Err(Error::Input(format!(
            "{} has counts from both an instruction trace and samples, which do not add up; \
             make a profile of each kind",
            build.name()
        )));
    }
    match wish {
        _ if !builds.is_empty() => Ok(builds),
        Some(wish) => Err(Error::Input(why_absent(counts, wish))),
        None => Err(Error::Input("the inputs hold no counts".to_owned())),
    }
}

/// The build of the ELF file at `path` on this machine.
fn identity_of_file(path: &str) -> Option<Identity> {
    let image = Library::default().open(path.as_ref(), &CodePaths::default()).ok()?;
    Some(Identity::of(&image))
}

fn digits(wish: &str) -> String {
    wish.trim_start_matches("0x").to_lowercase()
}

/// Other tools pad a short ID with zeros.
fn is_id(wish: &str, id: &str) -> bool {
    let digits = digits(wish);
    digits.len() >= MIN_DIGITS && format!("{id:0<40}").starts_with(&digits)
}

/// The path, its base name, or what perf calls the kernel or a module.
fn is_name(wish: &str, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_kernel = name == "vmlinux" && wish == "[kernel.kallsyms]";
    path == wish
        || name == wish
        || is_kernel
        || hwtrace_program::machine::module_name(&name) == wish
}

fn why_absent(counts: &Counts, wish: &str) -> String {
    let on_disk = identity_of_file(wish);
    let is_on_disk = |id| on_disk == Some(Identity::BuildId(id));
    let has_id =
        |id: &Option<BuildId>| id.is_some_and(|id| is_on_disk(id) || is_id(wish, &id.to_string()));
    let mapped = counts.mapped.iter().find(|((path, id), _)| is_name(wish, path) || has_id(id));
    match mapped.map(|(_, file)| file.image()) {
        Some(Ok(_)) => format!("{wish} was mapped, but none of its code is in the selected trace"),
        Some(Err(missing)) => format!("{wish} has no counts: {missing}"),
        None if let Some(identity) = on_disk => format!(
            "{wish} ({identity}) is not a build in the input, which has {}",
            listed(counts.builds.values())
        ),
        None if wish.len() >= MIN_DIGITS && digits(wish).chars().all(|c| c.is_ascii_hexdigit()) => {
            format!(
                "build ID {wish} is not in the input, which has {}",
                listed(counts.builds.values())
            )
        }
        None => {
            let names = Vec::from_iter(counts.builds.values().map(BuildCounts::name));
            unknown_name("binary", wish, names.iter().map(AsRef::as_ref))
        }
    }
}

fn listed<'b>(builds: impl IntoIterator<Item = &'b BuildCounts>) -> String {
    let each = builds.into_iter().map(|build| format!("{} ({})", build.name(), build.identity));
    each.collect::<Vec<_>>().join(", ")
}

/// A file to write, or `None` for stdout, and the builds that go into it.
pub(super) type File<'c> = (Option<PathBuf>, Vec<&'c BuildCounts>);

/// Makes the output's folder, if it is one. `picked` says whether the user named a binary.
pub(super) fn files<'c>(
    path: Option<&Path>,
    extension: &str,
    builds: Vec<&'c BuildCounts>,
    capacity: Capacity,
    picked: bool,
) -> Result<Vec<File<'c>>> {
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

/// A name for each build's file: harmless in a folder and a shell, and unlike the others.
fn file_stems(builds: &[&BuildCounts]) -> Vec<String> {
    let harmless = |(place, c): (usize, char)| {
        if c.is_ascii_alphanumeric() || (place > 0 && ".+-".contains(c)) { c } else { '_' }
    };
    let stems: Vec<String> = (builds.iter())
        .map(|build| build.name().chars().take(MAX_NAME).enumerate().map(harmless).collect())
        .collect();
    let mut uses = FxHashMap::<String, usize>::default();
    stems.iter().for_each(|stem| *uses.entry(stem.to_lowercase()).or_default() += 1);
    // A cut name may be that of another binary, whose profile an earlier run wrote to the folder.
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
