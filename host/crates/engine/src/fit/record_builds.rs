//! Rejects a file with no build ID if sampled records show it to be another build.
//!
//! Records decode without their code, so the wrong file would silently give wrong symbols. But a
//! record says whether it was a load, a store or a branch, and the instruction must be one too.

use hwtrace_capture::{Inode, Result};
use hwtrace_plugin_api::{DataSource, Role};
use hwtrace_program::isa::a64;
use hwtrace_program::machine::{Machine, Mapping};
use rustc_hash::FxHashMap;

use crate::analysis::{Analysis, Needs, Order, Stream, Worker};
use crate::batch::Batch;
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

#[derive(Clone, Copy)]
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
    let roles @ [code, source, target] =
        roles.map(|role| input.traces[trace].schema.tables[table].role(role));
    if code.is_none() || source.or(target).is_none() {
        return Ok(Vec::new());
    }
    let columns = roles.into_iter().flatten().collect();
    let needs =
        Needs { columns, contexts: true, ..Needs::new(trace, Stream::Table(table), Order::Any) };
    let bytes = input.traces[trace].bytes();
    let all = decode::plan(input, &needs, MIN_UNIT_BYTES.max(bytes / MAX_UNITS))?;
    let only = Some(all.step_by(bytes.div_ceil(SAMPLE_BYTES) as usize));

    let (machine, needs) = (&input.machine, Needs { only, ..needs });
    let mut check = BuildCheck { machine, needs, roles, files: FxHashMap::default() };
    decode::run(input, vec![&mut check])?;
    let is_wrong = |places: &FxHashMap<u64, bool>| {
        places.values().filter(|&&fits| !fits).count() > (places.len() / PLACES_PER_FAILURE).max(1)
    };
    Ok(check.files.into_values().filter(|(_, places)| is_wrong(places)).map(|(id, _)| id).collect())
}

/// The address of a file's `Binary`, its inode, and whether this is a moved copy of its text.
type FileKey = (usize, Option<Inode>, bool);

#[derive(Clone)]
struct BuildCheck<'a> {
    machine: &'a Machine,
    needs: Needs,
    /// The columns of the code address, the data source and the branch target.
    roles: [Option<usize>; 3],
    /// For each file, one of its mappings and whether each sampled offset fitted all its records.
    files: FxHashMap<FileKey, (u32, FxHashMap<u64, bool>)>,
}

impl BuildCheck<'_> {
    fn add(&mut self, file: FileKey, mapping: u32, offset: u64, fits: bool) {
        let (_, places) = self.files.entry(file).or_insert((mapping, FxHashMap::default()));
        *places.entry(offset).or_insert(true) &= fits;
    }
}

impl<'a> Analysis<'a> for BuildCheck<'a> {
    type Worker = Self;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Self {
        self.clone()
    }

    fn merge(&mut self, worker: Self) {
        for (file, (mapping, places)) in worker.files {
            places.into_iter().for_each(|(offset, fits)| self.add(file, mapping, offset, fits));
        }
    }
}

impl Worker for BuildCheck<'_> {
    type Prepared = ();

    fn process(&mut self, Batch { rows, .. }: &Batch) {
        let [code, source, target] = self.roles;
        for (row, &context) in rows.contexts.iter().enumerate() {
            let kind = match rows.get(source, row).map(DataSource) {
                Some(source) if source.has(DataSource::LOAD) => Some(SampledOp::Load),
                Some(source) if source.has(DataSource::STORE) => Some(SampledOp::Store),
                _ => rows.get(target, row).map(|_| SampledOp::Branch),
            };
            if let Some((address, kind)) = rows.get(code, row).zip(kind)
                && let Some(mapping) = self.machine.mapping_at(context, address)
                && mapping.is_unchecked_program()
                && let Some(fits) = fits(mapping, address, kind)
            {
                let (binary, inode) = mapping.file();
                let file = (binary.addr(), inode, mapping.is_moved());
                self.add(file, mapping.id, mapping.file_offset(address), fits);
            }
        }
    }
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
