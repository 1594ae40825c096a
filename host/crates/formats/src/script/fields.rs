//! The fields of a line, and how `-F` chooses them.

use std::ops::{BitOr, Sub};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScriptFields(u32);

macro_rules! fields {
    ($($constant:ident $name:literal),* $(,)?) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Bit { $($constant),* }

        impl ScriptFields {
            $(pub const $constant: Self = Self(1 << Bit::$constant as u32);)*
            const NAMED: &[(&str, Self)] = &[$(($name, Self::$constant)),*];
        }
    };
}

fields! {
    COMM "comm", PID "pid", TID "tid", CPU "cpu", MISC "misc", TIME "time", PERIOD "period",
    EVENT "event", FLAGS "flags", CALLINDENT "callindent", SYNTH "synth", ADDR "addr",
    DATA_SRC "data_src", WEIGHT "weight", IP "ip", SYM "sym", SYMOFF "symoff", DSO "dso",
    DSOFF "dsoff", SRCLINE "srcline", BRSTACK "brstack", BRSTACKSYM "brstacksym",
    BRSTACKOFF "brstackoff", INSNLEN "insnlen", INSN "insn", DISASM "disasm", PHYS_ADDR "phys_addr",
}

impl ScriptFields {
    pub const NONE: Self = Self(0);
    pub const BRANCH_STACK: Self = Self(Self::BRSTACK.0 | Self::BRSTACKSYM.0 | Self::BRSTACKOFF.0);
    pub const INSTRUCTION: Self = Self(Self::INSNLEN.0 | Self::INSN.0 | Self::DISASM.0);
    /// The fields that come from a record's columns, other than its thread, time and code address.
    pub const DETAILS: Self =
        Self(Self::FLAGS.0 | Self::ADDR.0 | Self::DATA_SRC.0 | Self::WEIGHT.0 | Self::PHYS_ADDR.0);

    /// Whether it has any of `fields`.
    #[inline]
    pub fn has(self, fields: Self) -> bool {
        self.0 & fields.0 != 0
    }

    #[must_use]
    pub fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    fn named(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(known, _)| *known == name).map(|(_, field)| *field)
    }
}

impl BitOr for ScriptFields {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for ScriptFields {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// One `-F`: a list of fields, or of `+FIELD` and `-FIELD`.
#[derive(Clone, Debug, Default)]
pub struct FieldList {
    /// Whether it starts from no fields, rather than from those so far.
    replaces: bool,
    added: ScriptFields,
    removed: ScriptFields,
    /// The other names, which must be columns of records, and whether each is added.
    pub(super) columns: Vec<(String, bool)>,
}

impl FieldList {
    /// The names that a list can hold.
    pub fn names() -> impl Iterator<Item = &'static str> {
        ScriptFields::NAMED.iter().map(|(name, _)| *name)
    }

    pub(super) fn apply(&self, fields: ScriptFields) -> ScriptFields {
        let adds_columns = self.columns.iter().any(|(_, is_added)| *is_added);
        (fields.only_if(!self.replaces) - self.removed)
            | self.added
            | ScriptFields::SYNTH.only_if(adds_columns)
    }

    /// The columns that a line lists after this, if it had `listed` before. `has` says whether the
    /// table has a column, and `is_shown` whether the line had any.
    pub(super) fn apply_to_columns<'n>(
        &'n self,
        listed: &mut Vec<&'n str>,
        is_shown: bool,
        has: impl Fn(&str) -> bool,
    ) {
        let own = Vec::from_iter(self.columns.iter().filter(|(name, _)| has(name)));
        if !own.is_empty() && (self.replaces || !is_shown) {
            listed.clear();
        }
        for (name, is_added) in own {
            listed.retain(|known| known != name);
            listed.extend(is_added.then_some(name.as_str()));
        }
    }

    /// Whether a branch's target stays in the line. perf drops it for any `-F` that is about more
    /// than `flags`.
    pub(super) fn keeps_target(&self) -> bool {
        !self.replaces && (self.added | self.removed) - ScriptFields::FLAGS == ScriptFields::NONE
    }
}

impl FromStr for FieldList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = text.strip_prefix("hw:").unwrap_or(text);
        let words: Vec<_> =
            names.split(',').map(str::trim).filter(|word| !word.is_empty()).collect();
        let is_change = |word: &&str| word.starts_with(['+', '-']);
        let mut list = Self { replaces: !words.iter().any(is_change), ..Self::default() };
        if words.is_empty() {
            return Err("name at least one field".into());
        }
        if !list.replaces && !words.iter().all(is_change) {
            return Err("give every field a + or a -, or none of them".into());
        }
        for word in words {
            let name = word.trim_start_matches(['+', '-']);
            let Some(field) = ScriptFields::named(name) else {
                list.columns.push((name.to_owned(), !word.starts_with('-')));
                continue;
            };
            (list.added, list.removed) = match word.starts_with('-') {
                true => (list.added - field, list.removed | field),
                false => (list.added | field, list.removed - field),
            };
        }
        Ok(list)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(text: &str) -> Result<ScriptFields, String> {
        Ok(text.parse::<FieldList>()?.apply(ScriptFields::COMM | ScriptFields::IP))
    }

    #[test]
    fn signs_change_the_fields_and_plain_names_replace_them() {
        assert_eq!(chosen("+addr,-comm"), Ok(ScriptFields::IP | ScriptFields::ADDR));
        assert_eq!(chosen("hw:tid,addr"), Ok(ScriptFields::TID | ScriptFields::ADDR));
        assert!(chosen("ip,+addr").unwrap_err().contains("+ or a -"));
    }
}
