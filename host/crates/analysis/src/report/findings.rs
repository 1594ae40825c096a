//! The sentences that a report leads with, from the views whose titles are templates.

use std::cmp::Reverse;

use hwtrace_capture::text::grouped;
use hwtrace_engine::Value;
use hwtrace_engine::plugin::View;

use crate::aggregate::Grouping;

/// What one such view found.
#[derive(Default)]
pub struct Findings {
    /// The total of the measure that decides each line of the template.
    pub totals: Vec<(String, Value)>,
    pub sentences: Vec<String>,
    /// Whether any sentence is about a row, and not about the whole table.
    pub has_culprit: bool,
}

impl Findings {
    pub fn new(view: &View, grouping: Grouping<'_>) -> Self {
        let (totals, section, mut found) =
            (grouping.totals(), grouping.into_section(""), Self::default());
        for template in view.title.lines() {
            let names =
                || template.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
            let Some(own) = names().find_map(|name| totals.iter().position(|it| it.0 == name))
            else {
                continue;
            };
            found.totals.push(totals[own].clone());
            if !names().any(|name| view.sort.iter().any(|key| key == name)) {
                let total = |name: &str| Some(&totals.iter().find(|it| it.0 == name)?.1);
                found.sentences.extend(is_some(&totals[own].1).then(|| fill(template, total)));
                continue;
            }
            let column = section.keys.len() + own;
            let mut rows = Vec::from_iter(section.rows.iter().filter(|row| is_some(&row[column])));
            rows.sort_by_key(|row| Reverse(&row[column]));
            let (told, rest) = rows.split_at(view.limit.unwrap_or(usize::MAX).min(rows.len()));
            let sentence = |row: &&Vec<Value>| {
                fill(template, |name| Some(&row[section.names().position(|it| it == name)?]))
            };
            found.sentences.extend(told.iter().map(sentence));
            found.sentences.extend(
                (!rest.is_empty())
                    .then(|| format!("The same goes for {} more.", grouped(rest.len() as u64))),
            );
            found.has_culprit |= !rows.is_empty();
        }
        found
    }
}

fn is_some(measure: &Value) -> bool {
    measure.quantity().is_some_and(|it| it != 0.0)
}

/// Replaces each `{name}`. A part in parentheses is left out if a value in it is absent.
fn fill<'v>(template: &str, value: impl Fn(&str) -> Option<&'v Value>) -> String {
    let filled = |part: &str, absent: Option<&str>| {
        let mut pieces = part.split(['{', '}']);
        let mut text = pieces.next()?.to_owned();
        while let Some(name) = pieces.next() {
            text += &match value(name) {
                None | Some(Value::Absent) => absent?.to_owned(),
                Some(&Value::Unsigned(count)) => grouped(count),
                Some(other) => other.to_string(),
            };
            text += pieces.next().unwrap_or_default();
        }
        Some(text)
    };
    let mut text = String::new();
    for (index, part) in template.split(['(', ')']).enumerate() {
        match (index % 2, filled(part, (index % 2 == 0).then_some("-"))) {
            (0, part) => text.extend(part),
            (_, Some(part)) => text += &format!("({part})"),
            (_, None) => text.truncate(text.trim_end().len()),
        }
    }
    text
}
