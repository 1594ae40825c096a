//! The notes for the user, and the files consulted and written, that a decode gathers from any thread.

use std::path::PathBuf;
use std::sync::Mutex;

use hwtrace_program::lock;

#[derive(Default)]
pub struct Remarks {
    notes: Mutex<Vec<String>>,
    consulted: Mutex<Vec<PathBuf>>,
    profiles: Mutex<Vec<PathBuf>>,
}

impl Remarks {
    /// Adds a line for the user to read when the decode ends. A line that is repeated is kept once.
    pub fn note(&self, note: impl Into<String>) {
        let (mut notes, note) = (lock(&self.notes), note.into());
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// Records files that a result depends on, whether or not they exist. The machine keeps its own
    /// record of where it looked for binaries.
    pub fn consult(&self, paths: impl IntoIterator<Item = PathBuf>) {
        lock(&self.consulted).extend(paths);
    }

    /// Records the files of counts that were written.
    pub fn add_profiles(&self, paths: Vec<PathBuf>) {
        lock(&self.profiles).extend(paths);
    }

    pub fn take_profiles(&self) -> Vec<PathBuf> {
        std::mem::take(&mut lock(&self.profiles))
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.notes))
    }

    pub fn take_consulted(&self) -> Vec<PathBuf> {
        std::mem::take(&mut lock(&self.consulted))
    }
}
