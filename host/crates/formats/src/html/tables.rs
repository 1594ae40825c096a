//! A summary's parts, as the page's script reads them.

use hwtrace_analysis::{Glossary, Section, Summary, Term};
use hwtrace_engine::Value;
use serde_json::{Value as Json, json};

use crate::summary::measure_text;

/// How many rows the page keeps of a table, and of a minor one that the text report also truncates.
const MAX_ROWS: usize = 100_000;
const MAX_MINOR_ROWS: usize = 1000;
/// JavaScript would round a larger integer, so those are written as strings.
const MAX_EXACT: u64 = 1 << 53;

/// The totals that are numbers. The only other is the name of a diff's measure, which the titles of
/// the numbers have already.
pub fn totals(totals: &[(String, Value)], terms: &[Term]) -> Vec<Json> {
    let numbers = totals.iter().zip(terms).filter(|((_, value), _)| value.quantity().is_some());
    let total = |((_, value), term): (&(String, Value), &Term)| {
        let Term { name, title, help, unit, is_difference, .. } = term;
        let is_unsigned = !matches!(value, Value::Delta(_));
        let needs_plus = *is_difference && is_unsigned && value.quantity() > Some(0.0);
        let value = format!("{}{}", if needs_plus { "+" } else { "" }, measure_text(value));
        json!({ "name": name, "title": title, "help": help, "unit": unit, "value": value })
    };
    numbers.map(total).collect()
}

/// `terms` has one for each key and measure.
pub fn table(section: &Section, terms: &[Term], limit: Option<usize>) -> Json {
    let is_minor = section.limit.is_some() && !section.primary;
    let limit = limit.unwrap_or(if is_minor { MAX_MINOR_ROWS } else { MAX_ROWS });
    let (rows, keys) = (&section.rows[..section.rows.len().min(limit)], section.keys.len());
    // The first measure is always shown, since it ranks the rows and the shares are of it.
    let is_shown = |&(place, name): &(usize, &str)| place <= keys || section.shows(name);
    let shown = Vec::from_iter(section.names().enumerate().filter(is_shown));
    let column = |&(place, _): &(usize, &str)| {
        let Term { name, title, help, unit, adds_up, is_difference } = &terms[place];
        let has_deltas = rows.iter().any(|row| matches!(row[place], Value::Delta(_)));
        let kind = rows.iter().find_map(|row| kind(&row[place], place < keys));
        json!({
            "name": name, "title": title, "help": help, "unit": unit,
            "kind": kind.unwrap_or("count"),
            "isKey": place < keys, "addsUp": *adds_up && place >= keys,
            "isSigned": *is_difference || has_deltas,
        })
    };
    let row = |row: &Vec<Value>| Json::from_iter(shown.iter().map(|&(place, _)| cell(&row[place])));
    let sum = || section.rows.iter().filter_map(|row| row[keys].quantity()).sum::<f64>();
    let whole = section.exact_shares().map(|_| section.whole.map_or_else(sum, |it| it as f64));
    let mut table = json!({
        "title": if section.title.is_empty() { by_keys(&terms[..keys]) } else { section.title.clone() },
        "columns": Json::from_iter(shown.iter().map(column)),
        "omitted": section.rows_past(rows.len()),
        "whole": whole,
        "isMinor": is_minor,
    });
    table["rows"] = rows.iter().map(row).collect();
    table
}

/// Such as `By thread, binary and function`.
fn by_keys(keys: &[Term]) -> String {
    let mut keys = Vec::from_iter(keys.iter().map(Term::in_sentence));
    let last = keys.pop().unwrap_or_default();
    if keys.is_empty() {
        format!("By {last}")
    } else {
        format!("By {} and {last}", keys.join(", "))
    }
}

/// How the column that holds `value` is shown and sorted.
fn kind(value: &Value, is_key: bool) -> Option<&'static str> {
    Some(match value {
        Value::Absent => return None,
        Value::Text(_) | Value::Bool(_) => "text",
        Value::Real(_) => "real",
        Value::Percent(_) => "percent",
        Value::Unsigned(_) | Value::Signed(_) | Value::Delta(_) if !is_key => "count",
        _ => "id",
    })
}

fn cell(value: &Value) -> Json {
    match *value {
        Value::Unsigned(number) if number > MAX_EXACT => value.to_string().into(),
        Value::Signed(number) | Value::Delta(number) if number.unsigned_abs() > MAX_EXACT => {
            value.to_string().into()
        }
        _ => json!(value),
    }
}

/// What `info` says of the recording and of each trace.
pub fn facts(info: &Summary) -> Vec<Json> {
    let list = |section: &Section| {
        // The plugin's path describes this machine rather than the capture, and pages get shared.
        let rows = section.rows.iter().filter(|row| row[0] != Value::from("plugin"));
        json!({ "title": section.title, "rows": Vec::from_iter(rows) })
    };
    let is_facts = |section: &&Section| section.measures.is_empty() && !section.rows.is_empty();
    info.sections.iter().filter(is_facts).map(list).collect()
}

/// How each trace divides among its sources, where it has several.
pub fn sources(info: &Summary, glossary: &Glossary) -> Vec<Json> {
    let sections = info.sections.iter().zip(&glossary.sections);
    let lists = sections.filter(|(section, _)| section.primary && section.rows.len() > 1);
    lists.map(|(section, terms)| table(section, terms, None)).collect()
}
