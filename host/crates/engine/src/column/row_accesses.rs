//! Finds the type and the field that each row's load or store touches.

use std::sync::Arc;

use hwtrace_capture::PAGE;
use hwtrace_plugin_api::{ContextId, Role};
use hwtrace_program::code::{DataAccess, DataOrigin, DebugInfo, Image};
use hwtrace_program::isa::a64;
use hwtrace_program::machine::{Interner, Machine, Mapping};

use super::classes::ContextClasses;
use super::pairs::{Pair, PairCache};
use super::variable_pages::VariablePages;
use crate::batch::{Cells, Rows};
use crate::plugin::Table;

/// Stands for a page of code whose instructions are looked up one by one, and for a data address
/// that says nothing about an access.
const NO_ANSWER: u32 = u32::MAX;
/// Data is first looked up in aligned regions of this size. Most hold no variable at all.
const REGION: u64 = 1 << 21;
/// Set in an instruction's number if the data address may know better. That is so if it gives no type,
/// or that of a global: the code for `later[i - k]` can start from inside an earlier variable.
const IS_IN_DOUBT: u32 = 1 << 30;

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
        let site = self.of_instruction(class, code);
        // Like the pages of code, regions are numbered four apart, which the caches keep together.
        let region = Pair::new(class.0, address / REGION * 4, true);
        let is_near_variables = self.by_region.get_or(region, || {
            let (first, last) = (address & !(REGION - 1), address | (REGION - 1));
            (!self.variable_pages.has_none(self.machine, class, first, last)).into()
        });
        let may_be_global = site & (is_near_variables * IS_IN_DOUBT) != 0;
        let global = if may_be_global { self.of_address(class, code, address) } else { NO_ANSWER };
        (if global == NO_ANSWER { site } else { global }) & !IS_IN_DOUBT
    }

    #[inline(always)]
    fn of_instruction(&mut self, class: ContextId, code: Option<u64>) -> u32 {
        let (machine, known, at) = (self.machine, &*self.known, code.unwrap_or(0));
        let unknown = DataOrigin::NoDebugInfo.into();
        let page = Pair::new(class.0, at / PAGE * 4, code.is_some());
        let of_page = self.by_code_page.get_or(page, || {
            let is_bare = code.is_none() || lacks_dwarf(machine, class, at & !(PAGE - 1));
            if is_bare { number_of(known, unknown) } else { NO_ANSWER }
        });
        if of_page != NO_ANSWER {
            return of_page;
        }
        self.by_code.get_or(Pair::new(class.0, at, true), || {
            number_of(known, machine.mapping_at(class, at).map_or(unknown, |it| access_by(it, at)))
        })
    }

    fn of_address(&mut self, class: ContextId, code: Option<u64>, address: u64) -> u32 {
        let (machine, page) = (self.machine, address & !(PAGE - 1));
        let binaries =
            |at| machine.binaries_around(class, at).filter_map(move |it| described(it, at));
        let has_types = self.by_page.get_or(Pair::new(class.0, page, true), || {
            let is_typed =
                || binaries(page).any(|(info, image, at)| info.has_data_in(image, at, PAGE));
            (self.variable_pages.has(machine, class, page) && is_typed()).into()
        });
        if has_types == 0 {
            return NO_ANSWER;
        }
        let size_shift =
            self.sizes.get_or(Pair::new(class.0, code.unwrap_or(0), code.is_some()), || {
                let word = code.and_then(|code| machine.mapping_at(class, code)?.a64_word_at(code));
                word.and_then(a64::element_size).map_or(0, u64::ilog2)
            });
        let key = Pair::new(class.0, address << 3 | u64::from(size_shift), true);
        self.by_address.get_or(key, || {
            let size = 1 << size_shift;
            let access =
                binaries(address).find_map(|(info, image, at)| info.access_to(image, at, size));
            access.map_or(NO_ANSWER, |access| number_of(&self.known, access))
        })
    }
}

fn number_of<'a>(known: &Interner<DataAccess<'a>>, access: DataAccess<'a>) -> u32 {
    let is_in_doubt = access.type_name().is_none() || access.origin == DataOrigin::Global;
    known.intern(access, |_| ()).0 | (u32::from(is_in_doubt) * IS_IN_DOUBT)
}

/// Whether a page of code is certain to have no DWARF.
fn lacks_dwarf(machine: &Machine, context: ContextId, page: u64) -> bool {
    let [first, last] = [page, page + (PAGE - 1)].map(|at| machine.mapping_at(context, at));
    let whole = first.filter(|first| last.is_some_and(|last| last.id == first.id));
    whole.is_some_and(|it| {
        described(it, page).is_none_or(|(info, _, at)| !info.has_code_in(at, PAGE))
    })
}
