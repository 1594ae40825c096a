//! Finds the field that is at an offset of a type.

use crate::code::dwarf::{DataMember, DataType};

/// How many members and elements one search may enter. Damaged DWARF can make a type hold itself.
const MAX_PARTS: usize = 256;
/// A longer list of a union's members ends in an ellipsis.
const MAX_ALTERNATIVES: usize = 4;

/// The bytes of an object that one access touches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DataField<'a> {
    /// The outermost type that is known. For an array, that of its elements.
    pub object: DataType<'a>,
    /// In the object. An access to any element of an array counts as one to its first.
    pub offset: u64,
    pub size: u64,
}

impl<'a> DataField<'a> {
    /// The same access as one to each record that it is certain to be in, the outermost first.
    pub fn in_each_record(&self) -> Vec<Self> {
        let (mut records, size) = (None, self.size);
        visit_leaves(self.object, self.offset, size, &mut |parts: &[Part<'a>]| {
            let certain = parts.iter().take_while(|part| !part.is_shared);
            let field =
                |part: &Part<'a>| Self { object: part.data_type, offset: part.offset, size };
            records.get_or_insert_with(|| {
                certain.filter(|it| it.data_type.is_record()).map(field).collect()
            });
        });
        records.unwrap_or_default()
    }

    /// Such as `price`, `legs[].side` or, where members overlap, `value.{real|integer}`. It is
    /// `None` if the object has no fields.
    pub fn path(&self) -> Option<String> {
        // Each path, and whether the access is small enough for the member of a union that it takes.
        let (mut paths, mut has_bit_field) = (Vec::new(), false);
        visit_leaves(self.object, self.offset, self.size, &mut |parts| {
            let mut path = String::new();
            for part in &parts[1..] {
                match part.member.map(|member| member.name) {
                    None => path += "[]",
                    Some(Some(name)) => path.extend([if path.is_empty() { "" } else { "." }, name]),
                    Some(None) => {}
                }
            }
            let is_too_small = |part: &Part<'_>| part.is_shared && !part.has_room_for(self.size);
            has_bit_field |= parts.iter().any(Part::is_bit_field);
            paths.push((path, !parts.iter().any(is_too_small)));
        });
        // The word that holds a bit field can start in an earlier member, which is no union's.
        let has_fit = !has_bit_field && paths.iter().any(|&(_, fits)| fits);
        let paths = paths.iter().filter(|(_, fits)| *fits || !has_fit).map(|(path, _)| &**path);
        Some(alternatives(paths.collect())).filter(|path| !path.is_empty())
    }
}

fn alternatives(mut paths: Vec<&str>) -> String {
    paths.dedup();
    let [first, _, ..] = paths[..] else { return paths.concat() };
    let mut prefixes = first.match_indices('.').map(|(dot, _)| &first[..=dot]);
    let common = prefixes.rfind(|it| paths.iter().all(|path| path.starts_with(it))).unwrap_or("");
    let mut ends = Vec::from_iter(paths.iter().map(|path| &path[common.len()..]));
    if ends.len() > MAX_ALTERNATIVES {
        ends.splice(MAX_ALTERNATIVES - 1.., ["..."]);
    }
    format!("{common}{{{}}}", ends.join("|"))
}

/// One step from an object towards the scalar that is at an offset of it.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub data_type: DataType<'a>,
    /// Where the access starts in it.
    pub offset: u64,
    /// `None` for the object itself, and for an element of an array.
    pub member: Option<DataMember<'a>>,
    /// For an element, its index.
    pub index: Option<u64>,
    /// Whether it may run on past its declared size, as the last member of an object can.
    pub is_last: bool,
    /// Whether another member of the same record is at that offset too.
    is_shared: bool,
}

impl<'a> Part<'a> {
    /// A whole object.
    fn new(data_type: DataType<'a>, offset: u64) -> Self {
        Self { data_type, offset, member: None, index: None, is_last: true, is_shared: false }
    }

    pub fn is_bit_field(&self) -> bool {
        self.member.is_some_and(|member| member.bits.is_some())
    }

    fn has_room_for(&self, size: u64) -> bool {
        self.offset + size <= self.data_type.size() || is_open(self.data_type)
    }
}

/// Whether it ends in a flexible array. Older code declares one with a single element.
pub(super) fn is_open(data_type: DataType<'_>) -> bool {
    let mut innermost = data_type;
    for _ in 0..MAX_PARTS {
        let Some(inner) = innermost.members().next_back() else { break };
        innermost = inner.data_type;
    }
    innermost.elements().is_some_and(|(_, count)| count <= 1)
}

/// The object and all its members and elements that end after `offset`, each with its own offset. Of
/// an array it gives at most two elements, since the others are like the second.
pub(super) fn parts_from(
    object: DataType<'_>,
    offset: u64,
) -> impl Iterator<Item = (u64, DataType<'_>)> {
    let mut pending = vec![(0_u64, object)];
    std::iter::from_fn(move || {
        let (start, part) = pending.pop()?;
        let elements = part.elements().into_iter().flat_map(|(element, count)| {
            let first = offset.saturating_sub(start).checked_div(element.size()).unwrap_or(0);
            (first..count.max(1))
                .take(2)
                .map(move |it| (it.saturating_mul(element.size()), element))
        });
        let inside = part.members().map(|it| (it.offset, it.data_type)).chain(elements);
        let placed = inside.filter_map(|(at, inner)| Some((start.checked_add(at)?, inner)));
        pending.extend(placed.filter(|(at, inner)| at.saturating_add(inner.size()) > offset));
        Some((start, part))
    })
}

/// Calls `visit` with the parts that lead to each scalar at `offset`, and to each bit field that
/// is in the `size` bytes from there. Padding has none.
pub(super) fn visit_leaves<'a>(
    object: DataType<'a>,
    offset: u64,
    size: u64,
    visit: &mut dyn FnMut(&[Part<'a>]),
) {
    let whole = Part::new(object, offset);
    if offset < object.size() || is_open(object) {
        LeafSearch { parts: Vec::with_capacity(8), size, budget: MAX_PARTS, visit }.enter(whole);
    }
}

struct LeafSearch<'a, 'v> {
    parts: Vec<Part<'a>>,
    size: u64,
    budget: usize,
    visit: &'v mut dyn FnMut(&[Part<'a>]),
}

impl<'a> LeafSearch<'a, '_> {
    fn enter(&mut self, part: Part<'a>) {
        let Some(budget) = self.budget.checked_sub(1) else { return };
        let (Part { data_type, offset, .. }, size) = (part, self.size);
        self.budget = budget;
        self.parts.push(part);
        if let Some((element, _)) = data_type.elements() {
            if let Some(index) = offset.checked_div(element.size()) {
                let part = Part::new(element, offset % element.size());
                self.enter(Part { index: Some(index), is_last: false, ..part });
            }
        } else if data_type.is_record() {
            let last = data_type.members().next_back().filter(|_| part.is_last).map(|it| it.offset);
            let is_touched = |member: &DataMember<'_>| match offset.checked_sub(member.offset) {
                None => member.bits.is_some(),
                Some(inside) => {
                    inside < member.size || last == Some(member.offset) && is_open(member.data_type)
                }
            };
            let touched = || {
                data_type.members().take_while(|it| it.offset < offset + size).filter(is_touched)
            };
            let is_shared = touched().nth(1).is_some();
            for member in touched() {
                self.enter(Part {
                    data_type: member.data_type,
                    offset: offset.saturating_sub(member.offset),
                    member: Some(member),
                    index: None,
                    is_last: last == Some(member.offset),
                    is_shared,
                });
            }
        } else {
            (self.visit)(&self.parts);
        }
        self.parts.pop();
    }
}

/// The field that `parts` lead to. Arrays inside a union are not folded onto their first element,
/// since that would change which of the other members are at the offset.
pub(super) fn field_of<'a>(parts: &[Part<'a>], size: u64) -> DataField<'a> {
    let parts = &parts[usize::from(parts[0].data_type.elements().is_some())..];
    let unshared = parts[1..].iter().take_while(|part| !part.is_shared);
    let passed: u64 = unshared.filter_map(|part| Some(part.index? * part.data_type.size())).sum();
    DataField { object: parts[0].data_type, offset: parts[0].offset - passed, size }
}
