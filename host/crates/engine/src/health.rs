//! How much of a trace decoded, and why the rest did not.

use std::fmt;

use hwtrace_capture::{Error, Result};
use hwtrace_plugin_api::ProblemKind;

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

    /// See [`TraceHealth::suspects_a_build`].
    pub fn suspects_a_build(&self) -> bool {
        self.traces.iter().any(|trace| trace.suspects_a_build)
    }

    /// As [`TraceHealth::decoded_percent`], of all the traces together.
    pub fn decoded_percent(&self) -> Option<f64> {
        let bytes: u64 = self.traces.iter().map(|trace| trace.bytes).sum();
        let weighted = self.traces.iter().map(|it| it.lost_percent() * it.bytes as f64);
        decoded_percent(weighted.sum::<f64>() / bytes.max(1) as f64, self.losses())
    }

    /// The largest percentage that a trace has lost, if any has a loss. A gap makes it infinite.
    pub fn worst_loss(&self) -> Option<f64> {
        let with_losses = self.traces.iter().filter(|trace| !trace.losses.is_empty());
        with_losses.map(TraceHealth::loss_bound).reduce(f64::max)
    }

    /// Fails if a trace has lost more than `limit` percent, or an unknown amount.
    pub fn check_max_loss(&self, limit: f64) -> Result<()> {
        let is_over = |trace: &&TraceHealth| trace.loss_bound() > limit;
        let Some(trace) = self.traces.iter().find(is_over) else { return Ok(()) };
        let worst = trace.losses.iter().find(|loss| loss.is_gap).or(trace.losses.first());
        Err(Error::Input(format!(
            "{}, which --max-loss {limit} refuses: {}",
            trace.headline(),
            worst.map_or("", |loss| &loss.reason)
        )))
    }
}

#[derive(Debug)]
pub struct TraceHealth {
    /// An index into [`Input::traces`](crate::Input::traces).
    pub trace: usize,
    /// The name of the trace's PMU, or else of its plugin.
    pub name: String,
    /// The size of the chunks that pass `--cpu` and `--time`.
    pub bytes: u64,
    /// Whether any step, row or packet came out, before any filter.
    pub decoded_any: bool,
    /// Whether the trace contradicted a file for which the capture has no build ID, so that the
    /// file may be another build.
    pub suspects_a_build: bool,
    /// The largest first.
    pub losses: Vec<Loss>,
}

impl TraceHealth {
    /// Adds what another pass over the same trace found, but no cause twice.
    pub(crate) fn add(&mut self, mut other: Self) {
        other.losses.retain(|new| self.losses.iter().all(|known| known.reason != new.reason));
        self.losses.append(&mut other.losses);
        self.losses.sort_by_key(|loss| std::cmp::Reverse(loss.bytes));
        self.decoded_any |= other.decoded_any;
        self.suspects_a_build |= other.suspects_a_build;
    }

    /// The share of the captured bytes that gave no result, from 0 to 100.
    fn lost_percent(&self) -> f64 {
        if !self.decoded_any && !self.losses.is_empty() {
            return 100.0;
        }
        self.losses.iter().filter_map(|loss| loss.percent).sum::<f64>().min(100.0)
    }

    /// The most that it may have lost, as a percentage of what was captured.
    fn loss_bound(&self) -> f64 {
        if self.gaps() > 0 { f64::INFINITY } else { self.lost_percent() }
    }

    /// The share of the trace that decoded. It is 100 only if nothing was lost, and `None` if the
    /// trace has gaps, since the size of the whole is then unknown.
    pub fn decoded_percent(&self) -> Option<f64> {
        decoded_percent(self.lost_percent(), self.losses.iter())
    }

    /// In how many places trace is missing from the capture.
    pub fn gaps(&self) -> u64 {
        self.losses.iter().filter(|loss| loss.is_gap).map(|loss| loss.count).sum()
    }

    /// Sums up the losses in one line. Gaps are named apart, since a percentage of the captured
    /// bytes cannot include trace that was never captured.
    pub fn headline(&self) -> String {
        let name = &self.name;
        let share = Percent(self.lost_percent());
        let gaps = match self.gaps() {
            0 => return format!("{share} of the {name} trace did not decode"),
            1 => "a gap of unknown size".to_owned(),
            count => format!("{count} gaps of unknown size"),
        };
        match self.losses.iter().all(|loss| loss.percent.is_none()) {
            true => format!("the {name} trace has {gaps}"),
            false => format!("the {name} trace has {gaps}, and {share} of the rest did not decode"),
        }
    }
}

fn decoded_percent<'l>(lost: f64, losses: impl Iterator<Item = &'l Loss>) -> Option<f64> {
    // The figure is shown with two decimals, and a tiny loss must not round up to 100.
    let mut ceilings = losses.map(|loss| (!loss.is_gap).then_some(99.99));
    ceilings.try_fold(100.0 - lost, |percent, ceiling| Some(percent.min(ceiling?)))
}

/// Shows a percentage with two decimals, but never as "0.00%".
struct Percent(f64);

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 < 0.005 { write!(f, "under 0.01%") } else { write!(f, "{:.2}%", self.0) }
    }
}

/// All the problems that have one cause.
#[derive(Debug)]
pub struct Loss {
    /// The cause's name in JSON, such as `no_code` or `overflow`.
    pub kind: &'static str,
    /// Whether the trace is not in the capture at all, so that its size is unknown.
    pub is_gap: bool,
    /// The binary at fault, by the path that the capture has for it.
    pub file: Option<String>,
    /// The cause, and after a semicolon what to do about it.
    pub reason: String,
    pub count: u64,
    pub bytes: u64,
    /// `bytes` as a share of the trace, from 0 to 100; `None` for gaps that hold no bytes.
    pub percent: Option<f64>,
    /// Where the first of the problems is in the capture's file.
    pub first_offset: u64,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times =
            if self.count == 1 { "once".to_owned() } else { format!("{} times", self.count) };
        let size = self.percent.map_or("unknown size".to_owned(), |it| Percent(it).to_string());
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
