//! Keeps text from a capture as text in a spreadsheet, and in JSON that is shown on a terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use hwtrace_capture::text::{is_control, printable};

/// `text` as a CSV cell that no spreadsheet takes for a formula.
pub fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}").into()
    } else {
        text
    }
}

/// Escapes in JSON all the characters that [`printable`] does. JSON itself requires that only for
/// the ASCII control characters.
pub struct PrintableJson;

impl serde_json::ser::Formatter for PrintableJson {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        if !fragment.contains(is_control) {
            return out.write_all(fragment.as_bytes());
        }
        fragment.chars().try_for_each(|c| match is_control(c) {
            true => write!(out, "\\u{:04x}", u32::from(c)),
            false => write!(out, "{c}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_become_text() {
        assert_eq!(spreadsheet_text(" =1+1"), "' =1+1");
        assert_eq!(spreadsheet_text("a=1"), "a=1");
    }
}
