//! A summary's parts, as the page's script reads them.

use hwtrace_analysis::{Section, Summary};
use hwtrace_engine::Value;
use serde_json::{Value as Json, json};

use crate::summary::measure_text;

/// How many rows the page keeps of a table, and of a minor one that the text report also truncates.
const MAX_ROWS: usize = 100_000;
const MAX_MINOR_ROWS: usize = 1000;
/// JavaScript would round a larger integer, so those are written as strings.
const MAX_EXACT: u64 = 1 << 53;

pub fn totals(totals: &[(String, Value)]) -> Json {
    let known = totals.iter().filter(|(_, value)| *value != Value::Absent);
    known.map(|(name, value)| json!([name, measure_text(value)])).collect()
}

pub fn table(section: &Section, limit: Option<usize>) -> Json {
    let is_minor = section.limit.is_some() && !section.primary;
    let limit = limit.unwrap_or(if is_minor { MAX_MINOR_ROWS } else { MAX_ROWS });
    let rows = &section.rows[..section.rows.len().min(limit)];
    let is_shown =
        |&(place, name): &(usize, &str)| place < section.keys.len() || section.shows(name);
    let shown: Vec<_> = section.names().enumerate().filter(is_shown).collect();
    let column = |&(place, name): &(usize, &str)| {
        let kind = rows.iter().find_map(|row| kind(&row[place], place < section.keys.len()));
        json!({ "name": name, "kind": kind.unwrap_or("count") })
    };
    let shares = section.shares();
    let share_column = shares.as_ref().map(|_| json!({ "name": "share", "kind": "share" }));
    let row = |(index, row): (usize, &Vec<Value>)| {
        let share = shares.as_ref().map(|shares| &shares[index]);
        Json::from_iter(share.into_iter().chain(shown.iter().map(|it| &row[it.0])).map(cell))
    };
    let by_keys = || format!("By {}", section.keys.join(", "));
    json!({
        "title": if section.title.is_empty() { by_keys() } else { section.title.clone() },
        "columns": Json::from_iter(share_column.into_iter().chain(shown.iter().map(column))),
        "rows": Json::from_iter(rows.iter().enumerate().map(row)),
        "omitted": section.rows_past(rows.len()),
    })
}

/// How the column that holds `value` is shown and sorted.
fn kind(value: &Value, is_key: bool) -> Option<&'static str> {
    Some(match value {
        Value::Absent => return None,
        Value::Text(_) | Value::Bool(_) => "text",
        Value::Hundredths(_) => "real",
        Value::PercentHundredths(_) => "percent",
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
pub fn facts(info: &Summary) -> Json {
    let list = |section: &Section| {
        // The plugin's path describes this machine rather than the capture, and pages get shared.
        let rows = section.rows.iter().filter(|row| row[0] != Value::from("plugin"));
        json!({ "title": section.title, "rows": Vec::from_iter(rows) })
    };
    let is_facts = |section: &&Section| section.measures.is_empty() && !section.rows.is_empty();
    info.sections.iter().filter(is_facts).map(list).collect()
}

/// How each trace divides among its sources, where it has several.
pub fn sources(info: &Summary) -> Json {
    let lists = info.sections.iter().filter(|section| section.primary && section.rows.len() > 1);
    lists.map(|section| table(section, None)).collect()
}
