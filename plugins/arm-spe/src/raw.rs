//! SPE bytes with no container, as WindowsPerf saves them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use hwtrace_plugin_api::{FileRange, Import, Importer, Result};

use crate::packet::{PacketKind, address, packets};

/// How much of a file decides whether it is SPE.
const PROBE_BYTES: u64 = 4096;

pub struct RawSpeImporter;

impl Importer for RawSpeImporter {
    const FORMAT: &'static str = "spe";

    /// There is no magic number, but other data is very unlikely to parse as SPE without a bad
    /// packet.
    fn recognises(path: &Path) -> bool {
        let mut head = Vec::new();
        let read = |file: File| file.take(PROBE_BYTES).read_to_end(&mut head);
        if !path.is_file() || File::open(path).and_then(read).is_err() {
            return false;
        }
        let has = |kind| packets(&head, 0).any(|(_, packet)| packet.kind == kind);
        has(PacketKind::Address(address::PC))
            && has(PacketKind::Operation)
            && has(PacketKind::Events)
            && !has(PacketKind::Bad)
    }

    fn import(path: &Path, import: &mut Import<'_>) -> Result<()> {
        // The buffer does not say which CPU wrote it; spe-parser calls that CPU 0.
        import.queue(&FileRange::whole(path), 0);
        Ok(())
    }
}
