//! Finds the function, the inlined call and the line of each address that a build ran.

use std::ops::Range;
use std::sync::Arc;

use hwtrace_engine::Tuning;
use hwtrace_program::code::{
    DebugInfo, FunctionMap, FunctionRow, FunctionRowKind, Image, ScopeId, SourceOffset,
    probed_functions, source_name,
};
use rustc_hash::FxHashMap;

use super::dialect::{Dialect, gcc_version, probe_of_call};
use crate::counts::{BuildCounts, ExecutionCounts, OUTSIDE, PairCounts};

/// The oldest GCC whose profile can be written. Before it, the file had another layout.
const OLDEST_GCC: u32 = 12;
/// How many ranges a thread looks up at a time. Neighbours are likely to share a unit.
const RANGES_AT_A_TIME: usize = 256;
/// LLVM defines this symbol in code that has flow-sensitive discriminators.
const FLOW_SENSITIVE: &str = "__llvm_fs_discriminator__";

/// A function on its own, or one inlined call of it.
pub(super) struct SymbolizedBody {
    pub name: Arc<str>,
    pub caller: Option<(usize, SourceOffset)>,
    pub checksum: Option<u64>,
    /// The body that it is part of and that is not inlined.
    pub outermost: usize,
    /// The places in it that have code, and those that have an inlined call.
    pub offsets: Vec<SourceOffset>,
    pub sites: Vec<SourceOffset>,
}

/// All the code of the functions that ran.
pub(super) struct Symbolizer {
    pub dialect: Dialect,
    pub bodies: Vec<SymbolizedBody>,
    /// In order of address.
    pub rows: Vec<FunctionRow>,
    /// The body that starts at each address.
    entries: FxHashMap<u64, usize>,
}

impl Symbolizer {
    /// The error says why the build has no profile.
    pub fn for_llvm(
        build: &BuildCounts,
        has_contexts: bool,
        tuning: &Tuning,
    ) -> Result<Self, String> {
        if let Some(probed) = build.images().find_map(probed_functions) {
            let (mut functions, executed) = (probed?, ExecutionCounts::of(&build.tables.ranges));
            functions.retain(|it| it.rows.iter().any(|row| executed.highest(&row.addresses) > 0));
            let has_calls = functions
                .iter()
                .flat_map(|it| &it.rows)
                .any(|row| row.kind == FunctionRowKind::CallProbe);
            if has_contexts && !has_calls {
                let (_, info) = build.debug_image()?;
                let read = |it| Some(as_call_probes(info.function_map(it)?, build));
                let calls = tuning.map(dwarf_functions(build, info, tuning), read);
                functions.extend(calls.into_iter().flatten());
            }
            return Self::new(Dialect::LlvmProbes, functions);
        }
        let (image, info) = build.debug_image()?;
        let dialect = match image.address_of(FLOW_SENSITIVE) {
            Some(_) => Dialect::LlvmFlowSensitive,
            None => Dialect::Llvm,
        };
        let functions =
            tuning.map(dwarf_functions(build, info, tuning), |it| info.function_map(it));
        Self::new(dialect, functions.into_iter().flatten())
    }

    /// Without a `version`, it is for the newest GCC that compiled any of the functions.
    pub fn for_gcc(
        build: &BuildCounts,
        version: Option<u32>,
        tuning: &Tuning,
    ) -> Result<Self, String> {
        let (image, info) = build.debug_image()?;
        let functions = dwarf_functions(build, info, tuning);
        let built_by = || functions.iter().filter_map(|&it| gcc_version(&info.producer(it)?)).max();
        let version = match version.or_else(built_by) {
            // With no functions, the fault is not in the version.
            _ if functions.is_empty() => return Self::new(Dialect::Gcc(OLDEST_GCC), []),
            Some(version @ OLDEST_GCC..) => version,
            found => {
                let compiler = found.map_or("another compiler".into(), |it| format!("GCC {it}"));
                return Err(format!(
                    "{compiler} built it; name the GCC that will read the profile, {OLDEST_GCC} or later, with --gcc-version"
                ));
            }
        };
        let read = |function| Some(as_gcc_knows_it(info.function_map(function)?, image));
        Self::new(Dialect::Gcc(version), tuning.map(functions, read).into_iter().flatten())
    }

    fn new(
        dialect: Dialect,
        functions: impl IntoIterator<Item = FunctionMap>,
    ) -> Result<Self, String> {
        let (mut bodies, mut rows, mut entries) = (Vec::new(), Vec::new(), FxHashMap::default());
        for function in functions {
            let outermost = bodies.len();
            // Of the functions that the linker folded into one, the first has the counts.
            if function.entry.is_some_and(|it| *entries.entry(it).or_insert(outermost) != outermost)
            {
                continue;
            }
            bodies.extend(function.bodies.into_iter().map(|body| SymbolizedBody {
                name: body.name.into(),
                caller:
                    body.caller.map(|(caller, site)| (outermost + caller, dialect.decode(site).0)),
                checksum: body.checksum,
                outermost,
                offsets: Vec::new(),
                sites: Vec::new(),
            }));
            let moved = |row: FunctionRow| FunctionRow { body: outermost + row.body, ..row };
            rows.extend(function.rows.into_iter().map(moved));
        }
        if rows.is_empty() {
            return Err("its DWARF has none of the functions that ran; build with -g, and keep any .dwo files".into());
        }
        for (caller, site) in Vec::from_iter(bodies.iter().filter_map(|body| body.caller)) {
            bodies[caller].sites.push(site);
        }
        for row in &rows {
            let (offsets, (offset, _)) =
                (&mut bodies[row.body].offsets, dialect.decode(row.offset));
            offsets.extend((offsets.last() != Some(&offset)).then_some(offset));
        }
        rows.sort_by_key(|row| row.addresses.start);
        Ok(Self { dialect, bodies, rows, entries })
    }

    pub fn rows_in(&self, addresses: Range<u64>) -> impl Iterator<Item = &FunctionRow> {
        let first = self.rows.partition_point(|row| row.addresses.end <= addresses.start);
        self.rows[first..].iter().take_while(move |row| row.addresses.start < addresses.end)
    }

    /// The row of the call or the jump at `address`.
    pub fn call_at(&self, address: u64) -> Option<&FunctionRow> {
        self.rows_in(address..address.saturating_add(1))
            .find(|it| it.kind != FunctionRowKind::BlockProbe)
    }

    /// The function that a branch enters, unless the branch is a loop back to its own start.
    pub fn callee(&self, (from, to): (u64, u64), calls: &PairCounts) -> Option<usize> {
        let callee = *self.entries.get(&to)?;
        // A jump has no pseudo-probe, so the nearest row says which function it is in.
        let before =
            self.rows[..self.rows.partition_point(|row| row.addresses.start <= from)].last();
        let is_own = from != OUTSIDE
            && before.is_some_and(|row| {
                self.bodies[self.bodies[row.body].outermost].name == self.bodies[callee].name
            });
        (!is_own || calls.get((from, to)) > 0).then_some(callee)
    }
}

/// The functions that a build's ranges are in, or that it called.
fn dwarf_functions(build: &BuildCounts, info: &DebugInfo, tuning: &Tuning) -> Vec<ScopeId> {
    let ends = build.tables.ranges.rows().flat_map(|((first, last), _)| [first, last]);
    let addresses = Vec::from_iter(ends.chain(build.tables.calls.rows().map(|((_, to), _)| to)));
    let found = tuning.map(addresses.chunks(RANGES_AT_A_TIME), |addresses| {
        let mut functions = Vec::from_iter(addresses.iter().filter_map(|&it| info.function_at(it)));
        functions.dedup();
        functions
    });
    let mut functions = found.concat();
    functions.sort_unstable();
    functions.dedup();
    functions
}

/// GCC has no use for code without a line. It looks a function up by its mangled name, which it
/// leaves out of DWARF if the function is local to its file.
fn as_gcc_knows_it(mut function: FunctionMap, image: &Image) -> FunctionMap {
    function.rows.retain(|row| row.kind != FunctionRowKind::NoLine);
    let is_mangled = |name: &str| name.starts_with("_Z");
    if let Some(own) = function.bodies.first_mut().filter(|own| !is_mangled(&own.name))
        && let Some(symbol) = function.entry.and_then(|entry| image.symbol(entry))
        && is_mangled(symbol.raw_name)
    {
        own.name = source_name(symbol.raw_name).to_owned();
    }
    function
}

/// On Arm, LLVM leaves calls out of its section of pseudo-probes, and no context is known without
/// them. But DWARF has each call's probe as its discriminator.
fn as_call_probes(mut function: FunctionMap, build: &BuildCounts) -> FunctionMap {
    function.entry = None;
    for (_, site) in function.bodies.iter_mut().filter_map(|body| body.caller.as_mut()) {
        *site = probe_of_call(*site).unwrap_or_default();
    }
    let as_probe = |row: FunctionRow| {
        let offset = probe_of_call(row.offset)?;
        let tables = [&build.tables.calls, &build.tables.jumps];
        let call = tables.iter().find_map(|table| table.last_source_in(row.addresses.clone()))?;
        Some(FunctionRow {
            addresses: call..call + 1,
            offset,
            kind: FunctionRowKind::CallProbe,
            ..row
        })
    };
    FunctionMap { rows: function.rows.into_iter().filter_map(as_probe).collect(), ..function }
}
