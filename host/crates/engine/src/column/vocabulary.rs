//! The names that a derived column can hold, where those do not depend on the capture.

use std::collections::BTreeSet;

use hwtrace_capture::text::unknown_name;
use hwtrace_plugin_api::{DataSource, Mode};
use hwtrace_program::code::DataOrigin;

use super::derived::{DerivedColumn, Formula, UNKNOWN, mode_name};
use crate::value::Value;

/// Where a data source has its level's number.
const LEVEL_SHIFT: u32 = 33;

impl DerivedColumn {
    /// The name that `word` stands for in this column. As with a plugin's labels, case is ignored
    /// and a word that the column can never hold is an error.
    pub(crate) fn parse_name(self, word: &str) -> Result<Value, String> {
        let Some(all) = self.names_it_can_hold(true) else { return Ok(word.into()) };
        if let Some(name) = all.iter().find(|name| name.eq_ignore_ascii_case(word)) {
            return Ok(name.as_str().into());
        }
        // Levels combine into hundreds of names, which are too many to list for a short word.
        let offered = self.names_it_can_hold(word.split(' ').count() > 2).unwrap_or_default();
        Err(unknown_name(self.name(), word, offered.iter().map(String::as_str)))
    }

    /// `None` if it can hold any name. Without `with_rare`, this leaves out remote and peer levels.
    fn names_it_can_hold(self, with_rare: bool) -> Option<BTreeSet<String>> {
        if self == Self::MODE {
            let modes = (0..=u8::MAX).filter_map(|mode| mode_name(Mode(mode.into())));
            return Some(modes.chain([UNKNOWN]).map(String::from).collect());
        }
        if self == Self::DATA_ORIGIN {
            return Some(DataOrigin::ALL.map(|origin| origin.name().to_owned()).into());
        }
        let Formula::Name(_, name) = self.formula else { return None };
        // The names come from the formula itself, so that the two cannot drift apart.
        let levels = (0..16).map(|number| number << LEVEL_SHIFT).chain([DataSource::LAST_LEVEL.0]);
        let mut sources = Vec::from_iter(levels);
        let parts = [DataSource::HIT, DataSource::MISS, DataSource::REMOTE, DataSource::PEER];
        if with_rare {
            for part in parts {
                sources.extend(Vec::from_iter(sources.iter().map(|source| source | part.0)));
            }
        } else {
            sources = sources.iter().flat_map(|it| [it | parts[0].0, it | parts[1].0]).collect();
        }
        sources.extend((0..64).map(|bit| 1 << bit));
        Some(sources.into_iter().map(|source| name(source).to_string()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_known_in_any_case_and_a_misspelt_one_gets_a_suggestion() {
        let cases = [
            (DerivedColumn::ACCESS, "LOAD", "load", "lod"),
            (DerivedColumn::LEVEL, "llc miss", "LLC miss", "LLC mis"),
            (DerivedColumn::LEVEL, "remote peer l3 hit", "remote peer L3 hit", "remot peer L3 hit"),
            (DerivedColumn::SNOOP, "Modified", "modified", "modifed"),
            (DerivedColumn::TLB, "[unknown]", "[unknown]", "unknown"),
            (DerivedColumn::MODE, "Guest-User", "guest-user", "guest_user"),
        ];
        for (column, word, name, misspelt) in cases {
            assert_eq!(column.parse_name(word), Ok(name.into()));
            let error = column.parse_name(misspelt).unwrap_err();
            assert!(error.ends_with(&format!("did you mean `{name}`?")), "{error}");
        }
        assert_eq!(DerivedColumn::SYMBOL.parse_name("Main"), Ok("Main".into()));
    }
}
