//! The tables that a session offers, and what the host should make of them.

use hwtrace_plugin_api::{
    Aggregate, Column, ColumnType, Description, Label, Measure, Role, Sample, Slice, Table, View,
};

use crate::columns::{self, Definition, RECORDS};
use crate::cpu::Cpus;
use crate::operation::{Class, Subclass};

/// One of the three tables of Arm's spe-parser.
pub struct Part {
    name: &'static str,
    pub classes: &'static [Class],
    columns: &'static str,
}

const PARTS: [Part; 3] = [
    Part {
        name: "ldst",
        classes: &[Class::Load, Class::Store],
        columns: "cpu op pc el atomic excl ar subclass sve_evl sve_pred sve_sg event issue_lat \
                  total_lat vaddr xlat_lat paddr data_source context ts",
    },
    Part {
        name: "br",
        classes: &[Class::Branch],
        columns: "cpu op pc el condition indirect event issue_lat total_lat br_tgt br_tgt_lvl pbt \
                  pbt_lvl context ts",
    },
    Part {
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

const VIEWS: &[View<'_>] = &[View::new("Sampled operations", "comm,dso,symbol")
    .measures("records,mean_latency,l1d_miss_rate,llc_miss_rate,tlb_miss_rate,mispredict_rate")];

/// In the order in which perf makes them from one record.
const SAMPLES: &[Sample<'_>] = &[
    Sample::new(b'f', "l1d-miss", "event has L1D-REFILL"),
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

/// The part that a request's table is; none for `records`.
pub fn part(table: u32) -> Option<&'static Part> {
    PARTS.get(table.checked_sub(1)? as usize)
}

/// The columns of a part, or of `records`.
pub fn definitions(part: Option<&Part>) -> Vec<Definition> {
    let Some(part) = part else { return RECORDS.to_vec() };
    let names = || part.columns.split_whitespace();
    let shown = names().filter_map(|name| RECORDS.iter().find(|known| known.column.name == name));
    let shown = shown.map(|&known| {
        if known.column.name == "op" { columns::with_short_labels(known) } else { known }
    });
    // The host needs the columns with roles, whether or not spe-parser has them.
    let hidden = (RECORDS.iter())
        .filter(|known| {
            known.column.role != Role::NONE && !names().any(|name| known.column.name == name)
        })
        .map(|&known| Definition { column: known.column.internal(), ..known });
    shown.chain(hidden).collect()
}

/// Whether a part gives 0 where a record lacks the column, as spe-parser does for its numbers.
pub fn defaults_to_zero(column: &Column<'_>) -> bool {
    column.kind == ColumnType::UNSIGNED && !matches!(column.role, Role::TIME | Role::MODE)
}

pub fn describe(cpus: &Cpus, description: &mut Description<'_>) {
    let (events, sources) = (cpus.event_labels(), cpus.source_labels());
    let subclasses = Subclass::ALL.map(|subclass| Label::new(subclass as u64, subclass.name()));
    let labelled = |Definition { column, .. }| match &*column.name.text() {
        "event" => column.labels(&events),
        "data_source" => column.labels(&sources),
        "subclass" => column.labels(&subclasses),
        _ => column,
    };
    for part in std::iter::once(None).chain(PARTS.iter().map(Some)) {
        let columns: Vec<_> = definitions(part).into_iter().map(labelled).collect();
        let (name, measures, views, samples): (_, &[_], &[_], &[_]) = match part {
            None => ("records", MEASURES, VIEWS, SAMPLES),
            Some(part) => (part.name, &[COUNT, LATENCY, MEAN_LATENCY], &[], &[]),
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
