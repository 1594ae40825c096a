//! Text for people: names from captures made harmless, and help with mistyped ones.

use std::borrow::Cow;
use std::io::{self, Write};

/// Whether a terminal would act on `c`, or it would reorder or break a line.
fn acts(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with no character that a terminal would act on, or that would reorder or break a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(acts) {
        return text.into();
    }
    let escape = |c: char| if acts(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// `text` as a CSV cell that no spreadsheet takes for a formula.
pub fn inert_cell(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}").into()
    } else {
        text
    }
}

/// Makes JSON that is as harmless as [`printable`] text. JSON itself escapes only ASCII's controls.
pub struct InertJson;

impl serde_json::ser::Formatter for InertJson {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        if !fragment.contains(acts) {
            return out.write_all(fragment.as_bytes());
        }
        fragment.chars().try_for_each(|c| match acts(c) {
            true => write!(out, "\\u{:04x}", u32::from(c)),
            false => write!(out, "{c}"),
        })
    }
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
    indicatif::HumanCount(count).to_string()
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
    fn formulas_become_text() {
        assert_eq!(inert_cell(" =1+1"), "' =1+1");
        assert_eq!(inert_cell("a=1"), "a=1");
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
