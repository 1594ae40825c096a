//! Opens a perf.data, with the files that go with it.

use std::path::Path;
use std::sync::Arc;

use crate::input::{self, Unpacked};
use crate::perf::{MappedFile, PerfFile};
use crate::scan::scan;
use crate::{CaptureFile, DATA, Error, KCORE_DIR, PciDevices, Result};

impl CaptureFile {
    /// Opens a perf.data: a file, a FIFO, `-` for standard input, or a `--kcore` folder. It may be
    /// in a tar file, and either may be compressed.
    pub fn open(path: &Path) -> Result<Self> {
        let Unpacked { bytes, archive, damage } = input::map_perf_data(path)?;
        let perf = PerfFile::parse(bytes).map_err(|fault| Error::in_input(path, fault))?;
        let mut capture = scan(&perf)?;
        (capture.path, capture.perf) = (path.into(), Some(perf));
        capture.damage.splice(0..0, damage);
        let sideband = &mut capture.sideband;
        sideband.kcore_dir = input::kcore_dir(path, archive.as_ref());
        sideband.folder = path.parent().map(Path::to_owned);
        sideband.archive = archive.map(Arc::new);
        let file = input::file_of(path).metadata().ok().filter(|file| file.is_file());
        sideband.modified = file.and_then(|file| file.modified().ok());
        capture.read_pci_devices()?;
        capture.other_files.extend(input::folder_of(path).map(|folder| folder.join(KCORE_DIR)));
        Ok(capture)
    }

    fn read_pci_devices(&mut self) -> Result<()> {
        let archive = self.sideband.archive.as_ref();
        let file = archive.map_or_else(|| input::file_of(&self.path), |_| self.path.join(DATA));
        let path = PciDevices::path_beside(&file);
        let found = match archive {
            Some(archive) => archive.map(&path),
            None => {
                self.other_files.push(path.clone());
                path.is_file().then(|| MappedFile::open(&path))
            }
        };
        let Some(text) = found.transpose().map_err(Error::reading(&path))? else { return Ok(()) };
        let name = path.display();
        let devices =
            PciDevices::parse(&text).map_err(|fault| Error::Input(format!("{name}: {fault}")))?;
        // A list from another machine is left over from an earlier capture of the same name.
        let (ours, theirs) = (&self.sideband.hostname, &devices.host);
        if ours == theirs || ours.is_empty() || theirs.is_empty() {
            self.pci_devices = devices;
        } else {
            self.notes.push(format!(
                "{name} is not used: it is from {theirs}, and the capture is from {ours}"
            ));
        }
        Ok(())
    }
}
