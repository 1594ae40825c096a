//! Sentences that say what the numbers in a summary are.

use std::collections::BTreeMap;

use hwtrace_engine::plugin::{Measure, Table};

use crate::summary::Section;

/// The name and the unit of each of `measures` that has one.
pub fn units<'m>(
    table: &Table,
    measures: &'m [Measure],
) -> impl Iterator<Item = (&'m str, &'static str)> {
    measures.iter().filter_map(|measure| Some((measure.name.as_str(), table.unit(measure)?)))
}

/// A sentence for each unit, with the measures that are in it.
pub fn unit_legend<'m>(units: impl IntoIterator<Item = (&'m str, &'static str)>) -> Vec<String> {
    let mut by_unit = BTreeMap::<_, Vec<_>>::new();
    // A name such as `payload_bytes` needs no more.
    for (name, unit) in units.into_iter().filter(|(name, unit)| !name.contains(unit)) {
        let names = by_unit.entry(unit).or_default();
        names.extend((!names.contains(&name)).then_some(name));
    }
    by_unit.into_iter().map(|(unit, names)| format!("In {unit}: {}.", names.join(", "))).collect()
}

/// Gives the units of the measures that `sections` show, and says what their shares are of. Each
/// section also keeps the units of its own measures.
pub fn legend<'m>(
    sections: &mut [Section],
    units: impl IntoIterator<Item = (&'m str, &'static str)>,
) -> Vec<String> {
    let units = Vec::from_iter(units);
    for Section { measures, units: kept, .. } in &mut *sections {
        let own = units.iter().filter(|(name, _)| measures.iter().any(|it| it == name));
        kept.extend(own.map(|&(name, unit)| (name.to_owned(), unit)));
    }
    let is_shown = |&(name, _): &(&str, _)| {
        sections
            .iter()
            .any(|section| section.measures.iter().any(|it| it == name) && section.shows(name))
    };
    let mut sentences = unit_legend(units.into_iter().filter(is_shown));
    let with_shares = sections.iter().filter(|it| !it.lacks_shares && !it.rows.is_empty());
    let mut wholes = Vec::from_iter(with_shares.filter_map(|section| section.measures.first()));
    wholes.dedup();
    sentences.extend(match wholes[..] {
        [] => None,
        [only] => Some(format!("A share is of all the {only} in its table.")),
        _ => Some("A share is of its table's total for the column that follows it.".to_owned()),
    });
    sentences
}
