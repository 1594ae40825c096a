//! Parses the language of `--where` against a table's columns.

use std::iter::Peekable;

use hwtrace_capture::text::unknown_name;
use hwtrace_plugin_api::ColumnType;

use super::filter::{Comparison, Filter, Test};
use crate::plugin::{Column, Table};

/// Deeper nesting is refused, so that neither parsing nor evaluation can overflow the stack.
const MAX_DEPTH: usize = 64;
const OPERATORS: [&str; 12] = ["&&", "||", "==", "!=", "<=", ">=", "<", ">", "!", "(", ")", ","];

type Parsed<T> = Result<T, String>;

pub(super) fn parse(text: &str, table: &Table) -> Parsed<Filter> {
    let mut parser = Parser { tokens: tokens(text)?.into_iter().peekable(), table };
    let filter = parser.any(0)?;
    parser
        .tokens
        .next()
        .map_or(Ok(filter), |extra| Err(format!("expected `&&` or `||` before `{extra}`")))
}

fn tokens(mut text: &str) -> Parsed<Vec<&str>> {
    let ends_word = |c: char| c.is_whitespace() || "&|=!<>(),\"'".contains(c);
    let mut tokens = Vec::new();
    while let Some(first) = text.trim_start().chars().next() {
        text = text.trim_start();
        let len = match OPERATORS.iter().find(|operator| text.starts_with(**operator)) {
            Some(operator) => operator.len(),
            None if "\"'".contains(first) => {
                2 + text[1..].find(first).ok_or("a quote is not closed")?
            }
            None if ends_word(first) => {
                return Err(format!("`{first}` is no operator; write `{first}{first}`"));
            }
            None => text.find(ends_word).unwrap_or(text.len()),
        };
        tokens.push(&text[..len]);
        text = &text[len..];
    }
    Ok(tokens)
}

struct Parser<'p> {
    tokens: Peekable<std::vec::IntoIter<&'p str>>,
    table: &'p Table,
}

impl<'p> Parser<'p> {
    fn eat(&mut self, token: &str) -> bool {
        self.tokens.next_if_eq(&token).is_some()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&mut self, what: &str) -> String {
        match self.tokens.peek() {
            Some(found) => format!("expected {what} before `{found}`"),
            None => format!("expected {what} at the end"),
        }
    }

    fn word(&mut self, what: &str) -> Parsed<&'p str> {
        let word = self.tokens.next_if(|token| !OPERATORS.contains(token));
        word.map(|word| word.trim_matches(['"', '\''])).ok_or_else(|| self.expected(what))
    }

    fn separated<T>(
        &mut self,
        separator: &str,
        item: impl Fn(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn any(&mut self, depth: usize) -> Parsed<Filter> {
        let all = |this: &mut Self| this.separated("&&", |this| this.term(depth)).map(Filter::All);
        self.separated("||", all).map(Filter::Any)
    }

    fn term(&mut self, depth: usize) -> Parsed<Filter> {
        if depth > MAX_DEPTH {
            return Err(format!("it nests more than {MAX_DEPTH} deep"));
        }
        if self.eat("!") {
            return Ok(Filter::Not(Box::new(self.term(depth + 1)?)));
        }
        if self.eat("(") {
            let inner = self.any(depth + 1)?;
            return self.expect(")").map(|()| inner);
        }
        let name = self.word("a column")?;
        if name == "present" && self.eat("(") {
            let name = self.word("a column")?;
            let column = self.column(name)?;
            return self.expect(")").map(|()| Filter::Test(column, Test::Present));
        }
        self.test(self.column(name)?)
    }

    fn column(&self, name: &str) -> Parsed<usize> {
        self.table.column(name).map_err(|error| error.to_string())
    }

    fn test(&mut self, index: usize) -> Parsed<Filter> {
        let column = &self.table.columns[index];
        let literal = |this: &mut Self| literal(column, this.word("a value")?);
        let compare = |comparison, value| {
            let signed = column.kind == ColumnType::SIGNED;
            Filter::Test(index, Test::Compare { comparison, value, signed })
        };
        if self.eat("in") {
            self.expect("(")?;
            let options =
                self.separated(",", |this| Ok(compare(Comparison::Equal, literal(this)?)))?;
            return self.expect(")").map(|()| Filter::Any(options));
        }
        if self.eat("has") {
            return Ok(Filter::Test(index, Test::Has(literal(self)?)));
        }
        let comparisons = [
            ("==", Comparison::Equal),
            ("!=", Comparison::NotEqual),
            ("<", Comparison::Less),
            ("<=", Comparison::AtMost),
            (">", Comparison::Greater),
            (">=", Comparison::AtLeast),
        ];
        match comparisons.into_iter().find(|(operator, _)| self.eat(operator)) {
            Some((_, comparison)) => Ok(compare(comparison, literal(self)?)),
            // Users cannot see which of an enum's names has the code 0.
            None if column.kind == ColumnType::ENUM => Ok(Filter::Test(index, Test::Present)),
            None => Ok(compare(Comparison::NotEqual, 0)),
        }
    }
}

/// The raw value that `word` stands for in `column`.
fn literal(column: &Column, word: &str) -> Parsed<u64> {
    let exact = column.labels.iter().find(|(_, label)| **label == *word);
    let label =
        exact.or_else(|| column.labels.iter().find(|(_, label)| label.eq_ignore_ascii_case(word)));
    let number = || match word.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => word.parse().ok(),
    };
    let (value, wanted) = match column.kind {
        ColumnType::ENUM | ColumnType::FLAGS => {
            let is_flags = column.kind == ColumnType::FLAGS;
            let value = label.map(|&(value, _)| if is_flags { 1 << value } else { value });
            let labels = column.labels.iter().map(|(_, label)| &**label);
            return value.or_else(number).ok_or_else(|| unknown_name(&column.name, word, labels));
        }
        ColumnType::BOOL => {
            (word.parse::<bool>().ok().map(u64::from).or_else(number), "true or false")
        }
        ColumnType::SIGNED => (word.parse().ok().map(i64::cast_unsigned), "a whole number"),
        ColumnType::PCI_ID => (pci_id(word).or_else(number), "an address such as 01:00.0"),
        _ => (number(), "a number, in decimal or 0x hex"),
    };
    value.ok_or_else(|| format!("`{}` takes {wanted}, not `{word}`", column.name))
}

/// A domain may come first, as in sysfs. Records have none.
fn pci_id(word: &str) -> Option<u64> {
    let field = |digits, limit| u64::from_str_radix(digits, 16).ok().filter(|&value| value < limit);
    let (rest, function) = word.rsplit_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    field(domain, 1 << 32)?;
    Some(field(bus, 256)? << 8 | field(device, 32)? << 3 | field(function, 8)?)
}
