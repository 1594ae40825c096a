//! The maps that loading an ELF file would have made, for a capture that has none of its own.

use std::path::{Path, PathBuf};

use object::{Object, ObjectKind, ObjectSegment};

use crate::perf::MappedFile;
use crate::{Error, Map, MapKind, Result, input};

/// An ELF file on this machine, and where it was on the traced one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlacedElf {
    pub path: PathBuf,
    /// The address of its lowest loadable segment; `None` if it ran where it was linked.
    pub address: Option<u64>,
}

/// The segments of an ELF file, as maps that belong to no thread yet.
pub(crate) struct ElfMaps {
    file: MappedFile,
    pub maps: Vec<Map>,
}

impl ElfMaps {
    pub fn read(PlacedElf { path, address }: &PlacedElf) -> Result<Self> {
        let refuse = |fault: &str| Error::in_input(path, fault);
        let file = input::map_file(path)?;
        let elf = object::File::parse(&*file)
            .map_err(|cause| refuse(&format!("is not a valid ELF file ({cause})")))?;
        if !matches!(elf.kind(), ObjectKind::Executable | ObjectKind::Dynamic) {
            return Err(refuse("is not a linked program; give the linker's output"));
        }
        let segments = || elf.segments().filter(|segment| segment.file_range().1 > 0);
        let lowest = segments().map(|segment| segment.address()).min().unwrap_or(0);
        let bias = address.map_or(0, |address| address.wrapping_sub(lowest));
        let maps = Vec::from_iter(segments().map(|segment| {
            let (offset, len) = segment.file_range();
            let kind =
                if segment.permissions().executable() { MapKind::Code } else { MapKind::Data };
            local_map(path, segment.address().wrapping_add(bias), len, offset, kind)
        }));
        if maps.iter().all(|map| map.kind != MapKind::Code) {
            return Err(refuse(
                "has no code in its segments; give the program, not its debug file",
            ));
        }
        Ok(Self { file, maps })
    }

    /// The lowest address at which its code differs from the memory image that `dump` maps.
    pub fn first_difference(&self, dump: &Map) -> Option<u64> {
        let image = input::map_file(&dump.path).ok()?;
        let in_segment = |code: &Map| {
            let start = code.start.max(dump.start);
            let (ours, theirs) =
                (bytes_from(&self.file, code, start)?, bytes_from(&image, dump, start)?);
            let index = ours.iter().zip(theirs).position(|(ours, theirs)| ours != theirs)?;
            start.checked_add(index as u64)
        };
        self.maps.iter().filter(|map| map.kind == MapKind::Code).filter_map(in_segment).min()
    }
}

/// The bytes of `file` that `map` puts at `address` and above.
fn bytes_from<'f>(file: &'f [u8], map: &Map, address: u64) -> Option<&'f [u8]> {
    let mapped = file.get(map.offset as usize..)?;
    mapped[..mapped.len().min(map.len as usize)].get((address - map.start) as usize..)
}

/// A map of a file on this machine, for no thread yet.
pub(crate) fn local_map(path: &Path, start: u64, len: u64, offset: u64, kind: MapKind) -> Map {
    // A counts file keeps a program's path, and may be read from another folder.
    let absolute = std::path::absolute(path).ok().filter(|_| kind != MapKind::Raw);
    Map { offset, kind, ..Map::new(absolute.unwrap_or_else(|| path.into()), start, len) }
}
