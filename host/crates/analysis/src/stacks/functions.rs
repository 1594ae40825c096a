//! The functions that frames refer to.

use std::ops::Index;

use hwtrace_engine::UNKNOWN;
use hwtrace_program::code::{Symbol, SymbolKind};
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

/// An index into [`Functions`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FunctionId(pub u32);

/// A symbol in one mapping, or all of a mapping's code that has none.
#[derive(Clone, Copy, Debug)]
pub struct Function<'a> {
    pub mapping: Option<&'a Mapping>,
    pub symbol: Option<Symbol<'a>>,
    /// Some address in it.
    pub address: u64,
    pub(super) kind: FunctionKind,
}

impl Function<'_> {
    /// Its symbol, or else its binary in brackets.
    pub fn name(&self) -> String {
        match (self.symbol, self.mapping) {
            (Some(symbol), _) => symbol.name.to_owned(),
            (None, Some(mapping)) => format!("[{}]", mapping.name.trim_matches(['[', ']'])),
            (None, None) => UNKNOWN.to_owned(),
        }
    }
}

/// What a function's symbol says about its effect on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FunctionKind {
    Ordinary,
    /// A PLT entry: its jump is always a tail call.
    PltStub,
    /// `setjmp`, `sigsetjmp` or `getcontext`: a later jump can come back to its return address.
    Setjmp,
    /// The unwinder: its jump goes to a landing pad.
    Unwinder,
}

impl FunctionKind {
    fn of(symbol: Symbol<'_>) -> Self {
        let name = symbol.name.trim_start_matches('_');
        match name.strip_suffix("@plt").unwrap_or(name) {
            "setjmp" | "sigsetjmp" | "getcontext" => Self::Setjmp,
            _ if symbol.kind == SymbolKind::Stub => Self::PltStub,
            name if name.starts_with("Unwind_") => Self::Unwinder,
            _ => Self::Ordinary,
        }
    }
}

/// An address at which flow arrives, with what the rules need to know about it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ResolvedAddress {
    pub address: u64,
    pub function: FunctionId,
    /// Whether it is the first instruction of a symbol.
    pub is_entry: bool,
    /// Whether the code shows that no call returns here.
    pub follows_no_call: bool,
}

/// Every function seen so far, numbered in the order of the flow.
#[derive(Default)]
pub struct Functions<'a> {
    functions: Vec<Function<'a>>,
    ids: FxHashMap<(Option<u32>, Option<u64>), FunctionId>,
}

impl<'a> Functions<'a> {
    pub(super) fn resolve(
        &mut self,
        mapping: Option<&'a Mapping>,
        address: u64,
    ) -> ResolvedAddress {
        let symbol = mapping.and_then(|mapping| mapping.symbol(address));
        let start = symbol.map(|symbol| symbol.start);
        let key = (mapping.map(|mapping| mapping.id), start);
        let function = *self.ids.entry(key).or_insert_with(|| {
            let kind = symbol.map_or(FunctionKind::Ordinary, FunctionKind::of);
            self.functions.push(Function { mapping, symbol, address, kind });
            FunctionId(self.functions.len() as u32 - 1)
        });
        ResolvedAddress {
            address,
            function,
            is_entry: start == Some(address),
            follows_no_call: false,
        }
    }

    /// The function that holds `address`.
    pub fn at(&mut self, mapping: Option<&'a Mapping>, address: u64) -> FunctionId {
        self.resolve(mapping, address).function
    }

    /// In order of id.
    pub fn iter(&self) -> std::slice::Iter<'_, Function<'a>> {
        self.functions.iter()
    }
}

impl<'a> Index<FunctionId> for Functions<'a> {
    type Output = Function<'a>;

    #[inline]
    fn index(&self, id: FunctionId) -> &Function<'a> {
        &self.functions[id.0 as usize]
    }
}
