//! Builds a capture from what a plugin's importer finds.

use std::ops::Range;
use std::path::Path;

use hwtrace_plugin_api::{
    FileRange, Import, ImportTarget, ImporterTable, Mode, NO_ID, NO_TIME, Slice, Str,
};

use crate::trace::{AuxQueue, AuxTrace, BackingFile, BufferOwner, StoredBytes, StoredChunk};
use crate::{CaptureFile, Change, Error, Map, MapKind, Result, Task, TimedChange, input};

impl CaptureFile {
    /// Opens a container that the plugin called `plugin_name` knows how to read.
    pub fn import(path: &Path, plugin_name: &str, importer: &ImporterTable) -> Result<Self> {
        let mut found = ImportBuilder::default();
        importer
            .import(path, &mut Import::new(&mut found))
            .map_err(|reason| Error::Plugin { plugin: plugin_name.into(), reason })?;
        let ImportBuilder { mut capture, trace, unreadable } = found;
        let mut unreadable = unreadable.into_iter();
        if trace.size() == 0
            && let Some(error) = unreadable.next()
        {
            return Err(error);
        }
        capture.damage.extend(unreadable.map(|error| format!("some trace is missing: {error}")));
        capture.path = path.into();
        // The importer does not say which files of a folder it has read, so all those with the
        // extension of `path` are counted as inputs.
        let folder = path.with_file_name(".");
        if path.is_file() && importer.recognises(&folder) {
            let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            capture.other_files.extend(files.filter(|file| file.extension() == path.extension()));
        }
        capture.traces.push(AuxTrace { importer: Some(plugin_name.into()), ..trace });
        Ok(capture)
    }
}

/// Collects what an importer reports.
#[derive(Default)]
struct ImportBuilder {
    capture: CaptureFile,
    trace: AuxTrace,
    unreadable: Vec<Error>,
}

impl ImportBuilder {
    fn change(&mut self, change: Change) {
        self.capture.sideband.changes.push(TimedChange { time: NO_TIME, cpu: NO_ID, change });
    }

    fn map_trace(&mut self, bytes: &FileRange<'_>) -> Result<StoredBytes> {
        self.capture.other_files.push(bytes.path().into());
        let file = input::map_file(bytes.path())?;
        let Range { start, end } = clip(bytes, file.len() as u64);
        let source = BackingFile::File(self.capture.files.len() as u32);
        self.capture.files.push(file);
        Ok(StoredBytes::new(source, start as usize, (end - start) as usize))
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
        let task = Task { pid: tid, tid };
        self.change(Change::Comm { task, name: name.to_string(), exec: false });
    }

    fn memory(&mut self, tid: u32, address: u64, bytes: &FileRange<'_>) {
        let path = bytes.path();
        self.capture.other_files.push(path.into());
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else {
            let note = format!("the memory image {} is missing", path.display());
            if !self.capture.notes.contains(&note) {
                self.capture.notes.push(note);
            }
            return;
        };
        let Range { start: offset, end } = clip(bytes, metadata.len());
        self.change(Change::Map(Map {
            task: Task { pid: tid, tid },
            mode: Mode::UNKNOWN,
            start: address,
            len: end - offset,
            offset,
            path: path.into(),
            build_id: None,
            inode: None,
            kind: MapKind::Raw,
        }));
    }
}
