//! Holds the nodes of call paths in memory while they fit, and in a temporary file after that.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use hwtrace_capture::{Error, Result};
use hwtrace_program::lock;
use zerocopy::IntoBytes;

use crate::stacks::trie::PathNode;

pub(super) const PAGE_LEN: usize = 1 << 11;
/// How many nodes stay in memory.
const MAX_RESIDENT: usize = (32 << 20) / size_of::<PathNode>();

/// Up to [`PAGE_LEN`] nodes, and at least one.
pub(super) enum PathPage {
    Resident(Vec<PathNode>),
    Spilled { slot: u64, len: usize },
}

pub(super) struct PageStore {
    /// How many more nodes may stay in memory.
    room: AtomicUsize,
    file: OnceLock<File>,
    /// How many slots the file has, and those that are free.
    slots: Mutex<(u64, Vec<u64>)>,
}

impl Default for PageStore {
    fn default() -> Self {
        Self::new(MAX_RESIDENT)
    }
}

impl PageStore {
    pub fn new(room: usize) -> Self {
        Self { room: room.into(), file: OnceLock::new(), slots: Mutex::default() }
    }

    /// Keeps a page of a list that has `list_len` nodes so far. Short lists are merged again
    /// soonest, so a long one leaves some room for them.
    pub fn put(&self, mut nodes: Vec<PathNode>, list_len: usize) -> Result<PathPage> {
        let len = nodes.len();
        let take = |room: usize| room.checked_sub(len).filter(|&left| left >= list_len / 8);
        if self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok() {
            nodes.shrink_to_fit();
            return Ok(PathPage::Resident(nodes));
        }
        let slot = self.new_slot().map_err(failed)?;
        self.file.wait().write_all_at(nodes.as_bytes(), offset(slot)).map_err(failed)?;
        Ok(PathPage::Spilled { slot, len })
    }

    /// Reads a page for the last time.
    pub fn take(&self, page: PathPage) -> Result<Vec<PathNode>> {
        match page {
            PathPage::Resident(nodes) => {
                self.room.fetch_add(nodes.len(), Ordering::Relaxed);
                Ok(nodes)
            }
            PathPage::Spilled { slot, len } => {
                let nodes = self.read(slot, len);
                lock(&self.slots).1.push(slot);
                nodes
            }
        }
    }

    pub fn read(&self, slot: u64, len: usize) -> Result<Vec<PathNode>> {
        let mut nodes = vec![PathNode::new(0, 0); len];
        self.file.wait().read_exact_at(nodes.as_mut_bytes(), offset(slot)).map_err(failed)?;
        Ok(nodes)
    }

    fn new_slot(&self) -> io::Result<u64> {
        let (count, free) = &mut *lock(&self.slots);
        if *count == 0 {
            _ = self.file.set(tempfile::tempfile()?);
        }
        Ok(free.pop().unwrap_or_else(|| std::mem::replace(count, *count + 1)))
    }
}

fn offset(slot: u64) -> u64 {
    slot * (PAGE_LEN * size_of::<PathNode>()) as u64
}

fn failed(cause: io::Error) -> Error {
    let folder = std::env::temp_dir();
    let action =
        format!("cannot keep call stacks in {} (TMPDIR sets the folder)", folder.display());
    Error::Io { action, cause }
}
