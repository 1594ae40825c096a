//! Reads a file that is nothing but a trace buffer.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use hwtrace_plugin_api::{FileRange, Import, Importer, NO_ID, Result};

use crate::entry::{EntryFormat, words};

/// The word of an 8DW entry that is always 0.
const RESERVED_WORD: usize = 6;

pub struct RawPttImporter;

impl Importer for RawPttImporter {
    const FORMAT: &'static str = "ptt";

    /// Only 8DW can be recognised, by its marker. Any bytes at all could be 4DW.
    fn recognises(path: &Path) -> bool {
        let mut entry = [0; EntryFormat::EightDw.entry_bytes()];
        File::open(path).and_then(|mut file| file.read_exact(&mut entry)).is_ok()
            && EntryFormat::EightDw.intact_bytes(&entry) > 0
            && words(&entry).nth(RESERVED_WORD) == Some(0)
    }

    fn import(path: &Path, import: &mut Import<'_>) -> Result<()> {
        import.queue(&FileRange::whole(path), NO_ID);
        Ok(())
    }
}
