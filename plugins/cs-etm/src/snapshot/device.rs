//! The device files of a snapshot: cores and trace sources.

use std::path::PathBuf;

use super::ini::{self, IniFile, NUMBER, SnapshotResult};

pub struct Device {
    pub name: String,
    /// The `type`, such as `ETM4.2`, `STM` or `Cortex-A53`.
    pub model: String,
    pub(super) class: String,
    pub(super) file: IniFile,
}

impl Device {
    pub(super) fn read(path: PathBuf) -> SnapshotResult<Self> {
        let file = IniFile::read(path)?;
        let device = file.section("device")?;
        let [class, model] = ["class", "type"].map(|key| device.get(key).unwrap_or_default());
        let (name, class) = (device.text("name")?.to_owned(), class.to_ascii_lowercase());
        Ok(Self { name, model: model.to_owned(), class, file })
    }

    /// The value of a register that the file must have.
    pub fn register(&self, name: &str) -> SnapshotResult<u32> {
        let missing = || self.file.error(format_args!("[regs] has no {name}"));
        self.optional_register(name)?.ok_or_else(missing)
    }

    pub fn optional_register(&self, name: &str) -> SnapshotResult<Option<u32>> {
        // In `NAME(id:0x4)=1`, the key ends at the colon.
        let is_named = |key: &str| {
            key.split('(').next().is_some_and(|key| key.trim().eq_ignore_ascii_case(name))
        };
        let Some((_, value)) = self.file.entries("regs").find(|(key, _)| is_named(key)) else {
            return Ok(None);
        };
        let text = value.rsplit('=').next().unwrap_or(value).trim();
        let bad =
            || self.file.error(format_args!("[regs] {name} is `{text}`, not 32 bits in {NUMBER}"));
        ini::number(text).and_then(|value| value.try_into().ok()).map(Some).ok_or_else(bad)
    }

    /// Whether a trace source traces a core's instructions, unlike an STM or ITM, which software
    /// writes to.
    pub(super) fn traces_a_core(&self) -> bool {
        !self.is_any(&["STM", "ITM"])
    }

    /// Whether it reports addresses of code, as an ITM does for its core's DWT.
    pub(super) fn can_have_a_core(&self) -> bool {
        !self.is_any(&["STM"])
    }

    /// Whether the `type` starts with one of `families`, which are in upper case.
    pub fn is_any(&self, families: &[&str]) -> bool {
        let model = self.model.to_ascii_uppercase().replace("ETMV", "ETM");
        families.iter().any(|family| model.starts_with(family))
    }

    /// Whether a core is a microcontroller, such as `Cortex-M55` or `ARMv8.1-M`.
    pub(super) fn is_m_profile(&self) -> bool {
        self.model.to_ascii_uppercase().contains("-M")
    }
}
