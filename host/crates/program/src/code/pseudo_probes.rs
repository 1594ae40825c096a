//! Reads the [`FunctionMap`]s of what clang built with `-fpseudo-probe-for-profiling`.
//!
//! `.pseudo_probe_desc` names each function by its GUID. `.pseudo_probe` has a tree for each
//! function that was emitted, whose nodes are the calls inlined into it.

use gimli::{Reader, RunTimeEndian};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::dwarf::DwarfReader;
use super::function_map::{FunctionBody, FunctionMap, FunctionRow, FunctionRowKind, SourceOffset};
use super::{Image, ObjectFile, SymbolKind};

/// The fields of a probe's byte of flags.
const TYPE: u8 = 0x0f;
const IS_SENTINEL: u8 = 0x20;
const HAS_DISCRIMINATOR: u8 = 0x40;
const IS_DELTA: u8 = 0x80;
/// The type of a block's probe. The others are calls.
const BLOCK: u8 = 0;
/// The index of the probe in a function's first block.
const ENTRY_PROBE: u32 = 1;

/// The functions of `image` by their pseudo-probes, or `None` if it has none.
pub fn probed_functions(image: &Image) -> Option<Result<Vec<FunctionMap>, String>> {
    let in_file = |file| section(file, ".pseudo_probe").zip(section(file, ".pseudo_probe_desc"));
    let (probes, descriptors) = in_file(image).or_else(|| in_file(image.debug_file()?))?;
    if image.is_stripped() {
        return Some(Err(
            "its pseudo-probes need its symbols; give its debug file with --symfs".into()
        ));
    }
    let mut starts = FxHashMap::default();
    for symbol in image.symbols().filter(|symbol| symbol.kind == SymbolKind::Function) {
        let start = starts.entry(guid(symbol.raw_name)).or_insert(Some(symbol.start));
        start.take_if(|start| *start != symbol.start);
    }
    let functions = read_descriptors(descriptors)
        .and_then(|descriptors| ProbeReader { data: probes, descriptors, starts }.read_all());
    Some(functions.map_err(|cause| format!("its pseudo-probes are damaged ({cause})")))
}

fn section<'f>(file: &'f ObjectFile, name: &str) -> Option<DwarfReader<'f>> {
    let elf = file.elf()?;
    let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    let data = elf.section_by_name(name)?.data().ok().filter(|data| !data.is_empty())?;
    Some(DwarfReader::new(data, endian))
}

/// LLVM's hash of a linkage name, which is the low half of its MD5.
fn guid(name: &str) -> u64 {
    u128::from_le_bytes(md5::compute(name).0) as u64
}

/// The checksum and the name of each function, by GUID.
type ProbeDescriptors<'d> = FxHashMap<u64, (u64, DwarfReader<'d>)>;

fn read_descriptors(mut data: DwarfReader<'_>) -> gimli::Result<ProbeDescriptors<'_>> {
    let mut descriptors = ProbeDescriptors::default();
    while !data.is_empty() {
        let (guid, checksum, len) = (data.read_u64()?, data.read_u64()?, data.read_uleb128_u32()?);
        descriptors.insert(guid, (checksum, data.split(len as usize)?));
    }
    Ok(descriptors)
}

struct ProbeReader<'d> {
    data: DwarfReader<'d>,
    descriptors: ProbeDescriptors<'d>,
    /// The address of each symbol, by GUID. Static functions that share a name have none, since
    /// nothing says which probes are whose.
    starts: FxHashMap<u64, Option<u64>>,
}

impl ProbeReader<'_> {
    fn read_all(mut self) -> gimli::Result<Vec<FunctionMap>> {
        let mut functions = Vec::new();
        while !self.data.is_empty() {
            functions.push(self.read_function()?);
        }
        Ok(functions)
    }

    fn read_function(&mut self) -> gimli::Result<FunctionMap> {
        // Each address is relative to that of the probe before, and the first to the symbol.
        let (mut map, mut start, mut address) = (FunctionMap::default(), None, None);
        // The bodies that are being read, each with the number of its inlined calls still to come.
        let mut open: Vec<(usize, u32)> = Vec::new();
        loop {
            let caller = match open.last_mut() {
                Some((body, left)) => {
                    *left -= 1;
                    let line = self.data.read_uleb128_u32()?;
                    // A call that lost its probe has index 0, so its callee counts on its own.
                    (line != 0).then_some((*body, SourceOffset { line, discriminator: 0 }))
                }
                None => None,
            };
            let (guid, body) = (self.data.read_u64()?, map.bodies.len());
            let (probes, inlined) = (self.data.read_uleb128_u32()?, self.data.read_uleb128_u32()?);
            let descriptor = self.descriptors.get(&guid);
            let name =
                descriptor.map_or_else(|| guid.to_string(), |it| it.1.to_string_lossy().into());
            map.bodies.push(FunctionBody { name, caller, checksum: descriptor.map(|it| it.0) });
            if open.is_empty() {
                start = self.starts.get(&guid).copied().flatten();
                address = start;
            }
            for _ in 0..probes {
                let (line, flags) = (self.data.read_uleb128_u32()?, self.data.read_u8()?);
                if flags & IS_DELTA != 0 {
                    let delta = self.data.read_sleb128()?;
                    address = address.map(|address| address.wrapping_add_signed(delta));
                } else if flags & IS_SENTINEL != 0 {
                    // The code is under another symbol, such as that of the function's cold part.
                    start = self.starts.get(&self.data.read_u64()?).copied().flatten();
                    address = start;
                } else {
                    address = Some(self.data.read_u64()?);
                }
                let has_discriminator = flags & HAS_DISCRIMINATOR != 0;
                let discriminator =
                    if has_discriminator { self.data.read_uleb128_u32()? } else { 0 };
                let Some(address) = address.filter(|_| flags & IS_SENTINEL == 0) else { continue };
                if (body, line) == (0, ENTRY_PROBE) {
                    map.entry = start;
                }
                map.rows.push(FunctionRow {
                    addresses: address..address.saturating_add(1),
                    body,
                    offset: SourceOffset { line, discriminator },
                    kind: match flags & TYPE {
                        BLOCK => FunctionRowKind::BlockProbe,
                        _ => FunctionRowKind::CallProbe,
                    },
                });
            }
            open.push((body, inlined));
            while open.pop_if(|(_, left)| *left == 0).is_some() {}
            if open.is_empty() {
                return Ok(map);
            }
        }
    }
}
