//! Text for messages: escaping names from a capture, suggesting names, and formatting numbers.

use std::borrow::Cow;

/// What stands for a name that cannot be found.
pub const UNKNOWN: &str = "[unknown]";

/// Whether a terminal would act on `c`, or it would reorder or break a line.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether all of `text` is printable ASCII.
#[inline]
pub fn is_plain(text: &[u8]) -> bool {
    // No early exit, so that this vectorises.
    text.iter().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'))
}

/// `text` with no character that a terminal would act on, or that would reorder or break a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if is_plain(text.as_bytes()) || !text.contains(is_control) {
        return text.into();
    }
    let escape =
        |c: char| if is_control(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// Says that there is no `kind` called `name`, and which of the `known` ones was perhaps meant.
pub fn unknown_name<'a>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match near_names(name, known.iter().copied()).first() {
        Some(nearest) => format!("unknown {kind} `{name}`; did you mean `{nearest}`?"),
        None if known.is_empty() => format!("unknown {kind} `{name}`; there are none"),
        None => format!("unknown {kind} `{name}`; choose from {}", known.join(", ")),
    }
}

/// Those of the `known` names that `name` may be a slip for, the likeliest first.
pub fn near_names<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let name = name.to_lowercase();
    let scored = known.into_iter().map(|known| (strsim::jaro(&name, &known.to_lowercase()), known));
    let mut near = Vec::from_iter(scored.filter(|&(likeness, _)| likeness > 0.75));
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    near.into_iter().map(|(_, known)| known).collect()
}

/// A count with its thousands marked.
pub fn grouped(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), count % 1000),
    }
}

/// A time or a duration in seconds, with all nine decimals.
pub fn seconds(nanoseconds: u64) -> String {
    format!("{}.{:09}", nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000)
}

/// Reads a duration such as `2us` into nanoseconds, which are also the unit of a bare number.
pub fn duration(text: &str) -> Result<u64, &'static str> {
    let units = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("", 1.0)];
    let read =
        |(unit, scale): (&str, f64)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale);
    let nanoseconds =
        units.into_iter().find_map(read).filter(|it| (0.0..f64::INFINITY).contains(it));
    nanoseconds.map(|it| it.round() as u64).ok_or("expected a duration such as 500ns, 2us or 1.5ms")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), "a\\u{1b}[2J\\nb\\u{202e}é");
    }

    #[test]
    fn durations_have_units_and_are_not_negative() {
        assert_eq!(
            ["7", "2us", "1.5ms", "1s"].map(duration),
            [7, 2000, 1_500_000, 1_000_000_000].map(Ok)
        );
        assert!(["", "-1", "2m", "infs"].iter().all(|text| duration(text).is_err()));
    }

    #[test]
    fn thousands_are_marked() {
        assert_eq!([0, 999, 1000, 12_003_004].map(grouped), ["0", "999", "1,000", "12,003,004"]);
    }

    #[test]
    fn a_typo_gets_the_nearest_name_and_nonsense_gets_the_list() {
        let known = ["comm", "symbol"];
        assert_eq!(
            unknown_name("key", "symbl", known),
            "unknown key `symbl`; did you mean `symbol`?"
        );
        assert_eq!(unknown_name("key", "x", known), "unknown key `x`; choose from comm, symbol");
    }
}
