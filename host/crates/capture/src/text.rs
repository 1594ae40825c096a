//! Text for messages: escaping names from a capture, suggesting names, and formatting numbers.

use std::borrow::Cow;

/// Whether a terminal would act on `c`, or it would reorder or break a line.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with no character that a terminal would act on, or that would reorder or break a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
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
    let nearest = (known.iter().rev())
        .map(|known| (strsim::jaro(&name.to_lowercase(), &known.to_lowercase()), known))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, nearest)) if likeness > 0.75 => {
            format!("unknown {kind} `{name}`; did you mean `{nearest}`?")
        }
        Some(_) => format!("unknown {kind} `{name}`; choose from {}", known.join(", ")),
        None => format!("unknown {kind} `{name}`; there are none"),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), "a\\u{1b}[2J\\nb\\u{202e}é");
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
