//! The user's filters.

use std::ops::RangeInclusive;

use hwtrace_plugin_api::Role;

use super::Filter;
use crate::Result;
use crate::engine::Rows;
use crate::machine::{Context, Machine, Mapping};
use crate::plugin::Table;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only these CPUs, such as 0,4-7
    #[arg(short = 'C', long, value_name = "LIST", value_delimiter = ',', value_parser = cpu_range)]
    pub cpu: Vec<RangeInclusive<u32>>,
    /// Only these processes
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub pid: Vec<u32>,
    /// Only these threads
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub tid: Vec<u32>,
    /// Only threads with these names
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    pub comms: Vec<String>,
    /// Only code in these binaries, by base name or path
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    pub dsos: Vec<String>,
    /// Only code in these functions
    #[arg(short = 'S', long, value_name = "LIST", value_delimiter = ',')]
    pub symbols: Vec<String>,
    /// Only this window, in seconds on perf's clock; either end may be left out. Separate several with spaces
    #[arg(long, value_name = "START,END", value_delimiter = ' ', value_parser = time_window)]
    pub time: Vec<RangeInclusive<u64>>,
    /// Only records that pass a condition, such as 'latency > 200 && op == load'
    #[arg(long, value_name = "CONDITION")]
    pub r#where: Option<String>,
}

fn cpu_range(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a CPU or a rising range, such as 3 or 4-7"),
    }
}

fn time_window(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let bound = |text: &str, open| if text.is_empty() { Some(open) } else { nanoseconds(text) };
    let (start, end) = text.split_once(',').unwrap_or((text, ""));
    let window = bound(start, 0).zip(bound(end, u64::MAX)).map(|(start, end)| start..=end);
    let window = window.ok_or("expected seconds with at most nine decimals, such as 12.5,12.75")?;
    if window.is_empty() { Err("it ends before it starts") } else { Ok(window) }
}

/// Decimal seconds, read exactly: a float loses nanoseconds after a hundred days of uptime.
fn nanoseconds(seconds: &str) -> Option<u64> {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    (fraction.len() <= 9).then(|| format!("{whole}{fraction:0<9}").parse().ok())?
}

/// Answers whether something passes the [`Filters`]. An empty list passes everything.
#[derive(Debug, Default)]
pub struct Selection(Filters);

fn admits<T>(list: &[T], matches: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(matches)
}

impl Selection {
    pub fn new(filters: Filters) -> Self {
        Self(filters)
    }

    pub fn filters_anything(&self) -> bool {
        self.filters_time() || self.filters_context() || self.filters_code() || self.filters_rows()
    }

    pub fn filters_time(&self) -> bool {
        !self.0.time.is_empty()
    }

    pub fn filters_context(&self) -> bool {
        let Filters { cpu, pid, tid, comms, .. } = &self.0;
        !(cpu.is_empty() && pid.is_empty() && tid.is_empty() && comms.is_empty())
    }

    pub fn filters_code(&self) -> bool {
        !(self.0.dsos.is_empty() && self.0.symbols.is_empty())
    }

    pub fn filters_rows(&self) -> bool {
        self.0.r#where.is_some()
    }

    /// The first and last time that can pass.
    pub fn time_bounds(&self) -> Option<(u64, u64)> {
        let windows = self.0.time.iter();
        windows
            .clone()
            .map(|window| *window.start())
            .min()
            .zip(windows.map(|window| *window.end()).max())
    }

    #[inline]
    pub fn admits_time(&self, time: u64) -> bool {
        admits(&self.0.time, |window| window.contains(&time))
    }

    pub fn admits_cpu(&self, cpu: u32) -> bool {
        admits(&self.0.cpu, |range| range.contains(&cpu))
    }

    pub fn admits_context(&self, context: &Context) -> bool {
        self.admits_cpu(context.cpu)
            && admits(&self.0.pid, |&pid| pid == context.pid)
            && admits(&self.0.tid, |&tid| tid == context.tid)
            && admits(&self.0.comms, |comm| *comm == *context.comm)
    }

    pub fn admits_code(&self, mapping: Option<&Mapping>, address: u64) -> bool {
        let is_in = |dso: &String| {
            mapping.is_some_and(|mapping| *dso == *mapping.name || mapping.path == *dso)
        };
        let symbol = || mapping?.symbol(address);
        admits(&self.0.dsos, is_in)
            && admits(&self.0.symbols, |name| symbol().is_some_and(|symbol| symbol.name == name))
    }

    /// `--where`, for the columns of `table`.
    pub fn row_filter(&self, table: &Table) -> Result<Option<Filter>> {
        self.0.r#where.as_ref().map(|text| Filter::parse(text, table)).transpose()
    }

    /// Whether each row passes, or `None` if there is no filter.
    pub(crate) fn admitted_rows(
        &self,
        machine: &Machine,
        table: &Table,
        filter: Option<&Filter>,
        rows: &Rows,
    ) -> Option<Vec<bool>> {
        if !self.filters_anything() {
            return None;
        }
        let mut keep = filter.map_or_else(|| vec![true; rows.len], |filter| filter.evaluate(rows));
        keep.iter_mut().zip(&rows.times).for_each(|(keep, &time)| *keep &= self.admits_time(time));
        if !self.filters_context() && !self.filters_code() {
            return Some(keep);
        }
        let code = table.role(Role::CODE_ADDRESS);
        let admits_code = |row, context| {
            let address = rows.get(code, row);
            address.is_some_and(|address| {
                self.admits_code(machine.mapping_at(context, address), address)
            })
        };
        for (row, (keep, &context)) in keep.iter_mut().zip(&rows.contexts).enumerate() {
            *keep = *keep
                && machine.context(context).is_some_and(|context| self.admits_context(context))
                && (!self.filters_code() || admits_code(row, context));
        }
        Some(keep)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_windows_are_exact_and_may_be_open() {
        assert_eq!(time_window("17280000.000000001,"), Ok(17_280_000_000_000_001..=u64::MAX));
        assert_eq!(time_window(",1.5"), Ok(0..=1_500_000_000));
        assert!(time_window("2,1").is_err());
        assert!(time_window("1.0000000001,2").is_err());
    }
}
