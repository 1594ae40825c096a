//! The files that a traced program runs from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::Object;

use super::Emulated;
use crate::Elf;
use crate::bytes::Fields;
use crate::perf::Mapping;

/// Stands in for the vdso, of which QEMU has only the code that ends a signal handler.
const SIGNAL_RETURN_PATH: &str = "/lib/sigreturn.so";
/// `mov x8, #139` and `svc #0`.
const SIGNAL_RETURN_CODE: [u32; 2] = [0xd280_1168, 0xd400_0001];

/// Puts a file at the absolute `path` of the traced machine, unless it is already there.
pub fn install(symfs: &Path, path: &str, content: &[u8]) -> Result<()> {
    let file = symfs.join(path.trim_start_matches('/'));
    if fs::read(&file).is_ok_and(|present| present == content) {
        return Ok(());
    }
    fs::create_dir_all(file.parent().unwrap_or(symfs))?;
    fs::write(&file, content).with_context(|| format!("cannot write {}", file.display()))
}

/// Turns QEMU's own memory map into that of the machine which it emulates.
pub struct GuestFiles {
    /// The latest copy of QEMU's `/proc/self/maps`.
    pub host_maps: String,
    program: PathBuf,
    recorded_as: String,
    sysroot: Option<PathBuf>,
    symfs: PathBuf,
    mapped: Vec<Mapping>,
}

impl GuestFiles {
    pub fn new(program: &Emulated, symfs: &Path) -> Result<Self> {
        let path = program.path.canonicalize();
        Ok(Self {
            host_maps: String::new(),
            program: path.with_context(|| format!("cannot find {}", program.path.display()))?,
            recorded_as: program.recorded_as.clone(),
            sysroot: program.sysroot.canonicalize().ok(),
            symfs: symfs.into(),
            mapped: Vec::new(),
        })
    }

    /// The mapping of the code at `address`, which QEMU holds at `host_address`, if it is new.
    pub fn discover(
        &mut self,
        address: u64,
        host_address: u64,
        size: u64,
    ) -> Result<Option<Mapping>> {
        if self.mapped.iter().any(|mapping| mapping.contains(address)) {
            return Ok(None);
        }
        let mut on_host = self.host_maps.lines().filter_map(parse_maps_line);
        let on_host = on_host.find(|mapping| mapping.contains(host_address));
        let mapping = match on_host.filter(|mapping| mapping.path.starts_with('/')) {
            Some(on_host) => {
                let content = fs::read(&on_host.path)?;
                let path = self.guest_path(Path::new(&on_host.path));
                install(&self.symfs, &path, &content)?;
                let build_id = object::File::parse(&*content)?.build_id()?.unwrap_or_default();
                let start = address - (host_address - on_host.start);
                Mapping { path, start, build_id: build_id.into(), ..on_host }
            }
            None => self.signal_return(address, size)?,
        };
        self.mapped.push(mapping.clone());
        Ok(Some(mapping))
    }

    fn guest_path(&self, path: &Path) -> String {
        if path == self.program {
            return self.recorded_as.clone();
        }
        let inside = self.sysroot.as_ref().and_then(|sysroot| path.strip_prefix(sysroot).ok());
        Path::new("/").join(inside.unwrap_or(path)).display().to_string()
    }

    fn signal_return(&self, address: u64, size: u64) -> Result<Mapping> {
        let code = SIGNAL_RETURN_CODE.iter().fold(Vec::new(), |code, &opcode| code.u32(opcode));
        ensure!(size == code.len() as u64, "the code at {address:#x} is in no file");
        let linked_at = address % 0x1000;
        let library = Elf::new(linked_at, code).symbol("__kernel_rt_sigreturn", linked_at, size);
        let library = Elf { relocatable: true, ..library };
        install(&self.symfs, SIGNAL_RETURN_PATH, &library.to_bytes())?;
        Ok(Mapping { start: address - linked_at, ..library.mapping(SIGNAL_RETURN_PATH) })
    }
}

/// `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
fn parse_maps_line(line: &str) -> Option<Mapping> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let fields: Vec<&str> = line.splitn(6, ' ').collect();
    let (start, end) = fields[0].split_once('-')?;
    let mapping = Mapping::code(fields.get(5)?.trim(), hex(start)?, hex(end)? - hex(start)?);
    Some(Mapping { file_offset: hex(fields[2])?, ..mapping })
}
