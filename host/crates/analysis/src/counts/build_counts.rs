//! The counts of one build of a binary, and what identifies that build.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use hwtrace_capture::BuildId;
use hwtrace_program::code::{Binary, BinaryRole, DebugInfo, Image};
use hwtrace_program::machine::Mapping;

use super::CountTables;

/// The counts of one build of one binary.
pub struct BuildCounts {
    pub identity: BuildKey,
    /// Its paths on the traced machines. Never empty.
    pub paths: BTreeSet<PathBuf>,
    pub layout: SegmentLayout,
    /// Whether any of the counts come from samples, rather than from an instruction trace.
    pub sampled: bool,
    /// How many events one count stands for: a divisor of all the periods that it was sampled at.
    /// It is 0 for an instruction trace, and where the period is unknown.
    pub period: u64,
    pub tables: CountTables,
    /// The part of `tables` that was sampled at an unknown period, which is never rescaled.
    pub(super) unweighted: CountTables,
    pub(super) role: BinaryRole,
    /// The local files that may be this build, keyed by pointer. They are not stored.
    pub(super) files: BTreeMap<usize, Arc<Binary>>,
}

impl BuildCounts {
    pub(super) fn add(&mut self, mut other: Self) {
        let period = common_period(self.period, other.period);
        self.set_period(period);
        other.set_period(period);
        self.tables.add(&other.tables);
        self.unweighted.add(&other.unweighted);
        self.paths.extend(other.paths);
        self.sampled |= other.sampled;
        // One build has one role and layout. If files disagree, the order must still not matter.
        self.role = self.role.min(other.role);
        self.layout = other.layout.min(self.layout.clone());
        self.files.extend(other.files);
    }

    /// Scales the counts to `period`, which divides their own.
    fn set_period(&mut self, period: u64) {
        let old = std::mem::replace(&mut self.period, period);
        if old == 0 && period > 0 {
            self.unweighted = self.tables.clone();
        } else if old != period {
            for (table, unweighted) in self.tables.all_mut().into_iter().zip(self.unweighted.all())
            {
                for (&pair, count) in &mut table.0 {
                    let kept = unweighted.get(pair);
                    *count = (*count - kept).saturating_mul(old / period).saturating_add(kept);
                }
            }
        }
    }

    /// Whether samples of an unknown period were added to others.
    pub fn has_guessed_period(&self) -> bool {
        self.unweighted != CountTables::default()
    }

    pub(super) fn add_file(&mut self, file: &Arc<Binary>) {
        self.files.insert(Arc::as_ptr(file).addr(), Arc::clone(file));
    }

    /// The base name of its first path.
    pub fn name(&self) -> Cow<'_, str> {
        let name = self.paths.iter().find_map(|path| path.file_name());
        name.map_or("unnamed".into(), |name| name.to_string_lossy())
    }

    /// Whether it is the kernel or a module.
    pub fn is_in_kernel(&self) -> bool {
        matches!(self.role, BinaryRole::Kernel | BinaryRole::Module)
    }

    /// A copy of this very build at its link addresses, if one was found.
    pub(crate) fn mapping(&self) -> Option<Mapping> {
        let is_this =
            |file: &&Arc<Binary>| file.image().is_ok_and(|it| BuildKey::of(it) == self.identity);
        let (path, file) = self.paths.first().zip(self.files.values().find(is_this))?;
        Some(Mapping::unrelocated(path, self.identity.build_id(), file.clone()))
    }

    /// The copies of this very build that were found.
    pub(crate) fn images(&self) -> impl Iterator<Item = &Image> {
        let found = self.files.values().filter_map(|file| file.image().ok());
        found.filter(|image| BuildKey::of(image) == self.identity)
    }

    /// A copy of this very build that has DWARF, or why there is none.
    pub(crate) fn debug_image(&self) -> Result<(&Image, &DebugInfo), String> {
        let mut faults = Vec::new();
        for file in self.files.values() {
            faults.push(match file.linked_image() {
                Err(missing) => (2, missing.to_string()),
                Ok(image) if BuildKey::of(image) != self.identity => (
                    1,
                    format!(
                        "{} is another build; give the traced one with --symfs",
                        image.path().display()
                    ),
                ),
                Ok(image) => match image.debug_info() {
                    Some(info) => return Ok((image, info)),
                    None => (
                        0,
                        "it has no DWARF; build with -g, or give its debug file with --symfs"
                            .into(),
                    ),
                },
            });
        }
        Err(faults.into_iter().min().map(|(_, fault)| fault).unwrap_or_default())
    }
}

/// The greatest common divisor. Counts at that period are whole numbers, and do not depend on the
/// order in which they were added. A period of 0 has no effect on it.
pub(super) fn common_period(one: u64, other: u64) -> u64 {
    if other == 0 { one } else { common_period(other, one % other) }
}

/// What tells one build of a binary from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BuildKey {
    BuildId(BuildId),
    /// For a file without a build ID: its length and CRC-32, in the high and low half.
    Checksum(u64),
}

impl BuildKey {
    pub fn of(image: &Image) -> Self {
        let checksum = || {
            let bytes = image.bytes();
            Self::Checksum((bytes.len() as u64) << 32 | u64::from(crc32fast::hash(bytes)))
        };
        image.build_id().map_or_else(checksum, Self::BuildId)
    }

    pub fn build_id(self) -> Option<BuildId> {
        if let Self::BuildId(id) = self { Some(id) } else { None }
    }
}

impl fmt::Display for BuildKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuildId(id) => id.fmt(f),
            Self::Checksum(checksum) => write!(f, "{checksum:016x}"),
        }
    }
}

/// The part of a binary's ELF headers that profiles need, so that counts convert without the file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentLayout {
    /// The address of the first segment.
    pub first_address: u64,
    /// The address and file offset of each executable segment, in order of address.
    pub code: Vec<(u64, u64)>,
}

impl SegmentLayout {
    pub(super) fn of(image: &Image) -> Self {
        let executable = image.segments().iter().filter(|segment| segment.executable);
        let mut code: Vec<_> = executable.map(|it| (it.address, it.offset)).collect();
        code.sort_unstable();
        Self { first_address: image.segments().first().map_or(0, |first| first.address), code }
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        let (start, offset) =
            self.code[..self.code.partition_point(|it| it.0 <= address)].last()?;
        offset.checked_add(address - start)
    }
}
