//! A PMU of the running machine, as sysfs shows it to a recorder.

use std::path::PathBuf;

use abi_stable::StableAbi;

use crate::importer::as_path;
use crate::{Result, Slice, Str, bad_option};

/// A PMU of the running machine.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Pmu<'a> {
    pub name: Str<'a>,
    /// The path of its folder in `bus/event_source/devices`.
    pub folder: Slice<'a, u8>,
}

impl Pmu<'_> {
    /// The path of `entry`, which is relative to the PMU's folder.
    pub fn path(self, entry: &str) -> PathBuf {
        as_path(self.folder).join(entry)
    }

    /// The folders of the devices on another bus of the same machine, such as `pci`, sorted.
    pub fn devices_on(self, bus: &str) -> Vec<PathBuf> {
        let buses = as_path(self.folder).ancestors().nth(3);
        let entries = buses.and_then(|buses| buses.join(bus).join("devices").read_dir().ok());
        let mut folders: Vec<_> =
            entries.into_iter().flatten().flatten().map(|it| it.path()).collect();
        folders.sort();
        folders
    }

    /// The text of an attribute, without its line end.
    pub fn read(self, attribute: &str) -> Result<String> {
        let path = self.path(attribute);
        let text = std::fs::read_to_string(&path)
            .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        Ok(text.trim_end().to_owned())
    }

    /// An attribute that is a hexadecimal number.
    pub fn read_hex(self, attribute: &str) -> Result<u64> {
        let text = self.read(attribute)?;
        u64::from_str_radix(text.trim_start_matches("0x"), 16)
            .map_err(|_| format!("{attribute} of {} is `{text}`, not a number", self.name).into())
    }

    /// The names in a group of attributes, sorted. A group that the driver lacks has none.
    pub fn entries(self, group: &str) -> Vec<String> {
        let entries = self.path(group).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// `name=value` for each of `terms`, checked against the driver's `format` group. A term that
    /// the driver lacks is left out if it is 0.
    pub fn terms(self, terms: &[(&str, u64)]) -> Result<Vec<String>> {
        let mut written = Vec::new();
        for &(name, value) in terms {
            match self.largest_value(name) {
                None if value == 0 => {}
                None => return Err(format!("{} does not support {name}", self.name).into()),
                Some(largest) if value > largest => {
                    return Err(bad_option(format!(
                        "{name} is at most {largest} on {}",
                        self.name
                    )));
                }
                Some(_) => written.push(format!("{name}={value}")),
            }
        }
        Ok(written)
    }

    /// The PMU's event in perf's syntax.
    pub fn event(self, terms: &[String], modifiers: &str) -> String {
        format!("{}/{}/{modifiers}", self.name, terms.join(","))
    }

    /// A term's format is a list of its bits, such as `config1:1,6-10,44`.
    fn largest_value(self, term: &str) -> Option<u64> {
        let format = self.read(&format!("format/{term}")).ok()?;
        let width = |bits: &str| {
            let (low, high) = bits.split_once('-').unwrap_or((bits, bits));
            Some(u32::from(high.parse::<u8>().ok()?.checked_sub(low.parse().ok()?)?) + 1)
        };
        let width: u32 = format.split_once(':')?.1.split(',').map(width).sum::<Option<_>>()?;
        Some(u64::MAX >> 64_u32.saturating_sub(width))
    }
}
