//! `itrace` as a table of named options.

use hwtrace_api::Result;
use hwtrace_api::text::unknown_name;

use super::document::ConfigEntry;

/// Each name, its letter, and the unit of a number given for it if it takes one.
const OPTIONS: [(&str, char, Option<&str>); 18] = [
    ("instructions", 'i', Some("i")),
    ("branches", 'b', None),
    ("calls", 'c', None),
    ("returns", 'r', None),
    ("errors", 'e', None),
    ("call_chain", 'g', Some("")),
    ("add_call_chain", 'G', Some("")),
    ("last_branch", 'l', Some("")),
    ("add_last_branch", 'L', Some("")),
    ("skip", 's', Some("")),
    ("first_level_cache", 'f', None),
    ("last_level_cache", 'm', None),
    ("tlb", 't', None),
    ("remote_access", 'a', None),
    ("memory", 'M', None),
    ("timeless", 'Z', None),
    ("use_timestamp", 'T', None),
    ("cycles", 'y', Some("i")),
];

/// The string that says the same as the table.
pub(super) fn letters(table: &ConfigEntry<'_, '_>) -> Result<String> {
    let mut letters = String::new();
    for entry in table.table()? {
        let Some((_, letter, unit)) = OPTIONS.into_iter().find(|(name, ..)| *name == entry.key)
        else {
            return Err(entry.error(unknown_name(
                "itrace option",
                entry.key,
                OPTIONS.map(|(name, ..)| name),
            )));
        };
        let option = match unit {
            Some(unit) if entry.value.is_integer() => format!("{letter}{}{unit}", entry.integer()?),
            Some("i") if entry.value.is_str() => format!("{letter}{}", entry.string()?),
            Some(_) if !entry.value.is_bool() => {
                return Err(entry.wrong_type("a number, true or false"));
            }
            _ if entry.boolean()? => letter.to_string(),
            _ => continue,
        };
        match option.parse::<hwtrace_api::Itrace>() {
            Ok(parsed) if parsed.letters.len() == 1 => letters.extend([option.as_str(), ","]),
            Ok(_) => {
                return Err(entry.error(format_args!(
                    "bad {}: expected a period, such as \"100us\"",
                    entry.key
                )));
            }
            Err(fault) => return Err(entry.error(format_args!("bad {}: {fault}", entry.key))),
        }
    }
    // No letters would mean perf's defaults, and so turn on what the table turns off.
    if letters.is_empty() {
        return Err(table.error("`itrace` turns nothing on; add an option, or leave it out"));
    }
    Ok(letters)
}
