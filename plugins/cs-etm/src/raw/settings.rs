//! The options with which the user says how a raw buffer was made.

use hwtrace_plugin_api::{OptionSpec, OptionType, Result, Setting, Trace, bad_option};

use super::cores::{CORES, KnownCore};
use crate::config::{SoftwareProtocol, UnitConfig};
use crate::frames::FIRST_RESERVED_ID;
use crate::snapshot::{BufferFormat, NUMBER, list, number};

pub const CORE: OptionSpec<'static> = OptionSpec::new(
    "core",
    OptionType::TEXT,
    "The cores that a raw buffer traced, such as cortex-m4, between commas",
);
pub const REGISTERS: OptionSpec<'static> = OptionSpec::new(
    "registers",
    OptionType::TEXT,
    "The registers of a raw buffer's trace unit, such as ETMCR=0x980,ETMIDR=0x4114f242",
);
pub const PROTOCOL: OptionSpec<'static> = OptionSpec::new(
    "protocol",
    OptionType::TEXT,
    "A raw buffer's protocol (etm3, ptm, etm4, ete, itm or stm), or one for each trace ID: 1=itm,2=etm3",
);
pub const FORMAT: OptionSpec<'static> = OptionSpec::new(
    "format",
    OptionType::TEXT,
    "A raw buffer's framing: source_data (none), coresight or dstream_coresight",
);

pub fn has_raw_option(settings: &[Setting<'_>]) -> bool {
    let names = [CORE, REGISTERS, PROTOCOL, FORMAT].map(|option| option.name.text());
    settings.iter().any(|setting| names.contains(&setting.name.text()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamedProtocol {
    Etm3,
    Ptm,
    Etm4,
    Ete,
    Software(SoftwareProtocol),
}

const PROTOCOLS: [(&str, NamedProtocol); 6] = [
    ("etm3", NamedProtocol::Etm3),
    ("ptm", NamedProtocol::Ptm),
    ("etm4", NamedProtocol::Etm4),
    ("ete", NamedProtocol::Ete),
    ("itm", NamedProtocol::Software(SoftwareProtocol::Itm)),
    ("stm", NamedProtocol::Software(SoftwareProtocol::Stm)),
];

impl NamedProtocol {
    pub fn is_that_of(self, config: &UnitConfig) -> bool {
        match config {
            UnitConfig::Armv7(it) => self == if it.is_ptm() { Self::Ptm } else { Self::Etm3 },
            UnitConfig::Etm4(it) => self == if it.is_ete() { Self::Ete } else { Self::Etm4 },
            UnitConfig::Software(it) => self == Self::Software(*it),
            UnitConfig::Undecoded { .. } => false,
        }
    }
}

/// A debugger's list of registers may have these too. They do not affect how a trace decodes.
const IGNORED_REGISTERS: [&str; 3] = ["ETMTRACEIDR", "TRCTRACEIDR", "TRCAUTHSTATUS"];
const REGISTER_NAMES: [&str; 9] = [
    "ETMCR",
    "ETMCCER",
    "ETMIDR",
    "TRCCONFIGR",
    "TRCIDR0",
    "TRCIDR1",
    "TRCIDR2",
    "TRCIDR8",
    "TRCDEVARCH",
];

/// The field of `config` for the register called `name`, if its protocol has one.
fn register<'c>(config: &'c mut UnitConfig, name: &str) -> Option<&'c mut u32> {
    Some(match (config, name) {
        (UnitConfig::Armv7(it), "ETMCR") => &mut it.etmcr,
        (UnitConfig::Armv7(it), "ETMCCER") => &mut it.etmccer,
        (UnitConfig::Armv7(it), "ETMIDR") => &mut it.etmidr,
        (UnitConfig::Etm4(it), "TRCCONFIGR") => &mut it.configr,
        (UnitConfig::Etm4(it), "TRCIDR0") => &mut it.idr0,
        (UnitConfig::Etm4(it), "TRCIDR1") => &mut it.idr1,
        (UnitConfig::Etm4(it), "TRCIDR2") => &mut it.idr2,
        (UnitConfig::Etm4(it), "TRCIDR8") => &mut it.idr8,
        (UnitConfig::Etm4(it), "TRCDEVARCH") => &mut it.devarch,
        _ => return None,
    })
}

pub struct RawSettings {
    /// Empty if the user names none.
    pub cores: Vec<&'static KnownCore>,
    pub format: Option<BufferFormat>,
    registers: Vec<(&'static str, u32)>,
    /// Each with its trace ID, or with `None` if it is for all the others.
    protocols: Vec<(Option<u8>, NamedProtocol)>,
}

impl RawSettings {
    pub fn read(trace: &Trace<'_>) -> Result<Self> {
        let settings = Self {
            cores: items(trace, CORE, |name| {
                // `Cortex-M4`, `cortex_m4` and `M4` are all in use.
                let name = name.replace(['_', ' '], "-");
                let known = CORES.iter().flat_map(|core| {
                    [(core.name, core), (core.name.trim_start_matches("cortex-"), core)]
                });
                one_of(&name, known).map_err(|_| {
                    let names = CORES.each_ref().map(|core| core.name).join(", ");
                    format!("one of {names}; for another core, give cs-etm.registers")
                })
            })?,
            format: items(trace, FORMAT, |name| one_of(name, BufferFormat::NAMES))?.pop(),
            registers: items(trace, REGISTERS, |item| {
                let (name, value) = item.split_once('=').ok_or("NAME=VALUE")?;
                let name = one_of(
                    name,
                    REGISTER_NAMES.iter().chain(&IGNORED_REGISTERS).map(|&name| (name, name)),
                )?;
                let value = number(value.trim()).and_then(|value| value.try_into().ok());
                Ok((name, value.ok_or(format!("32 bits in {NUMBER}"))?))
            })?,
            protocols: items(trace, PROTOCOL, |item| {
                let Some((id, name)) = item.split_once('=') else {
                    return Ok((None, one_of(item, PROTOCOLS)?));
                };
                let id = number(id.trim()).filter(|id| (1..FIRST_RESERVED_ID.into()).contains(id));
                Ok((Some(id.ok_or("a trace ID from 1 to 0x6f")? as u8), one_of(name, PROTOCOLS)?))
            })?,
        };
        let mut cores = Vec::from_iter(settings.cores.iter().copied());
        if cores.is_empty() {
            cores.extend(&CORES);
        }
        match cores.iter().any(|core| settings.with_registers(core.config.clone()).is_some()) {
            true => Ok(settings),
            false => Err(bad_option(
                "cs-etm.registers has registers of another protocol than the core's",
            )),
        }
    }

    pub fn protocol_of(&self, trace_id: u8) -> Option<NamedProtocol> {
        let given = |id| self.protocols.iter().rfind(|(own, _)| *own == id);
        given(Some(trace_id)).or_else(|| given(None)).map(|&(_, protocol)| protocol)
    }

    /// `config` with the user's registers; `None` if they are another protocol's.
    pub fn with_registers(&self, mut config: UnitConfig) -> Option<UnitConfig> {
        for &(name, value) in
            self.registers.iter().filter(|(name, _)| REGISTER_NAMES.contains(name))
        {
            *register(&mut config, name)? = value;
        }
        Some(config)
    }

    /// Whether the user has given the register that turns the trace unit's options on.
    pub fn gives_options(&self) -> bool {
        self.registers.iter().any(|(name, _)| ["ETMCR", "TRCCONFIGR"].contains(name))
    }
}

/// Parses each item of an option. An error of `parse` says what it expected.
fn items<T>(
    trace: &Trace<'_>,
    option: OptionSpec<'_>,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>> {
    let value = trace.option(&option.name.text()).unwrap_or_default().text();
    let bad = |item, expected| format!("cs-etm.{} has `{item}`; expected {expected}", option.name);
    list(&value)
        .map(|item| parse(item).map_err(|expected| bad_option(bad(item, expected))))
        .collect()
}

fn one_of<T>(name: &str, known: impl IntoIterator<Item = (&'static str, T)>) -> Result<T, String> {
    let mut others = Vec::new();
    for (own, value) in known {
        if own.eq_ignore_ascii_case(name.trim()) {
            return Ok(value);
        }
        others.push(own);
    }
    Err(format!("one of {}", others.join(", ")))
}
