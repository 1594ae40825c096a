//! Applies `--where`, which may test derived columns as well as stored ones.

use std::sync::{Mutex, OnceLock};

use hwtrace_capture::CaptureFile;
use hwtrace_program::lock;
use hwtrace_program::machine::Machine;

use super::filter::{Filter, Test};
use crate::batch::Rows;
use crate::collections::item_at;
use crate::column::{ColumnReader, Key};
use crate::plugin::Table;
use crate::value::Value;

/// A test of a derived column.
pub(super) enum DerivedTest {
    Number(Test),
    /// The value is one of `names`; or, if `negated`, is present and none of them.
    Name {
        names: Vec<Value>,
        negated: bool,
    },
}

/// A parsed `--where`, which all the decoding threads share.
pub struct Condition<'a> {
    table: &'a Table,
    filter: Filter,
    /// What each [`Filter::Derived`] stands for.
    tests: Vec<(Key, DerivedTest)>,
    /// A cache for every test. All the others are clones of these.
    unused: OnceLock<Vec<TestCache<'a>>>,
    /// Sets of caches that no thread is using. A thread borrows one for a batch, so the caches
    /// outlive units and need no lock for each row.
    idle: Mutex<Vec<Vec<TestCache<'a>>>>,
}

#[derive(Clone)]
struct TestCache<'a> {
    reader: ColumnReader<'a>,
    /// For a test of names, whether each code that it has met passed.
    outcomes: Vec<Option<bool>>,
}

impl<'a> Condition<'a> {
    pub(super) fn new(table: &'a Table, filter: Filter, tests: Vec<(Key, DerivedTest)>) -> Self {
        Self { table, filter, tests, unused: OnceLock::new(), idle: Mutex::default() }
    }

    /// The stored columns that it reads.
    pub fn columns(&self) -> Vec<usize> {
        let inputs = self.tests.iter().flat_map(|(key, _)| key.inputs(self.table));
        inputs.chain(self.filter.columns()).collect()
    }

    /// The columns that it names.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        let stored = self.filter.columns().into_iter().map(Key::Stored);
        self.tests.iter().map(|&(key, _)| key).chain(stored)
    }

    pub fn reads_contexts(&self) -> bool {
        self.tests.iter().any(|(key, _)| key.reads_contexts())
    }

    /// Whether each row passes.
    pub fn evaluate(
        &self,
        rows: &Rows,
        capture: &'a CaptureFile,
        machine: &'a Machine,
    ) -> Vec<bool> {
        if self.tests.is_empty() {
            return self.filter.evaluate(rows);
        }
        let new_cache = |&(key, _): &(Key, DerivedTest)| TestCache {
            reader: ColumnReader::new(key, self.table, capture, machine),
            outcomes: Vec::new(),
        };
        let idle = || lock(&self.idle);
        let borrowed = idle().pop();
        let unused = self.unused.get_or_init(|| self.tests.iter().map(new_cache).collect());
        let mut caches = borrowed.unwrap_or_else(|| unused.clone());
        let mut derived = |index: usize| caches[index].evaluate(&self.tests[index].1, rows);
        let passes = self.filter.evaluate_with(rows, &mut derived);
        idle().push(caches);
        passes
    }
}

impl TestCache<'_> {
    fn evaluate(&mut self, test: &DerivedTest, rows: &Rows) -> Vec<bool> {
        let cells = self.reader.cells(rows);
        let (names, negated) = match test {
            DerivedTest::Number(test) => return test.evaluate(&cells),
            DerivedTest::Name { names, negated } => (names, *negated),
        };
        let passes = |(&cell, &present): (&u64, &bool)| {
            let test = || names.contains(&self.reader.value(cell)) != negated;
            // An absent cell is 0, and that code may get its name only in a later batch.
            present && *item_at(&mut self.outcomes, cell as usize).get_or_insert_with(test)
        };
        cells.values.iter().zip(&cells.present).map(passes).collect()
    }
}
