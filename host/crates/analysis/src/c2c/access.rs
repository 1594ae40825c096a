//! One load or store, read from a row by its columns' roles.

use std::iter::Sum;
use std::ops::AddAssign;

use hwtrace_capture::Result;
use hwtrace_engine::{Input, Needs, Order, Rows, Stream};
use hwtrace_plugin_api::{ContextId, DataSource, NO_ID, Role};
use hwtrace_program::machine::Machine;

use crate::accesses::Accesses;

/// A cache line of one address space.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CacheLine {
    /// [`NO_ID`] for the kernel's memory, which all processes share.
    pub pid: u32,
    pub address: u64,
}

/// Where an access went.
#[derive(Clone, Copy)]
pub struct AccessTarget {
    pub line: CacheLine,
    pub physical_line: Option<u64>,
    pub offset: u64,
}

#[derive(Clone, Copy)]
pub struct AccessReader<'a> {
    pub accesses: Accesses<'a>,
    machine: &'a Machine,
    offset_mask: u64,
    address: usize,
    physical: Option<usize>,
}

impl<'a> AccessReader<'a> {
    pub fn new(input: &'a Input<'a>, accesses: Accesses<'a>, line_size: u64) -> Result<Self> {
        let address = accesses.addresses(input, "c2c")?;
        let physical = accesses.table.role(Role::PHYSICAL_ADDRESS);
        Ok(Self {
            accesses,
            machine: &input.machine,
            offset_mask: line_size - 1,
            address,
            physical,
        })
    }

    pub fn line_size(&self) -> u64 {
        self.offset_mask + 1
    }

    /// Asks the decode for the data sources and addresses, and for the columns that have `roles`.
    pub fn needs(&self, roles: &[Role]) -> Needs {
        let Accesses { trace, index, table, source } = self.accesses;
        let own = [source, self.address].into_iter().chain(self.physical);
        let columns = own.chain(roles.iter().filter_map(|&role| table.role(role))).collect();
        Needs { columns, contexts: true, ..Needs::new(trace, Stream::Table(index), Order::Any) }
    }

    /// Each row's data source; 0 for a row that is not a load or store.
    pub fn sources<'r>(&self, rows: &'r Rows) -> impl Iterator<Item = DataSource> + use<'r> {
        let cells = &rows.columns[self.accesses.source];
        cells
            .values
            .iter()
            .zip(&cells.present)
            .map(|(&value, &present)| DataSource(value * u64::from(present)))
    }

    #[inline]
    pub fn target(&self, rows: &Rows, row: usize) -> Option<AccessTarget> {
        let address = rows.columns[self.address].get(row)?;
        let physical = rows.get(self.physical, row).filter(|&physical| physical != 0);
        Some(AccessTarget {
            line: self.line_at(rows.contexts[row], address),
            physical_line: physical.map(|physical| physical & !self.offset_mask),
            offset: address & self.offset_mask,
        })
    }

    /// The line that holds `address` in the address space of `context`.
    #[inline]
    pub fn line_at(&self, context: ContextId, address: u64) -> CacheLine {
        let in_kernel = address.cast_signed() < 0;
        let process = self.machine.context(context).filter(|_| !in_kernel);
        CacheLine { pid: process.map_or(NO_ID, |it| it.pid), address: address & !self.offset_mask }
    }
}

/// What an access adds to [`AccessCounts`], and whether it writes, as one bit each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccessKind(u8);

impl AccessKind {
    pub fn of(source: DataSource, is_atomic: bool) -> Self {
        let AccessCounts { loads, stores, peer, modified, remote, .. } = AccessCounts::of(source);
        let bits = [stores | u64::from(is_atomic), loads, stores, peer, modified, remote];
        Self(bits.iter().rfold(0, |kind, &bit| kind << 1 | bit as u8))
    }

    /// Whether it is a store or an atomic operation.
    pub fn writes(self) -> bool {
        self.0 & 1 != 0
    }

    /// The same access, but not counted as a hit.
    pub fn without_hit(self) -> Self {
        Self(self.0 & 0b111)
    }

    /// The counts of so many `records` of this kind.
    pub fn counts(self, records: u64) -> AccessCounts {
        let [_, loads, stores, peer, modified, remote] =
            std::array::from_fn(|bit| records * u64::from(self.0 >> bit & 1));
        AccessCounts { records, loads, stores, hits: peer.max(modified), peer, modified, remote }
    }
}

/// How many accesses there were of each kind.
#[derive(Clone, Copy, Default)]
pub struct AccessCounts {
    pub records: u64,
    pub loads: u64,
    pub stores: u64,
    /// Loads that were peer hits, modified hits or both.
    pub hits: u64,
    pub peer: u64,
    pub modified: u64,
    /// Hits that another socket served.
    pub remote: u64,
}

impl AccessCounts {
    #[inline]
    pub fn of(source: DataSource) -> Self {
        let load_with = |part| u64::from(source.has(DataSource::LOAD | part));
        let (peer, modified) = (load_with(DataSource::PEER), load_with(DataSource::SNOOP_MODIFIED));
        Self {
            records: u64::from(source.0 != 0),
            loads: source.has(DataSource::LOAD).into(),
            stores: source.has(DataSource::STORE).into(),
            hits: peer | modified,
            peer,
            modified,
            remote: (peer | modified) & load_with(DataSource::REMOTE),
        }
    }
}

impl AddAssign for AccessCounts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.loads += other.loads;
        self.stores += other.stores;
        self.hits += other.hits;
        self.peer += other.peer;
        self.modified += other.modified;
        self.remote += other.remote;
    }
}

impl Sum for AccessCounts {
    #[inline]
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}
