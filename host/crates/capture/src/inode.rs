//! The device and inode by which an `MMAP2` record names a file that has no build ID.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

/// Tells apart two files with one path, as in two containers. A copy of a file has another inode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Inode {
    pub major: u32,
    pub minor: u32,
    pub number: u64,
    /// Changes when the file system reuses an inode number. It is 0 in the records that perf
    /// synthesises.
    pub generation: u64,
}

impl Inode {
    /// Whether both can be the same file. A generation of 0 matches any.
    pub fn may_equal(self, other: Self) -> bool {
        let generations = [self.generation, other.generation];
        Self { generation: 0, ..self } == Self { generation: 0, ..other }
            && (generations.contains(&0) || self.generation == other.generation)
    }

    /// Whether `path` is this very file, and was written to after `time`.
    pub fn was_modified(self, path: &Path, time: SystemTime) -> bool {
        path.metadata().is_ok_and(|file| {
            (rustix::fs::major(file.dev()), rustix::fs::minor(file.dev()))
                == (self.major, self.minor)
                && file.ino() == self.number
                && file.modified().is_ok_and(|modified| modified > time)
        })
    }
}
