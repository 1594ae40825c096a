//! Spells a type as a program would.

use super::declarations::{Declarations, is_record};
use super::units::{CompilationUnits, DebugEntry};

/// How many qualifiers, typedefs, pointers and arrays one type can be wrapped in.
pub(super) const MAX_WRAPPERS: usize = 32;

/// Whether `entry` only qualifies or renames the type that it refers to.
pub(super) fn is_alias(entry: &DebugEntry<'_, '_>) -> bool {
    matches!(
        entry.tag(),
        gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type
            | gimli::DW_TAG_template_alias
    )
}

/// The length of each dimension of an array, where it is fixed.
pub(super) fn dimensions(array: &DebugEntry<'_, '_>) -> impl Iterator<Item = Option<u64>> {
    array.children().filter(|it| it.tag() == gimli::DW_TAG_subrange_type).map(|range| {
        let last = || Some(range.number(gimli::DW_AT_upper_bound)?.wrapping_add(1));
        range.number(gimli::DW_AT_count).or_else(last)
    })
}

#[derive(Clone, Copy)]
pub(super) struct TypeSpeller<'u, 'd> {
    pub declarations: &'u Declarations,
    pub units: &'u CompilationUnits<'d>,
    /// Without this, a typedef is used only for a type that has no name of its own. A type then
    /// has one spelling, however each variable declares it.
    pub keeps_typedefs: bool,
}

impl<'u, 'd> TypeSpeller<'u, 'd> {
    /// `None` stands for `void`. Qualifiers are left out.
    pub fn spell(self, mut entry: Option<DebugEntry<'u, 'd>>) -> String {
        let (mut suffix, mut typedef) = (String::new(), None);
        let name = |entry: &DebugEntry<'u, 'd>| self.declarations.full_name(self.units, entry);
        for _ in 0..MAX_WRAPPERS {
            let Some(own) = entry else { break };
            let own = self.units.follow(&own, gimli::DW_AT_signature).unwrap_or(own);
            entry = self.units.follow(&own, gimli::DW_AT_type);
            let wrapper = match own.tag() {
                gimli::DW_TAG_typedef if !self.keeps_typedefs => {
                    typedef = Some(own);
                    continue;
                }
                tag if is_alias(&own) && tag != gimli::DW_TAG_typedef => continue,
                // Rust names its pointers, as in `&mut T`.
                gimli::DW_TAG_pointer_type if own.value(gimli::DW_AT_name).is_none() => "*".into(),
                gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => "&".into(),
                gimli::DW_TAG_array_type => String::from_iter(dimensions(&own).map(|length| {
                    format!("[{}]", length.map(|it| it.to_string()).unwrap_or_default())
                })),
                _ => {
                    let base = match name(&own) {
                        Some(name) => format!("{}{name}", keyword(&own)),
                        None => (typedef.as_ref().and_then(name)).unwrap_or_else(|| unnamed(&own)),
                    };
                    return joined(base, &suffix);
                }
            };
            (suffix, typedef) = (wrapper + &suffix, None);
        }
        joined("void".into(), &suffix)
    }
}

fn keyword(entry: &DebugEntry<'_, '_>) -> &'static str {
    let has_variants = || entry.children().any(|it| it.tag() == gimli::DW_TAG_variant_part);
    match entry.tag() {
        gimli::DW_TAG_enumeration_type => "enum ",
        gimli::DW_TAG_union_type => "union ",
        gimli::DW_TAG_class_type => "class ",
        gimli::DW_TAG_structure_type if has_variants() => "enum ",
        gimli::DW_TAG_structure_type => "struct ",
        _ => "",
    }
}

fn unnamed(entry: &DebugEntry<'_, '_>) -> String {
    match entry.tag() {
        gimli::DW_TAG_subroutine_type => "function".into(),
        tag if is_record(tag) || tag == gimli::DW_TAG_enumeration_type => {
            format!("{}<anonymous>", keyword(entry))
        }
        _ => "<unnamed>".into(),
    }
}

fn joined(base: String, suffix: &str) -> String {
    let space = if suffix.starts_with(['*', '&']) { " " } else { "" };
    base + space + suffix
}
