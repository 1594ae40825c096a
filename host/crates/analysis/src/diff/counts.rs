//! The report of stored counts, which know their code but not their threads.

use hwtrace_capture::{Error, Result, Sideband};
use hwtrace_engine::{DerivedColumn, Place, Tuning, Value};
use hwtrace_plugin_api::ContextId;
use hwtrace_program::code::CodePaths;
use hwtrace_program::isa::a64::INSTRUCTION_SIZE;
use hwtrace_program::machine::{Machine, Mapping};
use rustc_hash::FxHashMap;

use super::report::{Ranking, code_keys, ranking};
use crate::counts::{BuildCounts, Counts};
use crate::report::ReportOptions;
use crate::summary::{Section, Summary};

const KEYS: [DerivedColumn; 6] = [
    DerivedColumn::FUNCTION,
    DerivedColumn::DSO,
    DerivedColumn::DSO_PATH,
    DerivedColumn::BUILD_ID,
    DerivedColumn::SRCFILE,
    DerivedColumn::SRCLINE,
];

/// Instructions by the keys of `options`. Those of sampled branches are estimates, and have a name
/// of their own so that they are never compared with exact ones.
pub fn report_of_counts(
    counts: &Counts,
    options: &ReportOptions,
    inline: bool,
    tuning: &Tuning,
) -> Result<Ranking> {
    let keys = keys(options)?;
    let is_sampled = counts.builds.values().any(|build| build.sampled);
    if is_sampled && counts.builds.values().any(|it| !it.sampled) || !counts.mixed.is_empty() {
        return Err(Error::Input(
            "exact and sampled counts were merged, so they have no total".into(),
        ));
    }
    // These keys read no thread, so any will do.
    let nowhere = Machine::new(&Sideband::default(), &CodePaths::default(), Default::default());
    let any_thread = Place::new(&nowhere, ContextId::default(), None);
    let (mut sums, mut total, mut notes) =
        (FxHashMap::<Vec<Value>, u64>::default(), 0u64, Vec::new());
    for build in counts.builds.values() {
        let (mut mapping, name) = (build.mapping(), build.name());
        mapping.iter_mut().for_each(|mapping| mapping.shows_inlined = inline);
        match &mapping {
            Some(mapping) if mapping.only_isa().is_none() => {
                return Err(Error::Input(format!(
                    "counts do not hold the sizes of {name}'s instructions, since it is not AArch64 \
                     code; compare the captures instead"
                )));
            }
            Some(_) => {}
            None => notes.push(format!(
                "build {} of {name} was not found, so its code has no names; give it with --symfs \
                 or --old-symfs",
                build.identity
            )),
        }
        let is_fine = inline || keys.iter().any(|key| key.is_finer_than_symbol());
        for (address, instructions) in pieces(build, mapping.as_ref(), is_fine) {
            let place = Place { mapping: mapping.as_ref(), address: Some(address), ..any_thread };
            let value = |&key: &DerivedColumn| match key == DerivedColumn::DSO {
                true => Value::from(&*name),
                false => key.value(place),
            };
            let sum = sums.entry(keys.iter().map(value).collect()).or_default();
            (*sum, total) = (sum.saturating_add(instructions), total.saturating_add(instructions));
        }
    }
    let measure = if is_sampled { "sampled_instructions" } else { "instructions" };
    let rows = sums.into_iter().map(|(row, sum)| [row, vec![sum.into()]].concat()).collect();
    let section = Section::ranked("", keys.iter().map(|key| key.name()), [measure], rows, tuning);
    let totals = vec![(measure.to_owned(), total.into())];
    Ok(ranking(Summary { totals, sections: vec![section], notes }, &[]))
}

fn keys(options: &ReportOptions) -> Result<Vec<DerivedColumn>> {
    let needs_captures = |what: &str| {
        Error::Usage(format!(
            "{what} needs two captures; a counts file, or a sum of several runs, has only code and how \
             often it ran"
        ))
    };
    if options.children || options.table.is_some() {
        return Err(needs_captures(if options.children { "--children" } else { "--table" }));
    }
    let options = ReportOptions { sort: code_keys(&options.sort), ..options.clone() };
    let keys = options.resolved().place_keys()?;
    match keys.iter().find(|key| !KEYS.contains(key)) {
        Some(key) => Err(needs_captures(&format!("--sort {}", key.name()))),
        None => Ok(keys),
    }
}

/// Cuts each range where the keys may change: at each function, or if `is_fine` at each of a
/// function's instructions. Gives the start of each piece, and how many instructions ran in it.
fn pieces<'b>(
    build: &'b BuildCounts,
    mapping: Option<&'b Mapping>,
    is_fine: bool,
) -> impl Iterator<Item = (u64, u64)> + 'b {
    build.tables.ranges.rows().flat_map(move |((first, last), runs)| {
        let (mut at, end) = (first, last.saturating_add(INSTRUCTION_SIZE));
        let runs = runs.saturating_mul(build.period.max(1));
        std::iter::from_fn(move || {
            let left = end.checked_sub(at).filter(|&left| left > 0)?;
            let in_symbol = mapping.and_then(|it| it.symbol(at)).map(|symbol| match is_fine {
                true => INSTRUCTION_SIZE,
                false => symbol.end.saturating_sub(at),
            });
            let to_next = mapping.and_then(|it| it.distance_to_next_symbol(at));
            let len = [in_symbol, to_next].into_iter().flatten().fold(left, u64::min);
            let (start, count) = (at, len.div_ceil(INSTRUCTION_SIZE).max(1));
            at = at.saturating_add(count.saturating_mul(INSTRUCTION_SIZE));
            Some((start, runs.saturating_mul(count)))
        })
    })
}
