//! Checks the expectations of a script, each on every path.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use hwtrace_tests::{Case, Ranges};
use serde_json::Value;

use super::script::{Script, Section};

pub fn check(section: &Section, script: &Script, case: &Case) -> Result<()> {
    match section.name.as_str() {
        "ranges" => assert_eq!(case.ranges(), ranges(section, script)?),
        "report" => report(section, case)?,
        "script" => {
            let run = case.every_path(format!("script {}", section.arguments)).success();
            let found = Vec::from_iter(run.stdout.lines().filter(|it| !it.is_empty()).map(words));
            assert_eq!(found, Vec::from_iter(section.lines.iter().map(|line| words(line))));
        }
        "folded" => {
            let run = case.every_path(format!("profile --format folded {}", section.arguments));
            assert_eq!(Vec::from_iter(run.success().stdout.lines()), section.lines);
        }
        "bolt" => bolt(section, script, case)?,
        "fails" => {
            let run = case.every_path("report").exits(1);
            section.lines.iter().fold(run, |run, line| run.says(line));
        }
        name => bail!("unknown section [{name}]"),
    }
    Ok(())
}

/// `START END`, or `cpu N` before the ranges of another CPU.
pub fn ranges(section: &Section, script: &Script) -> Result<Ranges> {
    let mut cpu = script.setup.cpus[0];
    let mut ranges = Vec::new();
    for statement in section.statements() {
        let value = |word| script.labels.resolve(word);
        match statement[..] {
            ["cpu", number] => cpu = number.parse()?,
            [start, end] => ranges.push((script.setup.trace_id(cpu), value(start)?, value(end)?)),
            _ => bail!("{statement:?} is not a range"),
        }
    }
    Ok(ranges.into_iter().collect())
}

/// The lines of a BOLT profile, in any order, with labels for addresses.
fn bolt(section: &Section, script: &Script, case: &Case) -> Result<()> {
    let mut expected = BTreeSet::new();
    for statement in section.statements() {
        let [kind, from, to, ref counts @ ..] = statement[..] else {
            bail!("{statement:?} lacks an address")
        };
        let (from, to) = (script.labels.resolve(from)?, script.labels.resolve(to)?);
        expected.insert(format!("{kind} {from:x} {to:x} {}", counts.join(" ")));
    }
    let run = case.every_path(format!("profile --format bolt {}", section.arguments)).success();
    assert_eq!(BTreeSet::from_iter(run.stdout.lines().map(String::from)), expected);
    Ok(())
}

/// `totals` and `row` statements list `key=value` pairs. The rows, if any are given, and the kinds
/// of problem must be complete.
fn report(section: &Section, case: &Case) -> Result<()> {
    let report =
        case.every_path(format!("report --format json {}", section.arguments)).success().json();
    let list = |key: &str| report[key].as_array().with_context(|| format!("no {key} in {report}"));
    let (mut rows, mut problems) = (0, BTreeSet::new());
    for statement in section.statements() {
        match statement[..] {
            ["totals", ref fields @ ..] => {
                assert!(has(&report["totals"], fields), "{fields:?}: {report}")
            }
            ["row", ref fields @ ..] => {
                assert!(list("rows")?.iter().any(|row| has(row, fields)), "{fields:?}: {report}");
                rows += 1;
            }
            ["problem", kind] => _ = problems.insert(kind),
            _ => bail!("unknown statement {statement:?}"),
        }
    }
    assert!(rows == 0 || rows == list("rows")?.len(), "other rows in {report}");
    let found =
        list("problems")?.iter().map(|problem| problem["kind"].as_str().unwrap_or_default());
    assert_eq!(BTreeSet::from_iter(found), problems, "{report}");
    Ok(())
}

fn has(object: &Value, fields: &[&str]) -> bool {
    fields.iter().all(|field| {
        let (key, value) = field.split_once('=').expect("a field is `key=value`");
        object[key].to_string().trim_matches('"') == value
    })
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}
