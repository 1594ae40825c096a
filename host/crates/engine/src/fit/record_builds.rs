//! Rejects a file with no build ID if sampled records show it to be another build.
//!
//! Records decode without their code, so the wrong file would silently give wrong symbols. But a
//! record says whether it was a load, a store or a branch, and the instruction must be one too.

use std::collections::BTreeMap;

use hwtrace_capture::Result;
use hwtrace_plugin_api::{DataSource, Role};
use hwtrace_program::isa::a64;
use hwtrace_program::machine::Mapping;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{Needs, Order, Stream};
use crate::decode;
use crate::input::Input;

/// At most about this much is read, spread evenly over the trace. That is over 100,000 SPE records.
const SAMPLE_BYTES: u64 = 8 << 20;
const MIN_UNIT_BYTES: u64 = 16 << 10;
/// Planning takes time for each unit, even for those that are not decoded.
const MAX_UNITS: u64 = 4096;
/// Damaged records, breakpoints and live patches contradict the right file too. So a file may fail
/// at one sampled address in this many, and always at one.
const PLACES_PER_FAILURE: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SampledOp {
    Load,
    Store,
    Branch,
}

/// No code or symbol comes from a rejected file afterwards.
pub(super) fn reject_wrong_builds(input: &mut Input<'_>, trace: usize) -> Result<()> {
    if input.machine.mappings().any(Mapping::is_unchecked_program) {
        for table in 0..input.traces[trace].schema.tables.len() {
            for mapping in wrong_builds(input, trace, table)? {
                input.machine.reject(mapping, "its instructions do not fit the sampled records");
            }
        }
    }
    Ok(())
}

/// The id of one mapping of each file that does not fit.
fn wrong_builds(input: &Input<'_>, trace: usize, table: usize) -> Result<Vec<u32>> {
    let roles = [Role::CODE_ADDRESS, Role::DATA_SOURCE, Role::BRANCH_TARGET];
    let columns @ [code, source, target] =
        roles.map(|role| input.traces[trace].schema.tables[table].role(role));
    if code.is_none() || source.or(target).is_none() {
        return Ok(Vec::new());
    }
    let columns = columns.into_iter().flatten().collect();
    let needs = Needs {
        columns,
        contexts: true,
        ..Needs::new(trace, Stream::Table(table), Order::BySource)
    };
    let bytes = input.traces[trace].bytes();
    let all = decode::plan(input, &needs, MIN_UNIT_BYTES.max(bytes / MAX_UNITS))?;
    let only = Some(all.step_by(bytes.div_ceil(SAMPLE_BYTES) as usize));

    let mut sampled = FxHashSet::default();
    decode::visit(input, Needs { only, ..needs }, |batch| {
        for (row, &context) in batch.rows.contexts.iter().enumerate() {
            let kind = match batch.rows.get(source, row).map(DataSource) {
                Some(source) if source.has(DataSource::LOAD) => Some(SampledOp::Load),
                Some(source) if source.has(DataSource::STORE) => Some(SampledOp::Store),
                _ => batch.rows.get(target, row).map(|_| SampledOp::Branch),
            };
            sampled.extend(batch.rows.get(code, row).zip(kind).map(|place| (context, place)));
        }
    })?;

    // For each file, one of its mappings and whether each sampled offset fitted all its records.
    let mut files = BTreeMap::<_, (u32, FxHashMap<u64, bool>)>::new();
    for (context, (address, kind)) in sampled {
        let mapping = input.machine.mapping_at(context, address);
        let Some(mapping) = mapping.filter(|it| it.is_unchecked_program()) else { continue };
        if let Some(fits) = fits(mapping, address, kind) {
            let (_, places) =
                files.entry(mapping.file()).or_insert((mapping.id, Default::default()));
            *places.entry(mapping.file_offset(address)).or_insert(true) &= fits;
        }
    }
    let is_wrong = |places: &FxHashMap<u64, bool>| {
        places.values().filter(|&&fits| !fits).count() > (places.len() / PLACES_PER_FAILURE).max(1)
    };
    Ok(files.into_values().filter(|(_, places)| is_wrong(places)).map(|(id, _)| id).collect())
}

/// `None` if there is no A64 instruction at `address` to judge. A word of zeros is taken as no
/// code.
fn fits(mapping: &Mapping, address: u64, kind: SampledOp) -> Option<bool> {
    let word = mapping.a64_word_at(address)?;
    (word != a64::NO_CODE).then(|| match kind {
        SampledOp::Load => a64::can_load(word),
        SampledOp::Store => a64::can_store(word),
        SampledOp::Branch => a64::can_branch(word),
    })
}
