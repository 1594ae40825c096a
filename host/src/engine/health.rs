//! How much of a trace decoded, and why the rest did not.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use hwtrace_plugin_api::{self as api, ContextId, NO_ADDRESS, ProblemKind};

use crate::machine::{Machine, Mapping};

/// The health of each trace that was decoded.
#[derive(Debug, Default)]
pub struct Health {
    pub traces: Vec<TraceHealth>,
}

impl Health {
    pub fn losses(&self) -> impl Iterator<Item = &Loss> {
        self.traces.iter().flat_map(|trace| &trace.losses)
    }

    /// Whether no step, row or packet came out, before any filter.
    pub fn decoded_nothing(&self) -> bool {
        !self.traces.is_empty() && self.traces.iter().all(|trace| !trace.decoded_any)
    }
}

#[derive(Debug)]
pub struct TraceHealth {
    /// An index into [`Input::traces`](super::Input::traces).
    pub trace: usize,
    pub bytes: u64,
    pub decoded_any: bool,
    /// The largest first.
    pub losses: Vec<Loss>,
}

impl TraceHealth {
    /// The share of the trace's bytes that gave no result, from 0 to 100.
    pub fn lost_percent(&self) -> f64 {
        if !self.decoded_any && !self.losses.is_empty() {
            return 100.0;
        }
        self.losses.iter().filter_map(|loss| loss.percent).sum::<f64>().min(100.0)
    }

    /// One line on all the losses. A share of the captured bytes leaves out what was dropped.
    pub fn headline(&self, name: &str) -> String {
        let share = format!("{:.2}% of the {name} trace did not decode", self.lost_percent());
        if self.losses.iter().all(|loss| loss.percent.is_none()) {
            format!("the {name} trace has gaps of unknown size")
        } else if self.losses.iter().any(|loss| loss.kind == ProblemKind::OVERFLOW) {
            share + ", and it has gaps of unknown size"
        } else {
            share
        }
    }
}

/// All the problems that have one cause.
#[derive(Debug)]
pub struct Loss {
    pub kind: ProblemKind,
    /// The binary at fault, as recorded.
    pub file: Option<String>,
    /// The cause and, where there is one, the fix.
    pub reason: String,
    pub count: u64,
    pub bytes: u64,
    /// `bytes` as a share of the trace, from 0 to 100; `None` for gaps that hold no bytes.
    pub percent: Option<f64>,
    pub first_offset: u64,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times =
            if self.count == 1 { "once".to_owned() } else { format!("{} times", self.count) };
        let size = self.percent.map_or("unknown size".to_owned(), |share| format!("{share:.2}%"));
        write!(f, "{size} ({times}, first at {:#x}): {}", self.first_offset, self.reason)
    }
}

/// A problem's name in JSON.
pub fn kind_name(kind: ProblemKind) -> &'static str {
    match kind {
        ProblemKind::NO_CODE => "no_code",
        ProblemKind::WRONG_CODE => "wrong_code",
        ProblemKind::OVERFLOW => "overflow",
        ProblemKind::UNSYNCHRONISED => "unsynchronised",
        ProblemKind::BAD_PACKET => "bad_packet",
        ProblemKind::UNSUPPORTED => "unsupported",
        _ => "other",
    }
}

/// One thread's running sums of problems.
#[derive(Default)]
pub(super) struct Tally<'a> {
    pub decoded_any: bool,
    causes: rustc_hash::FxHashMap<Cause, (Option<&'a Mapping>, Sums)>,
    details: rustc_hash::FxHashSet<Arc<str>>,
}

/// A kind, the plugin's words, and a mapping's id.
type Cause = (ProblemKind, Arc<str>, Option<u32>);

#[derive(Clone, Copy)]
struct Sums {
    count: u64,
    bytes: u64,
    first_offset: u64,
}

impl Sums {
    const NONE: Self = Self { count: 0, bytes: 0, first_offset: u64::MAX };

    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.first_offset = self.first_offset.min(other.first_offset);
    }
}

impl<'a> Tally<'a> {
    /// Counts a problem, and returns its words.
    pub fn add(
        &mut self,
        machine: &'a Machine,
        context: ContextId,
        problem: &api::Problem<'_>,
    ) -> Arc<str> {
        let detail = problem.detail.text();
        let detail = self.details.get(&*detail).cloned().unwrap_or_else(|| {
            let detail = Arc::<str>::from(detail);
            self.details.insert(Arc::clone(&detail));
            detail
        });
        let mapping = (problem.address != NO_ADDRESS)
            .then(|| machine.mapping_at(context, problem.address))
            .flatten();
        let cause = (problem.kind, Arc::clone(&detail), mapping.map(|mapping| mapping.id));
        let (_, sums) = self.causes.entry(cause).or_insert((mapping, Sums::NONE));
        sums.add(Sums {
            count: problem.count.into(),
            bytes: problem.bytes,
            first_offset: problem.file_offset,
        });
        detail
    }

    /// Joins the threads' tallies for a trace of `bytes`.
    pub fn total(tallies: Vec<Self>, trace: usize, bytes: u64) -> TraceHealth {
        let decoded_any = tallies.iter().any(|tally| tally.decoded_any);
        let mut by_reason = std::collections::BTreeMap::new();
        for ((kind, detail, _), (mapping, sums)) in
            tallies.into_iter().flat_map(|tally| tally.causes)
        {
            let file = mapping.map(|mapping| mapping.path.display().to_string());
            by_reason
                .entry((kind, reason(kind, &detail, mapping), file))
                .or_insert(Sums::NONE)
                .add(sums);
        }
        let mut losses: Vec<_> = (by_reason.into_iter())
            .map(|((kind, reason, file), sums)| Loss {
                kind,
                file,
                reason,
                count: sums.count,
                bytes: sums.bytes,
                percent: (kind != ProblemKind::OVERFLOW || sums.bytes > 0)
                    .then(|| (100.0 * sums.bytes as f64 / bytes.max(1) as f64).min(100.0)),
                first_offset: sums.first_offset,
            })
            .collect();
        losses.sort_by_key(|loss| Reverse(loss.bytes));
        TraceHealth { trace, bytes, decoded_any, losses }
    }
}

fn reason(kind: ProblemKind, detail: &str, mapping: Option<&Mapping>) -> String {
    let Some(mapping) = mapping else {
        return match kind {
            ProblemKind::NO_CODE => {
                "code ran at addresses that the capture has no map for".to_owned()
            }
            _ => detail.to_owned(),
        };
    };
    let path = mapping.path.display();
    match (kind, mapping.image()) {
        (ProblemKind::NO_CODE, Err(missing)) => format!("{path}: {missing}"),
        (ProblemKind::NO_CODE, Ok(_)) => format!("{path} has no code at an address that ran"),
        (ProblemKind::WRONG_CODE, _) => {
            format!("{path} does not fit the trace ({detail}); check that it is the traced build")
        }
        _ => format!("{path}: {detail}"),
    }
}
