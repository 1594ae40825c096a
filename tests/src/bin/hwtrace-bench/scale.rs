//! Captures that are large in one way, such as in their processes or their maps, and what a job on
//! each may cost.

use anyhow::Result;

use crate::inputs::Input;
use crate::jobs::command;
use crate::timing::Stopwatch;

pub const HEADING: &str = "\
| Input | Job | ms | CPU, ms | MiB | Control | Times its CPU | Missed |
|---|---|--:|--:|--:|---|--:|---|";

/// Ten times the input may take this many times as long, since less of it fits the CPU's caches.
const LINEAR: f64 = 15.0;

pub struct ScaleJob {
    pub input: &'static str,
    pub line: &'static str,
    limits: &'static [Limit],
}

#[derive(Clone, Copy)]
enum Limit {
    Seconds(f64),
    CpuSeconds(f64),
    Mib(u64),
    /// So many times the CPU time of the same job on another input.
    Times(f64, &'static str),
}

use Limit::{CpuSeconds, Mib, Seconds, Times};

const fn job(input: &'static str, line: &'static str, limits: &'static [Limit]) -> ScaleJob {
    ScaleJob { input, line, limits }
}

const LIKE_CLONES: &[Limit] = &[Times(1.5, "large/clones-2000"), Mib(150)];

pub const JOBS: &[ScaleJob] = &[
    job("large/processes-2000", "report", LIKE_CLONES),
    job("large/processes-2000", "report --children", LIKE_CLONES),
    job("large/processes-2000", "report --format html", LIKE_CLONES),
    job("large/processes-2000", "profile --format counts", LIKE_CLONES),
    job("large/processes-2000", "info", LIKE_CLONES),
    job("large/processes-2000", "timeline -o /dev/null", LIKE_CLONES),
    job(
        "large/data-maps-100000",
        "mem",
        &[Times(LINEAR, "large/data-maps-10000"), CpuSeconds(1.0)],
    ),
    job("large/heap-100000", "mem", &[Times(LINEAR, "large/heap-10000"), CpuSeconds(1.0)]),
    job("large/jit-100000", "report", &[Times(LINEAR, "large/jit-10000"), Seconds(1.0), Mib(200)]),
    job("large/lines-100000", "c2c", &[Times(LINEAR, "large/lines-10000"), Seconds(1.0), Mib(200)]),
    job("large/threads-100000", "report", &[Times(LINEAR, "large/threads-10000")]),
    job("functions-400000", "report", &[]),
    job("functions-400000", "report --sort srcline", &[Seconds(10.0)]),
    job("functions-400000", "profile --format lcov", &[Seconds(10.0)]),
];

impl ScaleJob {
    /// The name of the input that it is compared with.
    pub fn control(&self) -> Option<&'static str> {
        self.limits
            .iter()
            .find_map(|limit| if let Times(_, name) = limit { Some(*name) } else { None })
    }

    /// The cells of its row, unless `inputs` lack its own.
    pub fn row(&self, inputs: &[Input], stopwatch: &mut Stopwatch) -> Result<Option<Vec<String>>> {
        let mut time = |name: &str| {
            let input = inputs.iter().find(|input| input.name == name);
            input.map(|input| stopwatch.time(&mut command(self.line, input, None))).transpose()
        };
        let Some(own) = time(self.input)? else { return Ok(None) };
        let control = self.control().map(time).transpose()?.flatten();
        let ratio = control.map(|control| own.cpu_seconds / control.cpu_seconds);
        let missed = self.limits.iter().filter_map(|limit| match *limit {
            Seconds(most) => (own.seconds > most).then(|| format!("{most} s")),
            CpuSeconds(most) => (own.cpu_seconds > most).then(|| format!("{most} s of CPU")),
            Mib(most) => (own.peak_mib > most).then(|| format!("{most} MiB")),
            Times(most, _) => (ratio? > most).then(|| format!("{most} times")),
        });
        Ok(Some(vec![
            self.input.to_owned(),
            format!("`{}`", self.line),
            format!("{:.0}", 1e3 * own.seconds),
            format!("{:.0}", 1e3 * own.cpu_seconds),
            own.peak_mib.to_string(),
            self.control().unwrap_or_default().to_owned(),
            ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default(),
            Vec::from_iter(missed).join("; "),
        ]))
    }
}
