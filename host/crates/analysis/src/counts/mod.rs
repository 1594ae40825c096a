//! How often each range and branch of each binary ran: what compilers and coverage are made from.
//!
//! Counts refer to builds and link addresses, and not to any capture, so those of many add up.

mod flow;
mod gather;
mod records;
pub mod stored;

use std::borrow::Cow;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use hwtrace_capture::BuildId;
use hwtrace_program::code::{Binary, BinaryRole, Image};

pub use gather::Counting;

/// Stands for the end of a branch that is in another binary, or that the trace does not give.
pub const OUTSIDE: u64 = u64::MAX;

/// Adding counts is associative and commutative.
#[derive(Default)]
pub struct Counts {
    pub builds: BTreeMap<Identity, BuildCounts>,
    /// Whether some of what ran is missing, because trace was lost or did not decode.
    pub has_gaps: bool,
    /// Every file that the captures mapped, to say why one has no counts. It is not stored.
    pub mapped: BTreeMap<(PathBuf, Option<BuildId>), Arc<Binary>>,
    /// The builds that have both exact and sampled counts, whose sum means nothing.
    pub mixed: BTreeSet<Identity>,
}

impl Counts {
    pub fn add(&mut self, other: Self) {
        self.has_gaps |= other.has_gaps;
        self.mapped.extend(other.mapped);
        self.mixed.extend(other.mixed);
        other.builds.into_values().for_each(|build| self.add_build(build));
    }

    /// Where the builds' files were looked for.
    pub fn searched_places(&self) -> impl Iterator<Item = PathBuf> {
        self.builds
            .values()
            .flat_map(|build| build.files.values())
            .flat_map(|file| file.searched_places())
    }

    fn add_build(&mut self, build: BuildCounts) {
        match self.builds.entry(build.identity) {
            Entry::Vacant(entry) => _ = entry.insert(build),
            Entry::Occupied(entry) => {
                self.mixed.extend((entry.get().sampled != build.sampled).then_some(build.identity));
                entry.into_mut().add(build);
            }
        }
    }
}

/// The greatest common divisor. Counts at that period are whole numbers, and do not depend on the
/// order in which they were added. A period of 0 has no effect on it.
fn common_period(one: u64, other: u64) -> u64 {
    if other == 0 { one } else { common_period(other, one % other) }
}

/// What tells one build from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Identity {
    BuildId(BuildId),
    /// For a file without a build ID: its length and CRC-32, in the high and low half.
    Checksum(u64),
}

impl Identity {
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

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuildId(id) => id.fmt(f),
            Self::Checksum(checksum) => write!(f, "{checksum:016x}"),
        }
    }
}

/// What consumers need to know of a binary's ELF headers, so that counts convert without it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Layout {
    /// The address of the first segment.
    pub first_address: u64,
    /// The address and file offset of each executable segment, in order of address.
    pub code: Vec<(u64, u64)>,
}

impl Layout {
    fn of(image: &Image) -> Self {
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

/// A count for each pair of link addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table(BTreeMap<(u64, u64), u64>);

impl Table {
    pub fn add(&mut self, pair: (u64, u64), count: u64) {
        if count > 0 {
            let sum = self.0.entry(pair).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    pub fn get(&self, pair: (u64, u64)) -> u64 {
        self.0.get(&pair).copied().unwrap_or(0)
    }

    /// The sum of the pairs that start with `first`.
    pub fn sum_from(&self, first: u64) -> u64 {
        let rows = self.0.range((first, 0)..=(first, u64::MAX));
        rows.fold(0, |sum, (_, &count)| sum.saturating_add(count))
    }

    /// In order of the pairs.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = ((u64, u64), u64)> {
        self.0.iter().map(|(&pair, &count)| (pair, count))
    }
}

impl Extend<((u64, u64), u64)> for Table {
    fn extend<I: IntoIterator<Item = ((u64, u64), u64)>>(&mut self, rows: I) {
        rows.into_iter().for_each(|(pair, count)| self.add(pair, count));
    }
}

impl FromIterator<((u64, u64), u64)> for Table {
    fn from_iter<I: IntoIterator<Item = ((u64, u64), u64)>>(rows: I) -> Self {
        let mut table = Self::default();
        table.extend(rows);
        table
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tables {
    /// The first and last of instructions that ran in a row. Ranges can overlap.
    pub ranges: Table,
    /// Taken branches, from and to. One end of each may be [`OUTSIDE`].
    pub jumps: Table,
    pub calls: Table,
    pub returns: Table,
    /// How many of the taken branches were mispredicted, where the trace says.
    pub mispredicted: Table,
    /// A branch at the end of a range that was not taken, and the instruction after it.
    pub untaken: Table,
}

impl Tables {
    /// In their stored order.
    fn all(&self) -> [&Table; 6] {
        [&self.ranges, &self.jumps, &self.calls, &self.returns, &self.mispredicted, &self.untaken]
    }

    fn all_mut(&mut self) -> [&mut Table; 6] {
        let Self { ranges, jumps, calls, returns, mispredicted, untaken } = self;
        [ranges, jumps, calls, returns, mispredicted, untaken]
    }

    fn add(&mut self, other: &Self) {
        self.all_mut()
            .into_iter()
            .zip(other.all())
            .for_each(|(sum, table)| sum.extend(table.rows()));
    }

    /// The taken branches of all kinds.
    pub fn taken(&self) -> impl Iterator<Item = ((u64, u64), u64)> {
        self.jumps.rows().chain(self.calls.rows()).chain(self.returns.rows())
    }
}

/// The counts of one build of one binary.
pub struct BuildCounts {
    pub identity: Identity,
    /// Where the traced machines had it. Never empty.
    pub paths: BTreeSet<PathBuf>,
    pub layout: Layout,
    /// Whether any of the counts come from samples, rather than from an instruction trace.
    pub sampled: bool,
    /// How many events one count stands for: a divisor of all the periods that it was sampled at.
    /// It is 0 for an instruction trace, and where the period is unknown.
    pub period: u64,
    pub tables: Tables,
    /// The part of `tables` that was sampled at an unknown period, and so counts at any.
    unweighted: Tables,
    role: BinaryRole,
    /// Where it may be on this machine. They are not stored. The keys are their addresses.
    files: BTreeMap<usize, Arc<Binary>>,
}

impl BuildCounts {
    fn add(&mut self, mut other: Self) {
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
        self.unweighted != Tables::default()
    }

    fn add_file(&mut self, file: &Arc<Binary>) {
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

    /// A copy of this very build that has DWARF, or why there is none.
    pub fn debug_image(&self) -> Result<&Image, String> {
        let mut faults = Vec::new();
        for file in self.files.values() {
            faults.push(match file.image() {
                Err(missing) => (2, missing.to_string()),
                Ok(image) if Identity::of(image) != self.identity => (
                    1,
                    format!(
                        "{} is another build; give the traced one with --symfs",
                        image.path().display()
                    ),
                ),
                Ok(image) if image.dwarf().is_some() => return Ok(image),
                Ok(_) => (
                    0,
                    "it has no DWARF; build with -g, or give its debug file with --symfs".into(),
                ),
            });
        }
        Err(faults.into_iter().min().map(|(_, fault)| fault).unwrap_or_default())
    }
}
