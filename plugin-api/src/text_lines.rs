//! The lines of a file that a person or a shell saved. The host reads its own lists this way too.

use std::borrow::Cow;

/// Windows editors put this before the first line, and joining files moves it to others.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// One line, without its ending or the white space around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextLine<'a> {
    /// The first line of the file is 1.
    pub number: usize,
    pub bytes: &'a [u8],
}

impl<'a> TextLine<'a> {
    /// The line as UTF-8, with U+FFFD for any bytes that are not that.
    pub fn text(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes)
    }
}

/// The lines of `file` that are not blank. Each ends in LF, CRLF or CR.
pub fn text_lines(mut file: &[u8]) -> impl Iterator<Item = TextLine<'_>> {
    let next = move |number| {
        file.first()?;
        let end = file.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        let (line, rest) = file.split_at(end.unwrap_or(file.len()));
        file = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
        let line = line.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(line);
        Some(TextLine { number, bytes: line.trim_ascii() })
    };
    (1..).map_while(next).filter(|line| !line.bytes.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_ending_counts_as_one() {
        let lines = text_lines(b"\xef\xbb\xbfa b\r\n\r\n\t c \rd\n\ncaf\xe9");
        let lines = Vec::from_iter(lines.map(|line| format!("{} {}", line.number, line.text())));
        assert_eq!(lines, ["1 a b", "3 c", "4 d", "6 caf\u{fffd}"]);
    }
}
