//! The identity of a build.

use std::fmt;

/// An ELF build ID. Old captures pad a short one with zeros, so trailing zeros are ignored.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BuildId([u8; 20]);

impl BuildId {
    /// `None` if `bytes` are all zero. Like perf, keeps the first 20 bytes of a longer one.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut id = [0; 20];
        id.iter_mut().zip(bytes).for_each(|(kept, &byte)| *kept = byte);
        (id != [0; 20]).then_some(Self(id))
    }

    /// The ID in the shortest usual size that holds it: 8, 16 or 20 bytes.
    pub fn as_bytes(&self) -> &[u8] {
        let fits = |len: &usize| self.0[*len..].iter().all(|&byte| byte == 0);
        &self.0[..[8, 16].into_iter().find(fits).unwrap_or(20)]
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
