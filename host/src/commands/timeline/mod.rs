//! `hwtrace timeline`: calls and counters over time, for the Perfetto viewer.

mod calls;
mod canvas;
mod clock;
mod counters;
mod perfetto;
mod threads;

use clap::Args;

use crate::cli::{Action, Command};
use crate::engine::{AnyAnalysis, Health, Input};
use crate::job::{Formatter, Output, Start};
use crate::query::OverTime;
use crate::{Error, Result};
use calls::Calls;
use perfetto::Writer;

inventory::submit!(Command {
    name: "timeline",
    rank: 60,
    about: "Write calls, latency and traffic over time, for ui.perfetto.dev",
    examples: "hwtrace timeline --min-duration 1us -o trace.pftrace\n\
               hwtrace timeline --time 12.5,12.51 --symbols parse,emit -o trace.pftrace",
    flags: Settings::augment_args,
    action: Action::Decode { default_format: Some("perfetto") },
});

inventory::submit!(
    Formatter::new("timeline", "perfetto", "A Perfetto trace", start)
        .with_extension("pftrace")
        .streaming()
);

#[derive(Args)]
struct Settings {
    /// Leave out shorter calls: 500ns, 2us, 1.5ms or 1s; without timestamps, a number of instructions
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = duration)]
    min_duration: u64,
}

fn duration(text: &str) -> Result<u64, &'static str> {
    let units = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("", 1.0)];
    let read =
        |(unit, scale): (&str, f64)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale);
    let nanoseconds =
        units.into_iter().find_map(read).filter(|it| (0.0..f64::INFINITY).contains(it));
    nanoseconds.map(|it| it.round() as u64).ok_or("expected a duration such as 500ns, 2us or 1.5ms")
}

struct Timeline<'a> {
    input: &'a Input<'a>,
    /// Calls are written as they end, so their analysis holds the writer if there is one.
    pen: Pen<'a>,
    counters: Vec<OverTime>,
}

enum Pen<'a> {
    Calls(Box<Calls<'a>>),
    Idle(Writer),
}

fn start<'a>(start: Start<'a, '_>) -> Result<Box<dyn Output<'a> + 'a>> {
    let (input, Settings { min_duration }) = (start.input, start.settings()?);
    let out = Writer::new(start.binary_destination()?);
    let pen = match input.flow_trace() {
        Some(trace) => Pen::Calls(Box::new(Calls::new(input, trace, out, min_duration))),
        None => Pen::Idle(out),
    };
    let counters =
        (0..input.traces.len()).flat_map(|trace| OverTime::all(input, trace, 0)).collect();
    Ok(Box::new(Timeline { input, pen, counters }))
}

impl<'a> Output<'a> for Timeline<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        let calls =
            if let Pen::Calls(calls) = &mut self.pen { Some(&mut **calls as _) } else { None };
        calls.into_iter().chain(self.counters.iter_mut().map(|counter| counter as _)).collect()
    }

    fn needs_decoded_trace(&self) -> bool {
        matches!(self.pen, Pen::Calls(_)) || !self.counters.is_empty()
    }

    fn finish(self: Box<Self>, _: &Health) -> Result<()> {
        let (mut out, lack) = match self.pen {
            Pen::Calls(calls) => {
                (calls.finish(), "call that passes the filters and --min-duration")
            }
            Pen::Idle(out) => (out, "selected record with a time, and a latency or a byte count"),
        };
        self.counters.iter().for_each(|counter| counters::write(counter, self.input, &mut out));
        if out.drawn == 0 {
            let path = self.input.capture.path.display();
            return Err(Error::Input(format!("{path} has no {lack}")));
        }
        out.commit()
    }
}

#[cfg(test)]
mod tests {
    use super::duration;

    #[test]
    fn durations_have_units_and_are_not_negative() {
        assert_eq!(
            ["7", "2us", "1.5ms", "1s"].map(duration),
            [7, 2000, 1_500_000, 1_000_000_000].map(Ok)
        );
        assert!(["", "-1", "2m", "infs"].iter().all(|text| duration(text).is_err()));
    }
}
