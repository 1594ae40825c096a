//! Which mappings a capture's results can depend on, found by decoding it.

use hwtrace_capture::perf::layout::record;
use hwtrace_capture::{MapKind, PAGE};
use hwtrace_engine::{
    Analysis, Batch, Input, Item, ItemKind, Needs, Order, Query, SharedCache, Stream, Worker,
};
use hwtrace_plugin_api::{ContextId, Mode, Role};
use hwtrace_program::code::BinaryRole;
use hwtrace_program::machine::{Machine, Mapping};

use crate::itrace::CaptureRecord;

/// The roles of the columns that hold code addresses.
const CODE_ROLES: [Role; 3] = [Role::CODE_ADDRESS, Role::BRANCH_TARGET, Role::PREVIOUS_TARGET];

/// The mappings whose code the trace ran or went to, and those whose variables it touched. Of
/// several that map the same code of one file, it may give only one.
pub fn needed_code<'a>(input: &'a Input<'a>) -> Query<'a, Vec<&'a Mapping>> {
    let analyses = Query::from_iter(analyses(input).into_iter().map(Query::of));
    analyses.map(|analyses| mappings(input, &analyses))
}

/// An analysis for each stream that has addresses.
fn analyses<'a>(input: &'a Input<'a>) -> Vec<Addresses<'a>> {
    // Any binary opened so far was needed by a trial decode, which every later run repeats.
    let (mut all, mut tried) = (Vec::new(), MappingSet::new(&input.machine));
    let mappings = input.machine.mappings();
    mappings.filter(|it| it.binary().was_searched()).for_each(|it| tried.add(Some(it)));
    for (index, trace) in input.traces.iter().enumerate() {
        let mut add = |stream, code: [_; 3], data| {
            let columns = Vec::from_iter(code.into_iter().chain([data]).flatten());
            if stream == Stream::Flow || !columns.is_empty() {
                let needs = Needs {
                    columns,
                    contexts: true,
                    shares_blocks: true,
                    ..Needs::new(index, stream, Order::Any)
                };
                all.push(Addresses { needs, code, data, marks: tried.clone() });
            }
        };
        if trace.has_flow() {
            add(Stream::Flow, [None; 3], None);
        }
        for (place, table) in trace.schema.tables.iter().enumerate() {
            add(
                Stream::Table(place),
                CODE_ROLES.map(|role| table.role(role)),
                table.role(Role::DATA_ADDRESS),
            );
        }
    }
    all
}

fn mappings<'a>(input: &'a Input<'a>, analyses: &[Addresses<'a>]) -> Vec<&'a Mapping> {
    let (machine, mut marks) = (&input.machine, MappingSet::new(&input.machine));
    analyses.iter().for_each(|analysis| marks.merge(&analysis.marks));
    input.blocks.iter().for_each(|block| marks.add(machine.mapping_of(block.region)));
    mark_samples(input, &mut marks);
    // A module is linked against the kernel and the modules that it depends on, which also name its
    // veneers. Looking up a symbol opens those that it needs.
    let in_kernel = || machine.mappings().filter(|it| it.mode == Mode::KERNEL);
    let ran = Vec::from_iter(in_kernel().filter(|it| marks.has(it)));
    ran.iter().for_each(|it| _ = it.symbol(it.start));
    let is_linked =
        |it: &&Mapping| it.binary().role() == BinaryRole::Kernel || it.binary().was_searched();
    in_kernel().filter(|it| !ran.is_empty() && is_linked(it)).for_each(|it| marks.add(Some(it)));
    machine.mappings().filter(|it| marks.has(it)).collect()
}

/// The samples of the capture's other events, which `script` shows with their callers and branches.
fn mark_samples(input: &Input<'_>, marks: &mut MappingSet<'_>) {
    let Some(perf) = input.capture.perf() else { return };
    for recorded in CaptureRecord::all(input, |kind| kind == record::SAMPLE) {
        recorded.as_sample(perf.attrs(), &[], &[], |sample| {
            let branches = sample.branch_stack.iter().flat_map(|branch| [&branch.from, &branch.to]);
            for place in
                [&sample.ip, &sample.addr].into_iter().chain(sample.callers).chain(branches)
            {
                marks.add_code(place.context, place.address);
            }
            marks.add_data(sample.addr.context, sample.addr.address);
        });
    }
}

/// A set of mappings.
#[derive(Clone)]
struct MappingSet<'a> {
    machine: &'a Machine,
    by_id: Vec<bool>,
    /// The pages in which no address can add a mapping that some clone of this set lacks. Each is
    /// known by its context, its first address, and whether that holds for its variables too.
    settled: SharedCache<(ContextId, u64, bool), ()>,
}

impl<'a> MappingSet<'a> {
    fn new(machine: &'a Machine) -> Self {
        Self {
            machine,
            by_id: vec![false; machine.mappings().len()],
            settled: SharedCache::default(),
        }
    }

    fn has(&self, mapping: &Mapping) -> bool {
        self.by_id[mapping.id as usize]
    }

    /// A file that is mapped as data may be anything, and holds no code that ran.
    fn add(&mut self, mapping: Option<&Mapping>) {
        if let Some(mapping) = mapping.filter(|mapping| mapping.kind != MapKind::Data) {
            self.by_id[mapping.id as usize] = true;
        }
    }

    fn add_code(&mut self, context: ContextId, address: u64) {
        self.add_at(context, address, false);
    }

    fn add_data(&mut self, context: ContextId, address: u64) {
        self.add_at(context, address, true);
    }

    fn add_at(&mut self, context: ContextId, address: u64, is_data: bool) {
        let page = address & !(PAGE - 1)..=address | (PAGE - 1);
        let key = (context, *page.start(), is_data);
        if self.settled.get(&key).is_some() {
            return;
        }
        // Data counts here too: constants and a loader's tables are in the mapping of the code.
        let (mapping, extent) = self.machine.extent_at(context, address);
        self.add(mapping);
        let mut is_settled = extent.contains(page.start()) && extent.contains(page.end());
        if is_data {
            for binary in self.machine.binaries_around(context, *page.start()) {
                let is_marked = &mut self.by_id[binary.id as usize];
                *is_marked = *is_marked || binary.symbol(address).is_some();
                is_settled &= *is_marked || !binary.may_name(&page);
            }
        }
        if is_settled {
            self.settled.insert(key, (), 0);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.by_id.iter_mut().zip(&other.by_id).for_each(|(own, other)| *own |= other);
    }
}

/// The analysis that marks the addresses in one stream. It is its own worker.
#[derive(Clone)]
struct Addresses<'a> {
    needs: Needs,
    code: [Option<usize>; CODE_ROLES.len()],
    data: Option<usize>,
    marks: MappingSet<'a>,
}

impl<'a> Analysis<'a> for Addresses<'a> {
    type Worker = Self;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Self {
        self.clone()
    }

    fn merge(&mut self, worker: Self) {
        self.marks.merge(&worker.marks);
    }
}

impl Worker for Addresses<'_> {
    type Prepared = ();

    fn process(&mut self, Batch { flow, rows, .. }: &Batch) {
        // Flow can go where it has no block: into a JIT's code, or out of an address filter.
        for (_, Item { moment, kind }) in flow.runs() {
            match kind {
                ItemKind::Event(event) => self.marks.add_code(moment.context, event.address),
                ItemKind::Problem(problem) => self.marks.add_code(moment.context, problem.address),
                ItemKind::Steps(_) => {}
            }
        }
        for (row, &context) in rows.contexts.iter().enumerate() {
            for address in self.code.iter().filter_map(|&column| rows.get(column, row)) {
                self.marks.add_code(context, address);
            }
            if let Some(address) = rows.get(self.data, row) {
                self.marks.add_data(context, address);
            }
        }
    }
}
