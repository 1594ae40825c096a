//! Every column, and how to read it from a record.

use hwtrace_plugin_api::{Clock, Column, ColumnBuffer, ColumnType, Label, Role};

use crate::cpu::CpuKind;
use crate::data_source::DataSources;
use crate::layout::Field;
use crate::operation::{Class, Link, flag};
use crate::packet::Address;
use crate::record::Record;
use crate::scan::{Row, Scanner};

/// Records of one chunk, and what it takes to read them.
pub struct Batch<'a> {
    pub scanner: &'a Scanner,
    pub data: &'a [u8],
    pub rows: &'a [Row],
    pub cpu: Option<u64>,
    pub kind: &'a CpuKind,
    pub clock: Clock,
}

impl Batch<'_> {
    #[inline]
    fn fill(&self, buffer: &mut ColumnBuffer, read: impl Fn(Record<'_>) -> Option<u64>) {
        buffer.fill(self.rows, |&row| read(self.scanner.record(self.data, row)));
    }
}

#[derive(Clone, Copy)]
pub struct Definition {
    pub column: Column<'static>,
    pub fill: fn(&Batch<'_>, &mut ColumnBuffer),
}

/// A [`Definition`] whose loop is compiled for its one expression.
macro_rules! define {
    ($column:expr, |$record:pat_param| $value:expr) => {
        define!($column, |$record, _| $value)
    };
    ($column:expr, |$record:pat_param, $batch:pat_param| $value:expr) => {
        Definition {
            column: $column,
            fill: |batch, buffer| {
                let $batch = batch;
                batch.fill(buffer, |$record| $value)
            },
        }
    };
}

/// A column for one of the operation's flags.
macro_rules! flag {
    ($name:literal, $flag:ident, $help:literal) => {
        define!(boolean($name, $help), |r| Some(r.operation().has(flag::$flag).into()))
    };
}

const fn number(name: &'static str, help: &'static str) -> Column<'static> {
    Column::new(name, ColumnType::UNSIGNED, help)
}

const fn hex(name: &'static str, help: &'static str) -> Column<'static> {
    Column::new(name, ColumnType::HEX, help)
}

const fn boolean(name: &'static str, help: &'static str) -> Column<'static> {
    Column::new(name, ColumnType::BOOL, help)
}

const fn named(name: &'static str, help: &'static str) -> Column<'static> {
    Column::new(name, ColumnType::ENUM, help)
}

const fn class_labels([other, load, store, branch]: [&'static str; 4]) -> [Label<'static>; 4] {
    [
        Label::new(Class::Other as u64, other),
        Label::new(Class::Load as u64, load),
        Label::new(Class::Store as u64, store),
        Label::new(Class::Branch as u64, branch),
    ]
}

const CLASSES: &[Label<'_>] = &class_labels(["other", "load", "store", "branch"]);
const SHORT_CLASSES: &[Label<'_>] = &class_labels(["OTHER", "LD", "ST", "B"]);
const LINKS: &[Label<'_>] = &[
    Label::new(Link::Call as u64, "call"),
    Label::new(Link::Return as u64, "return"),
    Label::new(Link::Neither as u64, "neither"),
];

/// The columns of the table `records`. The session labels `event`, `subclass` and `data_source`.
#[rustfmt::skip]
pub const RECORDS: &[Definition] = &[
    define!(number("cpu", "The CPU"), |_, batch| batch.cpu),
    define!(number("time", "Nanoseconds on perf's clock").role(Role::TIME),
        |r, batch| r.time(&batch.clock)),
    define!(named("op", "The kind of operation").labels(CLASSES),
        |r| Some(r.operation().class as u64)),
    define!(hex("pc", "The instruction's address").role(Role::CODE_ADDRESS),
        |r| r.address(Field::Pc, Address::code)),
    define!(number("el", "The exception level"),
        |r| r.address(Field::Pc, Address::exception_level)),
    define!(boolean("ns", "Ran in a non-secure state"),
        |r| r.address(Field::Pc, Address::non_secure)),
    define!(Column::new("event", ColumnType::FLAGS, "What happened to the operation"),
        |r| r.get(Field::Events)),
    define!(number("issue_lat", "Cycles from dispatch to issue"), |r| r.get(Field::IssueLatency)),
    define!(number("total_lat", "Cycles from dispatch to completion").role(Role::LATENCY),
        |r| r.get(Field::TotalLatency)),
    define!(number("xlat_lat", "Cycles to translate the data address"),
        |r| r.get(Field::TranslationLatency)),

    define!(named("subclass", "The kind of load, store or data processing"),
        |r| r.operation().subclass.map(|subclass| subclass as u64)),
    define!(boolean("atomic", "An atomic access").role(Role::ATOMIC),
        |r| Some(r.operation().has(flag::ATOMIC).into())),
    flag!("excl", EXCLUSIVE, "An exclusive access"),
    flag!("ar", ACQUIRE_RELEASE, "An access that acquires or releases"),
    define!(number("sve_evl", "SVE's effective vector length or SME's tile size, in bits"),
        |r| Some(r.operation().vector_bits.into()).filter(|&bits| bits != 0)),
    flag!("sve_pred", PREDICATED, "A predicated SVE operation"),
    flag!("sve_sg", GATHER_SCATTER, "An SVE gather or scatter"),
    define!(boolean("sve_fp", "An SVE or SME floating-point operation"), |r| {
        let operation = r.operation();
        Some((operation.has(flag::FLOATING_POINT) & (operation.vector_bits != 0)).into())
    }),
    flag!("fp", FLOATING_POINT, "Floating-point data processing"),
    flag!("ase", ADVANCED_SIMD, "Advanced SIMD data processing"),
    flag!("condition", CONDITIONAL, "A conditional branch or select"),
    flag!("indirect", INDIRECT, "An indirect branch"),
    define!(named("link", "Whether a branch calls or returns").labels(LINKS),
        |r| r.operation().link.map(|link| link as u64)),
    flag!("gcs", GUARDED, "A branch that used the guarded control stack"),
    flag!("gcs_common", COMMON, "A common access to the guarded control stack"),

    define!(hex("vaddr", "The data's virtual address, without its tag").role(Role::DATA_ADDRESS),
        |r| r.address(Field::Virtual, Address::data)),
    define!(hex("vaddr_tag", "The top byte of the data's virtual address"),
        |r| r.address(Field::Virtual, Address::tag)),
    define!(hex("paddr", "The data's physical address").role(Role::PHYSICAL_ADDRESS),
        |r| r.address(Field::Physical, Address::low_bits)),
    define!(boolean("paddr_ns", "The physical address is non-secure"),
        |r| r.address(Field::Physical, Address::non_secure)),
    define!(boolean("paddr_checked", "The access was checked against its memory tag"),
        |r| r.address(Field::Physical, Address::checked)),
    define!(hex("paddr_tag", "The physical address's memory tag"),
        |r| r.address(Field::Physical, Address::physical_tag)),
    define!(named("data_source", "What served a load; the raw code on an unknown CPU"),
        |r, batch| r.get(Field::DataSource).map(|code| batch.kind.source_value(code))),
    define!(number("data_source_code", "The raw code of the data source"),
        |r| r.get(Field::DataSource)),

    define!(hex("br_tgt", "Where the branch went").role(Role::BRANCH_TARGET),
        |r| r.address(Field::Target, Address::code)),
    define!(number("br_tgt_lvl", "The exception level at the branch's target"),
        |r| r.address(Field::Target, Address::exception_level)),
    define!(hex("pbt", "Where the last taken branch went").role(Role::PREVIOUS_TARGET),
        |r| r.address(Field::PreviousTarget, Address::code)),
    define!(number("pbt_lvl", "The exception level at the last taken branch's target"),
        |r| r.address(Field::PreviousTarget, Address::exception_level)),

    define!(hex("context", "CONTEXTIDR_EL2, or else CONTEXTIDR_EL1").role(Role::THREAD),
        |r| r.context()),
    define!(hex("context_el1", "CONTEXTIDR_EL1"), |r| r.get(Field::ContextEl1)),
    define!(hex("context_el2", "CONTEXTIDR_EL2"), |r| r.get(Field::ContextEl2)),
    define!(number("ts", "The timestamp, in counter ticks").role(Role::TICKS),
        |r| r.get(Field::Timestamp)),
    define!(hex("extra_addr", "The first address of an unknown index"),
        |r| r.get(Field::ExtraAddress)),
    define!(number("extra_addr_index", "The index of extra_addr"),
        |r| r.index(Field::ExtraAddress)),
    define!(number("extra_counter", "The first counter of an unknown index"),
        |r| r.get(Field::ExtraCounter)),
    define!(number("extra_counter_index", "The index of extra_counter"),
        |r| r.index(Field::ExtraCounter)),

    define!(number("mode", "User or kernel").role(Role::MODE).internal(), |r| r.mode()),
    define!(hex("branch_flags", "perf's branch flags").role(Role::BRANCH_FLAGS).internal(),
        |r| r.branch_flags()),
    Definition {
        column: hex("data_src", "perf's data source").role(Role::DATA_SOURCE).internal(),
        fill: |batch, buffer| {
            let sources = DataSources::new(batch.kind);
            batch.fill(buffer, |record| sources.of(record));
        },
    },
];

/// `op` as Arm's spe-parser spells it.
pub fn with_short_labels(op: Definition) -> Definition {
    Definition { column: op.column.labels(SHORT_CLASSES), ..op }
}
