//! Counts one capture, and moves its counts from run-time addresses to those of builds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hwtrace_capture::{Error, MapKind, Result};
use hwtrace_engine::{AnyAnalysis, Health, Input, Query};
use hwtrace_program::code::{Binary, BinaryRole};
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

use super::flow::FlowCounts;
use super::records::BranchRecords;
use super::{BuildCounts, Counts, Identity, Layout, OUTSIDE, Table, Tables, common_period};
use crate::flow::TransferKind;

/// The analyses that count a capture: its instruction traces, or else its branch records.
pub struct Counting<'a> {
    input: &'a Input<'a>,
    flows: Vec<FlowCounts<'a>>,
    records: Vec<BranchRecords<'a>>,
}

impl<'a> Counting<'a> {
    pub fn query(input: &'a Input<'a>) -> Result<Query<'a, Counts>> {
        let traces = 0..input.traces.len();
        let with_flow = traces.clone().filter(|&trace| input.traces[trace].has_flow());
        let flows: Vec<_> = with_flow.map(|trace| FlowCounts::new(input, trace)).collect();
        let sampled = traces.filter(|_| flows.is_empty());
        let records: Vec<_> = sampled.filter_map(|it| BranchRecords::new(input, it)).collect();
        if flows.is_empty() && records.is_empty() {
            let trace = input.trace_name();
            return Err(Error::Input(format!(
                "{trace} has neither instructions nor branches to count"
            )));
        }
        Ok(Query::new(Self { input, flows, records }, Self::analyses, Self::finish))
    }

    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        let flows = self.flows.iter_mut().map(|flow| flow as _);
        flows.chain(self.records.iter_mut().map(|records| records as _)).collect()
    }

    /// It is an error if nothing was counted.
    fn finish(self, health: &Health) -> Result<Counts> {
        let (input, sampled) = (self.input, self.flows.is_empty());
        let mut gathered = Gathered {
            input,
            builds: Vec::new(),
            mappings: vec![None; input.machine.mappings().len()],
            files: FxHashMap::default(),
            left_out: BTreeMap::new(),
            has_gaps: health.losses().next().is_some() || !input.capture.damage.is_empty(),
        };
        self.flows.into_iter().for_each(|flow| flow.gather(&mut gathered));
        let period = self.records.iter().flat_map(BranchRecords::periods).fold(0, common_period);
        self.records.into_iter().for_each(|records| records.gather(period, &mut gathered));

        let mut counts = Counts { has_gaps: gathered.has_gaps, ..Counts::default() };
        // Being the target of a branch is not enough: a filter may have kept the binary untraced.
        for build in gathered.builds.into_iter().filter(|it| it.tables.ranges.rows().len() > 0) {
            counts.add_build(BuildCounts { sampled, period, ..build });
        }
        for mapping in input.machine.mappings().filter(|it| it.kind == MapKind::Code) {
            let file = (path_of(mapping), mapping.build_id);
            counts.mapped.entry(file).or_insert_with(|| Arc::clone(mapping.binary()));
        }
        let mut left_out =
            gathered.left_out.iter().map(|(name, why)| format!("{name} is left out: {why}"));
        if !counts.builds.is_empty() {
            left_out.for_each(|note| input.remarks.note(note));
            return Ok(counts);
        }
        let path = input.capture.path.display();
        Err(match left_out.next() {
            Some(why) => Error::Input(format!("nothing in {path} can be profiled; {why}")),
            None if sampled && !input.selection.filters_anything() => Error::Input(format!(
                "{path} has no records of branches in a mapped file; record with branches on"
            )),
            None => input.nothing_selected(),
        })
    }
}

/// The recorded path. The kernel has none, so it goes by the name of its file.
fn path_of(mapping: &Mapping) -> PathBuf {
    if mapping.binary().role() == BinaryRole::Kernel {
        "vmlinux".into()
    } else {
        mapping.path.clone()
    }
}

/// An instruction in a build.
#[derive(Clone, Copy)]
pub(super) struct Site {
    build: usize,
    address: u64,
    /// Whether it passes `--dsos` and `--symbols`.
    admitted: bool,
}

/// A build's place in [`Gathered::builds`], and what to take from an address to get its link address.
type Placement = Option<(usize, u64)>;

/// The counts so far.
pub(super) struct Gathered<'a> {
    input: &'a Input<'a>,
    builds: Vec<BuildCounts>,
    /// By mapping, once it has been asked for.
    mappings: Vec<Option<Placement>>,
    /// Saves summing up a file without a build ID for each process.
    files: FxHashMap<*const Binary, usize>,
    /// Why each of these binaries, which ran, has no link addresses.
    left_out: BTreeMap<Arc<str>, String>,
    pub has_gaps: bool,
}

impl Gathered<'_> {
    pub fn site(&mut self, mapping: Option<&Mapping>, address: u64) -> Option<Site> {
        let id = mapping?.id as usize;
        if self.mappings[id].is_none() {
            self.mappings[id] = Some(self.place(mapping?));
        }
        let (build, bias) = self.mappings[id]??;
        let admitted = self.input.selection.admits_code(mapping, address);
        Some(Site { build, address: address.wrapping_sub(bias), admitted })
    }

    /// As [`site`](Self::site), for code that was not seen to run, and so is not missed.
    pub fn target(&mut self, mapping: Option<&Mapping>, address: u64) -> Option<Site> {
        self.site(mapping.filter(|mapping| mapping.binary().image().is_ok()), address)
    }

    fn place(&mut self, mapping: &Mapping) -> Placement {
        let file = mapping.binary();
        let (image, bias) = match (file.image(), mapping.bias()) {
            (Ok(image), Some(bias)) => (image, bias),
            (image, _) => {
                let why = match image {
                    // A copy of memory has the code, but not the addresses that it was linked at.
                    Err(_) if mapping.image().is_ok() => {
                        "a profile needs its ELF file; give that with -k or --symfs".to_owned()
                    }
                    Err(missing) => missing.to_string(),
                    Ok(_) => "no ELF segment holds its code".to_owned(),
                };
                if self.input.selection.admits_code(Some(mapping), mapping.start) {
                    self.left_out.insert(Arc::clone(&mapping.name), why);
                }
                return None;
            }
        };
        let build = *self.files.entry(Arc::as_ptr(file)).or_insert_with(|| {
            let identity = Identity::of(image);
            self.builds.iter().position(|it| it.identity == identity).unwrap_or_else(|| {
                self.builds.push(BuildCounts {
                    identity,
                    paths: Default::default(),
                    layout: Layout::of(image),
                    sampled: false,
                    period: 0,
                    tables: Tables::default(),
                    unweighted: Tables::default(),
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

    /// Counts a site and the one `distance` bytes on, in one of the tables.
    pub fn span(&mut self, table: Choice, site: Option<Site>, distance: u64, count: u64) {
        if let Some(Site { build, address, admitted: true }) = site {
            let pair = (address, address.saturating_add(distance));
            table(&mut self.builds[build].tables).add(pair, count);
        }
    }

    /// Counts a taken branch for the build at each of its ends.
    pub fn branch(&mut self, table: Choice, from: Option<Site>, to: Option<Site>, count: u64) {
        let mut add = |build: usize, admitted, pair| {
            if admitted {
                table(&mut self.builds[build].tables).add(pair, count);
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

/// Picks one of the tables.
pub(super) type Choice = fn(&mut Tables) -> &mut Table;

/// The table that counts a kind of transfer. Compilers have no use for exceptions or their returns.
pub(super) fn branch_table(kind: TransferKind) -> Option<Choice> {
    match kind {
        TransferKind::Jump => Some(|tables| &mut tables.jumps),
        TransferKind::Call => Some(|tables| &mut tables.calls),
        TransferKind::Return => Some(|tables| &mut tables.returns),
        _ => None,
    }
}
