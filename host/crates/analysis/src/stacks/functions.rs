//! The functions that frames refer to.

use std::iter::successors;
use std::ops::Index;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};

use hwtrace_capture::Inode;
use hwtrace_engine::UNKNOWN;
use hwtrace_engine::select::Selection;
use hwtrace_plugin_api::BlockMap;
use hwtrace_program::code::{InlinedCall, Symbol, SymbolKind};
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

const UNPOISONED: &str = "nothing panics under this lock";

/// An index into [`Functions`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FunctionId(pub u32);

/// A symbol in one mapping, all of a mapping's code that has none, or one inlined copy of a function.
/// If several processes map the same file, the mapping and the addresses are those of one of them.
#[derive(Clone, Copy, Debug)]
pub struct Function<'a> {
    pub mapping: Option<&'a Mapping>,
    pub symbol: Option<Symbol<'a>>,
    /// Some address in the symbol.
    pub address: u64,
    /// The inlined call that it is, and the function that it was inlined into.
    pub inlined: Option<(InlinedCall<'a>, FunctionId)>,
}

impl<'a> Function<'a> {
    /// What the column `symbol` has for it, if it has a name.
    pub fn symbol_name(&self) -> Option<&'a str> {
        self.inlined.map(|(call, _)| call.name()).or(self.symbol.map(|symbol| symbol.name))
    }

    /// Whether it passes `--dsos` and `--symbols`.
    pub fn passes(&self, selection: &Selection) -> bool {
        selection.admits_function(self.mapping, self.address, || self.symbol_name())
    }

    /// Its symbol, or else its binary in brackets.
    pub fn name(&self) -> String {
        match (self.symbol_name(), self.mapping) {
            (Some(name), _) => name.to_owned(),
            (None, Some(mapping)) => name_for_binary(&mapping.name),
            (None, None) => UNKNOWN.to_owned(),
        }
    }
}

fn name_for_binary(dso: &str) -> String {
    if dso.starts_with('[') { dso.to_owned() } else { format!("[{dso}]") }
}

/// Whether `name` is what [`Function::name`] gives for the code of `dso` that has no symbol.
pub(crate) fn stands_for_binary(name: &str, dso: &str) -> bool {
    name.starts_with('[') && name == name_for_binary(dso)
}

/// What a function's symbol says about its effect on the stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum FunctionKind {
    #[default]
    Ordinary,
    /// All of a mapping's code that has no symbol.
    Unnamed,
    /// A PLT entry: its jump is always a tail call.
    PltStub,
    /// `setjmp`, `sigsetjmp` or `getcontext`: a later jump can come back to its return address.
    Setjmp,
    /// The unwinder: its jump goes to a landing pad.
    Unwinder,
}

impl FunctionKind {
    /// The inverse of `as u8`.
    #[inline(always)]
    pub fn from_number(number: u8) -> Self {
        match number {
            0 => Self::Ordinary,
            1 => Self::Unnamed,
            2 => Self::PltStub,
            3 => Self::Setjmp,
            _ => Self::Unwinder,
        }
    }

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
    pub kind: FunctionKind,
    /// Whether it is the first instruction of a symbol.
    pub is_entry: bool,
    /// Whether the code shows that no call returns here.
    pub follows_no_call: bool,
}

impl ResolvedAddress {
    pub fn is_named(self) -> bool {
        self.kind != FunctionKind::Unnamed
    }
}

#[derive(PartialEq, Eq, Hash)]
enum FunctionKey {
    /// The code of a mapping, and the file offset of a symbol in it.
    Compiled(Option<(MappedCode, Option<u64>)>),
    /// The function that it was inlined into, and the id of the call.
    Inlined(FunctionId, (usize, usize)),
}

/// Processes share the blocks of a file that they all map, so they must share its functions too.
#[derive(PartialEq, Eq, Hash)]
enum MappedCode {
    File { binary: usize, inode: Option<Inode>, offsets: [u64; 2] },
    Other { mapping: u32 },
}

impl MappedCode {
    fn of(mapping: &Mapping) -> Self {
        if !mapping.is_user_file() {
            return Self::Other { mapping: mapping.id };
        }
        let ((binary, inode), offsets) =
            (mapping.file(), [mapping.offset, mapping.file_offset(mapping.end)]);
        Self::File { binary: binary.addr(), inode, offsets }
    }
}

/// Every function seen so far, on any thread. Ids depend on thread timing, so no output may depend
/// on them.
#[derive(Default)]
pub struct Functions<'a> {
    /// By id.
    functions: BlockMap<Function<'a>>,
    ids: RwLock<FxHashMap<FunctionKey, FunctionId>>,
    has_inlined: AtomicBool,
}

impl<'a> Functions<'a> {
    pub(super) fn resolve(&self, mapping: Option<&'a Mapping>, address: u64) -> ResolvedAddress {
        self.resolve_in(mapping, mapping.and_then(|mapping| mapping.symbol(address)), address)
    }

    /// As [`resolve`](Self::resolve), given the symbol at `address`.
    pub(super) fn resolve_in(
        &self,
        mapping: Option<&'a Mapping>,
        symbol: Option<Symbol<'a>>,
        address: u64,
    ) -> ResolvedAddress {
        let start = symbol.map(|symbol| symbol.start);
        let key = mapping.map(|it| (MappedCode::of(it), start.map(|start| it.file_offset(start))));
        let function = Function { mapping, symbol, address, inlined: None };
        ResolvedAddress {
            address,
            function: self.id_of(FunctionKey::Compiled(key), function),
            kind: symbol.map_or(FunctionKind::Unnamed, FunctionKind::of),
            is_entry: start == Some(address),
            follows_no_call: false,
        }
    }

    fn id_of(&self, key: FunctionKey, function: Function<'a>) -> FunctionId {
        let known = self.ids.read().expect(UNPOISONED).get(&key).copied();
        known.unwrap_or_else(|| {
            let mut ids = self.ids.write().expect(UNPOISONED);
            let next = FunctionId(ids.len() as u32);
            let id = *ids.entry(key).or_insert(next);
            self.functions.get_or_init(id.0, || function);
            id
        })
    }

    /// The function that holds `address`. With `--inline` it is the innermost one.
    pub fn at(&self, mapping: Option<&'a Mapping>, address: u64) -> FunctionId {
        let call = mapping.and_then(|mapping| mapping.inlined_at(address).0);
        self.inlined_in(self.resolve(mapping, address).function, call)
    }

    /// The function of an inlined `call` in the code of `compiled`, or else `compiled` itself.
    pub(super) fn inlined_in(
        &self,
        compiled: FunctionId,
        call: Option<InlinedCall<'a>>,
    ) -> FunctionId {
        let calls = Vec::from_iter(successors(call, |call| call.caller()));
        calls.into_iter().rfold(compiled, |outer, call| {
            self.has_inlined.store(true, Ordering::Relaxed);
            let function = Function { inlined: Some((call, outer)), ..self[compiled] };
            self.id_of(FunctionKey::Inlined(outer, call.id()), function)
        })
    }

    pub(super) fn has_inlined(&self) -> bool {
        self.has_inlined.load(Ordering::Relaxed)
    }

    /// A function, and then each one that it was inlined into.
    #[inline]
    pub fn outwards(&self, id: FunctionId) -> impl Iterator<Item = FunctionId> {
        successors(Some(id), |&id| Some(self[id].inlined?.1))
    }
}

impl<'a> Index<FunctionId> for Functions<'a> {
    type Output = Function<'a>;

    #[inline]
    fn index(&self, id: FunctionId) -> &Function<'a> {
        self.functions.get(id.0).expect("an id of these functions")
    }
}
