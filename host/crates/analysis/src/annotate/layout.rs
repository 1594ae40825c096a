//! A type's members in order of offset, with its holes, its cache lines and the accesses to each.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hwtrace_capture::text::printable;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::{CACHE_LINE, Input, Query, Value};
use hwtrace_program::code::{DataField, DataMember, DataType};

use super::field_counts::{FieldCounter, FieldCounts};
use super::functions::suggestion;
use crate::accesses::Accesses;
use crate::{Section, Summary};

/// Damaged DWARF can make a type hold itself, so members are no longer opened after this many lines.
const MAX_LINES: usize = 100_000;
const MAX_DEPTH: usize = 32;

pub struct TypeLayout {
    pub name: String,
    pub size: u64,
    /// The accesses to it, also as a member of other types.
    pub counts: FieldCounts,
    /// All the accesses in the trace.
    pub whole: FieldCounts,
    /// That of the latencies.
    pub unit: Option<&'static str>,
    pub lines: Vec<LayoutLine>,
}

pub struct LayoutLine {
    /// How many records it is inside, apart from the type itself.
    pub depth: usize,
    pub offset: u64,
    pub size: u64,
    pub item: LayoutItem,
}

pub enum LayoutItem {
    Member(LayoutMember),
    /// The end of the last member that is open.
    End,
    Hole,
    /// The start of a cache line, if the type starts at one.
    CacheLine,
}

pub struct LayoutMember {
    pub declared_type: String,
    /// With the width of a bit field. It is empty for a base class and an anonymous member.
    pub name: String,
    pub path: String,
    pub counts: FieldCounts,
    /// Whether its own members follow.
    pub is_open: bool,
}

/// The layout of each type called `name` that was accessed.
pub fn layouts<'a>(input: &'a Input<'a>, name: String) -> Result<Query<'a, Vec<TypeLayout>>> {
    let accesses = Accesses::find(input, "annotate --data-type")?;
    accesses.addresses(input, "annotate --data-type")?;
    let unit = accesses.latency_unit();
    Ok(Query::of(FieldCounter::new(input, accesses)).then(move |counter, _| {
        let (mut whole, mut types) = (FieldCounts::default(), BTreeMap::new());
        for (field, counts) in counter.counts() {
            whole += counts;
            for field in field.iter().flat_map(DataField::in_each_record) {
                let key = (&**field.object.name(), field.object.size());
                types.entry(key).or_insert_with(Vec::new).push((field, counts));
            }
        }
        if whole.records == 0 {
            return Err(Accesses::none_found(input));
        }
        let mut types = Vec::from_iter(types.into_values().map(AccessedType::new));
        types.sort_by_key(|it| Reverse((it.counts.latency, it.counts.records)));
        Ok(choose(input, &types, &name)?.into_iter().map(|it| it.layout(whole, unit)).collect())
    }))
}

struct AccessedType<'a> {
    data_type: DataType<'a>,
    counts: FieldCounts,
    /// In order of offset.
    fields: Vec<(DataField<'a>, FieldCounts)>,
}

impl<'a> AccessedType<'a> {
    /// `fields` are in the copies that each unit has of one type.
    fn new(mut fields: Vec<(DataField<'a>, FieldCounts)>) -> Self {
        fields.sort_by_key(|(field, _)| (field.offset, field.object.position()));
        Self { data_type: fields[0].0.object, counts: total(&fields), fields }
    }

    fn layout(&self, whole: FieldCounts, unit: Option<&'static str>) -> TypeLayout {
        let mut writer = LayoutBuilder { fields: &self.fields, lines: Vec::new(), line: 0 };
        writer.add_members(self.data_type, 0, "", 0);
        let (name, size) = (self.data_type.name().to_string(), self.data_type.size());
        TypeLayout { name, size, counts: self.counts, whole, unit, lines: writer.lines }
    }
}

fn total<'f, 'a: 'f>(
    fields: impl IntoIterator<Item = &'f (DataField<'a>, FieldCounts)>,
) -> FieldCounts {
    let mut total = FieldCounts::default();
    fields.into_iter().for_each(|&(_, counts)| total += counts);
    total
}

/// The types that `name` means. It may leave out the keyword, namespaces and template arguments,
/// or be a typedef.
fn choose<'t, 'a>(
    input: &Input<'_>,
    types: &'t [AccessedType<'a>],
    name: &str,
) -> Result<Vec<&'t AccessedType<'a>>> {
    let is_short_for = |full: &str| {
        let is_whole = |before: &str| before.is_empty() || before.ends_with([' ', ':']);
        let short =
            name.split_once(' ').filter(|it| full.starts_with(it.0)).map_or(name, |it| it.1);
        let plain = full.split('<').next().unwrap_or_default();
        [full, plain].iter().any(|it| it.strip_suffix(short).is_some_and(is_whole))
    };
    let matching = |test: &dyn Fn(DataType<'a>) -> bool| {
        Vec::from_iter(types.iter().filter(|it| test(it.data_type)))
    };
    let mut chosen = matching(&|it| **it.name() == *name);
    if chosen.is_empty() {
        chosen = matching(&|it| is_short_for(it.name()));
    }
    if chosen.is_empty() {
        let mut searched: Vec<DataType<'a>> = Vec::new();
        for &AccessedType { data_type, .. } in types {
            if !searched.iter().any(|it| it.is_in_binary_of(data_type)) {
                searched.push(data_type);
            }
        }
        let meant = Vec::from_iter(searched.iter().filter_map(|it| it.typedef_beside(name)));
        chosen = matching(&|it| meant.iter().any(|meant| meant.is_like(it)));
    }
    let path = input.capture.path.display();
    match (chosen.is_empty(), Vec::from_iter(types.iter().map(|it| &**it.data_type.name()))) {
        (false, _) => Ok(chosen),
        (true, names) if names.is_empty() => Err(Error::Input(format!(
            "no access in {path} is known to be to a struct; `hwtrace mem --sort dso,data_origin` says why"
        ))),
        (true, names) => Err(Error::Empty(format!(
            "{path} has no access to a type `{}`; {}",
            printable(name),
            suggestion(name, &names, "were accessed most")
        ))),
    }
}

struct LayoutBuilder<'f, 'a> {
    fields: &'f [(DataField<'a>, FieldCounts)],
    lines: Vec<LayoutLine>,
    /// The last cache line that has been marked.
    line: u64,
}

impl LayoutBuilder<'_, '_> {
    /// Adds the members of a record that is at `start` and is called `path`. Those that are records
    /// and were accessed are opened. An array shows its first element.
    fn add_members(&mut self, record: DataType<'_>, start: u64, path: &str, depth: usize) {
        let mut end = start;
        for member in record.members() {
            let (offset, size) = (start + member.offset, member.size);
            self.add_hole(depth, end, offset);
            end = end.max(offset + size);
            let elements = member.data_type.elements();
            let inner = elements.map_or(member.data_type, |(element, _)| element);
            let counts =
                self.counts_of(offset, if size == 0 { inner.size() } else { size }, &member);
            let is_open = inner.is_record()
                && counts.records > 0
                && depth < MAX_DEPTH
                && self.lines.len() < MAX_LINES;
            let dot = if path.is_empty() { "" } else { "." };
            let brackets = if elements.is_some() { "[]" } else { "" };
            let path =
                member.name.map_or(path.to_owned(), |name| format!("{path}{dot}{name}{brackets}"));
            let width = member.bits.map(|bits| format!(":{bits}")).unwrap_or_default();
            let name = member.name.unwrap_or_default().to_owned() + &width;
            let own = LayoutMember {
                declared_type: member.declared_type(),
                name,
                path: path.clone(),
                counts,
                is_open,
            };
            self.add(LayoutLine { depth, offset, size, item: LayoutItem::Member(own) });
            if is_open {
                self.add_members(inner, offset, &path, depth + 1);
                self.lines.push(LayoutLine { depth, offset, size, item: LayoutItem::End });
            }
        }
        self.add_hole(depth, end, start + record.size());
    }

    /// An access counts for the member that it starts in, and for each bit field that it covers.
    fn counts_of(&self, offset: u64, size: u64, member: &DataMember<'_>) -> FieldCounts {
        let below = |end: u64| self.fields.partition_point(|(field, _)| field.offset < end);
        let first = if member.bits.is_some() { 0 } else { below(offset) };
        total(
            self.fields[first..below(offset + size)]
                .iter()
                .filter(|(it, _)| it.offset + it.size > offset),
        )
    }

    fn add_hole(&mut self, depth: usize, offset: u64, end: u64) {
        if offset < end {
            self.add(LayoutLine { depth, offset, size: end - offset, item: LayoutItem::Hole });
        }
    }

    fn add(&mut self, line: LayoutLine) {
        let (number, depth) = (line.offset / CACHE_LINE, line.depth);
        if std::mem::replace(&mut self.line, number) < number {
            let (offset, item) = (number * CACHE_LINE, LayoutItem::CacheLine);
            self.lines.push(LayoutLine { depth, offset, size: CACHE_LINE, item });
        }
        self.lines.push(line);
    }
}

/// Layouts as a table with a row for each member, for JSON and CSV.
pub fn layout_summary(layouts: &[TypeLayout]) -> Summary {
    const KEYS: [&str; 7] =
        ["data_type", "data_field", "declared_type", "depth", "offset", "size", "line"];
    let (mut rows, mut all) = (Vec::new(), FieldCounts::default());
    for layout in layouts {
        all += layout.counts;
        for &LayoutLine { depth, offset, size, ref item } in &layout.lines {
            if let LayoutItem::Member(LayoutMember { declared_type, path, counts, .. }) = item {
                let names = [&layout.name, path, declared_type].map(|it| Value::from(it.as_str()));
                let numbers = [depth as u64, offset, size, offset / CACHE_LINE].map(Value::from);
                rows.push(names.into_iter().chain(numbers).chain(counts.values()).collect());
            }
        }
    }
    let totals = FieldCounts::NAMES.map(String::from).into_iter().zip(all.values()).collect();
    let section = Section { primary: true, ..Section::new("", &KEYS, &FieldCounts::NAMES, rows) };
    Summary { totals, sections: vec![section], ..Summary::default() }
}
