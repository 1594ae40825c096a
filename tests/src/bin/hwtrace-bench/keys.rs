//! How long the keys of `report --tui` take, in a pseudo-terminal.

use std::time::Instant;

use anyhow::{Result, ensure};
use hwtrace_tests::Pty;
use hwtrace_tests::key::{DOWN, END, ESCAPE, HOME, PAGE_DOWN};

use crate::inputs::Input;
use crate::jobs::command;

pub const INPUT: &str = "large/gcc";
pub const LINE: &str = "report --tui";
pub const HEADING: &str = "\
| Input | Key | Does | First frame, ms | Done, ms | Missed |
|---|---|---|--:|--:|---|";

/// A key must give its answer, or show progress, this soon.
const MAX_MILLISECONDS: f64 = 50.0;

/// In order: each key's name, its bytes and what it does.
const KEYS: [(&str, &str, &str); 22] = [
    ("Down", DOWN, "Moves"),
    ("PgDn", PAGE_DOWN, "Turns a page"),
    ("End", END, "Goes to the last row"),
    ("4", "4", "Sorts by name"),
    ("0", "0", "Sorts by count"),
    ("/", "/", "Starts a search"),
    ("e", "e", "Searches"),
    ("Esc", ESCAPE, "Ends the search"),
    ("Home", HOME, "Goes to the first row"),
    ("a", "a", "Annotates"),
    ("Tab", "\t", "Goes to the next hottest line"),
    ("q", "q", "Goes back"),
    ("c", "c", "Lists the costliest calls"),
    ("q", "q", "Goes back"),
    ("+", "+", "Shows callers and callees"),
    ("+", "+", "Shows those of a caller"),
    ("Esc", ESCAPE, "Goes back"),
    ("q", "q", "Goes back"),
    ("d", "d", "Zooms into a binary"),
    ("d", "d", "Zooms out"),
    ("I", "I", "Shows inlined functions"),
    ("?", "?", "Shows the help"),
];

/// A row for each key, with its least times in `runs` sessions.
pub fn rows(input: &Input, runs: usize) -> Result<Vec<Vec<String>>> {
    let mut best = [[f64::INFINITY; 2]; KEYS.len()];
    for _ in 0..runs.max(1) {
        let mut pty = Pty::start(&command(LINE, input, None));
        pty.resize(200, 50).until("the report", |it| it.lines()[49].starts_with("? keys"));
        for ((_, bytes, what), best) in KEYS.iter().zip(&mut best) {
            let (start, before) = (Instant::now(), pty.frames);
            let milliseconds = || 1e3 * start.elapsed().as_secs_f64();
            pty.press(bytes).until(what, |it| it.frames > before);
            best[0] = best[0].min(milliseconds());
            pty.hides("Decoding");
            best[1] = best[1].min(milliseconds());
            // The help is the only box that is not an error.
            let has_failed = pty.has("┌") && !pty.has("┌─ Keys");
            ensure!(!has_failed, "{what} failed:\n{}", pty.screen().contents());
        }
    }
    let row = |((key, _, what), [first, done]): ((&str, _, &str), [f64; 2])| {
        let missed = (first > MAX_MILLISECONDS).then(|| format!("{MAX_MILLISECONDS} ms"));
        let times = [first, done].map(|time| format!("{time:.0}"));
        let names = [input.name.clone(), format!("`{key}`"), what.to_owned()];
        names.into_iter().chain(times).chain([missed.unwrap_or_default()]).collect()
    };
    Ok(KEYS.into_iter().zip(best).map(row).collect())
}
