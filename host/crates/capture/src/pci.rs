//! The PCI devices of the traced machine. perf does not record them, so they are kept as text in a
//! file beside the capture:
//!
//! ```text
//! host server7
//! 0000:01:00.0 144d:a808 driver=nvme name=nvme0 bar0=0x80000000-0x80003fff
//! ```

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use hwtrace_plugin_api::text_lines;
use tempfile::NamedTempFile;

use crate::{Error, Result};

/// The folders in which sysfs names what a device provides, such as `net/eth0`.
const CLASS_FOLDERS: [&str; 4] = ["net", "nvme", "infiniband", "drm"];
const EXAMPLE: &str = "0000:01:00.0 144d:a808 driver=nvme";
const BARS: usize = 6;
const PAGE: u64 = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PciDevice {
    /// Such as `0000:01:00.0`.
    address: String,
    /// Its vendor and device IDs, such as `144d:a808`.
    ids: String,
    pub driver: Option<String>,
    /// The kernel's name for what it provides, such as `eth0`.
    name: Option<String>,
    /// The number of each memory BAR, and its addresses on the bus.
    bars: Vec<(usize, RangeInclusive<u64>)>,
}

impl PciDevice {
    /// Such as `nvme0 [144d:a808]`.
    pub fn label(&self) -> String {
        let name = self.name.as_ref().map(|name| format!("{name} ")).unwrap_or_default();
        format!("{name}[{}]", self.ids)
    }

    /// Its bus, device and function as one number, as a TLP has them.
    fn id(&self) -> Option<u16> {
        let mut parts = self.address.rsplit([':', '.']).map(|it| u8::from_str_radix(it, 16).ok());
        let (function, device, bus) = (parts.next()??, parts.next()??, parts.next()??);
        (function < 8 && device < 32).then(|| u16::from_be_bytes([bus, device << 3 | function]))
    }

    fn read(folder: &Path) -> Option<Self> {
        let text = |name: &str| fs::read_to_string(folder.join(name)).ok();
        let id = |name| hex(text(name)?.trim_end());
        let word =
            |path: &Path| Some(path.file_name()?.to_str()?.replace(char::is_whitespace, "_"));
        let provided =
            CLASS_FOLDERS.iter().flat_map(|class| folder.join(class).read_dir()).flatten();
        let config = fs::read(folder.join("config")).unwrap_or_default();
        let resources = text("resource").unwrap_or_default();
        let bar = |(number, line)| Some((number, bar_addresses(number, line, &config)?));
        Some(Self {
            address: word(folder)?,
            ids: format!("{:04x}:{:04x}", id("vendor")?, id("device")?),
            driver: folder.join("driver").read_link().ok().and_then(|target| word(&target)),
            name: provided.filter_map(|entry| word(&entry.ok()?.path())).min(),
            bars: resources.lines().take(BARS).enumerate().filter_map(bar).collect(),
        })
    }

    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let (address, ids) = (words.next()?.to_owned(), words.next()?.to_owned());
        let mut device = Self { address, ids, ..Self::default() };
        for word in words {
            match word.split_once('=')? {
                ("driver", driver) => device.driver = Some(driver.to_owned()),
                ("name", name) => device.name = Some(name.to_owned()),
                (bar, range) => {
                    let (number, (first, last)) =
                        (bar.strip_prefix("bar")?, range.split_once('-')?);
                    device.bars.push((number.parse().ok()?, hex(first)?..=hex(last)?));
                }
            }
        }
        device.id().and(Some(device))
    }
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// The bus addresses of a memory BAR, from its `line` of `resource`. That has the CPU's addresses,
/// which a host bridge may translate, so the start comes from the register itself. The registers of
/// a virtual function read as 0.
fn bar_addresses(number: usize, line: &str, config: &[u8]) -> Option<RangeInclusive<u64>> {
    const IORESOURCE_MEM: u64 = 0x200;
    const IS_64_BIT: u64 = 0x4;
    let [first, last, flags] = Vec::from_iter(line.split(' ').filter_map(hex))[..] else {
        return None;
    };
    let register = |number: usize| {
        let bytes = config.get(0x10 + 4 * number..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |&bytes| u64::from(u32::from_le_bytes(bytes)))
    };
    let high = if register(number) & IS_64_BIT == 0 { 0 } else { register(number + 1) };
    let start = Some(high << 32 | register(number) & !0xf).filter(|&it| it != 0).unwrap_or(first);
    (flags & IORESOURCE_MEM != 0 && first != 0)
        .then_some(start..=start.checked_add(last.checked_sub(first)?)?)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PciDevices {
    /// The name of the machine.
    pub host: String,
    devices: Vec<PciDevice>,
    /// A TLP does not say its domain, so an ID that two domains have stands for neither device.
    by_id: BTreeMap<u16, Option<usize>>,
    /// The indexes of each BAR's device and of the BAR there, by its last address.
    by_end: BTreeMap<u64, (usize, usize)>,
}

impl PciDevices {
    /// The file that has the devices for the capture in `file`.
    pub fn path_beside(file: &Path) -> PathBuf {
        file.with_added_extension("pci")
    }

    /// The devices of this machine, whose sysfs and procfs are at these paths.
    pub fn of_machine(sysfs: &Path, procfs: &Path) -> Self {
        let host = fs::read_to_string(procfs.join("sys/kernel/hostname")).unwrap_or_default();
        let folders = sysfs.join("bus/pci/devices").read_dir().into_iter().flatten().flatten();
        Self::new(host.trim_end(), folders.filter_map(|it| PciDevice::read(&it.path())).collect())
    }

    /// Replaces the list beside `capture`. Only its owner can read it, as perf has it for the capture.
    pub fn save_beside(&self, capture: &Path) -> Result<()> {
        let path = Self::path_beside(capture);
        let write = || {
            let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            write!(file, "{self}")?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().map_err(Error::writing(&path))
    }

    /// The error names the line that is wrong.
    pub fn parse(file: &[u8]) -> Result<Self, String> {
        let (mut host, mut devices) = (String::new(), Vec::new());
        for line in text_lines(file) {
            let (number, text) = (line.number, line.text());
            let fault = || format!("line {number} is not a PCI device, such as `{EXAMPLE}`");
            match text.strip_prefix("host") {
                Some(name) => name.trim_start().clone_into(&mut host),
                None if text.starts_with('#') => {}
                None => devices.push(PciDevice::parse(&text).ok_or_else(fault)?),
            }
        }
        Ok(Self::new(&host, devices))
    }

    pub fn is_empty(&self) -> bool {
        self.devices.is_empty()
    }

    /// The device with this bus, device and function number.
    pub fn with_id(&self, id: u64) -> Option<&PciDevice> {
        Some(&self.devices[(*self.by_id.get(&id.try_into().ok()?)?)?])
    }

    /// Names the BAR in the page of `address`, as in `BAR 0 of 01:00.0 nvme0 [144d:a808], driver
    /// nvme`, unless several share that page.
    pub fn bar_at(&self, address: u64) -> Option<String> {
        let bars = self
            .by_end
            .range(address & !(PAGE - 1)..)
            .map(|(_, &(device, bar))| (&self.devices[device], &self.devices[device].bars[bar]));
        let mut bars = bars.take_while(|(_, (_, range))| *range.start() <= address | (PAGE - 1));
        let (device, (number, _)) = bars.next().filter(|_| bars.next().is_none())?;
        let (address, driver) =
            (device.address.trim_start_matches("0000:"), device.driver.as_deref());
        Some(format!(
            "BAR {number} of {address} {}, driver {}",
            device.label(),
            driver.unwrap_or("none")
        ))
    }

    fn new(host: &str, mut devices: Vec<PciDevice>) -> Self {
        devices.sort_by(|a, b| a.address.cmp(&b.address));
        let (mut by_id, mut by_end) = (BTreeMap::new(), BTreeMap::new());
        for (index, device) in devices.iter().enumerate() {
            if let Some(id) = device.id() {
                by_id.entry(id).and_modify(|known| *known = None).or_insert(Some(index));
            }
            by_end.extend(
                device.bars.iter().enumerate().map(|(bar, it)| (*it.1.end(), (index, bar))),
            );
        }
        Self { host: host.to_owned(), devices, by_id, by_end }
    }
}

impl fmt::Display for PciDevices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "host {}", self.host)?;
        for PciDevice { address, ids, driver, name, bars } in &self.devices {
            write!(f, "{address} {ids}")?;
            driver.iter().try_for_each(|driver| write!(f, " driver={driver}"))?;
            name.iter().try_for_each(|name| write!(f, " name={name}"))?;
            for (number, range) in bars {
                write!(f, " bar{number}={:#x}-{:#x}", range.start(), range.end())?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
