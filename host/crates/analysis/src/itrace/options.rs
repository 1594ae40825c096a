//! The grammar of `--itrace`.

use std::str::FromStr;

const LETTERS: &str = "iybcrxwpoIedfmMtagGlLsqAZT";
const DEFAULT_CALL_CHAIN: usize = 16;
const DEFAULT_BRANCH_STACK: usize = 64;
const MAX_HISTORY: u64 = 1024;

/// How far apart instruction samples are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Instructions(u64),
    Ticks(u64),
    Nanoseconds(u64),
}

impl Period {
    /// The period in instructions or records. As in perf on Arm, a tick or a nanosecond counts as
    /// one.
    pub fn count(self) -> u64 {
        let (Self::Instructions(count) | Self::Ticks(count) | Self::Nanoseconds(count)) = self;
        count.max(1)
    }
}

/// What `--itrace` asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Itrace {
    /// The letters given, once each. Empty for a bare `--itrace`, which means a command's default.
    pub letters: String,
    pub period: Option<Period>,
    /// The most frames in a call chain, for `g` and `G`.
    pub call_chain: usize,
    /// The most entries in a branch stack, for `l` and `L`.
    pub branch_stack: usize,
    /// How many samples to leave out at the start.
    pub skip: u64,
    /// The flags that follow `e` with a minus: `o` for overflows, `l` for lost trace.
    pub(crate) hidden_errors: String,
}

impl Default for Itrace {
    fn default() -> Self {
        Self {
            letters: String::new(),
            period: None,
            call_chain: DEFAULT_CALL_CHAIN,
            branch_stack: DEFAULT_BRANCH_STACK,
            skip: 0,
            hidden_errors: String::new(),
        }
    }
}

impl Itrace {
    pub fn has(&self, letter: char) -> bool {
        self.letters.contains(letter)
    }

    pub(crate) fn has_any(&self, letters: &str) -> bool {
        letters.chars().any(|letter| self.has(letter))
    }
}

impl FromStr for Itrace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut itrace, mut parser) = (Self::default(), LetterParser(text));
        while let Some(letter) = parser.letter() {
            match letter {
                'i' | 'y' => itrace.period = parser.period()?.or(itrace.period),
                'g' | 'G' => itrace.call_chain = parser.size(letter, DEFAULT_CALL_CHAIN)?,
                'l' | 'L' => itrace.branch_stack = parser.size(letter, DEFAULT_BRANCH_STACK)?,
                's' => itrace.skip = parser.number()?.ok_or("`s` needs a count, such as s1000")?,
                'e' => itrace.hidden_errors += &parser.minus_flags()?,
                'd' => drop(parser.minus_flags()?),
                _ if LETTERS.contains(letter) => {}
                _ => return Err(format!("`{letter}` is not one of perf's letters, {LETTERS}")),
            }
            if !itrace.has(letter) {
                itrace.letters.push(letter);
            }
        }
        Ok(itrace)
    }
}

/// The text that is still to parse.
struct LetterParser<'t>(&'t str);

impl LetterParser<'_> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.0 = self.0.trim_start_matches([' ', ',']);
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn letter(&mut self) -> Option<char> {
        let mut chars = self.0.trim_start_matches([' ', ',']).chars();
        let letter = chars.next();
        self.0 = chars.as_str();
        letter
    }

    fn number(&mut self) -> Result<Option<u64>, String> {
        let text = self.0.trim_start_matches([' ', ',']);
        self.0 = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &text[..text.len() - self.0.len()];
        let parse = || digits.parse().map_err(|_| format!("{digits} is too large"));
        (!digits.is_empty()).then(parse).transpose()
    }

    fn period(&mut self) -> Result<Option<Period>, String> {
        let Some(count) = self.number()? else { return Ok(None) };
        let scales = [("ms", 1_000_000), ("us", 1000), ("ns", 1)];
        let period = if self.eat("i") {
            Period::Instructions(count)
        } else if self.eat("t") {
            Period::Ticks(count)
        } else if let Some((_, scale)) = scales.into_iter().find(|(unit, _)| self.eat(unit)) {
            Period::Nanoseconds(count.checked_mul(scale).ok_or("the period is too large")?)
        } else if self.0.is_empty() {
            Period::Nanoseconds(count)
        } else {
            return Err(format!("the period {count} needs a unit: i, t, ms, us or ns"));
        };
        Ok(Some(period))
    }

    fn size(&mut self, letter: char, default: usize) -> Result<usize, String> {
        match self.number()? {
            None => Ok(default),
            Some(size @ 1..=MAX_HISTORY) => Ok(size as usize),
            Some(size) => Err(format!("`{letter}` takes 1 to {MAX_HISTORY} entries, not {size}")),
        }
    }

    fn minus_flags(&mut self) -> Result<String, String> {
        let mut flags = String::new();
        while let Some(sign) = ["+", "-"].into_iter().find(|sign| self.eat(sign)) {
            let flag = self.letter().filter(char::is_ascii_lowercase);
            let flag = flag.ok_or_else(|| format!("`{sign}` needs a flag, such as e{sign}o"))?;
            flags.extend((sign == "-").then_some(flag));
        }
        Ok(flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Itrace {
        text.parse().unwrap()
    }

    #[test]
    fn the_letter_after_a_period_is_its_unit() {
        let itrace = parse("i100000il32");
        assert_eq!((itrace.letters.as_str(), itrace.branch_stack), ("il", 32));
        assert_eq!(itrace.period, Some(Period::Instructions(100_000)));
        assert_eq!(parse("i5t").letters, "i");
        assert_eq!(parse("i2ms").period, Some(Period::Nanoseconds(2_000_000)));
        assert_eq!(parse("i0nss1000").skip, 1000);
        assert_eq!(parse("i 7").period, Some(Period::Nanoseconds(7)));
    }

    #[test]
    fn error_flags_are_not_letters() {
        let itrace = parse("e-o+l,b");
        assert_eq!((itrace.letters.as_str(), itrace.hidden_errors.as_str()), ("eb", "o"));
    }

    #[test]
    fn faults_are_named() {
        for (text, cause) in [
            ("i10b", "needs a unit"),
            ("l0", "1 to 1024"),
            ("g1025", "1 to 1024"),
            ("s", "needs a count"),
            ("bé", "`é` is not"),
            ("e-", "needs a flag"),
            ("i99999999999999999999i", "too large"),
            ("i99999999999999999ms", "too large"),
        ] {
            assert!(text.parse::<Itrace>().unwrap_err().contains(cause), "{text}");
        }
    }
}
