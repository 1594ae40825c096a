//! How a session describes its trace, so that the host can serve a PMU that it has never met.
//!
//! A `filter` is written as for `--where`, such as `op == load && total_lat > 200`; it can name
//! only the table's own columns, and an empty one takes every row.
//! Lists of names are separated by commas.

use std::ffi::c_void;

use abi_stable::StableAbi;

use crate::callbacks::State;
use crate::{Slice, Str};

/// Collects what a session says about its trace.
#[repr(C)]
#[derive(StableAbi)]
pub struct Description<'a> {
    state: State<'a>,
    source: unsafe extern "C" fn(state: *mut c_void, source: &Source<'_>),
    offer: unsafe extern "C" fn(state: *mut c_void, offers: u32),
    table: unsafe extern "C" fn(state: *mut c_void, table: &Table<'_>),
    fact: unsafe extern "C" fn(state: *mut c_void, name: Str<'_>, value: Str<'_>),
    note: unsafe extern "C" fn(state: *mut c_void, note: Str<'_>),
}

callbacks!(Description<'a>: DescriptionTarget {
    /// Adds a source.
    fn source(source: &Source<'_>);
    /// Says what the trace gives besides tables, as `OFFERS_*` bits.
    fn offer(offers: u32);
    /// Adds a table. The first is the one that commands use unless told otherwise.
    fn table(table: &Table<'_>);
    /// Adds a line about the trace's configuration to `hwtrace info`.
    fn fact(name: Str<'_>, value: Str<'_>);
    /// Adds a sentence that a reader of the results needs, such as what this trace cannot show.
    fn note(note: Str<'_>);
});

/// The trace decodes to instruction flow.
pub const OFFERS_FLOW: u32 = 0x1;
/// The trace decodes to a packet listing.
pub const OFFERS_PACKETS: u32 = 0x2;
/// The flow has time events of its own, finer than its chunks' times.
pub const OFFERS_TIME: u32 = 0x4;
/// The flow has cycle events.
pub const OFFERS_CYCLES: u32 = 0x8;
/// The flow can also be decoded as [`Product::RELATIVE_FLOW`](crate::Product::RELATIVE_FLOW).
pub const OFFERS_RELATIVE_FLOW: u32 = 0x10;

/// A stream of trace with an order of its own: usually one CPU's.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Source<'a> {
    /// The decoder's name for it, such as its protocol.
    pub name: Str<'a>,
    /// Its CPU, or [`NO_ID`](crate::NO_ID) if it has none or several.
    pub cpu: u32,
    /// The id that marks it in the trace, or [`NO_ID`](crate::NO_ID).
    pub trace_id: u32,
}

/// A table of records.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, StableAbi)]
pub struct Table<'a> {
    pub name: Str<'a>,
    pub columns: Slice<'a, Column<'a>>,
    /// What `report` works out for each group of rows. The first ranks the groups.
    pub measures: Slice<'a, Measure<'a>>,
    /// The sections that `report` shows by default.
    pub views: Slice<'a, View<'a>>,
    /// The samples that `--itrace` can make from the rows.
    pub samples: Slice<'a, Sample<'a>>,
}

/// How a column's 64-bit values read. Since API 1.1, a host shows a type that it does not know as
/// [`HEX`](Self::HEX).
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct ColumnType(pub u32);

impl ColumnType {
    pub const UNSIGNED: ColumnType = ColumnType(0);
    /// Two's complement.
    pub const SIGNED: ColumnType = ColumnType(1);
    /// An address or a raw field, shown in hexadecimal.
    pub const HEX: ColumnType = ColumnType(2);
    pub const BOOL: ColumnType = ColumnType(3);
    /// One of the column's labels. A value without one is shown as a number.
    pub const ENUM: ColumnType = ColumnType(4);
    /// A set of bits; each label's value is a bit number.
    pub const FLAGS: ColumnType = ColumnType(5);
    /// A PCI bus, device and function, shown as `bb:dd.f`.
    pub const PCI_ID: ColumnType = ColumnType(6);
    /// UTF-8 text of any length, passed as [`Values`](crate::Values) describes. The host keeps each
    /// distinct text until the job ends. Since API 1.1.
    pub const TEXT: ColumnType = ColumnType(7);
    /// The bits of a `double`. Only a [`Formatter`](crate::Formatter) gets it. Since API 1.1.
    pub const REAL: ColumnType = ColumnType(8);
}

/// What a column means to the host. A table has at most one column for each role.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Role(pub u32);

impl Role {
    pub const NONE: Role = Role(0);
    /// Nanoseconds on perf's clock.
    pub const TIME: Role = Role(1);
    /// Time in a unit and from an origin of the hardware's own.
    pub const TICKS: Role = Role(2);
    /// The id of the running thread.
    pub const THREAD: Role = Role(3);
    /// A [`Mode`](crate::Mode).
    pub const MODE: Role = Role(4);
    pub const CODE_ADDRESS: Role = Role(5);
    pub const DATA_ADDRESS: Role = Role(6);
    pub const PHYSICAL_ADDRESS: Role = Role(7);
    /// Where a branch went. Only a branch has one.
    pub const BRANCH_TARGET: Role = Role(8);
    /// Where the last taken branch before this row went.
    pub const PREVIOUS_TARGET: Role = Role(9);
    /// perf's `PERF_IP_FLAG_*` bits.
    pub const BRANCH_FLAGS: Role = Role(10);
    /// What the row cost: perf's sample weight.
    pub const LATENCY: Role = Role(11);
    /// A `perf_mem_data_src`. Only a memory access has one.
    pub const DATA_SOURCE: Role = Role(12);
    /// How much data the row moved.
    pub const BYTES: Role = Role(13);
    /// Not 0 for an access that both reads and writes, whichever its data source says.
    pub const ATOMIC: Role = Role(14);
    /// The PCI function that made a request. Since API 1.1, as are the roles below.
    pub const PCI_REQUESTER: Role = Role(15);
    /// The PCI function that answers a request.
    pub const PCI_COMPLETER: Role = Role(16);
    /// The 4 KiB page of PCI memory space that a request is for.
    pub const PCI_PAGE: Role = Role(17);
    /// Where the one packet is that the row stands for, as [`Position::as_time`](crate::Position::as_time)
    /// gives it. With this in the first table, `dump` takes `--where`.
    pub const PACKET: Role = Role(18);
}

/// [`Column::flags`]: shown in the row's `script` line.
pub const COLUMN_LISTED: u32 = 0x1;
/// [`Column::flags`]: for the host's use, and left out of `export`.
pub const COLUMN_INTERNAL: u32 = 0x2;
/// [`Column::flags`]: it counts CPU cycles. Reports state such a unit. Since API 1.1.
pub const COLUMN_CYCLES: u32 = 0x4;
/// [`Column::flags`]: it counts ticks of the hardware's own clock. Since API 1.1.
pub const COLUMN_TICKS: u32 = 0x8;
/// [`Column::flags`]: it counts nanoseconds. Since API 1.1.
pub const COLUMN_NANOSECONDS: u32 = 0x10;
/// [`Column::flags`]: it counts bytes. Since API 1.1.
pub const COLUMN_BYTES: u32 = 0x20;

#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Column<'a> {
    /// Lower-case letters, digits and `_`.
    pub name: Str<'a>,
    pub help: Str<'a>,
    pub labels: Slice<'a, Label<'a>>,
    pub kind: ColumnType,
    pub role: Role,
    /// `COLUMN_*` bits.
    pub flags: u32,
}

impl<'a> Column<'a> {
    pub const fn new(name: &'a str, kind: ColumnType, help: &'a str) -> Self {
        let (name, help) = (Str::new(name), Str::new(help));
        Self { name, help, labels: Slice::EMPTY, kind, role: Role::NONE, flags: 0 }
    }

    #[must_use]
    pub const fn role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    #[must_use]
    pub const fn labels(self, labels: &'a [Label<'a>]) -> Self {
        Self { labels: Slice::new(labels), ..self }
    }

    #[must_use]
    pub const fn listed(self) -> Self {
        Self { flags: self.flags | COLUMN_LISTED, ..self }
    }

    #[must_use]
    pub const fn internal(self) -> Self {
        Self { flags: self.flags | COLUMN_INTERNAL, ..self }
    }

    /// `unit` is a flag such as [`COLUMN_CYCLES`].
    #[must_use]
    pub const fn unit(self, unit: u32) -> Self {
        Self { flags: self.flags | unit, ..self }
    }
}

/// The name of an enum's value, or of a bit.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Label<'a> {
    pub value: u64,
    pub name: Str<'a>,
}

impl<'a> Label<'a> {
    pub const fn new(value: u64, name: &'a str) -> Self {
        Self { value, name: Str::new(name) }
    }
}

/// How a [`Measure`] sums up the rows that pass its filter.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Aggregate(pub u32);

impl Aggregate {
    /// How many there are. The argument is empty.
    pub const COUNT: Aggregate = Aggregate(0);
    /// The share of them that also pass the filter in the argument.
    pub const PERCENT: Aggregate = Aggregate(1);
    /// The sum of the column that the argument names. The rest take a column too.
    pub const SUM: Aggregate = Aggregate(2);
    pub const MEAN: Aggregate = Aggregate(3);
    pub const MAX: Aggregate = Aggregate(4);
    pub const P50: Aggregate = Aggregate(5);
    pub const P90: Aggregate = Aggregate(6);
    pub const P99: Aggregate = Aggregate(7);
}

/// A number that `report` gives for the whole table and for each group of rows.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Measure<'a> {
    pub name: Str<'a>,
    pub argument: Str<'a>,
    pub filter: Str<'a>,
    pub aggregate: Aggregate,
}

impl<'a> Measure<'a> {
    pub const fn new(name: &'a str, aggregate: Aggregate, argument: &'a str) -> Self {
        Self { name: Str::new(name), argument: Str::new(argument), filter: Str::EMPTY, aggregate }
    }

    pub const fn count(name: &'a str) -> Self {
        Self::new(name, Aggregate::COUNT, "")
    }

    #[must_use]
    pub const fn filter(self, filter: &'a str) -> Self {
        Self { filter: Str::new(filter), ..self }
    }
}

/// A section of the default report.
///
/// Since API 1.1, a view whose title has one of its measures in braces is a finding: the report leads
/// with a sentence for each line of the title, in which each `{name}` is replaced by that key or
/// measure. A line that names a key is said of each group, and any other of all the rows, unless the
/// first measure in it is 0. A part in parentheses is left out if a value in it is absent.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct View<'a> {
    pub title: Str<'a>,
    /// What to group by, as for `--sort`: columns, and the host's keys such as `symbol`.
    pub sort: Str<'a>,
    /// The measures to show in text; empty for all.
    pub measures: Str<'a>,
    pub filter: Str<'a>,
    /// How many groups to show in text; 0 for all.
    pub limit: u32,
}

impl<'a> View<'a> {
    pub const fn new(title: &'a str, sort: &'a str) -> Self {
        let (title, sort) = (Str::new(title), Str::new(sort));
        Self { title, sort, measures: Str::EMPTY, filter: Str::EMPTY, limit: 0 }
    }

    #[must_use]
    pub const fn measures(self, measures: &'a str) -> Self {
        Self { measures: Str::new(measures), ..self }
    }

    #[must_use]
    pub const fn filter(self, filter: &'a str) -> Self {
        Self { filter: Str::new(filter), ..self }
    }

    #[must_use]
    pub const fn limit(self, limit: u32) -> Self {
        Self { limit, ..self }
    }
}

/// perf's name for the [`Sample`] of the accesses that missed the first-level data cache. It tells the
/// host of the misses whose data source has no level. Since API 1.1.
pub const SAMPLE_L1D_MISS: &str = "l1d-miss";

/// A perf event that `--itrace` makes from each row that passes the filter.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Sample<'a> {
    pub name: Str<'a>,
    pub filter: Str<'a>,
    /// The `--itrace` letter that asks for it.
    pub letter: u8,
}

impl<'a> Sample<'a> {
    pub const fn new(letter: u8, name: &'a str, filter: &'a str) -> Self {
        Self { name: Str::new(name), filter: Str::new(filter), letter }
    }
}
