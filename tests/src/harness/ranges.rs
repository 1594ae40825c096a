//! The instruction ranges that a decoder found, in a form that compares.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::Deserialize;

use super::Case;
use crate::assembler::Labels;

/// The start and exclusive end of each range, in order of execution, by trace ID.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Ranges(pub BTreeMap<u8, Vec<(u64, u64)>>);

impl FromIterator<(u8, u64, u64)> for Ranges {
    fn from_iter<I: IntoIterator<Item = (u8, u64, u64)>>(ranges: I) -> Self {
        let mut by_id = Self::default();
        for (trace_id, start, end) in ranges {
            by_id.0.entry(trace_id).or_default().push((start, end));
        }
        by_id
    }
}

impl fmt::Debug for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x?}", self.0)
    }
}

impl Ranges {
    /// Asserts equality, and shows only the first difference of lists that can be long.
    #[track_caller]
    pub fn assert_equals(&self, expected: &Self, what: &str) {
        assert!(self.0.keys().eq(expected.0.keys()), "{what}: trace IDs {:?}", self.0.keys());
        for ((id, found), expected) in self.0.iter().zip(expected.0.values()) {
            let same = found.iter().zip(expected).take_while(|(one, other)| one == other).count();
            let near = |all: &[_]| {
                Vec::from_iter(all.iter().copied().skip(same.saturating_sub(2)).take(6))
            };
            assert!(
                found == expected,
                "{what}: ID {id:#x} differs at range {same}\n   found {:x?}\nexpected {:x?}",
                near(found),
                near(expected)
            );
        }
    }
}

#[derive(Deserialize)]
struct Row {
    trace_id: String,
    start: String,
    end: String,
}

impl Case {
    /// What `export --table ranges` gives for the case's capture, on every path.
    #[track_caller]
    pub fn ranges(&self) -> Ranges {
        let run = self.every_path("export --table ranges --format csv").success();
        let rows = csv::Reader::from_reader(&*run.stdout_bytes).into_deserialize();
        let rows = rows.map(|row: csv::Result<Row>| row.expect("a row of ranges"));
        rows.map(|row| (number(&row.trace_id) as u8, number(&row.start), number(&row.end)))
            .collect()
    }

    /// What OpenCSD's lister finds in the case's folder `snapshot`.
    #[track_caller]
    pub fn opencsd_ranges(&self, lister: &Path) -> Ranges {
        let run = self.run_tool(lister, "-ss_dir snapshot -decode_only -logstdout").success();
        run.stdout.lines().filter_map(listed_range).collect()
    }
}

/// `Idx:25; ID:10; OCSD_GEN_TRC_ELEM_INSTR_RANGE(exec range=0x400000:[0x40000c] ...`
fn listed_range(line: &str) -> Option<(u8, u64, u64)> {
    let between = |before, after| Some(line.split_once(before)?.1.split_once(after)?.0);
    let (start, end) = between("INSTR_RANGE(exec range=", "]")?.split_once(":[")?;
    Some((u8::from_str_radix(between("ID:", ";")?, 16).ok()?, number(start), number(end)))
}

fn number(text: &str) -> u64 {
    Labels::default().resolve(text).expect("a number")
}
