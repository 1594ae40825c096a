//! How each job of a batch went, and so how the batch did.

use hwtrace_api::{Error, Outcome, Result, Section, Summary, Value};
use serde::{Deserialize, Serialize};

use super::plan::PlannedJob;

/// How one capture's job went.
#[derive(Serialize, Deserialize)]
pub enum JobResult {
    Written(Vec<String>),
    UpToDate,
    Damaged(Vec<String>),
    Failed { reason: String, is_misuse: bool },
}

impl From<Error> for JobResult {
    fn from(error: Error) -> Self {
        Self::Failed { reason: error.to_string(), is_misuse: error.is_usage() }
    }
}

impl JobResult {
    const NAMES: [&str; 4] = ["written", "up to date", "damaged", "failed"];

    fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Written(_) => 0,
            Self::UpToDate => 1,
            Self::Damaged(_) => 2,
            Self::Failed { .. } => 3,
        }]
    }

    fn remarks(&self) -> String {
        match self {
            Self::Written(notes) | Self::Damaged(notes) => {
                let notes: Vec<_> = notes.iter().map(|note| note.trim()).collect();
                notes.join("; ").replace(":; ", ": ")
            }
            Self::UpToDate => String::new(),
            Self::Failed { reason, .. } => reason.clone(),
        }
    }
}

/// The count of each result, and a row for each job that has something to say.
pub fn summary(jobs: &[PlannedJob], results: &[JobResult]) -> Summary {
    let count = |name: &str| results.iter().filter(|result| result.name() == name).count() as u64;
    let row = |(planned, result): (&PlannedJob, &JobResult)| {
        let (path, remarks) = (planned.input.path.to_string_lossy(), result.remarks());
        (!remarks.is_empty()).then(|| [result.name(), &path, &remarks].map(Value::from).into())
    };
    let rows: Vec<_> = jobs.iter().zip(results).filter_map(row).collect();
    let section = Section {
        keys: ["result", "capture", "remarks"].map(String::from).into(),
        rows,
        ..Section::default()
    };
    Summary {
        totals: JobResult::NAMES.map(|name| (name.to_owned(), count(name).into())).into(),
        sections: Vec::from_iter((!section.rows.is_empty()).then_some(section)),
        notes: Vec::new(),
    }
}

/// A batch fails only if all its jobs do. If only some do, it is incomplete.
pub fn outcome(results: &[JobResult]) -> Result<Outcome> {
    let failures = results.iter().filter(|it| matches!(it, JobResult::Failed { .. })).count();
    if failures > 0 && failures == results.len() {
        let is_misused =
            results.iter().all(|it| matches!(it, JobResult::Failed { is_misuse: true, .. }));
        let error = if is_misused { Error::Usage } else { Error::Input };
        return Err(error("every job failed".to_owned()));
    }
    let incomplete = failures > 0 || results.iter().any(|it| matches!(it, JobResult::Damaged(_)));
    let note = (failures > 0).then(|| format!("{failures} of {} jobs failed", results.len()));
    Ok(Outcome { notes: Vec::from_iter(note), incomplete, ..Outcome::default() })
}
