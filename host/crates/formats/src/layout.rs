//! Draws a type for a terminal as pahole does, with the accesses to each member on its left.

use hwtrace_analysis::annotate::{FieldCounts, LayoutItem, LayoutLine, LayoutMember, TypeLayout};
use hwtrace_capture::text::grouped;
use hwtrace_engine::Value;

use crate::listing::{TextLine, TextListing};
use crate::summary::measure_text;

pub fn draw(layout: &TypeLayout) -> TextListing {
    let TypeLayout { name, size, counts, whole, unit, lines } = layout;
    let has_latency = whole.latency > 0;
    let weight = |counts: &FieldCounts| if has_latency { counts.latency } else { counts.records };
    let share =
        |part: &FieldCounts, whole: &FieldCounts| weight(part) as f64 / weight(whole).max(1) as f64;
    let measure = if has_latency { "latency" } else { "accesses" };
    let (size_text, records, of_all) =
        (grouped(*size), grouped(counts.records), Value::percent(share(counts, whole)));
    let unit = unit.map(|unit| format!(", in {unit}")).unwrap_or_default();
    let heading = vec![
        format!("{name}: {size_text} bytes, {records} accesses, {of_all}% of all {measure}"),
        format!("A share is of this type's {measure}{unit}. Misses are of the first-level cache."),
    ];

    let cells = |own: &FieldCounts, offset: u64, size: u64| {
        let measures = [Value::percent(share(own, counts))].into_iter().chain(own.values());
        let measures =
            measures.map(|it| if own.records > 0 { measure_text(&it) } else { String::new() });
        Vec::from_iter(measures.chain([offset, size].map(|it| it.to_string())))
    };
    let names = ["share"].into_iter().chain(FieldCounts::NAMES).chain(["offset", "size"]);
    let plain = |cells, code| TextLine { cells, code, ..TextLine::default() };
    let mut rows = vec![plain(cells(counts, 0, *size), format!("{name} {{"))];
    for line @ &LayoutLine { depth, offset, size, ref item } in lines {
        let (cells, share) = match item {
            LayoutItem::Member(it) => (cells(&it.counts, offset, size), share(&it.counts, counts)),
            LayoutItem::Hole => (cells(&FieldCounts::default(), offset, size), 0.0),
            LayoutItem::End | LayoutItem::CacheLine => (Vec::new(), 0.0),
        };
        rows.push(TextLine { share, ..plain(cells, "    ".repeat(depth + 1) + &text(line)) });
    }
    rows.push(plain(Vec::new(), "};".to_owned()));
    TextListing::new(heading, vec![names.map(String::from).collect()], rows)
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
