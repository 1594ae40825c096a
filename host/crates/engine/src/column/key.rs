//! Resolves the name of a column against a table.

use hwtrace_capture::{Error, Result};
use hwtrace_plugin_api::{ColumnType, Role};

use super::derived::{DerivedColumn, Formula};
use crate::plugin::Table;

/// A column of a table, as `--sort`, `--where` and `--columns` name it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    /// An index into the table's columns.
    Stored(usize),
    Derived(DerivedColumn),
}

impl From<DerivedColumn> for Key {
    fn from(column: DerivedColumn) -> Self {
        Self::Derived(column)
    }
}

impl Key {
    /// Finds the column called `name`. `noun` is what an error calls it, such as "sort key".
    pub fn parse(name: &str, table: &Table, noun: &str) -> Result<Self> {
        let interval = DerivedColumn::of_interval(name)?;
        interval
            .filter(|_| table.role(Role::TIME).is_some())
            .map(Self::Derived)
            .or_else(|| Self::find(name, table))
            .ok_or_else(|| {
                let derived = Self::derived(table).flat_map(|column| column.names).copied();
                let stored = table.columns.iter().filter(|column| !column.internal);
                let known = stored.map(|column| column.name.as_str()).chain(derived);
                // What a table without times lacks is the column, whatever the length of the interval.
                Error::unknown_column(noun, interval.map_or(name, |it| it.name()), known)
            })
    }

    /// A stored column hides a derived one of the same name. The exception is an internal column,
    /// such as a raw `mode`, that has the name of a property of the thread or the code.
    fn find(name: &str, table: &Table) -> Option<Self> {
        let derived = Self::supported(table).find(|column| column.names.contains(&name));
        let stored = table.columns.iter().position(|column| {
            column.name == name && !(column.internal && derived.is_some_and(|it| it.is_of_place()))
        });
        stored.map(Self::Stored).or(derived.map(Self::Derived))
    }

    fn supported(table: &Table) -> impl Iterator<Item = DerivedColumn> {
        let has_input = |it: &DerivedColumn| it.role().is_none_or(|it| table.role(it).is_some());
        DerivedColumn::ALL.iter().copied().filter(has_input)
    }

    /// The derived columns that `table` has the inputs for, and does not hide.
    pub fn derived(table: &Table) -> impl Iterator<Item = DerivedColumn> {
        Self::supported(table).filter(|&it| Self::find(it.name(), table) == Some(Self::Derived(it)))
    }

    pub fn name(self, table: &Table) -> &str {
        match self {
            Self::Stored(column) => &table.columns[column].name,
            Self::Derived(column) => column.name(),
        }
    }

    pub fn kind(self, table: &Table) -> ColumnType {
        match self {
            Self::Stored(column) => table.columns[column].kind,
            Self::Derived(column) => column.kind,
        }
    }

    pub fn help(self, table: &Table) -> &str {
        match self {
            Self::Stored(column) => &table.columns[column].help,
            Self::Derived(column) => column.help,
        }
    }

    /// What it counts, in the plural. A time or a latency that is rounded down keeps its unit.
    pub fn unit(self, table: &Table) -> Option<&'static str> {
        let column = &table.columns[self.input(table)?];
        match column.role {
            Role::TIME => Some("nanoseconds"),
            Role::LATENCY => column.unit,
            _ => column.unit.filter(|_| matches!(self, Self::Stored(_))),
        }
    }

    /// The stored column that its values come from.
    pub(super) fn input(self, table: &Table) -> Option<usize> {
        match self {
            Self::Stored(column) => Some(column),
            Self::Derived(column) => table.role(column.role()?),
        }
    }

    /// The stored columns that a decode must provide for it.
    pub fn inputs(self, table: &Table) -> impl Iterator<Item = usize> + use<> {
        let is_field = matches!(self, Self::Derived(it) if matches!(it.formula, Formula::Field(_)));
        self.input(table).into_iter().chain(table.role(Role::CODE_ADDRESS).filter(|_| is_field))
    }

    /// Whether a decode must provide each row's context for it.
    pub fn reads_contexts(self) -> bool {
        let Self::Derived(column) = self else { return false };
        matches!(
            column.formula,
            Formula::Place(..) | Formula::Target(_) | Formula::Data(_) | Formula::Field(_)
        )
    }

    /// The length of the intervals that it divides time into, if it does.
    pub fn interval(self) -> Option<u64> {
        if let Self::Derived(column) = self { column.interval() } else { None }
    }

    /// The derived column, if it describes a row's thread or code.
    pub fn of_place(self) -> Option<DerivedColumn> {
        match self {
            Self::Derived(column) if column.is_of_place() => Some(column),
            _ => None,
        }
    }
}
