//! Conditions on rows, evaluated a column at a time.

use crate::batch::{Cells, Rows};

/// A condition on the columns of one table. A test of an absent value is false.
#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    Test(usize, Test),
    /// The test of a derived column that has this index in a `--where` condition.
    Derived(usize),
    Not(Box<Filter>),
    All(Vec<Filter>),
    Any(Vec<Filter>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Present,
    /// All of these bits are set.
    Has(u64),
    Compare {
        comparison: Comparison,
        value: u64,
        signed: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Filter {
    pub fn passes_all(&self) -> bool {
        matches!(self, Self::All(parts) if parts.is_empty())
    }

    /// The stored columns that it tests.
    pub fn columns(&self) -> Vec<usize> {
        match self {
            Self::Test(column, _) => vec![*column],
            Self::Derived(_) => Vec::new(),
            Self::Not(inner) => inner.columns(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
        }
    }

    /// Whether each row passes.
    pub fn evaluate(&self, rows: &Rows) -> Vec<bool> {
        self.evaluate_with(rows, &mut |_| unreachable!("only `--where` tests derived columns"))
    }

    /// As [`evaluate`](Self::evaluate), with `derived` giving the outcome of each derived test.
    pub(super) fn evaluate_with(
        &self,
        rows: &Rows,
        derived: &mut dyn FnMut(usize) -> Vec<bool>,
    ) -> Vec<bool> {
        let mut outcome = |part: &Self| part.evaluate_with(rows, derived);
        let combined = match self {
            Self::Test(column, test) => Some(test.evaluate(&rows.columns[*column])),
            Self::Derived(index) => Some(derived(*index)),
            Self::Not(inner) => Some(outcome(inner).into_iter().map(|passes| !passes).collect()),
            Self::All(parts) => combine(parts.iter().map(outcome), |a, b| a & b),
            Self::Any(parts) => combine(parts.iter().map(outcome), |a, b| a | b),
        };
        combined.unwrap_or_else(|| vec![true; rows.len])
    }
}

fn combine(
    outcomes: impl Iterator<Item = Vec<bool>>,
    operator: impl Fn(bool, bool) -> bool,
) -> Option<Vec<bool>> {
    outcomes.reduce(|mut so_far, next| {
        so_far.iter_mut().zip(next).for_each(|(so_far, next)| *so_far = operator(*so_far, next));
        so_far
    })
}

impl Test {
    pub(super) fn evaluate(self, cells: &Cells) -> Vec<bool> {
        fn each(cells: &Cells, test: impl Fn(u64) -> bool) -> Vec<bool> {
            let mut passes = cells.present.clone();
            // The compiler vectorises blocks of a fixed size, but not a plain loop from u64 to bool.
            let ((blocks, rest), (values, last_values)) =
                (passes.as_chunks_mut::<16>(), cells.values.as_chunks::<16>());
            for (block, values) in blocks.iter_mut().zip(values) {
                let results: [bool; 16] = std::array::from_fn(|row| test(values[row]));
                block.iter_mut().zip(results).for_each(|(passes, result)| *passes &= result);
            }
            rest.iter_mut().zip(last_values).for_each(|(passes, &value)| *passes &= test(value));
            passes
        }
        match self {
            Self::Present => cells.present.clone(),
            Self::Has(bits) => each(cells, |cell| cell & bits == bits),
            Self::Compare { comparison, value, signed } => {
                // Flipping the sign bit makes unsigned order agree with signed order.
                let bias = u64::from(signed) << 63;
                match comparison {
                    Comparison::Equal => each(cells, |cell| cell == value),
                    Comparison::NotEqual => each(cells, |cell| cell != value),
                    Comparison::Less => each(cells, |cell| cell ^ bias < value ^ bias),
                    Comparison::AtMost => each(cells, |cell| cell ^ bias <= value ^ bias),
                    Comparison::Greater => each(cells, |cell| cell ^ bias > value ^ bias),
                    Comparison::AtLeast => each(cells, |cell| cell ^ bias >= value ^ bias),
                }
            }
        }
    }
}
