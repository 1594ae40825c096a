//! What results can be grouped by.

use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{Error, Result};
use hwtrace_plugin_api::{ContextId, Mode, NO_ID, Role};
use hwtrace_program::machine::{Context, Machine, Mapping};

use crate::Value;
use crate::plugin::Table;

pub const UNKNOWN: &str = "[unknown]";

/// Who ran what.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub context: &'a Context,
    pub mapping: Option<&'a Mapping>,
    pub address: Option<u64>,
}

impl<'a> Place<'a> {
    /// `context` must come from a batch, whose ids are checked.
    pub fn new(machine: &'a Machine, context: ContextId, address: Option<u64>) -> Self {
        let mapping = address.and_then(|address| machine.mapping_at(context, address));
        Self { context: machine.context(context).expect("a checked context"), mapping, address }
    }
}

/// A key that the host works out from a [`Place`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlaceKey {
    Comm,
    Pid,
    Tid,
    Cpu,
    Mode,
    Dso,
    DsoPath,
    BuildId,
    DsoOffset,
    Symbol,
    Srcfile,
    Srcline,
    Address,
}

impl PlaceKey {
    const NAMES: [(&str, Self); 14] = [
        ("comm", Self::Comm),
        ("pid", Self::Pid),
        ("tid", Self::Tid),
        ("cpu", Self::Cpu),
        ("mode", Self::Mode),
        ("dso", Self::Dso),
        ("dso_path", Self::DsoPath),
        ("build_id", Self::BuildId),
        ("dsoff", Self::DsoOffset),
        ("symbol", Self::Symbol),
        ("sym", Self::Symbol),
        ("srcfile", Self::Srcfile),
        ("srcline", Self::Srcline),
        ("ip", Self::Address),
    ];

    pub fn parse(name: &str) -> Result<Self> {
        Self::named(name).ok_or_else(|| Error::Usage(unknown_name("sort key", name, Self::names())))
    }

    fn named(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find_map(|(known, key)| (known == name).then_some(key))
    }

    fn names<'n>() -> impl Iterator<Item = &'n str> {
        Self::NAMES.into_iter().map(|(name, _)| name)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES
            .into_iter()
            .find_map(|(name, key)| (key == self).then_some(name))
            .unwrap_or_default()
    }

    /// Whether it depends on the address, rather than on the context.
    pub fn reads_code(self) -> bool {
        !matches!(self, Self::Comm | Self::Pid | Self::Tid | Self::Cpu | Self::Mode)
    }

    fn applies_to(self, table: &Table) -> bool {
        !self.reads_code() || table.role(Role::CODE_ADDRESS).is_some()
    }

    /// Whether it can change from one instruction to the next within a function.
    pub fn is_finer_than_symbol(self) -> bool {
        matches!(self, Self::Srcfile | Self::Srcline | Self::Address | Self::DsoOffset)
    }

    pub fn value(self, place: Place<'_>) -> Value {
        let Place { context, mapping, address } = place;
        let id = |id| if id == NO_ID { Value::Absent } else { Value::Unsigned(u64::from(id)) };
        let code = mapping.zip(address);
        let line = || {
            let frame =
                code.and_then(|(mapping, address)| mapping.frames(address).into_iter().next())?;
            Some((frame.file?, frame.line))
        };
        let named = match self {
            Self::Comm => Some(Value::Text(context.comm.clone())),
            Self::Pid => Some(id(context.pid)),
            Self::Tid => Some(id(context.tid)),
            Self::Cpu => Some(id(context.cpu)),
            Self::Mode => mode_name(context.mode).map(Value::from),
            Self::Dso => mapping.map(|mapping| Value::Text(mapping.name.clone())),
            Self::DsoPath => mapping.map(|mapping| Value::from(&*mapping.path.to_string_lossy())),
            Self::BuildId => mapping.and_then(|it| Some(Value::from(&*it.build_id?.to_string()))),
            Self::DsoOffset => code.map(|(mapping, at)| Value::Hex(mapping.file_offset(at))),
            Self::Symbol => {
                code.and_then(|(mapping, address)| Some(mapping.symbol(address)?.name.into()))
            }
            Self::Srcfile => line().map(|(file, _)| Value::from(&*file)),
            Self::Srcline => line().map(|(file, line)| format!("{file}:{line}").as_str().into()),
            Self::Address => Some(address.map_or(Value::Absent, Value::Hex)),
        };
        named.unwrap_or_else(|| UNKNOWN.into())
    }
}

fn mode_name(mode: Mode) -> Option<&'static str> {
    match mode {
        Mode::USER => Some("user"),
        Mode::KERNEL => Some("kernel"),
        Mode::HYPERVISOR => Some("hypervisor"),
        Mode::GUEST_USER => Some("guest-user"),
        Mode::GUEST_KERNEL => Some("guest-kernel"),
        _ => None,
    }
}

/// A key for the rows of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Place(PlaceKey),
    Column(usize),
}

impl Key {
    pub fn parse(name: &str, table: &Table) -> Result<Self> {
        let unknown = || Error::Usage(unknown_name("column", name, Self::names(table)));
        Self::find(name, table).ok_or_else(unknown)
    }

    /// A column hides a host key of the same name.
    pub fn find(name: &str, table: &Table) -> Option<Self> {
        let column = table.columns.iter().position(|column| column.name == name);
        let place = PlaceKey::named(name).filter(|key| key.applies_to(table));
        let hidden = column.filter(|&column| !table.columns[column].internal || place.is_none());
        hidden.map(Self::Column).or(place.map(Self::Place))
    }

    pub fn names(table: &Table) -> impl Iterator<Item = &str> {
        let places = PlaceKey::NAMES.into_iter().filter(|(_, key)| key.applies_to(table));
        let columns = table.columns.iter().filter(|column| !column.internal);
        places.map(|(name, _)| name).chain(columns.map(|column| column.name.as_str()))
    }

    pub fn place(&self) -> Option<PlaceKey> {
        if let Self::Place(key) = *self { Some(key) } else { None }
    }

    pub fn column(&self) -> Option<usize> {
        if let Self::Column(column) = *self { Some(column) } else { None }
    }

    pub fn name(self, table: &Table) -> &str {
        match self {
            Self::Place(key) => key.name(),
            Self::Column(column) => &table.columns[column].name,
        }
    }
}
