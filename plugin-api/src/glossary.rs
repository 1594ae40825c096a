//! The `glossary/1` interface: the names of columns and measures, spelled out for a reader.
#![allow(unsafe_code)]

use abi_stable::StableAbi;

use crate::{InterfaceTable, Slice, Str};

/// What the columns and measures of one name are called, in any of the plugin's tables.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Term<'a> {
    pub name: Str<'a>,
    /// A heading of a few words, without the unit.
    pub title: Str<'a>,
    /// What it means, for a reader who does not know the hardware. Where this is empty, the host
    /// shows the column's help or the measure's definition.
    pub help: Str<'a>,
}

impl<'a> Term<'a> {
    pub const fn new(name: &'a str, title: &'a str, help: &'a str) -> Self {
        Self { name: Str::new(name), title: Str::new(title), help: Str::new(help) }
    }
}

/// The table of `glossary/1`. A name that it lacks is shown with spaces for its underscores. Since
/// API 1.1.
#[repr(C)]
#[derive(StableAbi)]
pub struct GlossaryTable {
    pub terms: Slice<'static, Term<'static>>,
}

impl GlossaryTable {
    pub const fn new(terms: &'static [Term<'static>]) -> Self {
        Self { terms: Slice::new(terms) }
    }
}

// SAFETY: no other table has this id.
unsafe impl InterfaceTable for GlossaryTable {
    const ID: &'static str = "glossary/1";
}
