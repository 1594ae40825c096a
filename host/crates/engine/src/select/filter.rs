//! Conditions on rows, evaluated a column at a time.

use hwtrace_capture::{Error, Result};

use crate::plugin::Table;
use crate::{Cells, Rows};

/// A condition on the columns of one table. A test of an absent value is false.
#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    Test(usize, Test),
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
    /// An empty `text` passes every row.
    pub fn parse(text: &str, table: &Table) -> Result<Self> {
        if text.trim().is_empty() {
            return Ok(Self::All(Vec::new()));
        }
        super::syntax::parse(text, table)
            .map_err(|fault| Error::Usage(format!("in `{text}`: {fault}")))
    }

    pub fn passes_all(&self) -> bool {
        matches!(self, Self::All(parts) if parts.is_empty())
    }

    /// The columns that it reads.
    pub fn columns(&self) -> Vec<usize> {
        match self {
            Self::Test(column, _) => vec![*column],
            Self::Not(inner) => inner.columns(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
        }
    }

    /// Whether each row passes.
    pub fn evaluate(&self, rows: &Rows) -> Vec<bool> {
        match self {
            Self::Test(column, test) => test.evaluate(&rows.columns[*column]),
            Self::Not(inner) => inner.evaluate(rows).into_iter().map(|passes| !passes).collect(),
            Self::All(parts) => Self::combine(parts, rows, |a, b| a & b),
            Self::Any(parts) => Self::combine(parts, rows, |a, b| a | b),
        }
    }

    fn combine(parts: &[Self], rows: &Rows, operator: impl Fn(bool, bool) -> bool) -> Vec<bool> {
        let combined = parts.iter().map(|part| part.evaluate(rows)).reduce(|mut so_far, next| {
            so_far
                .iter_mut()
                .zip(next)
                .for_each(|(so_far, next)| *so_far = operator(*so_far, next));
            so_far
        });
        combined.unwrap_or_else(|| vec![true; rows.len])
    }
}

impl Test {
    fn evaluate(self, cells: &Cells) -> Vec<bool> {
        fn each(cells: &Cells, test: impl Fn(u64) -> bool) -> Vec<bool> {
            let mut passes = cells.present.clone();
            // A fixed count vectorises. A plain loop from words to bytes does not.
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

#[cfg(test)]
mod tests {
    use hwtrace_plugin_api::{self as api, Column, ColumnType, DescriptionTarget, Label, Slice};

    use super::*;
    use crate::plugin::Schema;

    const OPS: &[Label] = &[Label::new(0, "load"), Label::new(1, "store")];
    const EVENTS: &[Label] = &[Label::new(1, "retired"), Label::new(3, "l1-miss")];
    const COLUMNS: &[Column] = &[
        Column::new("lat", ColumnType::UNSIGNED, ""),
        Column::new("op", ColumnType::ENUM, "").labels(OPS),
        Column::new("event", ColumnType::FLAGS, "").labels(EVENTS),
        Column::new("delta", ColumnType::SIGNED, ""),
        Column::new("device", ColumnType::PCI_ID, ""),
    ];

    /// The numbers of the sample rows that pass.
    fn passing(text: &str) -> Result<Vec<usize>, String> {
        let mut schema = Schema::default();
        schema.table(&api::Table { columns: Slice::new(COLUMNS), ..Default::default() });
        let columns = [
            [Some(300), Some(0), None],
            [Some(0), Some(1), Some(0)],
            [Some(0b1010), Some(0b10), Some(0)],
            [Some(u64::MAX), Some(5), Some(0)],
            [Some(0x0100), Some(0x8209), None],
        ];
        let cells = |column: [Option<u64>; 3]| Cells {
            values: column.map(Option::unwrap_or_default).into(),
            present: column.map(|cell| cell.is_some()).into(),
        };
        let rows = Rows { len: 3, columns: columns.map(cells).into(), ..Default::default() };
        let passes = Filter::parse(text, &schema.tables[0])
            .map_err(|error| error.to_string())?
            .evaluate(&rows);
        Ok((0..3).filter(|&row| passes[row]).collect())
    }

    #[test]
    fn each_form_picks_its_rows() {
        let cases: &[(&str, &[usize])] = &[
            ("", &[0, 1, 2]),
            ("lat > 200 && op == load", &[0]),
            ("lat<=0x12c", &[0, 1]),
            ("lat != 300", &[1]),
            ("!(lat == 300)", &[1, 2]),
            ("lat", &[0]),
            ("present(lat)", &[0, 1]),
            ("op == store || op == LOAD && lat", &[0, 1]),
            ("op in (store, '7')", &[1]),
            ("event has l1-miss", &[0]),
            ("delta < 0", &[0]),
            ("delta >= -1", &[0, 1, 2]),
            ("device == 82:01.1", &[1]),
            ("device == 0000:82:01.1", &[1]),
            ("op", &[0, 1, 2]),
        ];
        for (text, rows) in cases {
            assert_eq!(passing(text).as_deref(), Ok(*rows), "{text}");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        let cases = [
            ("latt > 1", "did you mean `lat`?"),
            ("op == lod", "did you mean `load`?"),
            ("lat > fast", "`lat` takes a number"),
            ("lat = 1", "write `==`"),
            ("(lat", "expected `)` at the end"),
            ("lat > 1 op", "expected `&&` or `||` before `op`"),
            (&"!".repeat(100), "nests more than 64 deep"),
        ];
        for (text, fault) in cases {
            assert!(passing(text).unwrap_err().contains(fault), "{text}");
        }
    }
}
