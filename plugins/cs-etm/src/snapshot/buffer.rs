//! The trace buffers of a snapshot.

use std::path::PathBuf;

use super::ini::{self, IniFile, SnapshotResult};
use crate::frames::Framing;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BufferFormat {
    SourceData,
    CoreSight,
    Dstream,
}

impl BufferFormat {
    pub const NAMES: [(&str, Self); 3] = [
        ("source_data", Self::SourceData),
        ("coresight", Self::CoreSight),
        ("dstream_coresight", Self::Dstream),
    ];
}

pub struct SnapshotBuffer {
    pub name: String,
    pub(super) path: PathBuf,
    format: BufferFormat,
}

impl SnapshotBuffer {
    /// The buffers that the trace metadata lists, in its order.
    pub(super) fn read_all(metadata: &IniFile) -> SnapshotResult<Vec<Self>> {
        let sections = metadata.section("trace_buffers")?.text("buffers")?;
        ini::list(sections).map(|section| Self::read(metadata, section)).collect()
    }

    fn read(metadata: &IniFile, section: &str) -> SnapshotResult<Self> {
        let section = metadata.section(section)?;
        let format = section.text("format")?.to_ascii_lowercase();
        let Some((_, format)) = BufferFormat::NAMES.into_iter().find(|(name, _)| *name == format)
        else {
            let known = "source_data, coresight or dstream_coresight";
            return Err(section.error(format_args!("has the format `{format}`, not {known}")));
        };
        let file = section.text("file")?;
        let path = metadata.resolve_path(file);
        if file.contains(',') && !path.is_file() {
            return Err(section.error("names several files: join them into one"));
        }
        Ok(Self { name: section.text("name")?.to_owned(), path, format })
    }

    /// How the buffer's `data` is framed, or `None` if it is the unformatted trace of one source.
    pub fn framing(&self, data: &[u8]) -> hwtrace_plugin_api::Result<Option<Framing>> {
        match self.format {
            BufferFormat::SourceData => Ok(None),
            BufferFormat::CoreSight => Ok(Some(Framing::detect(data))),
            BufferFormat::Dstream if !data.is_empty() && Framing::detect(data) != Framing::Port => {
                let path = self.path.display();
                Err(format!("{path} has no frame sync in its first MiB: check its format").into())
            }
            BufferFormat::Dstream => Ok(Some(Framing::Dstream)),
        }
    }
}
