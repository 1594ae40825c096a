//! Collects a capture's counts, and converts their run-time addresses to link addresses in builds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use hwtrace_capture::{Error, MapKind, Result};
use hwtrace_engine::{Input, item_at};
use hwtrace_program::code::BinaryRole;
use hwtrace_program::isa::a64::INSTRUCTION_SIZE;
use hwtrace_program::lock;
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

use super::merged::CodeBytes;
use super::tables::{PairRow, TableSelector};
use super::{BuildCounts, BuildKey, CountTables, Counts, OUTSIDE, PairCounts, SegmentLayout};

/// The link address of an instruction, and its build.
#[derive(Clone, Copy)]
pub(super) struct LinkAddress {
    build: usize,
    address: u64,
    /// Whether it passes `--dsos` and `--symbols`.
    admitted: bool,
}

/// A mapping's index in [`KnownBuilds::builds`], and its load bias.
type LoadedBuild = Option<(usize, u64)>;

#[derive(Default)]
struct KnownBuilds {
    builds: Vec<BuildCounts>,
    /// Indices into `builds` by the address of a `Binary`, so that a file without a build ID is
    /// checksummed only once.
    files: FxHashMap<usize, usize>,
    /// The binaries that ran but have no link addresses, each with the reason.
    left_out: BTreeMap<Arc<str>, String>,
}

impl KnownBuilds {
    fn place(&mut self, input: &Input<'_>, mapping: &Mapping) -> LoadedBuild {
        let file = mapping.binary();
        let (image, bias) = match (file.linked_image(), mapping.bias()) {
            (Ok(image), Some(bias)) => (image, bias),
            (image, _) => {
                let why = match image {
                    _ if mapping.is_jitted() => "a JIT's code is in no binary".to_owned(),
                    // A copy of memory has the code, but not the addresses that it was linked at.
                    Err(_) if mapping.image().is_ok() => {
                        "a profile needs its ELF file; give that with -k or --symfs".to_owned()
                    }
                    Err(missing) => missing.to_string(),
                    Ok(_) => "no ELF segment holds its code".to_owned(),
                };
                if input.selection.admits_compiled(Some(mapping), mapping.start) {
                    self.left_out.insert(Arc::clone(&mapping.name), why);
                }
                return None;
            }
        };
        let build = *self.files.entry(Arc::as_ptr(file).addr()).or_insert_with(|| {
            let identity = BuildKey::of(image);
            self.builds.iter().position(|it| it.identity == identity).unwrap_or_else(|| {
                self.builds.push(BuildCounts {
                    identity,
                    paths: Default::default(),
                    layout: SegmentLayout::of(image),
                    sampled: false,
                    period: 0,
                    tables: CountTables::default(),
                    unweighted: CountTables::default(),
                    role: file.role(),
                    files: BTreeMap::new(),
                });
                self.builds.len() - 1
            })
        });
        self.builds[build].paths.insert(path_of(mapping));
        self.builds[build].add_file(file);
        Some((build, bias))
    }
}

/// The counts so far.
pub(super) struct CountsBuilder<'a> {
    input: &'a Input<'a>,
    known: Mutex<KnownBuilds>,
    /// By mapping, once it has been asked for.
    mappings: Vec<OnceLock<LoadedBuild>>,
    /// What each thread has added, by build.
    rows: Vec<Vec<CountTables<Vec<PairRow>>>>,
    bytes: CodeBytes,
    pub worst_loss: Option<f64>,
}

impl<'a> CountsBuilder<'a> {
    pub fn new(input: &'a Input<'a>) -> Self {
        let mappings = vec![OnceLock::new(); input.machine.mappings().len()];
        let (known, rows, bytes, worst_loss) = Default::default();
        Self { input, known, mappings, rows, bytes, worst_loss }
    }

    /// Has all threads turn the items of `parts` into rows.
    pub fn add<P: IntoIterator>(
        &mut self,
        parts: impl IntoIterator<Item = P, IntoIter: ExactSizeIterator + Send>,
        add: impl Fn(&mut CountRows<'_, 'a>, P::Item) + Sync,
    ) {
        let new = || CountRows { builder: self, by_build: Vec::new(), bytes: CodeBytes::default() };
        let rows = (self.input.tuning)
            .fold(parts, new, |rows, part| part.into_iter().for_each(|item| add(rows, item)));
        for (rows, bytes) in Vec::from_iter(rows.into_iter().map(|it| (it.by_build, it.bytes))) {
            self.rows.push(rows);
            self.bytes.add(bytes);
        }
    }

    /// It is an error if nothing was counted.
    pub fn finish(self, sampled: bool, period: u64) -> Result<Counts> {
        let KnownBuilds { mut builds, left_out, .. } = std::mem::take(&mut *lock(&self.known));
        let tables = builds.iter_mut().enumerate().flat_map(|(build, counts)| {
            (0..).zip(counts.tables.all_mut()).map(move |(place, table)| (build, place, table))
        });
        let sum = |(build, place, table): (usize, usize, &mut PairCounts)| {
            let parts = self.rows.iter().filter_map(|by_build| by_build.get(build));
            *table = parts.flat_map(|tables| tables.all()[place]).copied().collect();
        };
        self.input.tuning.map(Vec::from_iter(tables), sum);
        let mut counts =
            Counts { worst_loss: self.worst_loss, bytes: self.bytes, ..Counts::default() };
        // Skip builds that are only branched to: an address filter may have kept them untraced.
        for build in builds.into_iter().filter(|it| it.tables.ranges.rows().len() > 0) {
            counts.add_build(BuildCounts { sampled, period, ..build });
        }
        for mapping in self.input.machine.mappings().filter(|it| it.kind == MapKind::Code) {
            let file = (path_of(mapping), mapping.build_id);
            counts.mapped.entry(file).or_insert_with(|| Arc::clone(mapping.binary()));
        }
        let mut left_out = left_out.iter().map(|(name, why)| format!("{name} is left out: {why}"));
        if !counts.builds.is_empty() {
            left_out.for_each(|note| self.input.remarks.note(note));
            return Ok(counts);
        }
        let path = self.input.capture.path.display();
        Err(match left_out.next() {
            Some(why) => Error::Input(format!("nothing in {path} can be profiled; {why}")),
            None if sampled && !self.input.selection.filters_anything() => Error::Input(format!(
                "{path} has no records of branches in a mapped file; record again, with the PMU set to sample branches"
            )),
            None => self.input.nothing_selected(),
        })
    }
}

/// The rows that one thread adds.
pub(super) struct CountRows<'b, 'a> {
    builder: &'b CountsBuilder<'a>,
    by_build: Vec<CountTables<Vec<PairRow>>>,
    bytes: CodeBytes,
}

impl CountRows<'_, '_> {
    pub fn site(&self, mapping: Option<&Mapping>, address: u64) -> Option<LinkAddress> {
        let (CountsBuilder { input, known, mappings, .. }, own) = (self.builder, mapping?);
        let place = || lock(known).place(input, own);
        let (build, bias) = (*mappings[own.id as usize].get_or_init(place))?;
        let admitted = input.selection.admits_compiled(mapping, address);
        Some(LinkAddress { build, address: address.wrapping_sub(bias), admitted })
    }

    /// As [`site`](Self::site), for a branch target. Nothing was seen to run there, so a missing
    /// binary is not reported.
    pub fn target(&self, mapping: Option<&Mapping>, address: u64) -> Option<LinkAddress> {
        self.site(mapping.filter(|mapping| mapping.binary().image().is_ok()), address)
    }

    fn push(&mut self, build: usize, table: TableSelector, row: PairRow) {
        if row.1 > 0 {
            table(item_at(&mut self.by_build, build)).push(row);
        }
    }

    /// Counts the pair of `site` and the address `distance` bytes after it.
    pub fn span(
        &mut self,
        table: TableSelector,
        site: Option<LinkAddress>,
        distance: u64,
        count: u64,
    ) {
        if let Some(LinkAddress { build, address, admitted: true }) = site {
            let pair = (address, address.saturating_add(distance));
            self.push(build, table, (pair, count));
        }
    }

    /// Counts the instructions from `first` to the one `distance` bytes after it.
    pub fn range(&mut self, first: Option<LinkAddress>, distance: u64, count: u64) {
        let all = distance.saturating_add(INSTRUCTION_SIZE).saturating_mul(count);
        self.bytes.add(CodeBytes { all, left_out: if first.is_none() { all } else { 0 } });
        self.span(|it| &mut it.ranges, first, distance, count);
    }

    /// Counts a taken branch for the build at each of its ends.
    pub fn branch(
        &mut self,
        table: TableSelector,
        from: Option<LinkAddress>,
        to: Option<LinkAddress>,
        count: u64,
    ) {
        let mut add = |build: usize, admitted, pair| {
            if admitted {
                self.push(build, table, (pair, count));
            }
        };
        if let Some((from, to)) = from.zip(to).filter(|(from, to)| from.build == to.build) {
            return add(from.build, from.admitted || to.admitted, (from.address, to.address));
        }
        if let Some(from) = from {
            add(from.build, from.admitted, (from.address, OUTSIDE));
        }
        if let Some(to) = to {
            add(to.build, to.admitted, (OUTSIDE, to.address));
        }
    }
}

/// The recorded path. The kernel has none, so it is called `vmlinux`.
fn path_of(mapping: &Mapping) -> PathBuf {
    if mapping.binary().role() == BinaryRole::Kernel {
        "vmlinux".into()
    } else {
        mapping.path.clone()
    }
}
