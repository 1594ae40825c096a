//! Parses the language of `--where` against a table's columns.

use std::cell::Cell;
use std::iter::Peekable;

use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{Error, Lack, Result};
use hwtrace_plugin_api::ColumnType;

use super::condition::{Condition, DerivedTest};
use super::filter::{Comparison, Filter, Test};
use crate::column::Key;
use crate::plugin::Table;

/// Deeper nesting is refused, so that neither parsing nor evaluation can overflow the stack.
const MAX_DEPTH: usize = 64;
const OPERATORS: [&str; 12] = ["&&", "||", "==", "!=", "<=", ">=", "<", ">", "!", "(", ")", ","];
const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Comparison::Equal),
    ("!=", Comparison::NotEqual),
    ("<", Comparison::Less),
    ("<=", Comparison::AtMost),
    (">", Comparison::Greater),
    (">=", Comparison::AtLeast),
];

type ParseResult<T> = Result<T, String>;

impl Filter {
    /// Parses a filter that a plugin declared, which names only the plugin's own columns.
    /// An empty `text` passes every row.
    pub fn parse(text: &str, table: &Table) -> Result<Self> {
        Ok(parse(text, table, |name, table| table.column(name).map(Key::Stored))?.0)
    }
}

impl<'a> Condition<'a> {
    pub(super) fn parse(text: &str, table: &'a Table) -> Result<Self> {
        let (filter, tests) = parse(text, table, |name, table| Key::parse(name, table, "column"))?;
        Ok(Self::new(table, filter, tests))
    }
}

fn parse(
    text: &str,
    table: &Table,
    resolve: fn(&str, &Table) -> Result<Key>,
) -> Result<(Filter, Vec<(Key, DerivedTest)>)> {
    let lack = &Cell::new(None);
    let parsed = tokens(text).and_then(|tokens| {
        let is_empty = tokens.is_empty();
        let tokens = tokens.into_iter().peekable();
        let mut parser = Parser { tokens, table, resolve, derived: Vec::new(), lack };
        let filter = if is_empty { Filter::All(Vec::new()) } else { parser.any(0)? };
        match parser.tokens.next() {
            Some(extra) => Err(format!("expected `&&` or `||` before `{extra}`")),
            None => Ok((filter, parser.derived)),
        }
    });
    parsed.map_err(|fault| {
        let fault = format!("in `{text}`: {fault}");
        match lack.take() {
            Some(lack) => Error::Lacking { fault, lack },
            None => Error::Usage(fault),
        }
    })
}

fn tokens(mut text: &str) -> ParseResult<Vec<&str>> {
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
                return Err(format!("`{first}` is not an operator; write `{first}{first}`"));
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
    resolve: fn(&str, &Table) -> Result<Key>,
    derived: Vec<(Key, DerivedTest)>,
    /// The unknown column, if that is what stopped the parse.
    lack: &'p Cell<Option<Lack>>,
}

impl<'p> Parser<'p> {
    fn eat(&mut self, token: &str) -> bool {
        self.tokens.next_if_eq(&token).is_some()
    }

    fn expect(&mut self, token: &str) -> ParseResult<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&mut self, what: &str) -> String {
        match self.tokens.peek() {
            Some(found) => format!("expected {what} before `{found}`"),
            None => format!("expected {what} at the end"),
        }
    }

    fn word(&mut self, what: &str) -> ParseResult<&'p str> {
        let word = self.tokens.next_if(|token| !OPERATORS.contains(token));
        let unquoted = |word: &'p str| {
            word.strip_prefix(['"', '\'']).map_or(word, |rest| &rest[..rest.len() - 1])
        };
        word.map(unquoted).ok_or_else(|| self.expected(what))
    }

    fn separated<T>(
        &mut self,
        separator: &str,
        item: impl Fn(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn any(&mut self, depth: usize) -> ParseResult<Filter> {
        let all = |this: &mut Self| this.separated("&&", |this| this.term(depth)).map(Filter::All);
        self.separated("||", all).map(Filter::Any)
    }

    fn term(&mut self, depth: usize) -> ParseResult<Filter> {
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
            return self.expect(")").map(|()| self.leaf(column, Test::Present));
        }
        self.test(self.column(name)?)
    }

    fn column(&self, name: &str) -> ParseResult<Key> {
        (self.resolve)(name, self.table).map_err(|error| {
            self.lack.set(Some(Lack::Column(name.to_owned())));
            error.to_string()
        })
    }

    fn leaf(&mut self, key: Key, test: Test) -> Filter {
        match key {
            Key::Stored(column) => Filter::Test(column, test),
            Key::Derived(_) => self.derived_leaf(key, DerivedTest::Number(test)),
        }
    }

    fn derived_leaf(&mut self, key: Key, test: DerivedTest) -> Filter {
        self.derived.push((key, test));
        Filter::Derived(self.derived.len() - 1)
    }

    /// Parses what follows the name of a column.
    fn test(&mut self, key: Key) -> ParseResult<Filter> {
        let (table, kind) = (self.table, key.kind(self.table));
        // With no comparison, the test is `has`.
        let (comparison, words) = if self.eat("in") {
            self.expect("(")?;
            let words = self.separated(",", |this| this.word("a value"))?;
            self.expect(")")?;
            (Some(Comparison::Equal), words)
        } else if let Some((_, it)) = COMPARISONS.into_iter().find(|(token, _)| self.eat(token)) {
            (Some(it), vec![self.word("a value")?])
        } else if self.eat("has") {
            (None, vec![self.word("a value")?])
        } else {
            // A bare column of names tests for presence, as users cannot see which name has code 0.
            let is_nonzero =
                Test::Compare { comparison: Comparison::NotEqual, value: 0, signed: false };
            let has_names = [ColumnType::ENUM, ColumnType::TEXT].contains(&kind);
            let test = if has_names { Test::Present } else { is_nonzero };
            return Ok(self.leaf(key, test));
        };
        if let (Key::Derived(column), ColumnType::ENUM) = (key, kind) {
            let negated = comparison == Some(Comparison::NotEqual);
            if !negated && comparison != Some(Comparison::Equal) {
                return Err(format!("`{}` holds names; test it with ==, != or in", column.name()));
            }
            let names = words
                .into_iter()
                .map(|word| column.parse_name(word))
                .collect::<ParseResult<_>>()?;
            return Ok(self.derived_leaf(key, DerivedTest::Name { names, negated }));
        }
        let is_equality = matches!(comparison, Some(Comparison::Equal | Comparison::NotEqual));
        if kind == ColumnType::TEXT && !is_equality {
            return Err(format!("`{}` holds text; test it with ==, != or in", key.name(table)));
        }
        let leaf = |word| self.comparison(key, comparison, word);
        words.into_iter().map(leaf).collect::<ParseResult<_>>().map(Filter::Any)
    }

    /// Tests a column against `word` as the column is displayed, where raw values can look alike.
    fn comparison(
        &mut self,
        key: Key,
        comparison: Option<Comparison>,
        word: &str,
    ) -> ParseResult<Filter> {
        use Comparison::{Equal, NotEqual};
        let (table, kind) = (self.table, key.kind(self.table));
        let (value, signed) = (literal(key, table, word)?, kind == ColumnType::SIGNED);
        let mut test =
            |comparison, value| self.leaf(key, Test::Compare { comparison, value, signed });
        Ok(match (comparison, kind, key) {
            // A flag with no label is displayed as the number of its bit.
            (None, ColumnType::FLAGS, Key::Stored(column))
                if word.parse::<u64>().is_ok()
                    && table.columns[column].labels.iter().all(|it| *it.1 != *word) =>
            {
                let bit = (value < 64).then(|| 1 << value).ok_or("flags go from 0 to 63")?;
                self.leaf(key, Test::Has(bit))
            }
            (None, ..) => self.leaf(key, Test::Has(value)),
            (Some(Equal), ColumnType::BOOL, _) if value == 1 => test(NotEqual, 0),
            (Some(NotEqual), ColumnType::BOOL, _) if value == 1 => test(Equal, 0),
            (Some(it @ (Equal | NotEqual)), ColumnType::ENUM, Key::Stored(column)) => {
                let others = table.columns[column].namesakes(value).filter(|&raw| raw != value);
                let tests = others.chain([value]).map(|raw| test(it, raw)).collect();
                if it == Equal { Filter::Any(tests) } else { Filter::All(tests) }
            }
            (Some(it), ..) => test(it, value),
        })
    }
}

/// The raw value that `word` stands for in a column.
fn literal(key: Key, table: &Table, word: &str) -> ParseResult<u64> {
    let (name, kind) = (key.name(table), key.kind(table));
    if let (Key::Stored(column), ColumnType::TEXT) = (key, kind) {
        return Ok(table.columns[column].texts.number(word));
    }
    let labels = if let Key::Stored(it) = key { &table.columns[it].labels[..] } else { &[] };
    let exact = labels.iter().find(|(_, label)| **label == *word);
    let label = exact.or_else(|| labels.iter().find(|(_, label)| label.eq_ignore_ascii_case(word)));
    let number = || match word.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => word.parse().ok(),
    };
    let (value, wanted) = match kind {
        ColumnType::ENUM | ColumnType::FLAGS => {
            let is_flags = kind == ColumnType::FLAGS;
            let value = label.map(|&(value, _)| if is_flags { 1 << value } else { value });
            let labels = labels.iter().map(|(_, label)| &**label);
            return value.or_else(number).ok_or_else(|| unknown_name(name, word, labels));
        }
        ColumnType::BOOL => {
            (word.parse::<bool>().ok().map(u64::from).or_else(number), "true or false")
        }
        ColumnType::SIGNED => (word.parse().ok().map(i64::cast_unsigned), "a whole number"),
        ColumnType::PCI_ID => (pci_id(word).or_else(number), "an address such as 01:00.0"),
        _ => (number(), "a number, in decimal or 0x hex"),
    };
    value.ok_or_else(|| format!("`{name}` takes {wanted}, not `{word}`"))
}

/// Parses `[DOMAIN:]BUS:DEVICE.FUNCTION`. The domain is ignored, since records do not have one.
fn pci_id(word: &str) -> Option<u64> {
    let field = |digits, limit| u64::from_str_radix(digits, 16).ok().filter(|&value| value < limit);
    let (rest, function) = word.rsplit_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    field(domain, 1 << 32)?;
    Some(field(bus, 256)? << 8 | field(device, 32)? << 3 | field(function, 8)?)
}

#[cfg(test)]
mod tests {
    use hwtrace_plugin_api::{self as api, Column, ColumnType, Label, Slice};

    use super::*;
    use crate::{Cells, Rows};

    const OPS: &[Label] = &[Label::new(0, "load"), Label::new(1, "store"), Label::new(2, "load")];
    const EVENTS: &[Label] = &[
        Label::new(1, "retired"),
        Label::new(3, "l1-miss"),
        Label::new(4, "'hot'"),
        Label::new(2, "4"),
    ];
    const COLUMNS: &[Column] = &[
        Column::new("lat", ColumnType::UNSIGNED, ""),
        Column::new("op", ColumnType::ENUM, "").labels(OPS),
        Column::new("event", ColumnType::FLAGS, "").labels(EVENTS),
        Column::new("delta", ColumnType::SIGNED, ""),
        Column::new("device", ColumnType::PCI_ID, ""),
        Column::new("secure", ColumnType::BOOL, ""),
    ];

    /// The numbers of the sample rows that pass.
    fn passing(text: &str) -> Result<Vec<usize>, String> {
        let table = Table::from(&api::Table { columns: Slice::new(COLUMNS), ..Default::default() });
        let columns = [
            [Some(300), Some(0), None],
            [Some(0), Some(1), Some(2)],
            [Some(0b1010), Some(0b1_0010), Some(0b100)],
            [Some(u64::MAX), Some(5), Some(0)],
            [Some(0x0100), Some(0x8209), None],
            [Some(0), Some(1), Some(2)],
        ];
        let cells = |column: [Option<u64>; 3]| Cells {
            values: column.map(Option::unwrap_or_default).into(),
            present: column.map(|cell| cell.is_some()).into(),
        };
        let rows = Rows { len: 3, columns: columns.map(cells).into(), ..Default::default() };
        let passes =
            Filter::parse(text, &table).map_err(|error| error.to_string())?.evaluate(&rows);
        Ok((0..3).filter(|&row| passes[row]).collect())
    }

    #[test]
    fn each_form_picks_its_rows() {
        let cases: &[(&str, &[usize])] = &[
            ("", &[0, 1, 2]),
            ("lat > 200 && op == load", &[0]),
            ("lat<=0x12c", &[0, 1]),
            ("lat != 300", &[1]),
            ("!(lat == 300)", &[1, 2]),
            ("lat", &[0]),
            ("present(lat)", &[0, 1]),
            ("op == store || op == LOAD && lat", &[0, 1]),
            ("op in (store, '7')", &[1]),
            ("op == load", &[0, 2]),
            ("op != load", &[1]),
            ("secure == true", &[1, 2]),
            ("secure != true", &[0]),
            ("event has l1-miss", &[0]),
            ("event has 2", &[2]),
            ("event has 4", &[2]),
            ("event has 0x2", &[0, 1]),
            (r#"event has "'hot'""#, &[1]),
            ("delta < 0", &[0]),
            ("delta >= -1", &[0, 1, 2]),
            ("device == 82:01.1", &[1]),
            ("device == 0000:82:01.1", &[1]),
            ("op", &[0, 1, 2]),
        ];
        for (text, rows) in cases {
            assert_eq!(passing(text).as_deref(), Ok(*rows), "{text}");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        let cases = [
            ("latt > 1", "did you mean `lat`?"),
            ("op == lod", "did you mean `load`?"),
            ("lat > fast", "`lat` takes a number"),
            ("event has 64", "flags go from 0 to 63"),
            ("lat = 1", "write `==`"),
            ("(lat", "expected `)` at the end"),
            ("lat > 1 op", "expected `&&` or `||` before `op`"),
            (&"!".repeat(100), "nests more than 64 deep"),
        ];
        for (text, fault) in cases {
            assert!(passing(text).unwrap_err().contains(fault), "{text}");
        }
    }
}
