//! Uses inodes to tell which file a map record means, when the record has no build ID.

use std::ops::Range;
use std::path::Path;

use hwtrace_capture::{BuildId, Inode, Map, MapKind, Sideband};
use rustc_hash::FxHashMap;

use crate::code::FileChecks;

pub(super) struct Inodes<'a> {
    sideband: &'a Sideband,
    paths: FxHashMap<&'a [u8], InodesAtPath>,
    /// The offsets of the first map of each file's code. The libraries in an APK share an inode.
    code: FxHashMap<(Inode, &'a [u8]), Range<u64>>,
    build_ids: FxHashMap<&'a Path, Vec<BuildId>>,
}

/// The files at one path.
#[derive(Clone, Copy)]
enum InodesAtPath {
    One(Inode),
    Several,
}

impl<'a> Inodes<'a> {
    pub fn new(sideband: &'a Sideband) -> Self {
        let (mut paths, mut code) = (FxHashMap::default(), FxHashMap::default());
        for (_, map) in sideband.maps() {
            let Some(inode) = map.inode else { continue };
            let seen = paths.entry(bytes(&map.path)).or_insert(InodesAtPath::One(inode));
            *seen = match *seen {
                InodesAtPath::One(known) if known.may_equal(inode) => {
                    InodesAtPath::One(known.max(inode))
                }
                _ => InodesAtPath::Several,
            };
            if map.kind == MapKind::Code {
                code.entry((inode, bytes(&map.path)))
                    .or_insert(map.offset..map.offset.saturating_add(map.len));
            }
        }
        let mut build_ids = FxHashMap::<_, Vec<_>>::default();
        for (path, id) in &sideband.build_ids {
            build_ids.entry(path.as_path()).or_default().push(*id);
        }
        Self { sideband, paths, code, build_ids }
    }

    /// The map's inode, but only if the capture has several files at its path.
    pub fn distinguishing(&self, map: &Map) -> Option<Inode> {
        map.inode
            .filter(|_| matches!(self.paths.get(bytes(&map.path)), Some(InodesAtPath::Several)))
    }

    /// The build ID of the map's file, which is listed under `path`. The capture's table has only
    /// paths, so it is not used for a path that had several files.
    pub fn build_id(&self, map: &Map, path: &Path) -> Option<BuildId> {
        let listed = || self.build_ids.get(path)?.last().copied();
        map.build_id.or_else(|| listed().filter(|_| self.distinguishing(map).is_none()))
    }

    /// The checks for the file of a map that has no build ID.
    pub fn checks(&self, map: &Map) -> Option<FileChecks> {
        let (inode, ended) = (map.inode?, self.sideband.modified);
        Some(FileChecks {
            code: self.code.get(&(inode, bytes(&map.path))).cloned(),
            is_modified: ended.is_some_and(|time| inode.was_modified(&map.path, time)),
            build_ids: self.build_ids.get(map.path.as_path()).cloned().unwrap_or_default(),
        })
    }
}

/// Bytes hash faster than a path, which goes by its components.
fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}
