//! Coverage as an lcov tracefile.

use std::ffi::OsStr;
use std::io::{self, Write};

use hwtrace_analysis::coverage::{Coverage, FileCoverage};
use hwtrace_capture::text::printable;
use hwtrace_engine::Tuning;

pub(super) fn write(coverage: &Coverage, tuning: &Tuning, out: &mut dyn Write) -> io::Result<()> {
    let records = tuning.map(&coverage.0, |(path, file)| {
        let mut record = Vec::new();
        write_file(path, file, &mut record).map(|()| record)
    });
    records.into_iter().try_for_each(|record| out.write_all(&record?))
}

fn write_file(path: &OsStr, file: &FileCoverage, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "TN:\nSF:")?;
    // genhtml opens this path, so bytes that are not UTF-8 stay as they are.
    for chunk in path.as_encoded_bytes().utf8_chunks() {
        out.write_all(&[printable(chunk.valid()).as_bytes(), chunk.invalid()].concat())?;
    }
    writeln!(out)?;
    let mut functions = Vec::new();
    for alike in Vec::from_iter(&file.functions).chunk_by(|one, other| one.0.0 == other.0.0) {
        for &((name, line), calls) in alike {
            // A comma would end the name, and a function without a linkage name may have one.
            let name = printable(name).replace(',', ";");
            // lcov knows a function by its name alone.
            let name = if alike.len() > 1 { format!("{name}:{line}") } else { name };
            functions.push((name, line, calls));
        }
    }
    for (name, line, _) in &functions {
        writeln!(out, "FN:{line},{name}")?;
    }
    for (name, _, calls) in &functions {
        writeln!(out, "FNDA:{calls},{name}")?;
    }
    totals("FN", file.functions.values(), out)?;

    for (line, branches) in &file.branches {
        for (block, outcomes) in branches.iter().enumerate() {
            for (outcome, count) in outcomes.iter().enumerate() {
                match outcomes {
                    [0, 0] => writeln!(out, "BRDA:{line},{block},{outcome},-"),
                    _ => writeln!(out, "BRDA:{line},{block},{outcome},{count}"),
                }?;
            }
        }
    }
    totals("BR", file.branches.values().flatten().flatten(), out)?;

    for (line, count) in &file.lines {
        writeln!(out, "DA:{line},{count}")?;
    }
    totals("L", file.lines.values(), out)?;
    writeln!(out, "end_of_record")
}

/// Writes lcov's two summary lines for one kind of item: how many were found, and how many hit.
fn totals<'c>(
    kind: &str,
    counts: impl Iterator<Item = &'c u64>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (found, hit) =
        counts.fold((0, 0), |(found, hit), &count| (found + 1, hit + u64::from(count > 0)));
    writeln!(out, "{kind}F:{found}\n{kind}H:{hit}")
}
