//! The host's checked copy of what a session says about its trace.

use std::sync::Arc;

use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{Error, Result};
use hwtrace_plugin_api::{self as api, Aggregate, ColumnType, DescriptionTarget, NO_ID, Role, Str};

use super::texts::Texts;
use crate::value::Value;

const UNITS: [(u32, &str); 4] = [
    (api::COLUMN_CYCLES, "cycles"),
    (api::COLUMN_TICKS, "ticks"),
    (api::COLUMN_NANOSECONDS, "nanoseconds"),
    (api::COLUMN_BYTES, "bytes"),
];

#[derive(Debug, Default)]
pub struct Schema {
    pub sources: Vec<Source>,
    pub tables: Vec<Table>,
    pub facts: Vec<(String, String)>,
    pub notes: Vec<String>,
    offers: u32,
}

impl Schema {
    /// Whether the trace gives what an `OFFERS_*` bit stands for.
    pub fn offers(&self, what: u32) -> bool {
        self.offers & what != 0
    }

    pub fn has_pci_ids(&self) -> bool {
        self.tables.iter().flat_map(|table| &table.columns).any(|it| it.kind == ColumnType::PCI_ID)
    }

    /// The first table whose rows have code addresses, and its index.
    pub fn code_table(&self) -> Option<(usize, &Table)> {
        self.tables.iter().enumerate().find(|(_, table)| table.role(Role::CODE_ADDRESS).is_some())
    }
}

#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub cpu: Option<u32>,
    pub trace_id: Option<u32>,
}

#[derive(Debug)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    /// Never empty: a table that declares none counts its `records`.
    pub measures: Vec<Measure>,
    pub views: Vec<View>,
    /// The views whose titles are templates of sentences.
    pub findings: Vec<View>,
    pub samples: Vec<SampleSpec>,
    /// Its plugin's headings for columns and measures.
    pub glossary: &'static [api::Term<'static>],
}

impl Table {
    /// The index of the column called `name`.
    pub fn column(&self, name: &str) -> Result<usize> {
        let names = self.columns.iter().map(|column| column.name.as_str());
        let found = names.clone().position(|known| known == name);
        found.ok_or_else(|| Error::Usage(unknown_name("column", name, names)))
    }

    /// The index of the column that has `role`.
    pub fn role(&self, role: Role) -> Option<usize> {
        self.columns.iter().position(|column| column.role == role)
    }

    /// The name of the measure that counts all rows.
    pub fn count_name(&self) -> &str {
        let counts_all =
            |measure: &&Measure| measure.aggregate == Aggregate::COUNT && measure.filter.is_empty();
        self.measures.iter().find(counts_all).map_or("records", |measure| &measure.name)
    }

    /// What a measure of this table counts, if it is of a column that has a unit.
    pub fn unit(&self, measure: &Measure) -> Option<&'static str> {
        let is_of_column = ![Aggregate::COUNT, Aggregate::PERCENT].contains(&measure.aggregate);
        self.columns[self.column(&measure.argument).ok().filter(|_| is_of_column)?].unit
    }

    /// Says what is wrong with the columns, if anything is.
    pub(crate) fn check_columns(&self) -> Result<(), String> {
        for (index, column) in self.columns.iter().enumerate() {
            let is_word = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
            let earlier = &self.columns[..index];
            let fault = if column.name.is_empty() || !column.name.bytes().all(is_word) {
                "has a name that is not all lower-case letters, digits and _"
            } else if earlier.iter().any(|other| other.name == column.name) {
                "is declared twice"
            } else if column.role != Role::NONE && self.role(column.role) != Some(index) {
                "has the role of an earlier column"
            } else if column.kind == ColumnType::TEXT && column.role != Role::NONE {
                "is text, and so can have no role"
            } else if column.kind == ColumnType::FLAGS
                && column.labels.iter().any(|(bit, _)| *bit > 63)
            {
                "labels a bit above 63"
            } else {
                continue;
            };
            return Err(format!("column `{}` {fault}", column.name));
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct Column {
    pub name: String,
    pub help: String,
    pub kind: ColumnType,
    pub role: Role,
    /// Sorted by value.
    pub labels: Vec<(u64, Arc<str>)>,
    pub listed: bool,
    pub internal: bool,
    /// What it counts, in the plural.
    pub unit: Option<&'static str>,
    /// What the values of a text column stand for.
    pub texts: Texts,
}

impl Column {
    pub fn label(&self, value: u64) -> Option<&Arc<str>> {
        let place = self.labels.binary_search_by_key(&value, |(value, _)| *value).ok()?;
        Some(&self.labels[place].1)
    }

    /// A raw value of this column, as a person reads it.
    pub fn value(&self, raw: u64) -> Value {
        let name =
            |value: u64| self.label(value).cloned().unwrap_or_else(|| value.to_string().into());
        match self.kind {
            ColumnType::SIGNED => Value::Signed(raw.cast_signed()),
            ColumnType::HEX => Value::Hex(raw),
            ColumnType::BOOL => Value::Bool(raw != 0),
            ColumnType::ENUM => Value::Text(name(raw)),
            ColumnType::TEXT => Value::Text(self.texts.text(raw)),
            ColumnType::FLAGS => {
                let set: Vec<_> = (0..64).filter(|bit| raw >> bit & 1 == 1).map(name).collect();
                set.join(":").as_str().into()
            }
            ColumnType::PCI_ID => {
                format!("{:02x}:{:02x}.{}", raw >> 8, raw >> 3 & 0x1f, raw & 7).as_str().into()
            }
            _ => Value::Unsigned(raw),
        }
    }

    /// Maps all the raw values that are displayed alike to one of them, so that they group
    /// together.
    pub fn canonical(&self, raw: u64) -> u64 {
        match self.kind {
            ColumnType::BOOL => raw.min(1),
            ColumnType::ENUM => self.namesakes(raw).next().unwrap_or(raw),
            _ => raw,
        }
    }

    /// All the values that have the label of `raw`, if it has one, in rising order.
    pub(crate) fn namesakes(&self, raw: u64) -> impl Iterator<Item = u64> {
        let named = |name| self.labels.iter().filter(move |(_, other)| other == name);
        self.label(raw).into_iter().flat_map(named).map(|label| label.0)
    }
}

#[derive(Clone, Debug)]
pub struct Measure {
    pub name: String,
    pub aggregate: Aggregate,
    pub argument: String,
    pub filter: String,
}

impl Measure {
    /// Whether its values for several groups have a meaningful sum.
    pub fn adds_up(&self) -> bool {
        [Aggregate::COUNT, Aggregate::SUM].contains(&self.aggregate)
    }
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub title: String,
    pub sort: Vec<String>,
    /// Empty for all.
    pub measures: Vec<String>,
    pub filter: String,
    pub limit: Option<usize>,
}

#[derive(Debug)]
pub struct SampleSpec {
    pub letter: char,
    pub name: String,
    pub filter: String,
}

/// Collects a session's description, and stops a plugin that describes without end.
pub(crate) struct SchemaBuilder<'a> {
    /// `None` once the plugin has used up its calls.
    schema: Option<Schema>,
    calls_left: usize,
    give_up: &'a dyn Fn(),
}

impl<'a> SchemaBuilder<'a> {
    /// Each of the trace's `queues` may have a source for every CPU.
    pub fn new(queues: usize, give_up: &'a dyn Fn()) -> Self {
        Self { schema: Some(Schema::default()), calls_left: (64 + queues) << 10, give_up }
    }

    pub fn finish(self) -> Option<Schema> {
        self.schema
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Schema)) {
        match self.calls_left.checked_sub(1) {
            Some(left) => self.calls_left = left,
            None => self.schema = None,
        }
        self.schema.as_mut().map_or_else(self.give_up, edit);
    }
}

impl DescriptionTarget<'_> for SchemaBuilder<'_> {
    fn source(&mut self, source: &api::Source<'_>) {
        let known = |id| (id != NO_ID).then_some(id);
        let (cpu, trace_id) = (known(source.cpu), known(source.trace_id));
        self.edit(|it| it.sources.push(Source { name: source.name.to_string(), cpu, trace_id }));
    }

    fn offer(&mut self, offers: u32) {
        self.edit(|it| it.offers |= offers);
    }

    fn table(&mut self, table: &api::Table<'_>) {
        self.edit(|it| it.tables.push(table.into()));
    }

    fn fact(&mut self, name: Str<'_>, value: Str<'_>) {
        self.edit(|it| it.facts.push((name.to_string(), value.to_string())));
    }

    fn note(&mut self, note: Str<'_>) {
        self.edit(|it| it.notes.push(note.to_string()));
    }
}

impl From<&api::Table<'_>> for Table {
    fn from(table: &api::Table<'_>) -> Self {
        let count = [api::Measure::count("records")];
        let measures = if table.measures.is_empty() { &count[..] } else { &table.measures };
        let is_finding = |view: &View| {
            let is_in_title = |name: &str| view.title.contains(&format!("{{{name}}}"));
            view.measures.iter().any(|name| is_in_title(name))
                || view.measures.is_empty()
                    && measures.iter().any(|it| is_in_title(&it.name.text()))
        };
        let (findings, views) = table.views.iter().map(View::from).partition(is_finding);
        Self {
            name: table.name.to_string(),
            columns: table.columns.iter().map(Column::from).collect(),
            measures: measures.iter().map(Measure::from).collect(),
            views,
            findings,
            samples: table.samples.iter().map(SampleSpec::from).collect(),
            glossary: &[],
        }
    }
}

impl From<&api::Column<'_>> for Column {
    fn from(column: &api::Column<'_>) -> Self {
        let mut labels: Vec<_> =
            column.labels.iter().map(|label| (label.value, label.name.text().into())).collect();
        labels.sort();
        Self {
            name: column.name.to_string(),
            help: column.help.to_string(),
            // The plugin may be built for a later API, and its other columns are still of use.
            kind: if column.kind.0 > ColumnType::TEXT.0 { ColumnType::HEX } else { column.kind },
            role: column.role,
            labels,
            listed: column.flags & api::COLUMN_LISTED != 0,
            unit: UNITS.into_iter().find(|(flag, _)| column.flags & flag != 0).map(|it| it.1),
            internal: column.flags & api::COLUMN_INTERNAL != 0,
            texts: Texts::default(),
        }
    }
}

impl From<&api::Measure<'_>> for Measure {
    fn from(measure: &api::Measure<'_>) -> Self {
        Self {
            name: measure.name.to_string(),
            aggregate: measure.aggregate,
            argument: measure.argument.to_string(),
            filter: measure.filter.to_string(),
        }
    }
}

impl From<&api::View<'_>> for View {
    fn from(view: &api::View<'_>) -> Self {
        let names = |list: Str<'_>| {
            let list = list.text();
            list.split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(String::from)
                .collect()
        };
        Self {
            title: view.title.to_string(),
            sort: names(view.sort),
            measures: names(view.measures),
            filter: view.filter.to_string(),
            limit: (view.limit != 0).then_some(view.limit as usize),
        }
    }
}

impl From<&api::Sample<'_>> for SampleSpec {
    fn from(sample: &api::Sample<'_>) -> Self {
        let (name, filter) = (sample.name.to_string(), sample.filter.to_string());
        Self { letter: sample.letter.into(), name, filter }
    }
}
