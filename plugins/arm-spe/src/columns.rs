//! Every column, and how to read it from a record.

use hwtrace_plugin_api::{COLUMN_CYCLES, Column, ColumnBuffer, ColumnType, Label, Mode, Role};

use crate::batch::RecordBatch;
use crate::data_source::DataSourceCache;
use crate::layout::Field;
use crate::operation::{CallReturn, Class, Operation, flag};
use crate::packet::AddressPayload;
use crate::record::perf_time;

#[derive(Clone, Copy)]
pub struct ColumnDefinition {
    pub column: Column<'static>,
    pub fill: fn(&RecordBatch<'_, '_>, &mut ColumnBuffer),
}

/// Defines a column that is a field, or a function of one. Each column gets its own compiled loop.
macro_rules! define {
    ($column:expr, $field:ident) => {
        define!($column, $field, Some)
    };
    ($column:expr, $field:ident, $convert:expr) => {
        ColumnDefinition {
            column: $column,
            fill: |batch, out| batch.convert(out, Field::$field, $convert),
        }
    };
}

/// A column that is a part of an address.
macro_rules! address {
    ($column:expr, $field:ident.$part:ident) => {
        define!($column, $field, |bits| Some(AddressPayload(bits).$part().into()))
    };
}

/// A column that follows from the operation.
macro_rules! operation {
    ($column:expr, |$operation:ident| $value:expr) => {
        define!($column, Operation, |bits| {
            let $operation = Operation::of(bits);
            $value
        })
    };
}

/// A column for one of the operation's flags.
macro_rules! flag {
    ($column:expr, $flag:ident) => {
        operation!($column, |op| Some(op.has(flag::$flag).into()))
    };
}

const fn custom(
    column: Column<'static>,
    fill: fn(&RecordBatch<'_, '_>, &mut ColumnBuffer),
) -> ColumnDefinition {
    ColumnDefinition { column, fill }
}

const fn cycles(name: &'static str, help: &'static str) -> Column<'static> {
    number(name, help).unit(COLUMN_CYCLES)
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
    Label::new(CallReturn::Call as u64, "call"),
    Label::new(CallReturn::Return as u64, "return"),
    Label::new(CallReturn::Neither as u64, "neither"),
];

/// The columns of the table `records`. The session labels `event`, `subclass` and `data_source`.
pub const RECORDS: &[ColumnDefinition] = &[
    custom(number("cpu", "The CPU"), |batch, out| out.fill(batch.rows, |_| batch.cpu)),
    custom(number("time", "Nanoseconds on perf's clock").role(Role::TIME), fill_time),
    operation!(named("op", "The kind of operation").labels(CLASSES), |op| Some(op.class as u64)),
    address!(hex("pc", "The instruction's address").role(Role::CODE_ADDRESS), Pc.code),
    address!(number("el", "The exception level"), Pc.exception_level),
    address!(boolean("ns", "Ran in a non-secure state"), Pc.non_secure),
    define!(Column::new("event", ColumnType::FLAGS, "What happened to the operation"), Events),
    define!(cycles("issue_lat", "Cycles from dispatch to issue"), IssueLatency),
    define!(
        cycles("total_lat", "Cycles from dispatch to completion").role(Role::LATENCY),
        TotalLatency
    ),
    define!(cycles("xlat_lat", "Cycles to translate the data address"), TranslationLatency),
    // The operation's details.
    operation!(named("subclass", "The kind of load, store or data processing"), |op| op
        .subclass
        .map(|it| it as u64)),
    flag!(boolean("atomic", "An atomic access").role(Role::ATOMIC), ATOMIC),
    flag!(boolean("excl", "An exclusive access"), EXCLUSIVE),
    flag!(boolean("ar", "An access that acquires or releases"), ACQUIRE_RELEASE),
    operation!(
        number("sve_evl", "SVE's effective vector length or SME's tile size, in bits"),
        |op| (op.vector_bits != 0).then_some(op.vector_bits.into())
    ),
    flag!(boolean("sve_pred", "A predicated SVE operation"), PREDICATED),
    flag!(boolean("sve_sg", "An SVE gather or scatter"), GATHER_SCATTER),
    operation!(boolean("sve_fp", "An SVE or SME floating-point operation"), |op| {
        Some((op.has(flag::FLOATING_POINT) & (op.vector_bits != 0)).into())
    }),
    flag!(boolean("fp", "Floating-point data processing"), FLOATING_POINT),
    flag!(boolean("ase", "Advanced SIMD data processing"), ADVANCED_SIMD),
    flag!(boolean("condition", "A conditional branch or select"), CONDITIONAL),
    flag!(boolean("indirect", "An indirect branch"), INDIRECT),
    operation!(named("link", "Whether a branch calls or returns").labels(LINKS), |op| {
        op.link.map(|link| link as u64)
    }),
    flag!(boolean("gcs", "A branch that used the guarded control stack"), GUARDED),
    flag!(boolean("gcs_common", "A common access to the guarded control stack"), COMMON),
    // Loads and stores.
    address!(
        hex("vaddr", "The data's virtual address, without its tag").role(Role::DATA_ADDRESS),
        Virtual.data
    ),
    address!(hex("vaddr_tag", "The top byte of the data's virtual address"), Virtual.tag),
    address!(
        hex("paddr", "The data's physical address").role(Role::PHYSICAL_ADDRESS),
        Physical.low_bits
    ),
    address!(boolean("paddr_ns", "The physical address is non-secure"), Physical.non_secure),
    address!(boolean("paddr_checked", "Checked against its memory tag"), Physical.checked),
    address!(hex("paddr_tag", "The physical address's memory tag"), Physical.physical_tag),
    custom(
        named("data_source", "What served a load; the raw code on an unknown CPU"),
        |batch, out| {
            batch.convert(out, Field::DataSource, |code| Some(batch.kind.source_value(code)));
        },
    ),
    define!(number("data_source_code", "The raw code of the data source"), DataSource),
    // Branches.
    address!(hex("br_tgt", "Where the branch went").role(Role::BRANCH_TARGET), Target.code),
    address!(number("br_tgt_lvl", "The exception level at br_tgt"), Target.exception_level),
    address!(
        hex("pbt", "Where the last taken branch went").role(Role::PREVIOUS_TARGET),
        PreviousTarget.code
    ),
    address!(number("pbt_lvl", "The exception level at pbt"), PreviousTarget.exception_level),
    // The rest of the packets.
    custom(
        hex("context", "CONTEXTIDR_EL2, or else CONTEXTIDR_EL1").role(Role::THREAD),
        fill_context,
    ),
    define!(hex("context_el1", "CONTEXTIDR_EL1"), ContextEl1),
    define!(hex("context_el2", "CONTEXTIDR_EL2"), ContextEl2),
    define!(number("ts", "The timestamp, in counter ticks").role(Role::TICKS), Timestamp),
    define!(hex("extra_addr", "The first address of an unknown index"), ExtraAddress),
    custom(number("extra_addr_index", "The index of extra_addr"), |batch, out| {
        batch.fill(out, |record| record.index(Field::ExtraAddress));
    }),
    define!(number("extra_counter", "The first counter of an unknown index"), ExtraCounter),
    custom(number("extra_counter_index", "The index of extra_counter"), |batch, out| {
        batch.fill(out, |record| record.index(Field::ExtraCounter));
    }),
    // perf's view of the record.
    define!(number("mode", "User or kernel").role(Role::MODE).internal(), Pc, |bits| {
        let mode =
            if AddressPayload(bits).exception_level() == 0 { Mode::USER } else { Mode::KERNEL };
        Some(mode.0.into())
    }),
    custom(
        hex("branch_flags", "perf's branch flags").role(Role::BRANCH_FLAGS).internal(),
        |batch, out| {
            batch.fill(out, |record| record.branch_flags());
        },
    ),
    custom(
        hex("data_src", "perf's data source").role(Role::DATA_SOURCE).internal(),
        |batch, out| {
            let sources = batch.sources.get_or_init(|| DataSourceCache::new(batch.kind));
            batch.fill(out, |record| sources.of(record));
        },
    ),
];

fn fill_time(batch: &RecordBatch<'_, '_>, out: &mut ColumnBuffer) {
    let clock = batch.clock;
    batch.convert(out, Field::Timestamp, |counter| perf_time(&clock, counter));
}

/// A host kernel at EL2 writes thread IDs to CONTEXTIDR_EL2, and leaves CONTEXTIDR_EL1 to its
/// guests.
fn fill_context(batch: &RecordBatch<'_, '_>, out: &mut ColumnBuffer) {
    match batch.scanner.shared_slot(Field::ContextEl2) {
        Some(slot) if slot.mask == 0 => batch.convert(out, Field::ContextEl1, Some),
        Some(_) => batch.convert(out, Field::ContextEl2, Some),
        None => batch
            .fill(out, |record| record.get(Field::ContextEl2).or(record.get(Field::ContextEl1))),
    }
}

/// `op` as Arm's spe-parser spells it.
pub fn with_short_labels(op: ColumnDefinition) -> ColumnDefinition {
    ColumnDefinition { column: op.column.labels(SHORT_CLASSES), ..op }
}
