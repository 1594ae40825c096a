//! How a decode went, as the dictionaries that `hwtrace.Health` and `hwtrace.Loss` are made from.

use hwtrace_api::Outcome;
use pyo3::IntoPyObject;

#[derive(IntoPyObject)]
pub struct Health {
    decoded: Option<f64>,
    losses: Vec<Loss>,
    damaged: bool,
    notes: Vec<String>,
}

#[derive(IntoPyObject)]
struct Loss {
    trace: String,
    kind: &'static str,
    file: Option<String>,
    reason: String,
    count: u64,
    bytes: u64,
    percent: Option<f64>,
    first_offset: u64,
}

impl Health {
    pub fn new(health: &hwtrace_api::Health, outcome: Outcome) -> Self {
        let losses = health.traces.iter().flat_map(|trace| {
            trace.losses.iter().map(|loss| Loss {
                trace: trace.name.clone(),
                kind: loss.kind,
                file: loss.file.clone(),
                reason: loss.reason.clone(),
                count: loss.count,
                bytes: loss.bytes,
                percent: loss.percent,
                first_offset: loss.first_offset,
            })
        });
        Self {
            decoded: health.decoded_percent().filter(|_| !outcome.incomplete),
            losses: losses.collect(),
            damaged: outcome.incomplete,
            notes: outcome.notes,
        }
    }

    /// That of counts, which tell only whether anything is missing.
    pub fn of_counts(has_gaps: bool, outcome: Outcome) -> Self {
        let (decoded, losses) = ((!has_gaps).then_some(100.0), Vec::new());
        Self { decoded, losses, damaged: outcome.incomplete, notes: outcome.notes }
    }
}
