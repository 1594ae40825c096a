//! The trace buffers of a snapshot.

use std::path::PathBuf;

use super::ini::{self, File, Result};
use crate::frames::Framing;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    SourceData,
    CoreSight,
    Dstream,
}

pub struct Buffer {
    pub name: String,
    pub(super) path: PathBuf,
    format: Format,
}

impl Buffer {
    /// The buffers that the trace metadata lists, in its order.
    pub(super) fn read_all(metadata: &File) -> Result<Vec<Self>> {
        let sections = metadata.section("trace_buffers")?.text("buffers")?;
        ini::list(sections).map(|section| Self::read(metadata, section)).collect()
    }

    fn read(metadata: &File, section: &str) -> Result<Self> {
        let section = metadata.section(section)?;
        let format = match section.text("format")?.to_ascii_lowercase().as_str() {
            "source_data" => Format::SourceData,
            "coresight" => Format::CoreSight,
            "dstream_coresight" => Format::Dstream,
            other => {
                let known = "source_data, coresight or dstream_coresight";
                return Err(section.error(format_args!("has the format `{other}`, not {known}")));
            }
        };
        let file = section.text("file")?;
        let path = metadata.neighbour(file);
        if file.contains(',') && !path.is_file() {
            return Err(section.error("names several files: join them into one"));
        }
        Ok(Self { name: section.text("name")?.to_owned(), path, format })
    }

    /// How `data`, the buffer's bytes, are framed; `None` if they are one source's own.
    pub fn framing(&self, data: &[u8]) -> hwtrace_plugin_api::Result<Option<Framing>> {
        match self.format {
            Format::SourceData => Ok(None),
            Format::CoreSight => Ok(Some(Framing::detect(data))),
            Format::Dstream if !data.is_empty() && Framing::detect(data) != Framing::Port => {
                let path = self.path.display();
                Err(format!("{path} has no frame sync in its first MiB: check its format").into())
            }
            Format::Dstream => Ok(Some(Framing::Dstream)),
        }
    }
}
