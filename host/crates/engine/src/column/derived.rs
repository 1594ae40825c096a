//! The columns that the host derives from a row's thread and from its columns' roles.

pub use hwtrace_capture::text::UNKNOWN;
use hwtrace_capture::text::duration;
use hwtrace_capture::{CaptureFile, Error, PAGE, PciDevices, Result};
use hwtrace_plugin_api::{ColumnType, ContextId, DataSource, Mode, NO_ID, Role};
use hwtrace_program::code::{DataAccess, Symbol, source_name};
use hwtrace_program::machine::Machine;

use self::Granularity::{Binary, Function, Instruction, Line, Thread};
use super::place::Place;
use crate::batch::Cells;
use crate::value::Value;

pub const CACHE_LINE: u64 = 64;

const TEXT: ColumnType = ColumnType::ENUM;
const DECIMAL: ColumnType = ColumnType::UNSIGNED;
const HEX: ColumnType = ColumnType::HEX;

/// A column that no plugin stores. A table has it if it has the column that the formula reads.
#[derive(Clone, Copy, Debug)]
pub struct DerivedColumn {
    /// Its own name, and then any that perf has for it.
    pub(super) names: &'static [&'static str],
    pub help: &'static str,
    pub(super) kind: ColumnType,
    pub(super) formula: Formula,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Formula {
    /// A property of the row's thread or code address.
    Place(Granularity, fn(Place<'_>) -> Option<Value>),
    /// One of the columns above, for the target of the row's branch.
    Target(&'static DerivedColumn),
    /// The row's time, rounded down to a multiple of this many nanoseconds.
    Interval(u64),
    /// A name for the value in the column with this role.
    Name(Role, fn(u64) -> Value),
    /// A name from the traced machine's PCI devices, for the value in the column with this role.
    Pci(Role, fn(&PciDevices, u64) -> Option<String>),
    /// A number computed from the column with this role. It rewrites a whole batch in one call.
    Number(Role, fn(&mut Cells, &CaptureFile)),
    /// A name for the row's data address if it is in a variable. Any other has that of its mapping.
    Data(fn(Symbol<'_>, u64) -> Value),
    /// A property of the field that the row's load or store touches.
    Field(fn(&DataAccess<'_>) -> Value),
}

/// The largest unit throughout which a property of a [`Place`] stays the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Granularity {
    Thread,
    Binary,
    Function,
    /// A row of the line table.
    Line,
    Instruction,
}

/// Defines a constant for each column, and `ALL`, which lists them.
macro_rules! derived_columns {
    ($($id:ident: $names:expr, $kind:expr, $help:literal, $formula:expr;)*) => {
        impl DerivedColumn {
            $(pub const $id: Self =
                Self { names: &$names, help: $help, kind: $kind, formula: $formula };)*
            pub(super) const ALL: &[Self] = &[$(Self::$id),*];
        }
    };
}

derived_columns! {
    COMM: ["comm"], TEXT, "The thread's name",
        Formula::Place(Thread, |at| Some(Value::Text(at.context.comm.clone())));
    PID: ["pid"], DECIMAL, "The process", Formula::Place(Thread, |at| id(at.context.pid));
    TID: ["tid"], DECIMAL, "The thread", Formula::Place(Thread, |at| id(at.context.tid));
    CPU: ["cpu"], DECIMAL, "The CPU", Formula::Place(Thread, |at| id(at.context.cpu));
    MODE: ["mode"], TEXT, "The privilege: user, kernel, hypervisor, guest-user, guest-kernel",
        Formula::Place(Thread, |at| mode_name(at.context.mode).map(Value::from));
    DSO: ["dso"], TEXT, "The binary's base name",
        Formula::Place(Binary, |at| Some(Value::Text(at.mapping?.name.clone())));
    DSO_PATH: ["dso_path"], TEXT, "The binary's path",
        Formula::Place(Binary, |at| Some(Value::from(&*at.mapping?.path.to_string_lossy())));
    BUILD_ID: ["build_id"], TEXT, "The binary's build ID",
        Formula::Place(Binary, |at| Some(Value::from(&*at.mapping?.build_id?.to_string())));
    DSO_OFFSET: ["dsoff"], HEX, "The instruction's offset in its binary",
        Formula::Place(Instruction, |at| Some(Value::Hex(at.mapping?.file_offset(at.address?))));
    SYMBOL: ["symbol", "sym"], TEXT, "The function",
        Formula::Place(Function, |at| at.function_name().map(Value::from));
    FUNCTION: ["function"], TEXT,
        "The function, without a symbol version or a compiler's suffix such as .constprop.0",
        Formula::Place(Function, |at| Some(source_name(at.function_name()?).into()));
    SRCFILE: ["srcfile"], TEXT, "The source file",
        Formula::Place(Line, |at| source(at, |file, _| file.into()));
    SRCLINE: ["srcline"], TEXT, "The source file and line, as FILE:LINE",
        Formula::Place(Line, |at| {
            source(at, |file, line| format!("{file}:{line}").as_str().into())
        });
    IP: ["ip"], HEX, "The instruction's address",
        Formula::Place(Instruction, |at| at.address.map(Value::Hex));
    TO_SYMBOL: ["to_symbol", "symbol_to"], TEXT, "The function that the branch goes to",
        Formula::Target(&DerivedColumn::SYMBOL);
    TO_DSO: ["to_dso", "dso_to"], TEXT, "The binary that the branch goes to",
        Formula::Target(&DerivedColumn::DSO);
    ACCESS: ["access"], TEXT, "The kind of memory access: load, store",
        Formula::Name(Role::DATA_SOURCE, |cell| {
            first_set(cell, &[(DataSource::LOAD, "load"), (DataSource::STORE, "store")])
        });
    LEVEL: ["level", "mem"], TEXT, "The cache or memory that served the access, such as L2 hit",
        Formula::Name(Role::DATA_SOURCE, level_name);
    SNOOP: ["snoop"], TEXT, "What the snoop found: modified, peer, hit, none",
        Formula::Name(Role::DATA_SOURCE, |cell| first_set(cell, &[
            (DataSource::SNOOP_MODIFIED, "modified"),
            (DataSource::PEER, "peer"),
            (DataSource::SNOOP_HIT, "hit"),
            (DataSource::SNOOP_NONE, "none"),
        ]));
    TLB: ["tlb"], TEXT, "The outcome in the TLB: hit, miss",
        Formula::Name(Role::DATA_SOURCE, |cell| {
            first_set(cell, &[(DataSource::TLB_MISS, "miss"), (DataSource::TLB_HIT, "hit")])
        });
    DATA_SYMBOL: ["data_symbol", "symbol_daddr"], TEXT,
        "The variable at the data address, or else its mapping, such as [heap]",
        Formula::Data(|variable, _| variable.name.into());
    DATA_SYMBOL_OFFSET: ["data_symoff"], TEXT,
        "As data_symbol, with the offset in a variable, such as counters+0x8",
        Formula::Data(|variable, address| {
            format!("{}+{:#x}", variable.name, address.wrapping_sub(variable.start)).as_str().into()
        });
    DATA_TYPE: ["data_type", "type"], TEXT, "The type that is accessed, such as struct order",
        Formula::Field(|access| access.type_name().unwrap_or(UNKNOWN).into());
    DATA_FIELD: ["data_field"], TEXT, "The field of that type, such as price or legs[].side",
        Formula::Field(|access| match access.field.and_then(|field| field.path()) {
            Some(path) => path.as_str().into(),
            None => access.type_name().map_or(UNKNOWN.into(), |_| Value::Absent),
        });
    DATA_OFFSET: ["data_offset"], HEX, "The offset in that type, counting each array's first element",
        Formula::Field(|access| access.field.map_or(Value::Absent, |it| Value::Hex(it.offset)));
    TYPE_OFFSET: ["typeoff"], TEXT, "The type, offset and field, such as struct order +0x8 (price)",
        Formula::Field(|access| access.description().as_deref().unwrap_or(UNKNOWN).into());
    DATA_ORIGIN: ["data_origin"], TEXT, "What gave the type, or why there is none",
        Formula::Field(|access| access.origin.name().into());
    PAGE: ["page"], HEX, "The data address, rounded down to 4 KiB",
        Formula::Number(Role::DATA_ADDRESS, |cells, _| update(cells, |at| Some(at & !(PAGE - 1))));
    CACHELINE: ["cacheline", "dcacheline"], HEX, "The data address, rounded down to 64 bytes",
        Formula::Number(Role::DATA_ADDRESS, |cells, _| {
            update(cells, |at| Some(at & !(CACHE_LINE - 1)))
        });
    NODE: ["node"], DECIMAL, "The NUMA node of the physical address",
        Formula::Number(Role::PHYSICAL_ADDRESS, |cells, capture| {
            let topology = capture.perf().map(|perf| &perf.features().memory_topology);
            update(cells, |at| topology?.node_of(at))
        });
    DEVICE: ["device"], TEXT, "The requester's name and IDs, such as nvme0 [144d:a808]",
        Formula::Pci(Role::PCI_REQUESTER, |devices, id| Some(devices.with_id(id)?.label()));
    DRIVER: ["driver"], TEXT, "The requester's driver",
        Formula::Pci(Role::PCI_REQUESTER, driver_name);
    COMPLETER_DEVICE: ["completer_device"], TEXT, "The completer's name and IDs",
        Formula::Pci(Role::PCI_COMPLETER, |devices, id| Some(devices.with_id(id)?.label()));
    COMPLETER_DRIVER: ["completer_driver"], TEXT, "The completer's driver",
        Formula::Pci(Role::PCI_COMPLETER, driver_name);
    BAR: ["bar"], TEXT, "The device, its driver and its BAR that the address is in",
        Formula::Pci(Role::PCI_PAGE, PciDevices::bar_at);
    LATENCY_FROM: ["latency_from"], DECIMAL, "The latency, rounded down to a power of two",
        Formula::Number(Role::LATENCY, |cells, _| {
            update(cells, |latency| Some(latency.checked_ilog2().map_or(0, |power| 1 << power)))
        });
}

impl PartialEq for DerivedColumn {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl DerivedColumn {
    /// Finds a column among those that instruction flow has, which all describe a [`Place`].
    pub fn of_flow(name: &str) -> Result<Self> {
        if let Some(column) = Self::of_interval(name)? {
            return Ok(column);
        }
        let known = Self::ALL.iter().filter(|column| column.is_of_place());
        known.clone().find(|column| column.names.contains(&name)).copied().ok_or_else(|| {
            let names = known.flat_map(|column| column.names).copied().chain([
                "time",
                "caller",
                "caller_dso",
            ]);
            Error::unknown_column("sort key", name, names)
        })
    }

    /// The column that `name` stands for if it has the form `time:10ms`.
    pub(super) fn of_interval(name: &str) -> Result<Option<Self>> {
        let Some(text) = name.strip_prefix("time:") else { return Ok(None) };
        let interval =
            duration(text).map_err(|fault| Error::Usage(format!("bad `{name}`: {fault}")))?;
        let formula = Formula::Interval(interval.max(1));
        Ok(Some(Self { names: &["time"], help: "", kind: DECIMAL, formula }))
    }

    /// The length of the intervals that it divides time into, if it does.
    pub fn interval(self) -> Option<u64> {
        if let Formula::Interval(length) = self.formula { Some(length) } else { None }
    }

    pub fn name(self) -> &'static str {
        self.names[0]
    }

    /// The role of the stored column that it reads, unless it needs only the row's thread.
    pub(super) fn role(self) -> Option<Role> {
        match self.formula {
            Formula::Place(Thread, _) => None,
            Formula::Place(..) => Some(Role::CODE_ADDRESS),
            Formula::Target(_) => Some(Role::BRANCH_TARGET),
            Formula::Interval(_) => Some(Role::TIME),
            Formula::Name(role, _) | Formula::Number(role, _) | Formula::Pci(role, _) => Some(role),
            Formula::Data(_) | Formula::Field(_) => Some(Role::DATA_ADDRESS),
        }
    }

    pub(super) fn is_of_place(self) -> bool {
        matches!(self.formula, Formula::Place(..))
    }

    /// Whether it is empty unless the capture has its machine's PCI devices.
    pub fn names_devices(self) -> bool {
        matches!(self.formula, Formula::Pci(..))
    }

    /// Whether it depends on the code address, rather than on the thread.
    pub fn reads_code(self) -> bool {
        self.role() == Some(Role::CODE_ADDRESS)
    }

    /// Whether it changes from one function to the next, and not within one.
    pub fn is_of_function(self) -> bool {
        matches!(self.formula, Formula::Place(Function, _))
    }

    /// Whether it can change from one instruction to the next within a function.
    pub fn is_finer_than_symbol(self) -> bool {
        matches!(self.formula, Formula::Place(Line | Instruction, _))
    }

    pub(super) fn is_of(self, granularity: Granularity) -> bool {
        matches!(self.formula, Formula::Place(own, _) if own == granularity)
    }

    /// Its value for `access`. A column that does not describe a field is absent.
    pub fn of_access(self, access: &DataAccess<'_>) -> Value {
        if let Formula::Field(value) = self.formula { value(access) } else { Value::Absent }
    }

    /// Its value at `place`. A column that does not describe a place is absent.
    pub fn value(self, place: Place<'_>) -> Value {
        let value = match self.formula {
            Formula::Place(_, value) => value,
            Formula::Interval(_) => |at: Place<'_>| at.context.interval.map(Value::from),
            _ => return Value::Absent,
        };
        let unknown = || if self.kind == TEXT { UNKNOWN.into() } else { Value::Absent };
        value(place).unwrap_or_else(unknown)
    }
}

fn id(id: u32) -> Option<Value> {
    (id != NO_ID).then(|| u64::from(id).into())
}

pub(super) fn mode_name(mode: Mode) -> Option<&'static str> {
    match mode {
        Mode::USER => Some("user"),
        Mode::KERNEL => Some("kernel"),
        Mode::HYPERVISOR => Some("hypervisor"),
        Mode::GUEST_USER => Some("guest-user"),
        Mode::GUEST_KERNEL => Some("guest-kernel"),
        _ => None,
    }
}

/// Formats the file and line of the innermost inlined frame.
fn source(at: Place<'_>, format: fn(&str, u32) -> Value) -> Option<Value> {
    let row = at.mapping?.source_row(at.address?)?;
    Some(format(row.file?, row.line))
}

fn driver_name(devices: &PciDevices, id: u64) -> Option<String> {
    Some(devices.with_id(id)?.driver.as_deref().unwrap_or("none").to_owned())
}

/// The name of the first of `flags` that a data source has.
fn first_set(cell: u64, flags: &[(DataSource, &str)]) -> Value {
    let found = flags.iter().find(|(flag, _)| DataSource(cell).has(*flag));
    found.map_or(UNKNOWN, |(_, name)| name).into()
}

/// Such as `L2 hit`, `peer L3 hit` or `remote RAM hit`.
fn level_name(cell: u64) -> Value {
    const LEVELS: [&str; 15] = [
        "", "L1", "L2", "L3", "L4", "L2 MHB", "MSC", "L0", "uncached", "CXL", "I/O", "cache",
        "LFB", "RAM", "PMEM",
    ];
    let source = DataSource(cell);
    let level = LEVELS.get(source.level_number() as usize).copied().unwrap_or_default();
    let when = |part, word| if source.has(part) { word } else { "" };
    let words = [
        when(DataSource::REMOTE, "remote"),
        when(DataSource::PEER, "peer"),
        if source.has(DataSource::LAST_LEVEL) { "LLC" } else { level },
        when(DataSource::HIT, "hit"),
        when(DataSource::MISS, "miss"),
    ];
    let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
    if words.is_empty() { UNKNOWN.into() } else { words.join(" ").as_str().into() }
}

#[inline]
fn update(cells: &mut Cells, compute: impl Fn(u64) -> Option<u64>) {
    for (value, present) in cells.values.iter_mut().zip(&mut cells.present) {
        let computed = compute(*value);
        *value = computed.unwrap_or(0);
        *present &= computed.is_some();
    }
}

/// The name of a data address that has no symbol.
pub fn mapping_name(machine: &Machine, context: ContextId, address: u64) -> &str {
    machine.mapping_at(context, address).map_or(UNKNOWN, |mapping| &mapping.name)
}
