//! The tables that a session offers, with their measures, report views and `--itrace` samples.

use hwtrace_plugin_api::{
    Aggregate, Column, ColumnType, Description, Label, Measure, Role, SAMPLE_L1D_MISS, Sample,
    Slice, Table, View,
};

use crate::columns::{self, ColumnDefinition, RECORDS};
use crate::cpu::Cpus;
use crate::operation::{Class, Subclass};

/// One of the three tables of Arm's spe-parser, each of which holds some classes of operation.
pub struct ClassTable {
    name: &'static str,
    pub classes: &'static [Class],
    columns: &'static str,
}

const CLASS_TABLES: [ClassTable; 3] = [
    ClassTable {
        name: "ldst",
        classes: &[Class::Load, Class::Store],
        columns: "cpu op pc el atomic excl ar subclass sve_evl sve_pred sve_sg event issue_lat \
                  total_lat vaddr xlat_lat paddr data_source context ts",
    },
    ClassTable {
        name: "br",
        classes: &[Class::Branch],
        columns: "cpu op pc el condition indirect event issue_lat total_lat br_tgt br_tgt_lvl pbt \
                  pbt_lvl context ts",
    },
    ClassTable {
        name: "other",
        classes: &[Class::Other, Class::Reserved],
        columns: "cpu op pc el subclass sve_evl sve_pred sve_fp condition event issue_lat \
                  total_lat context ts",
    },
];

const COUNT: Measure<'_> = Measure::count("records");
const LATENCY: Measure<'_> = Measure::new("latency", Aggregate::SUM, "total_lat");
const MEAN_LATENCY: Measure<'_> = Measure::new("mean_latency", Aggregate::MEAN, "total_lat");

const fn rate(name: &'static str, part: &'static str, whole: &'static str) -> Measure<'static> {
    Measure::new(name, Aggregate::PERCENT, part).filter(whole)
}

const MEASURES: &[Measure<'_>] = &[
    COUNT,
    Measure::count("loads").filter("op == load"),
    Measure::count("stores").filter("op == store"),
    Measure::count("branches").filter("op == branch"),
    Measure::count("l1d_misses").filter("event has L1D-REFILL"),
    LATENCY,
    MEAN_LATENCY,
    rate("l1d_miss_rate", "event has L1D-REFILL", "event has L1D-ACCESS"),
    rate("llc_miss_rate", "event has LLC-REFILL", "event has LLC-ACCESS"),
    rate("tlb_miss_rate", "event has TLB-REFILL", "event has TLB-ACCESS"),
    rate("mispredict_rate", "event has MISPRED", "op == branch"),
];

const VIEWS: &[View<'_>] = &[View::new("Sampled operations", "comm,dso,symbol").measures(
    "records,latency,mean_latency,l1d_miss_rate,llc_miss_rate,tlb_miss_rate,mispredict_rate",
)];

/// The samples are in the order in which perf synthesises them from one record.
const SAMPLES: &[Sample<'_>] = &[
    Sample::new(b'f', SAMPLE_L1D_MISS, "event has L1D-REFILL"),
    Sample::new(b'f', "l1d-access", "event has L1D-ACCESS"),
    Sample::new(b'm', "llc-miss", "event has LLC-REFILL"),
    Sample::new(b'm', "llc-access", "event has LLC-ACCESS"),
    Sample::new(b't', "tlb-miss", "event has TLB-REFILL"),
    Sample::new(b't', "tlb-access", "event has TLB-ACCESS"),
    Sample::new(b'b', "branch", "op == branch"),
    Sample::new(b'a', "remote-access", "event has REMOTE-ACCESS"),
    // perf counts vector data processing as memory, so that `perf mem` shows its predication.
    Sample::new(b'M', "memory", "op in (load, store) || ase || sve_evl"),
    Sample::new(b'i', "instructions", ""),
];

/// The class table with this index in a request, or `None` for `records`.
pub fn class_table(table: u32) -> Option<&'static ClassTable> {
    CLASS_TABLES.get(table.checked_sub(1)? as usize)
}

/// The columns of a class table, or of `records`.
pub fn definitions(class_table: Option<&ClassTable>) -> Vec<ColumnDefinition> {
    let Some(class_table) = class_table else { return RECORDS.to_vec() };
    let names = || class_table.columns.split_whitespace();
    let shown = names().filter_map(|name| RECORDS.iter().find(|known| known.column.name == name));
    let shown = shown.map(|&known| {
        if known.column.name == "op" { columns::with_short_labels(known) } else { known }
    });
    // The host needs the columns with roles, whether or not spe-parser has them.
    let hidden = (RECORDS.iter())
        .filter(|known| {
            known.column.role != Role::NONE && !names().any(|name| known.column.name == name)
        })
        .map(|&known| ColumnDefinition { column: known.column.internal(), ..known });
    shown.chain(hidden).collect()
}

/// Whether a class table shows 0 if a record lacks this column, as spe-parser does for numbers.
pub fn defaults_to_zero(column: &Column<'_>) -> bool {
    column.kind == ColumnType::UNSIGNED && !matches!(column.role, Role::TIME | Role::MODE)
}

pub fn describe(cpus: &Cpus, description: &mut Description<'_>) {
    let (events, sources) = (cpus.event_labels(), cpus.source_labels());
    let subclasses = Subclass::ALL.map(|subclass| Label::new(subclass as u64, subclass.name()));
    let labelled = |ColumnDefinition { column, .. }| match &*column.name.text() {
        "event" => column.labels(&events),
        "data_source" => column.labels(&sources),
        "subclass" => column.labels(&subclasses),
        _ => column,
    };
    for class_table in std::iter::once(None).chain(CLASS_TABLES.iter().map(Some)) {
        let columns: Vec<_> = definitions(class_table).into_iter().map(labelled).collect();
        let (name, measures, views, samples): (_, &[_], &[_], &[_]) = match class_table {
            None => ("records", MEASURES, VIEWS, SAMPLES),
            Some(class_table) => (class_table.name, &[COUNT, LATENCY, MEAN_LATENCY], &[], &[]),
        };
        description.table(&Table {
            name: name.into(),
            columns: Slice::new(&columns),
            measures: measures.into(),
            views: views.into(),
            samples: samples.into(),
        });
    }
}
