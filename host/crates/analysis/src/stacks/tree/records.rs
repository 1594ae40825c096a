//! The paths of a plugin's records. They have no stacks, so each path is a thread and a function.

use std::num::Saturating;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, Needs, Numbering, Order, Place, Stream, Worker};
use hwtrace_plugin_api::{ContextId, Role};
use rustc_hash::FxHashMap;

use super::call_tree::{FrameKey, FrameName, Weight};
use super::list::PathList;
use super::pages::PageStore;
use super::paths::NamedPaths;
use crate::aggregate::KeyCounts;
use crate::glossary::Term;
use crate::stacks::Functions;
use crate::stacks::trie::{PathNode, ROOT, Trie};

/// The analysis that sums the weight of each code address in a trace's main table. It is also its
/// own worker.
#[derive(Clone)]
pub struct RecordWeights {
    trace: usize,
    table: usize,
    code: usize,
    latency: Option<usize>,
    /// Those of a worker move to the shared maps when it is dropped, so there is nothing to merge.
    weights: KeyCounts<(ContextId, Option<u64>), Saturating<u64>>,
}

impl RecordWeights {
    /// `None` if the records lack a code address, or the latency to weigh them by.
    pub fn new(input: &Input<'_>, trace: usize, by_latency: bool) -> Option<Self> {
        let (index, table) = input.traces[trace].schema.code_table()?;
        let latency = if by_latency { Some(table.role(Role::LATENCY)?) } else { None };
        let code = table.role(Role::CODE_ADDRESS)?;
        Some(Self { trace, table: index, code, latency, weights: KeyCounts::new(input.tuning) })
    }

    pub fn into_paths(mut self, input: &Input<'_>) -> Result<NamedPaths> {
        let functions = Functions::default();
        let by_function = input.tuning.map(self.weights.take_parts(), |weights| {
            let mut sums = FxHashMap::<_, Saturating<u64>>::default();
            for ((context, address), weight) in weights {
                let place = Place::new(&input.machine, context, address);
                let id = functions.at(place.mapping, address.unwrap_or_default());
                *sums.entry((&place.context.comm, id)).or_default() += weight;
            }
            sums
        });
        let (mut trie, mut labels) = (Trie::default(), Numbering::default());
        let mut label_of = FxHashMap::default();
        for ((comm, id), Saturating(own)) in by_function.into_iter().flatten() {
            let name = |id| FrameName::of_function(&functions[id], FrameKey::None);
            let path: &Vec<u32> = label_of.entry(id).or_insert_with(|| {
                functions.outwards(id).map(|id| labels.number(name(id))).collect()
            });
            // Only its name tells one root from another, so they all have the same class.
            let threads = FrameKey::Threads(ContextId::default());
            let root = labels.number(FrameName::of_threads(comm, threads));
            let path = (0..).zip([&root].into_iter().chain(path.iter().rev()));
            let leaf =
                path.fold(ROOT, |parent, (depth, &it)| trie.add(parent, PathNode::new(it, depth)));
            trie.nodes[leaf as usize].0.absorb(PathNode { own, ..PathNode::new(0, 0) });
        }
        let table = &input.traces[self.trace].schema.tables[self.table];
        let (weight, unit) = match self.latency.map(|column| table.columns[column].unit) {
            None => (Weight::Records, Term::of_count(table).in_sentence()),
            Some(unit) => (Weight::Latency, format!("{} of latency", unit.unwrap_or("units"))),
        };
        // All the nodes have been in memory already, so none needs to go to a file.
        let store = PageStore::new(usize::MAX);
        let list = PathList::new(&trie.sorted(), &store)?;
        Ok(NamedPaths { list, store, names: labels.items, weight, unit })
    }
}

impl Analysis<'_> for RecordWeights {
    type Worker = Self;

    fn needs(&self) -> Needs {
        let columns = self.latency.into_iter().chain([self.code]).collect();
        Needs {
            columns,
            contexts: true,
            ..Needs::new(self.trace, Stream::Table(self.table), Order::Any)
        }
    }

    fn worker(&self) -> Self {
        self.clone()
    }
}

impl Worker for RecordWeights {
    type Prepared = ();

    fn process(&mut self, Batch { rows, .. }: &Batch) {
        for (row, &context) in rows.contexts.iter().enumerate() {
            let weight = self.latency.map_or(1, |it| rows.columns[it].get(row).unwrap_or(0));
            self.weights.add((context, rows.columns[self.code].get(row)), Saturating(weight));
        }
    }
}
