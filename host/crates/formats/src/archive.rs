//! A capture and its code in one tar file.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use hwtrace_capture::text::printable;
use hwtrace_capture::{CaptureFile, DATA, Error, PciDevices, Result};
use hwtrace_program::code::{Bundle, MissingCause, procfs, sysfs};
use hwtrace_program::machine::Mapping;

use crate::destination::Destination;
use crate::readers::Readers;

/// Archives `capture` and the files of `mappings`. Returns lines for the user, which list what went
/// in and what is missing. `has_pci_ids` says whether the trace refers to PCI devices.
pub fn write(
    capture: &CaptureFile,
    mappings: &[&Mapping],
    has_pci_ids: bool,
    output: &Path,
) -> Result<Vec<String>> {
    let perf = capture.perf().ok_or_else(|| {
        Error::Input(format!("{} is not a perf.data; copy it as it is", capture.path.display()))
    })?;
    let (output, folder) = names(&capture.path, Some(output))?;
    let mut out = Destination::open(Some(&output), &[&capture.path], Readers::Nobody)?;
    let mut bundle = Bundle::default();
    mappings.iter().for_each(|mapping| mapping.add_to(&mut bundle));
    bundle.add_kcore_dir(&capture.sideband)?;
    let mut listing = Vec::from_iter(bundle.listing().map(|line| format!("archived: {line}")));
    listing.extend(missing_binaries(mappings).map(|line| format!("not archived: {line}")));
    let devices = has_pci_ids.then(|| pci_devices(capture)).flatten().map(|it| it.to_string());
    listing.extend(has_pci_ids.then(|| match devices {
        Some(_) => "archived: the PCI devices".to_owned(),
        None => "not archived: the PCI devices, which only the traced machine has".to_owned(),
    }));
    let manifest = manifest(&listing);
    let devices_path = PciDevices::path_beside(DATA.as_ref());
    let own = [(Bundle::MANIFEST, manifest.as_bytes()), (DATA, perf.bytes())];
    let files = own
        .into_iter()
        .map(|(name, bytes)| (Path::new(name), bytes))
        .chain(devices.iter().map(|text| (&*devices_path, text.as_bytes())))
        .chain(bundle.files());
    write_tar(&mut out, &folder, files, modified(&capture.path))?;
    out.commit()?;
    let tar = if output == *"-" { "ARCHIVE".as_ref() } else { &*output };
    listing.push(format!("decode it anywhere with `hwtrace report -i {}`", tar.display()));
    Ok(listing)
}

/// The archive's path, and the name of the one folder that it unpacks to.
pub fn names(input: &Path, output: Option<&Path>) -> Result<(PathBuf, PathBuf)> {
    let name = input.file_name().filter(|name| *name != "-").unwrap_or("perf.data".as_ref());
    let default = Path::new(name).with_added_extension("hwtrace.tar");
    let output = output.unwrap_or(&default);
    let tar = if *output == *"-" { &*default } else { output };
    // `file_name` rules out the stems `.` and `..`.
    match tar.file_stem().and_then(|stem| Path::new(stem).file_name()) {
        Some(folder) if tar.extension().is_some_and(|extension| extension == "tar") => {
            Ok((output.to_owned(), folder.into()))
        }
        _ => Err(Error::Usage(format!(
            "{} is not NAME.tar; to compress the archive, pipe it from -o -",
            output.display()
        ))),
    }
}

/// Those that were saved with the capture, or else this machine's if it made the capture.
fn pci_devices(capture: &CaptureFile) -> Option<PciDevices> {
    if !capture.pci_devices.is_empty() {
        return Some(capture.pci_devices.clone());
    }
    let own = PciDevices::of_machine(&sysfs(), &procfs());
    (own.host == capture.sideband.hostname && !own.is_empty()).then_some(own)
}

/// A line for each binary whose code was found nowhere. Mappings that never had a file are left
/// out.
fn missing_binaries(mappings: &[&Mapping]) -> impl Iterator<Item = String> {
    let missing: BTreeMap<_, _> = mappings
        .iter()
        .filter_map(|mapping| Some(((&mapping.path, mapping.build_id), mapping.image().err()?)))
        .filter(|(_, missing)| missing.cause != MissingCause::NoFile)
        .collect();
    missing.into_iter().map(|((path, _), missing)| format!("{}: {missing}", path.display()))
}

fn manifest(listing: &[String]) -> String {
    let mut text = "A hardware trace and its code, from `hwtrace archive`.\n\
                    Decode it with `hwtrace report -i THIS_FOLDER`, which needs this file.\n"
        .to_owned();
    text.extend(listing.iter().map(|line| format!("{}\n", printable(line))));
    text
}

/// Every file gets the capture's time, so that the same inputs give the same archive.
fn modified(input: &Path) -> u64 {
    let time = input.metadata().and_then(|metadata| metadata.modified()).unwrap_or(UNIX_EPOCH);
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn write_tar<'f>(
    out: impl Write,
    folder: &Path,
    files: impl Iterator<Item = (&'f Path, &'f [u8])>,
    modified: u64,
) -> io::Result<()> {
    let mut tar = tar::Builder::new(out);
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(bytes.len() as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(modified);
        tar.append_data(&mut header, folder.join(path), bytes)?;
    }
    tar.finish()
}
