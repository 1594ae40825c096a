//! perf's `perf_mem_data_src` for a load or a store.

use std::cell::Cell;
use std::hint::select_unpredictable;

use hwtrace_plugin_api::DataSource;

use crate::cpu::CpuKind;
use crate::event;
use crate::layout::Field;
use crate::models::{Level, Snoop, SourceDefinition};
use crate::operation::Class;
use crate::record::Record;

/// Each cache with its access and miss events, nearest first.
const CACHES: [(DataSource, u64, u64); 3] = [
    (DataSource::L1, event::L1D_ACCESS, event::L1D_REFILL),
    (DataSource::L2, event::L2D_ACCESS, event::L2D_MISS),
    (DataSource::LAST_LEVEL, event::LLC_ACCESS, event::LLC_MISS),
];
const NOTHING: DataSource = DataSource(0);

/// Caches recent results. There are few distinct kinds of access, but their order is unpredictable,
/// so a look-up is faster than the branches that compute one.
pub struct DataSourceCache<'a> {
    cpu: &'a CpuKind,
    recent: [Cell<(u64, DataSource)>; 256],
}

impl<'a> DataSourceCache<'a> {
    pub fn new(cpu: &'a CpuKind) -> Self {
        Self { cpu, recent: [const { Cell::new((u64::MAX, NOTHING)) }; 256] }
    }

    #[inline]
    pub fn of(&self, record: Record<'_>) -> Option<u64> {
        let class = record.operation().class;
        let events = record.bits(Field::Events) & 0xff_ffff;
        // The code is 0 without a data source packet. Codes too wide for any table share one value.
        let code =
            record.bits(Field::DataSource).min(1 << 16) + u64::from(record.has(Field::DataSource));
        let key = code << 32 | events << 8 | class as u64;
        let entry = &self.recent[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize];
        if entry.get().0 != key {
            entry.set((key, describe(self.cpu, class, events, record.get(Field::DataSource))));
        }
        let value = entry.get().1;
        select_unpredictable(value == NOTHING, None, Some(value.0))
    }
}

#[cold]
fn describe(cpu: &CpuKind, class: Class, events: u64, code: Option<u64>) -> DataSource {
    let sources = &cpu.model.sources;
    let source = code.and_then(|code| sources.get(&u16::try_from(code).ok()?));
    let (operation, level, snoop) = match (class, source) {
        (Class::Load, Some(source)) => (DataSource::LOAD, source_level(source), source.snoop),
        (Class::Load, None) => (DataSource::LOAD, load_level(events), None),
        (Class::Store, _) if sources.is_empty() => (DataSource::STORE, store_level(events), None),
        // The CPUs with a table of data sources report nothing about the level that a store
        // reached.
        (Class::Store, _) => {
            return DataSource::STORE
                | DataSource::NO_LEVEL
                | DataSource::SNOOP_UNKNOWN
                | tlb_and_remote(events);
        }
        _ => return NOTHING,
    };
    let snoop = match snoop {
        Some(Snoop::None) => DataSource::SNOOP_NONE,
        Some(Snoop::Hit) => DataSource::SNOOP_HIT,
        Some(Snoop::Modified) => DataSource::SNOOP_MODIFIED,
        None if events & event::SNOOPED == 0 && cpu.reports_snoops => DataSource::SNOOP_NONE,
        None if events & event::SNOOPED == 0 => DataSource::SNOOP_UNKNOWN,
        None if events & event::MODIFIED == 0 => DataSource::SNOOP_HIT,
        None => DataSource::SNOOP_MODIFIED,
    };
    operation | level | snoop | tlb_and_remote(events)
}

fn when(condition: bool, part: DataSource) -> DataSource {
    if condition { part } else { NOTHING }
}

fn source_level(source: &SourceDefinition) -> DataSource {
    let level = match source.level {
        Some(Level::L1) => DataSource::L1 | DataSource::HIT,
        Some(Level::L2) => DataSource::L2 | DataSource::HIT,
        Some(Level::L3) => DataSource::L3 | DataSource::HIT,
        Some(Level::FarL3) => DataSource::FAR_L3 | DataSource::HIT,
        Some(Level::RemoteCache) => DataSource::REMOTE_CACHE,
        Some(Level::Ram) => DataSource::RAM | DataSource::HIT,
        Some(Level::RemoteRam) => DataSource::REMOTE_RAM | DataSource::HIT,
        Some(Level::Io) => DataSource::IO | DataSource::HIT,
        None => DataSource::NO_LEVEL,
    };
    level | when(source.peer, DataSource::PEER) | when(source.remote, DataSource::REMOTE)
}

/// The farthest cache that the events show an access to have reached, and whether it missed there.
fn farthest_cache(events: u64) -> Option<(DataSource, bool)> {
    let (level, _, miss) =
        CACHES.iter().rfind(|(_, access, miss)| events & (access | miss) != 0)?;
    Some((*level, events & miss != 0))
}

fn load_level(events: u64) -> DataSource {
    match farthest_cache(events) {
        Some((DataSource::L1, false)) => DataSource::L1 | DataSource::HIT,
        _ if events & event::RECENTLY_FETCHED != 0 => DataSource::FILL_BUFFER | DataSource::HIT,
        Some((level, false)) => level | DataSource::HIT,
        Some((level, true)) => level | DataSource::MISS,
        None => DataSource::NO_LEVEL,
    }
}

/// A store can retire before it reaches a cache, so the lack of a miss does not prove a hit.
fn store_level(events: u64) -> DataSource {
    match farthest_cache(events) {
        Some((level, true)) => level | DataSource::MISS,
        _ => DataSource::NO_LEVEL,
    }
}

/// The TLB and remote-access bits, which do not depend on the level that held the data.
fn tlb_and_remote(events: u64) -> DataSource {
    let tlb = if events & event::TLB_REFILL != 0 {
        DataSource::TLB_WALKER | DataSource::TLB_MISS
    } else {
        when(events & event::TLB_ACCESS != 0, DataSource::TLB_WALKER | DataSource::TLB_HIT)
    };
    tlb | when(events & event::REMOTE_ACCESS != 0, DataSource::REMOTE)
}
