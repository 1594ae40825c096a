//! Who may read a file, so that an output is no more readable than what it was made from.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use hwtrace_capture::perf::open_regular;
use hwtrace_capture::{CaptureFile, file_of};

/// The extended attribute that holds a file's access control list.
const ACL: &str = "system.posix_acl_access";

/// Who may read a file, besides its owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    Nobody,
    Group(u32),
    Everyone,
}

impl Readers {
    /// Who may read the capture. It is `Nobody` where one file's mode does not tell: for a pipe, a
    /// file with an ACL, or a container that a plugin imported.
    pub fn of_capture(capture: &CaptureFile) -> Self {
        let file = capture.perf().and_then(|_| open_regular(&file_of(&capture.path)).ok());
        let metadata = file.filter(|file| !has_acl(file)).and_then(|file| file.metadata().ok());
        metadata.as_ref().map_or(Self::Nobody, Self::of)
    }

    pub(super) fn of(file: &Metadata) -> Self {
        match file.mode() & 0o044 {
            0o044 => Self::Everyone,
            0o040 => Self::Group(file.gid()),
            _ => Self::Nobody,
        }
    }

    /// Clears the bits of `mode` that would open `file` to anybody but these readers.
    pub(super) fn narrow(self, mode: u32, file: &File) -> io::Result<u32> {
        Ok(mode
            & match self {
                Self::Everyone => 0o777,
                Self::Group(group) if group == file.metadata()?.gid() && !has_acl(file) => 0o770,
                _ => 0o700,
            })
    }

    /// Narrows the mode of an empty file that the shell made for a redirection. A file that already
    /// has content, such as a log, keeps the mode that the user gave it.
    pub(super) fn restrict_redirection(self, file: &File) -> io::Result<()> {
        let metadata = file.metadata()?;
        if self != Self::Everyone && metadata.is_file() && metadata.len() == 0 {
            set_mode(file, self.narrow(metadata.mode(), file)?);
        }
        Ok(())
    }
}

/// With an ACL, the mode's group bits also apply to the users and groups that the ACL names.
fn has_acl(file: &File) -> bool {
    rustix::fs::fgetxattr(file, ACL, &mut [0_u8; 0][..]).is_ok()
}

/// Errors are ignored, because some file systems have no modes and the output is still wanted
/// there.
pub(super) fn set_mode(file: &File, mode: u32) {
    let _ = file.set_permissions(Permissions::from_mode(mode));
}
