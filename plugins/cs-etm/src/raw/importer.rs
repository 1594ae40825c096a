//! Imports a raw buffer. What is in it is worked out later, when the host has mapped its bytes.

use hwtrace_plugin_api::{
    ElfImporter, ElfLoader, FileRange, Import, ImportRequest, NO_ID, Result, Slice, Str, Trace,
};

use super::firmware::Firmware;
use super::settings::has_raw_option;
use crate::frames::FIRST_RESERVED_ID;

/// The first word of an imported trace's `info`. The [`Firmware`] follows it.
const INFO_MAGIC: u64 = u64::from_le_bytes(*b"raw buf\0");

pub struct RawBuffer;

impl RawBuffer {
    /// What ran, if `trace` is a raw buffer.
    pub(super) fn firmware_of(trace: &Trace<'_>) -> Option<Firmware> {
        Firmware::from_words(trace.info_words().strip_prefix(&[INFO_MAGIC])?)
    }

    /// The thread that stands for the source with this trace ID, which is 0 if there are no frames.
    pub(super) fn thread_of(trace_id: u8) -> u32 {
        trace_id.max(1).into()
    }
}

impl ElfImporter for RawBuffer {
    const FORMAT: &'static str = "coresight";
    const IS_LAST_RESORT: bool = true;

    fn recognises(request: &ImportRequest<'_>) -> bool {
        let has_program =
            || !request.elf_files.is_empty() && Firmware::read(&request.elf_files).is_for_arm();
        request.path().is_file() && (has_raw_option(&request.options) || has_program())
    }

    fn import(
        request: &ImportRequest<'_>,
        import: &mut Import<'_>,
        _: &mut ElfLoader<'_>,
    ) -> Result<()> {
        let firmware = Firmware::read(&request.elf_files);
        if !firmware.is_for_arm() {
            return Err("the program of --elf is not for an Arm core".into());
        }
        let words = [INFO_MAGIC].into_iter().chain(firmware.to_words());
        import.info(Slice::new(&Vec::from_iter(words.flat_map(u64::to_le_bytes))));
        import.queue(&FileRange::whole(request.path()), NO_ID);
        // Each core needs a thread of its own for its stack, and any trace ID may turn out to be one.
        let named_after = request.elf_files.first().map_or(request.path(), |file| file.path());
        let name = named_after.file_stem().unwrap_or_default().to_string_lossy();
        (1..FIRST_RESERVED_ID).for_each(|id| import.thread(Self::thread_of(id), Str::new(&name)));
        Ok(())
    }
}
