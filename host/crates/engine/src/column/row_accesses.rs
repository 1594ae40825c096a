//! Finds the type and the field that each row's load or store touches.

use std::sync::Arc;

use hwtrace_plugin_api::{ContextId, Role};
use hwtrace_program::code::{DataAccess, DataOrigin, DebugInfo, Image};
use hwtrace_program::isa::a64;
use hwtrace_program::machine::{Interner, Machine, Mapping};

use super::classes::ContextClasses;
use super::derived::PAGE;
use super::pairs::{Pair, PairCache};
use super::variable_pages::VariablePages;
use crate::batch::{Cells, Rows};
use crate::plugin::Table;

/// Stands for a page of code whose instructions are looked up one by one, and for a data address
/// that says nothing about an access.
const NO_ANSWER: u32 = u32::MAX;
/// Data is first looked up in aligned regions of this size. Most hold no variable at all.
const REGION: u64 = 1 << 21;
/// Set in an instruction's number if it gives its access no type.
const IS_UNTYPED: u32 = 1 << 30;

/// The DWARF of a mapping's binary, that binary, and the address that it has for `address`.
fn described(mapping: &Mapping, address: u64) -> Option<(&DebugInfo, &Image, u64)> {
    let image = mapping.binary().image().ok()?;
    Some((image.debug_info()?, image, mapping.link_address(address)?))
}

/// What the load or store at `code` touches, as far as its binary tells.
pub fn access_by(mapping: &Mapping, code: u64) -> DataAccess<'_> {
    let found = described(mapping, code).map(|(info, image, code)| info.access_by(image, code));
    found.unwrap_or(DataOrigin::NoDebugInfo.into())
}

/// Gives two rows the same number if they touch the same field in the same way.
///
/// The instruction decides where it can, since a program may keep any type in a global buffer.
/// Each thread takes a clone, and all the clones give the same numbers.
#[derive(Clone)]
pub struct RowAccesses<'a> {
    machine: &'a Machine,
    code: Option<usize>,
    data: usize,
    known: Arc<Interner<DataAccess<'a>>>,
    classes: ContextClasses<'a>,
    /// Code without DWARF has one answer for a whole page.
    by_code_page: PairCache,
    by_code: PairCache,
    sizes: PairCache,
    variable_pages: VariablePages,
    /// Whether each region of data may have variables, and each page has some with types.
    by_region: PairCache,
    by_page: PairCache,
    by_address: PairCache,
}

impl<'a> RowAccesses<'a> {
    /// The columns that it reads, if the table has them. It needs the data addresses.
    pub const ROLES: [Role; 2] = [Role::DATA_ADDRESS, Role::CODE_ADDRESS];

    pub fn new(machine: &'a Machine, table: &Table) -> Self {
        let [data, code] = Self::ROLES.map(|role| table.role(role));
        let (known, by_code_page, by_code, sizes, variable_pages, by_region, by_page, by_address) =
            Default::default();
        let (classes, data) =
            (ContextClasses::sharing_code(machine, &[]), data.unwrap_or_default());
        Self {
            machine,
            code,
            data,
            known,
            classes,
            by_code_page,
            by_code,
            sizes,
            variable_pages,
            by_region,
            by_page,
            by_address,
        }
    }

    /// A row with no data address has no number.
    pub fn number_rows(&mut self, rows: &Rows) -> Cells {
        let Cells { values: addresses, present } = &rows.columns[self.data];
        let mut values = Vec::with_capacity(rows.len);
        for run in rows.contexts.chunk_by(|a, b| a == b) {
            let class = self.classes.of(run[0]);
            let run = values.len()..values.len() + run.len();
            values.extend(run.map(|row| match present[row] {
                true => u64::from(self.number(class, rows.get(self.code, row), addresses[row])),
                false => 0,
            }));
        }
        Cells { values, present: present.clone() }
    }

    /// What one of its numbers stands for.
    pub fn access(&self, number: u64) -> DataAccess<'a> {
        *self.known.key(number as u32).expect("a number that it gave")
    }

    /// What the instruction at `code` touched at `address`.
    pub fn find(&mut self, context: ContextId, code: Option<u64>, address: u64) -> DataAccess<'a> {
        let class = self.classes.of(context);
        let number = self.number(class, code, address);
        self.access(number.into())
    }

    #[inline(always)]
    fn number(&mut self, class: ContextId, code: Option<u64>, address: u64) -> u32 {
        let (machine, known) = (self.machine, &*self.known);
        let number = |access: DataAccess<'a>| {
            known.intern(access, |_| ()).0
                | if access.type_name().is_none() { IS_UNTYPED } else { 0 }
        };
        let (at, page) = (code.unwrap_or(0), address & !(PAGE - 1));
        let mapping = || machine.mapping_at(class, code?);
        // The caches keep values that are four apart together.
        let mut site =
            self.by_code_page.get_or(Pair::new(class.0, at / PAGE * 4, code.is_some()), || {
                let ends =
                    [at & !(PAGE - 1), at | (PAGE - 1)].map(|end| machine.mapping_at(class, end));
                let is_bare = |it: &Mapping| described(it, at).is_none();
                let is_one_mapping = ends[0].map(|it| it.id) == ends[1].map(|it| it.id);
                match code.is_none() || is_one_mapping && ends[0].is_some_and(is_bare) {
                    true => number(DataOrigin::NoDebugInfo.into()),
                    false => NO_ANSWER,
                }
            });
        if site == NO_ANSWER {
            let find = || mapping().map_or(DataOrigin::NoDebugInfo.into(), |it| access_by(it, at));
            site = self.by_code.get_or(Pair::new(class.0, at, true), || number(find()));
        }
        let may_have_variables =
            self.by_region.get_or(Pair::new(class.0, address / REGION * 4, true), || {
                let (first, last) = (address & !(REGION - 1), address | (REGION - 1));
                u32::from(!self.variable_pages.has_none(machine, class, first, last)) * IS_UNTYPED
            });
        if site & may_have_variables == 0 {
            return site & !IS_UNTYPED;
        }
        let binaries =
            || machine.binaries_around(class, address).filter_map(move |it| described(it, address));
        let has_types = || {
            u32::from(self.variable_pages.has(machine, class, page) && binaries().next().is_some())
        };
        if self.by_page.get_or(Pair::new(class.0, page, true), has_types) == 0 {
            return site & !IS_UNTYPED;
        }
        let size_shift = self.sizes.get_or(Pair::new(class.0, at, code.is_some()), || {
            mapping().and_then(|it| a64::element_size(it.a64_word_at(at)?)).map_or(0, u64::ilog2)
        });
        let variable = self.by_address.get_or(
            Pair::new(class.0, address << 3 | u64::from(size_shift), true),
            || {
                let access = binaries()
                    .find_map(|(info, image, at)| info.access_to(image, at, 1 << size_shift));
                access.map_or(NO_ANSWER, number)
            },
        );
        if variable == NO_ANSWER { site & !IS_UNTYPED } else { variable }
    }
}
