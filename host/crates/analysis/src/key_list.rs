//! A list of keys or columns, as `--sort` and `--columns` take it.
//!
//! The list replaces the usual keys, unless it is empty or its first word starts with `+`.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::Key;

/// Whether `words` come after the usual keys.
pub fn adds_to_usual(words: &[String]) -> bool {
    words.first().is_none_or(|first| first.starts_with('+'))
}

/// The key's name in one word of the list.
pub fn name_in(word: &str) -> &str {
    word.trim().trim_start_matches('+')
}

/// The names of all the keys that `words` stand for.
pub fn with_usual_keys(words: &[String], usual: &[impl AsRef<str>]) -> Vec<String> {
    let usual = usual.iter().map(AsRef::as_ref).filter(|_| adds_to_usual(words));
    usual.chain(words.iter().map(|word| name_in(word))).map(String::from).collect()
}

/// Each of `keys` once, where it first comes. Two names can stand for one key.
pub fn distinct<K: Copy + Into<Key>>(keys: impl IntoIterator<Item = Result<K>>) -> Result<Vec<K>> {
    let mut kept = Vec::<K>::new();
    for key in keys {
        let key = key?;
        match kept.iter().map(|&it| it.into()).find(|&it| it == key.into()) {
            None => kept.push(key),
            Some(same) if same.interval() != key.into().interval() => return Err(two_times()),
            Some(_) => {}
        }
    }
    Ok(kept)
}

pub fn two_times() -> Error {
    Error::Usage("two columns would both be called `time`; keep one of them".to_owned())
}
