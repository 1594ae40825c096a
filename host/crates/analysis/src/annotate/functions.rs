//! The functions that ran, and which of them the user means.

use std::collections::{BTreeMap, BTreeSet};

use hwtrace_capture::text::printable;
use hwtrace_capture::{Error, MapKind, Result};
use hwtrace_engine::{DerivedColumn, Input, Place, Value};
use hwtrace_plugin_api::{ContextId, Isa};
use hwtrace_program::code::Symbol;
use hwtrace_program::machine::{Machine, Mapping};
use rustc_hash::FxHashMap;

use crate::missing_symbols::{copy_among, opened_code};

const SUGGESTIONS: usize = 3;

/// Numbers the binaries, so that all the mappings of one count together.
pub struct BinaryIndex<'a> {
    numbers: FxHashMap<Vec<Value>, usize>,
    by_mapping: Vec<usize>,
    mappings: Vec<Vec<&'a Mapping>>,
    /// A JIT's functions by their starts. Each is a mapping, so there are too many to try in turn.
    jitted: BTreeMap<BinaryOffset, &'a Mapping>,
}

impl<'a> BinaryIndex<'a> {
    /// What tells one binary from another.
    pub const KEYS: [DerivedColumn; 3] =
        [DerivedColumn::DSO, DerivedColumn::DSO_PATH, DerivedColumn::BUILD_ID];

    pub fn new(machine: &'a Machine) -> Self {
        let (numbers, by_mapping, mappings, jitted) = Default::default();
        let mut all = Self { numbers, by_mapping, mappings, jitted };
        let nowhere = Place::new(machine, ContextId::default(), None);
        for mapping in machine.mappings() {
            let place = Place { mapping: Some(mapping), ..nowhere };
            let keys = Self::KEYS.map(|key| key.value(place)).into();
            let number = *all.numbers.entry(keys).or_insert(all.mappings.len());
            all.mappings.resize(all.numbers.len(), Vec::new());
            match mapping.is_jitted() {
                true => _ = all.jitted.insert((number, mapping.offset), mapping),
                false => all.mappings[number].push(mapping),
            }
            all.by_mapping.push(number);
        }
        all.mappings.iter_mut().for_each(|own| own.sort_by_key(|it| it.kind != MapKind::Code));
        all
    }

    pub fn place(&self, mapping: &Mapping, address: u64) -> BinaryOffset {
        (self.by_mapping[mapping.id as usize], mapping.file_offset(address))
    }

    pub fn with_keys(&self, keys: &[Value]) -> Option<usize> {
        self.numbers.get(keys).copied()
    }

    /// The start of the function at a place, the first mapping of that place, and the symbol there.
    fn function_at(
        &self,
        (binary, offset): BinaryOffset,
    ) -> Option<(BinaryOffset, &'a Mapping, Symbol<'a>)> {
        let jitted = self.jitted.range((binary, 0)..=(binary, offset)).next_back().map(|it| it.1);
        let (mapping, address) =
            jitted.into_iter().chain(&self.mappings[binary]).find_map(|&mapping| {
                let inside = offset.wrapping_sub(mapping.offset);
                (inside < mapping.end - mapping.start).then(|| (mapping, mapping.start + inside))
            })?;
        let symbol = mapping.symbol(address)?;
        Some(((binary, mapping.file_offset(symbol.start)), mapping, symbol))
    }
}

/// The measures of one instruction that appears in the trace.
pub struct InstructionCounts {
    pub isa: Option<Isa>,
    /// One for each measure.
    pub values: Vec<Value>,
}

impl InstructionCounts {
    /// Its first measure if that is a count, and otherwise 0.
    pub fn count(&self) -> u64 {
        if let Some(&Value::Unsigned(count)) = self.values.first() { count } else { 0 }
    }
}

pub struct AnnotatedFunction<'a> {
    /// One of the mappings that it ran in. The addresses in `symbol` are in this mapping.
    pub mapping: &'a Mapping,
    pub symbol: Symbol<'a>,
    pub count: u64,
    /// By offset from the function's start.
    pub sites: BTreeMap<u64, InstructionCounts>,
}

/// All the functions of one trace.
pub struct FunctionProfile<'a> {
    pub measures: Vec<String>,
    /// The measures that text shows; empty for all.
    pub shown: Vec<String>,
    /// Sentences that give the units of those.
    pub legend: Vec<String>,
    /// The count of the whole trace, including the code that has no symbol.
    pub count: u64,
    /// The highest count first.
    functions: Vec<AnnotatedFunction<'a>>,
    /// The indexes of those that the user means, by binary and by offset there. Only these have
    /// sites.
    chosen: BTreeMap<BinaryOffset, usize>,
}

/// A binary's number, and an offset in its file.
pub type BinaryOffset = (usize, u64);

impl<'a> FunctionProfile<'a> {
    /// Sums `counts` by the function that each is in, and chooses those called `name`, or else the
    /// busiest.
    pub fn new(
        binaries: &BinaryIndex<'a>,
        (measures, shown): (Vec<String>, Vec<String>),
        counts: impl Iterator<Item = (Option<BinaryOffset>, u64)>,
        name: Option<&str>,
    ) -> Self {
        let (mut functions, mut count) = (BTreeMap::new(), 0_u64);
        for (place, own) in counts {
            count = count.saturating_add(own);
            let Some((start, mapping, symbol)) = place.and_then(|it| binaries.function_at(it))
            else {
                continue;
            };
            let new = || AnnotatedFunction { mapping, symbol, count: 0, sites: BTreeMap::new() };
            let function = functions.entry(start).or_insert_with(new);
            if mapping.id < function.mapping.id {
                (function.mapping, function.symbol) = (mapping, symbol);
            }
            function.count = function.count.saturating_add(own);
        }
        let mut functions = Vec::from_iter(functions);
        functions.sort_by_key(|(_, function)| std::cmp::Reverse(function.count));

        let mut aliases = FxHashMap::default();
        let mut is_called = |AnnotatedFunction { mapping, symbol, .. }: &AnnotatedFunction<'_>,
                             name| {
            let alias = aliases.entry(mapping.id).or_insert_with(|| {
                Some(mapping.image().ok()?.address_of(name)?.wrapping_add(mapping.bias()?))
            });
            [symbol.name, symbol.raw_name].contains(&name) || *alias == Some(symbol.start)
        };
        let ranked = functions.iter().enumerate();
        let chosen =
            ranked.filter(|(rank, (_, it))| name.map_or(*rank == 0, |name| is_called(it, name)));
        let chosen = chosen.map(|(rank, (start, _))| (*start, rank)).collect();
        let functions = functions.into_iter().map(|(_, function)| function).collect();
        Self { measures, shown, legend: Vec::new(), count, functions, chosen }
    }

    /// Whether any of `len` bytes from a place on may be in a chosen function.
    pub fn may_want(&self, (binary, offset): BinaryOffset, len: u64) -> bool {
        let mut started = self.chosen.range((binary, 0)..(binary, offset.saturating_add(len)));
        started.next_back().is_some_and(|(&(_, start), &index)| {
            let Symbol { start: first, end, .. } = self.functions[index].symbol;
            offset < start.saturating_add(end.wrapping_sub(first))
        })
    }

    /// Keeps the measures of an instruction, if it is in a chosen function.
    pub fn add_site(
        &mut self,
        binaries: &BinaryIndex<'a>,
        place: BinaryOffset,
        site: InstructionCounts,
    ) {
        if let Some((start, ..)) = binaries.function_at(place)
            && let Some(&index) = self.chosen.get(&start)
        {
            self.functions[index].sites.insert(place.1.wrapping_sub(start.1), site);
        }
    }
}

/// The chosen functions of all the traces. `name` is what they were chosen by.
pub fn choose<'p>(
    input: &Input<'_>,
    profiles: &'p [FunctionProfile<'p>],
    name: Option<&str>,
) -> Result<Vec<(&'p FunctionProfile<'p>, &'p AnnotatedFunction<'p>)>> {
    let mut chosen = Vec::new();
    for profile in profiles {
        let ranks = BTreeSet::from_iter(profile.chosen.values());
        chosen.extend(ranks.into_iter().map(|&rank| (profile, &profile.functions[rank])));
    }
    if chosen.is_empty() { Err(why_none(input, profiles, name)) } else { Ok(chosen) }
}

fn why_none(input: &Input<'_>, profiles: &[FunctionProfile<'_>], name: Option<&str>) -> Error {
    let path = input.capture.path.display();
    let passing = if input.selection.filters_anything() { " that passes the filters" } else { "" };
    let functions = profiles.iter().flat_map(|profile| &profile.functions);
    let ran: Vec<_> = functions.map(|function| function.symbol.name).collect();
    let Some(name) = name.filter(|_| !ran.is_empty()) else {
        if profiles.iter().all(|profile| profile.count == 0) {
            return input.nothing_selected();
        }
        return Error::Input(format!(
            "no code in {path}{passing} has a symbol; give the binaries with --symfs, -k or --kallsyms"
        ));
    };
    let shown = printable(name);
    Error::Empty(match binary_with(&input.machine, name) {
        Some(mapping) => format!(
            "`{shown}` is in {}, but {path} has no instruction of it{passing}; {}",
            printable(&mapping.name),
            copy_among(ran, name)
                .unwrap_or_else(|| "if it was inlined, annotate its caller".into())
        ),
        None if input.machine.mappings().any(|it| it.shows_inlined) => format!(
            "no binary in {path} has a symbol `{shown}`; if it was inlined, annotate its caller"
        ),
        None => format!(
            "the trace in {path} has no function `{shown}`{passing}{}; {}",
            unnamed_share(profiles).unwrap_or_default(),
            suggestion(name, &ran, "ran most")
        ),
    })
}

/// Says how much of the trace has no symbols, since the function may be in that part.
fn unnamed_share(profiles: &[FunctionProfile<'_>]) -> Option<String> {
    profiles.iter().find_map(|FunctionProfile { count, functions, .. }| {
        let named: f64 = functions.iter().map(|function| function.count as f64).sum();
        let share = 1.0 - named / *count as f64;
        (share >= 0.01).then(|| format!(" ({}% of it has no symbols)", Value::percent(share)))
    })
}

fn binary_with<'m>(machine: &'m Machine, name: &str) -> Option<&'m Mapping> {
    let mut searched = rustc_hash::FxHashSet::default();
    opened_code(machine).find(|mapping| {
        let image = mapping.image().ok().filter(|image| searched.insert(image.path()));
        image.is_some_and(|it| it.symbols().any(|it| it.name == name || it.raw_name == name))
    })
}

/// Suggests the names in `ranked` that contain or resemble `name`, or else the first, for a `reason`.
pub fn suggestion(name: &str, ranked: &[&str], reason: &str) -> String {
    let name = name.to_lowercase();
    let is_like = |known: &&&str| {
        let known = known.to_lowercase();
        known.contains(&name) || strsim::normalized_damerau_levenshtein(&known, &name) >= 0.7
    };
    let list = |names: &mut dyn Iterator<Item = &&str>| {
        let mut seen = rustc_hash::FxHashSet::default();
        let names = names.filter(|name| seen.insert(**name)).take(SUGGESTIONS);
        Vec::from_iter(names.map(|name| format!("`{}`", printable(name)))).join(" or ")
    };
    match list(&mut ranked.iter().filter(is_like)) {
        none if none.is_empty() => format!("try {}, which {reason}", list(&mut ranked.iter())),
        alike => format!("did you mean {alike}?"),
    }
}
