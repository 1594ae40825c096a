//! `--time`, in the forms that perf takes.

use std::ops::RangeInclusive;

/// The time windows in one of the space-separated parts of `--time`.
#[derive(Clone, Debug, PartialEq)]
pub enum Windows {
    /// Nanoseconds on perf's clock.
    Absolute(RangeInclusive<u64>),
    /// One time with no comma. It starts a window with no end, but a backtrace is of that moment.
    Single(u64),
    /// Parts of the trace's span, each given by the percentages at which it starts and ends.
    Shares(Vec<(f64, f64)>),
}

impl std::str::FromStr for Windows {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains('%') {
            let shares = text.split(',').map(share).collect::<Option<_>>();
            return shares
                .map(Self::Shares)
                .ok_or("expected a part of the trace, such as 10%/2 or 0%-25%");
        }
        let bound = |text: &str, open| if text.is_empty() { Some(open) } else { nanoseconds(text) };
        let (start, end) = text.split_once(',').unwrap_or((text, ""));
        let window = bound(start, 0).zip(bound(end, u64::MAX)).map(|(start, end)| start..=end);
        let window =
            window.ok_or("expected seconds with at most nine decimals, such as 12.5,12.75")?;
        match text.contains(',') {
            _ if window.is_empty() => Err("it ends before it starts"),
            true => Ok(Self::Absolute(window)),
            false => Ok(Self::Single(*window.start())),
        }
    }
}

impl Windows {
    pub fn needs_span(&self) -> bool {
        matches!(self, Self::Shares(_))
    }

    pub(super) fn single(&self) -> Option<u64> {
        if let Self::Single(time) = *self { Some(time) } else { None }
    }

    /// The windows in a trace that runs over `span`. Neighbouring shares have no time in common,
    /// and the outer ones are open, so that a stray time outside the span is in one of them.
    pub fn within(&self, span: &RangeInclusive<u64>) -> Vec<RangeInclusive<u64>> {
        let len = (span.end() - span.start()) as f64;
        let at = |percent: f64| span.start().saturating_add((len * percent / 100.0) as u64);
        let window = |&(from, to): &(f64, f64)| {
            let start = if from > 0.0 { at(from) } else { 0 };
            start..=if to < 100.0 { at(to).saturating_sub(1) } else { u64::MAX }
        };
        match self {
            Self::Absolute(window) => vec![window.clone()],
            Self::Single(start) => vec![*start..=u64::MAX],
            Self::Shares(shares) => shares.iter().map(window).collect(),
        }
    }
}

/// `10%` is the first tenth, `10%/2` the second, and `10%-20%` the second too.
fn share(text: &str) -> Option<(f64, f64)> {
    let percent = |text: &str| text.strip_suffix('%')?.parse::<f64>().ok();
    let (from, to) = match text.split_once('-') {
        Some((from, to)) => (percent(from)?, percent(to)?),
        None => {
            let (size, number) = text.split_once('/').unwrap_or((text, "1"));
            let (size, number) = (percent(size)?, f64::from(number.parse::<u32>().ok()?));
            (size * (number - 1.0), size * number)
        }
    };
    (0.0 <= from && from < to && to <= 100.0).then_some((from, to))
}

/// Decimal seconds, read exactly: a float loses nanoseconds after a hundred days of uptime.
fn nanoseconds(seconds: &str) -> Option<u64> {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    (fraction.len() <= 9).then(|| format!("{whole}{fraction:0<9}").parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn within(text: &str) -> Option<Vec<RangeInclusive<u64>>> {
        Some(text.parse::<Windows>().ok()?.within(&(1000..=2000)))
    }

    #[test]
    fn seconds_are_exact_and_may_be_open() {
        assert_eq!(within("17280000.000000001,"), Some(vec![17_280_000_000_000_001..=u64::MAX]));
        assert_eq!(within(",1.5"), Some(vec![0..=1_500_000_000]));
    }

    #[test]
    fn shares_tile_the_span() {
        assert_eq!(within("50%/1,50%/2"), Some(vec![0..=1499, 1500..=u64::MAX]));
        assert_eq!(within("10%-20%"), within("10%/2"));
    }

    #[test]
    fn impossible_windows_are_refused() {
        for text in ["2,1", "1.0000000001,2", "10%/11", "10%/0", "20%-10%", "x%"] {
            assert_eq!(within(text), None, "{text}");
        }
    }
}
