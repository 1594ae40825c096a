//! The record of how an output was made, which tells a rerun whether to make it again.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hwtrace_api::{Error, PluginOrigin, Registry, Result};
use rustix::fs::Access;
use serde::{Deserialize, Serialize};

use crate::file_maps::file_maps;

/// Beside the outputs. Deleting it only makes them stale.
const FOLDER: &str = ".hwtrace";

/// A file, and what it is like.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileState(OsString, Presence);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Presence {
    /// The error's number tells a missing file from one in a folder that cannot be entered.
    Unreachable(Option<i32>),
    /// No tool can set the time of the last change back, as `cp -p` does that of the last write.
    Present { size: u64, inode: u64, changed: Duration, is_readable: bool },
    /// It changed while the batch ran, and the output may be from its earlier state.
    Unsettled,
}

impl FileState {
    fn now(path: &Path) -> Self {
        let state = match path.metadata() {
            Err(error) => Presence::Unreachable(error.raw_os_error()),
            Ok(file) => Presence::Present {
                size: file.len(),
                inode: file.ino(),
                changed: Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32),
                is_readable: rustix::fs::access(path, Access::READ_OK).is_ok(),
            },
        };
        Self(std::path::absolute(path).unwrap_or_else(|_| path.into()).into(), state)
    }

    fn holds(&self) -> bool {
        Self::now(Path::new(&self.0)) == *self
    }

    /// Marks a file that has changed since the batch's `start`. Jobs share the binaries that they
    /// load, so any job may have seen it as it was before.
    pub fn if_settled_by(self, start: SystemTime) -> Self {
        match self {
            Self(path, Presence::Present { changed, .. }) if UNIX_EPOCH + changed > start => {
                Self(path, Presence::Unsettled)
            }
            settled => settled,
        }
    }
}

/// The state of a file, or of a folder and what it directly holds.
pub fn states(path: &Path) -> Vec<FileState> {
    let inside = path.read_dir().into_iter().flatten().flatten();
    std::iter::once(path.to_owned())
        .chain(inside.map(|entry| entry.path()))
        .map(|path| FileState::now(&path))
        .collect()
}

/// The file that this code is in. Under Python that is a library, and not the executable.
fn own_file() -> Option<PathBuf> {
    let (own, maps) = (own_file as *const () as u64, std::fs::read("/proc/self/maps").ok()?);
    file_maps(&maps).find(|map| map.addresses.contains(&own)).map(|map| map.path.into())
}

/// What identifies this build of hwtrace, its plugins, the home of perf's build-ID cache, and the
/// servers that it may download from.
pub fn program(registry: &Registry) -> String {
    let libraries = registry.plugins().iter().filter_map(|plugin| match &plugin.origin {
        PluginOrigin::File(path) => Some(path.clone()),
        PluginOrigin::BuiltIn => None,
    });
    let files: Vec<_> = own_file()
        .into_iter()
        .chain(libraries)
        .map(|path| path.metadata().ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec())))
        .collect();
    // A URL can hold a password, which must not reach the stamp.
    let servers = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
    let servers = Vec::from_iter(servers.split_whitespace().map(|url| url.rsplit('@').next()));
    format!("{} {files:?} {:?} {servers:?}", env!("CARGO_PKG_VERSION"), std::env::home_dir())
}

#[derive(Serialize, Deserialize)]
pub struct Stamp {
    program: String,
    /// The output's path as the config has it, with its placeholders.
    #[serde(default)]
    pattern: OsString,
    recipe: String,
    /// The input, each place where any other file was looked for, and the output itself.
    files: Vec<FileState>,
    /// The files that the job wrote into the output, if that is a folder.
    #[serde(default)]
    profiles: Vec<FileState>,
    /// What was said about an input that is cut short or damaged.
    pub damage: Option<Vec<String>>,
}

impl Stamp {
    fn path(output: &Path) -> PathBuf {
        output
            .with_file_name(FOLDER)
            .join(output.file_name().unwrap_or_default())
            .with_added_extension("stamp")
    }

    /// `None` for a stamp that is missing, cut short or from another version: the output is stale.
    pub fn read(output: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(Self::path(output)).ok()?).ok()
    }

    /// The pattern that a batch wrote `output` for, if that is still the very same file.
    pub fn pattern_of(output: &Path) -> Option<PathBuf> {
        let (FileState(_, now), stamp) = (FileState::now(output), Self::read(output)?);
        (stamp.files.last()?.1 == now).then(|| stamp.pattern.into())
    }

    pub fn holds(&self, program: &str, recipe: &str) -> bool {
        self.program == program && self.recipe == recipe && self.files.iter().all(FileState::holds)
    }

    /// Removes the profiles that the last run wrote into `output`, and that nothing has touched since.
    pub fn remove_stale_profiles(output: &Path) -> Result<()> {
        let earlier = Self::read(output).into_iter().flat_map(|stamp| stamp.profiles);
        earlier.filter(FileState::holds).try_for_each(|FileState(stale, _)| {
            std::fs::remove_file(&stale).map_err(Error::writing(Path::new(&stale)))
        })
    }

    /// Stamps an output of a job that wrote these `profiles`.
    pub fn write(
        output: &Path,
        profiles: &[PathBuf],
        program: &str,
        (recipe, pattern): (&str, &Path),
        sources: &[FileState],
        damage: Option<Vec<String>>,
    ) -> Result<()> {
        let own = profiles.iter().filter(|path| path.parent() == Some(output));
        let profiles = own.map(|path| FileState::now(path)).collect();
        let files = [sources, &states(output)].concat();
        let (stamp, path) = (
            Self {
                program: program.to_owned(),
                pattern: pattern.into(),
                recipe: recipe.to_owned(),
                files,
                profiles,
                damage,
            },
            Self::path(output),
        );
        let write = || {
            std::fs::create_dir_all(output.with_file_name(FOLDER))?;
            std::fs::write(&path, serde_json::to_vec(&stamp)?)
        };
        write().map_err(Error::writing(&path))
    }
}
