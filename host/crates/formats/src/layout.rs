//! Draws a type for a terminal as pahole does, with the accesses to each member on its left.

use std::io::{self, Write};

use hwtrace_analysis::annotate::{FieldCounts, LayoutItem, LayoutLine, LayoutMember, TypeLayout};
use hwtrace_capture::text::{grouped, printable};
use hwtrace_engine::Value;

use crate::summary::measure_text;

pub fn write(layouts: &[TypeLayout], out: &mut dyn Write) -> io::Result<()> {
    for (place, layout) in layouts.iter().enumerate() {
        if place > 0 {
            writeln!(out)?;
        }
        write_layout(layout, out)?;
    }
    Ok(())
}

fn write_layout(layout: &TypeLayout, out: &mut dyn Write) -> io::Result<()> {
    let TypeLayout { name, size, counts, whole, unit, lines } = layout;
    let has_latency = whole.latency > 0;
    let weight = |counts: &FieldCounts| if has_latency { counts.latency } else { counts.records };
    let share = |part: &FieldCounts, whole: &FieldCounts| {
        Value::percent(weight(part) as f64 / weight(whole).max(1) as f64)
    };
    let measure = if has_latency { "latency" } else { "accesses" };
    let (size_text, records, of_all) =
        (grouped(*size), grouped(counts.records), share(counts, whole));
    writeln!(
        out,
        "# {}: {size_text} bytes, {records} accesses, {of_all}% of all {measure}",
        printable(name)
    )?;
    let unit = unit.map(|unit| format!(", in {unit}")).unwrap_or_default();
    writeln!(
        out,
        "# A share is of this type's {measure}{unit}. Misses are of the first-level cache."
    )?;

    let cells = |own: &FieldCounts, offset: u64, size: u64| {
        let measures = [share(own, counts)].into_iter().chain(own.values());
        let measures =
            measures.map(|it| if own.records > 0 { measure_text(&it) } else { String::new() });
        Vec::from_iter(measures.chain([offset, size].map(|it| it.to_string())))
    };
    let names = ["share"].into_iter().chain(FieldCounts::NAMES).chain(["offset", "size"]);
    let mut rows = vec![(Vec::from_iter(names.map(String::from)), String::new())];
    rows.push((cells(counts, 0, *size), format!("{name} {{")));
    for line @ &LayoutLine { depth, offset, size, ref item } in lines {
        let cells = match item {
            LayoutItem::Member(member) => cells(&member.counts, offset, size),
            LayoutItem::Hole => cells(&FieldCounts::default(), offset, size),
            LayoutItem::End | LayoutItem::CacheLine => Vec::new(),
        };
        rows.push((cells, "    ".repeat(depth + 1) + &text(line)));
    }
    rows.push((Vec::new(), "};".to_owned()));

    let width = |column: usize| {
        rows.iter().filter_map(|(cells, _)| cells.get(column)).map(String::len).max()
    };
    let widths = Vec::from_iter((0..).map_while(width));
    rows.iter().try_for_each(|(cells, text)| {
        let cells = cells.iter().map(String::as_str).chain(std::iter::repeat(""));
        let padded = cells.zip(&widths).map(|(cell, width)| format!("{cell:>width$}  "));
        writeln!(out, "{}", printable((String::from_iter(padded) + text).trim_end()))
    })
}

fn text(&LayoutLine { offset, size, ref item, .. }: &LayoutLine) -> String {
    match item {
        LayoutItem::Member(LayoutMember { declared_type, name, is_open, .. }) => {
            // C puts the lengths of an array after its name.
            let is_array = declared_type.ends_with(']');
            let lengths =
                declared_type.find('[').filter(|_| is_array).unwrap_or(declared_type.len());
            let (base, lengths) = declared_type.split_at(lengths);
            let space = if name.is_empty() || base.ends_with(['*', '&']) { "" } else { " " };
            format!("{base}{space}{name}{lengths}{}", if *is_open { " {" } else { ";" })
        }
        LayoutItem::End => "};".to_owned(),
        LayoutItem::Hole => "/* hole */".to_owned(),
        LayoutItem::CacheLine => {
            format!("/* --- cache line {} starts at {offset} --- */", offset / size)
        }
    }
}
