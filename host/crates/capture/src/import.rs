//! Builds a capture from what a plugin's importer finds.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::path::Path;

use hwtrace_plugin_api::{
    ElfFile, ElfLoader, ElfLoaderTarget, FileRange, Import, ImportRequest, ImportTarget, NO_ID,
    NO_TIME, Slice, Str,
};
use rustc_hash::FxHashMap;

use crate::elf_maps::{ElfMaps, PlacedElf, local_map};
use crate::importer::AnyImporter;
use crate::trace::{AuxQueue, AuxTrace, BackingFile, BufferOwner, StoredBytes, StoredChunk};
use crate::{CaptureFile, Change, Error, Map, MapKind, Result, Task, TimedChange, input};

/// The thread that gets the user's ELF files if the importer adds none.
const ONLY_THREAD: u32 = 1;

impl CaptureFile {
    /// Opens a container that the plugin called `plugin_name` knows how to read.
    pub fn import(
        request: &ImportRequest<'_>,
        plugin_name: &str,
        importer: AnyImporter<'_>,
    ) -> Result<Self> {
        let (path, mut found, mut named) =
            (request.path(), ImportBuilder::default(), NamedElfFiles::default());
        importer
            .import(request, &mut Import::new(&mut found), &mut ElfLoader::new(&mut named))
            .map_err(|reason| Error::plugin(plugin_name, reason))?;
        if found.trace.size() == 0 && !found.unreadable.is_empty() {
            return Err(found.unreadable.swap_remove(0));
        }
        found.add_elf_files(named, &request.elf_files)?;
        let ImportBuilder { mut capture, trace, unreadable, mut maps, .. } = found;
        // A later map replaces an earlier one, and what ran from a memory image may lie where an ELF
        // file has only initial data.
        maps.sort_by_key(|map| map.kind != MapKind::Data);
        capture.sideband.changes.extend(maps.into_iter().map(Change::Map).map(untimed));
        capture.sideband.is_imported = true;
        capture
            .damage
            .extend(unreadable.iter().map(|error| format!("some trace is missing: {error}")));
        capture.path = path.into();
        // The importer does not say which files of a folder it has read, so all those with the
        // extension of `path` are counted as inputs.
        let folder = path.with_file_name(".");
        if path.is_file() && importer.recognises(&ImportRequest::new(&folder, &[], &[])) {
            let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            capture.other_files.extend(files.filter(|file| file.extension() == path.extension()));
        }
        capture.traces.push(AuxTrace { importer: Some(plugin_name.into()), ..trace });
        Ok(capture)
    }
}

fn untimed(change: Change) -> TimedChange {
    TimedChange { time: NO_TIME, cpu: NO_ID, change }
}

fn placed(file: &ElfFile<'_>) -> PlacedElf {
    PlacedElf { path: file.path().into(), address: file.address() }
}

/// The ELF files that a container names, each with its thread.
#[derive(Default)]
struct NamedElfFiles(Vec<(u32, PlacedElf)>);

impl ElfLoaderTarget<'_> for NamedElfFiles {
    fn load(&mut self, tid: u32, file: &ElfFile<'_>) {
        self.0.push((tid, placed(file)));
    }
}

/// Collects what an importer reports.
#[derive(Default)]
struct ImportBuilder {
    capture: CaptureFile,
    trace: AuxTrace,
    unreadable: Vec<Error>,
    threads: BTreeSet<u32>,
    maps: Vec<Map>,
}

impl ImportBuilder {
    fn note(&mut self, note: String) {
        if !self.capture.notes.contains(&note) {
            self.capture.notes.push(note);
        }
    }

    fn map(&mut self, tid: u32, map: &Map) {
        self.threads.insert(tid);
        self.maps.push(Map { task: Task { pid: tid, tid }, path: map.path.clone(), ..*map });
    }

    fn map_trace(&mut self, bytes: &FileRange<'_>) -> Result<StoredBytes> {
        self.capture.other_files.push(bytes.path().into());
        let file = input::map_file(bytes.path())?;
        let Range { start, end } = clip(bytes, file.len() as u64);
        let source = BackingFile::File(self.capture.files.len() as u32);
        self.capture.files.push(file);
        Ok(StoredBytes::new(source, start as usize, (end - start) as usize))
    }

    /// Loads the files that the container has `named`, and above them those that the user has
    /// `given`. Like a missing memory image, a bad file of the container's costs only its code.
    fn add_elf_files(&mut self, named: NamedElfFiles, given: &[ElfFile<'_>]) -> Result<()> {
        let mut opened = FxHashMap::default();
        for (tid, elf) in named.0 {
            let segments = match opened.entry(elf) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    self.capture.other_files.push(new.key().path.clone());
                    let read = ElfMaps::read(new.key()).map_err(|it| self.note(it.to_string()));
                    new.insert(read.map(|elf| elf.maps).unwrap_or_default())
                }
            };
            segments.iter().for_each(|map| self.map(tid, map));
        }
        for file in given.iter().map(placed) {
            let elf = ElfMaps::read(&file)?;
            self.note_differences(&file.path, &elf);
            if self.threads.is_empty() {
                let name = file.path.file_name().unwrap_or_default().to_string_lossy();
                self.thread(ONLY_THREAD, Str::new(&name));
            }
            for tid in self.threads.clone() {
                elf.maps.iter().for_each(|map| self.map(tid, map));
            }
            self.capture.other_files.push(file.path);
        }
        Ok(())
    }

    /// A memory image is the only evidence of whether the user's file is the traced build.
    fn note_differences(&mut self, path: &Path, elf: &ElfMaps) {
        let mut seen = BTreeSet::new();
        let dumps = self.maps.iter().filter(|map| {
            map.kind == MapKind::Raw && seen.insert((&map.path, map.start, map.offset, map.len))
        });
        let differences = dumps.filter_map(|dump| Some((elf.first_difference(dump)?, &dump.path)));
        if let Some((address, dump)) = differences.min() {
            let (path, dump) = (path.display(), dump.display());
            self.note(format!(
                "{path} replaces the memory image {dump}, but differs from it at {address:#x}; check that it is the traced build"
            ));
        }
    }
}

fn clip(bytes: &FileRange<'_>, file_len: u64) -> Range<u64> {
    bytes.offset.min(file_len)..bytes.offset.saturating_add(bytes.len).min(file_len)
}

impl ImportTarget<'_> for ImportBuilder {
    fn info(&mut self, info: Slice<'_, u8>) {
        self.trace.info = info.to_vec();
    }

    fn queue(&mut self, bytes: &FileRange<'_>, cpu: u32) {
        // A queue that cannot be read keeps its number, which the importer's info may use.
        let mut chunks = Vec::new();
        match self.map_trace(bytes) {
            Ok(bytes) => {
                chunks.push(StoredChunk { bytes, time: NO_TIME, flags: 0, closing_cpu: cpu })
            }
            Err(error) => self.unreadable.push(error),
        }
        self.trace.queues.push(AuxQueue { owner: BufferOwner::new(cpu, NO_ID), chunks });
    }

    fn thread(&mut self, tid: u32, name: Str<'_>) {
        let (task, name) = (Task { pid: tid, tid }, name.to_string());
        self.threads.insert(tid);
        self.capture.sideband.changes.push(untimed(Change::Comm { task, name, exec: false }));
    }

    fn memory(&mut self, tid: u32, address: u64, bytes: &FileRange<'_>) {
        let path = bytes.path();
        self.capture.other_files.push(path.into());
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else {
            return self.note(format!("the memory image {} is missing", path.display()));
        };
        let Range { start: offset, end } = clip(bytes, metadata.len());
        if (end - offset + 1..u64::MAX).contains(&bytes.len) {
            let (path, found, len) = (path.display(), end - offset, bytes.len);
            self.note(format!("the memory image {path} has only {found} of its {len} bytes"));
        }
        let is_program = ElfMaps::read(&PlacedElf { path: path.into(), address: None }).is_ok();
        let kind = if is_program { MapKind::Code } else { MapKind::Raw };
        self.map(tid, &local_map(path, address, end - offset, offset, kind));
    }
}
