//! The keys that any table of memory accesses has, by the roles of its columns.

use hwtrace_plugin_api::{ContextId, DataSource, Role};
use hwtrace_program::machine::Machine;

use crate::{UNKNOWN, Value};

pub const PAGE: u64 = 4096;
const CACHE_LINE: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKey {
    Access,
    Level,
    Snoop,
    Tlb,
    DataSymbol,
    Page,
    CacheLine,
    Node,
    /// The power of two at or below the latency.
    LatencyFrom,
}

impl MemoryKey {
    /// The first name of each is ours; any other is perf's.
    pub const NAMES: [(&str, Self); 12] = [
        ("access", Self::Access),
        ("level", Self::Level),
        ("mem", Self::Level),
        ("snoop", Self::Snoop),
        ("tlb", Self::Tlb),
        ("data_symbol", Self::DataSymbol),
        ("symbol_daddr", Self::DataSymbol),
        ("page", Self::Page),
        ("cacheline", Self::CacheLine),
        ("dcacheline", Self::CacheLine),
        ("node", Self::Node),
        ("latency_from", Self::LatencyFrom),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES
            .into_iter()
            .find_map(|(name, key)| (key == self).then_some(name))
            .unwrap_or_default()
    }

    /// The role of the column that it comes from.
    pub fn role(self) -> Role {
        match self {
            Self::Access | Self::Level | Self::Snoop | Self::Tlb => Role::DATA_SOURCE,
            Self::DataSymbol | Self::Page | Self::CacheLine => Role::DATA_ADDRESS,
            Self::Node => Role::PHYSICAL_ADDRESS,
            Self::LatencyFrom => Role::LATENCY,
        }
    }

    /// Drops the bits of a cell that make no difference to the key.
    #[inline]
    pub fn coarsen(self, cell: u64) -> u64 {
        match self {
            Self::Page => cell & !(PAGE - 1),
            Self::CacheLine => cell & !(CACHE_LINE - 1),
            Self::LatencyFrom => cell.checked_ilog2().map_or(0, |power| 1 << power),
            _ => cell,
        }
    }

    /// The key of a coarsened cell. Data symbols and nodes are looked up by the caller.
    pub fn value(self, cell: u64) -> Value {
        let source = DataSource(cell);
        let first = |names: &[(DataSource, &str)]| {
            names
                .iter()
                .find(|(part, _)| source.has(*part))
                .map_or(UNKNOWN, |(_, name)| name)
                .into()
        };
        match self {
            Self::Access => first(&[(DataSource::LOAD, "load"), (DataSource::STORE, "store")]),
            Self::Level => level_name(source).as_str().into(),
            Self::Snoop => first(&[
                (DataSource::SNOOP_MODIFIED, "modified"),
                (DataSource::PEER, "peer"),
                (DataSource::SNOOP_HIT, "hit"),
                (DataSource::SNOOP_NONE, "none"),
            ]),
            Self::Tlb => first(&[(DataSource::TLB_MISS, "miss"), (DataSource::TLB_HIT, "hit")]),
            Self::Page | Self::CacheLine | Self::DataSymbol => Value::Hex(cell),
            Self::Node | Self::LatencyFrom => Value::Unsigned(cell),
        }
    }
}

/// Such as `L2 hit`, `peer L3 hit` or `remote RAM hit`.
fn level_name(source: DataSource) -> String {
    const LEVELS: [&str; 15] = [
        "", "L1", "L2", "L3", "L4", "L2 MHB", "MSC", "L0", "uncached", "CXL", "I/O", "cache",
        "LFB", "RAM", "PMEM",
    ];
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
    if words.is_empty() { UNKNOWN.to_owned() } else { words.join(" ") }
}

/// The variable at `address`; or else its mapping, such as `[heap]`.
pub fn data_name(machine: &Machine, context: ContextId, address: u64) -> &str {
    let symbol = machine.data_symbol(context, address);
    symbol.map_or_else(|| mapping_name(machine, context, address), |symbol| symbol.name)
}

/// What names a data address that has no symbol.
pub fn mapping_name(machine: &Machine, context: ContextId, address: u64) -> &str {
    machine.mapping_at(context, address).map_or(UNKNOWN, |mapping| &mapping.name)
}
