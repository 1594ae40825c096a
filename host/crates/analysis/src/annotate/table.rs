//! Listings as a table, for JSON and CSV.

use hwtrace_engine::{DerivedColumn, Value};
use hwtrace_program::code::inlining;

use super::listing::{Listing, ListingLine};
use crate::{Section, Summary};

const KEYS: [&str; 11] = [
    "dso",
    "dso_path",
    "symbol",
    "address",
    "offset",
    "instruction",
    "target",
    "srcfile",
    "line",
    "inlined",
    "source",
];

/// These come after the measures.
const FIELD_COLUMNS: [DerivedColumn; 2] = [DerivedColumn::DATA_TYPE, DerivedColumn::DATA_FIELD];

pub fn summary(listings: &[Listing<'_>]) -> Summary {
    let mut summary = Summary::default();
    for listing in listings {
        let (name, count) = (&listing.profile.measures[0], listing.function.count);
        match summary.totals.iter_mut().find(|(known, _)| known == name) {
            Some((_, Value::Unsigned(total))) => *total = total.saturating_add(count),
            _ => summary.totals.push((name.clone(), count.into())),
        }
        summary.notes.extend(listing.notes.iter().cloned());
        let own = listing.profile.measures.iter().map(String::as_str);
        let measures = Vec::from_iter(own.chain(FIELD_COLUMNS.map(|column| column.name())));
        let rows = listing.lines.iter().map(|line| row(listing, line));
        summary
            .sections
            .push(Section { primary: true, ..Section::new("", &KEYS, &measures, rows) });
    }
    summary
}

fn row(Listing { profile, function, .. }: &Listing<'_>, line: &ListingLine<'_>) -> Vec<Value> {
    let text = |text: Option<&str>| text.map_or(Value::Absent, Value::from);
    let frame = line.frames.first();
    let mut row = vec![
        Value::Text(function.mapping.name.clone()),
        text(Some(&function.mapping.path.to_string_lossy())),
        function.symbol.name.into(),
        Value::Hex(line.address),
        Value::Hex(line.offset),
        line.instruction.as_str().into(),
        text(line.target.as_ref().map(ToString::to_string).as_deref()),
        text(frame.and_then(|frame| frame.file.as_deref())),
        frame.map_or(Value::Absent, |frame| u64::from(frame.line).into()),
        text(inlining(&line.frames).as_deref()),
        text(line.source.as_deref()),
    ];
    row.extend_from_slice(line.site.map_or(&[Value::Unsigned(0)], |site| &site.values));
    row.resize(KEYS.len() + profile.measures.len(), Value::Absent);
    row.extend(
        FIELD_COLUMNS.map(|column| line.access.map_or(Value::Absent, |it| column.of_access(&it))),
    );
    row
}
