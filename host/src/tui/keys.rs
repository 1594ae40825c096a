//! What each key does. Those that perf's browsers have too mean the same here.

use ratatui::crossterm::event::KeyCode::{self, *};

use super::cursor::Motion;
use super::navigate::Step;

#[derive(Clone, Copy)]
pub enum Action {
    Move(Motion),
    Scroll { to_the_right: bool },
    MoveFocus(isize),
    Take(Step),
    Ask(Prompt),
    SortBy(usize),
    SortByNeighbour(isize),
    WholeRow,
    Follow,
    Hottest,
    NextHottest(isize),
    Find { forwards: bool },
    ToggleSource,
    RowMenu,
    ViewMenu,
    Notes,
    Help,
    Back,
    Quit,
}

/// What the user can be asked to type.
#[derive(Clone, Copy, PartialEq)]
pub enum Prompt {
    Search,
    PercentLimit,
    Sort,
    Condition,
}

/// The steps that the menu of a row offers, in its order.
pub const ROW_STEPS: [(char, Step); 7] = [
    ('a', Step::Annotate),
    ('+', Step::Callers),
    ('c', Step::Calls),
    ('f', Step::Fields),
    ('t', Step::ZoomThread),
    ('d', Step::ZoomBinary),
    ('z', Step::ZoomRow),
];

pub fn motion(key: KeyCode) -> Option<Motion> {
    Some(match key {
        Up => Motion::Lines(-1),
        Down => Motion::Lines(1),
        PageUp => Motion::Pages(-1),
        PageDown | Char(' ') => Motion::Pages(1),
        Home => Motion::First,
        End => Motion::Last,
        _ => return None,
    })
}

pub fn action(key: KeyCode, in_listing: bool) -> Option<Action> {
    let step =
        ROW_STEPS.iter().find(|(letter, _)| key == Char(*letter)).map(|it| Action::Take(it.1));
    let own = if in_listing { listing_action(key) } else { table_action(key) };
    own.or(step).or(motion(key).map(Action::Move)).or(common_action(key))
}

fn common_action(key: KeyCode) -> Option<Action> {
    Some(match key {
        Left | Right => Action::Scroll { to_the_right: key == Right },
        Char('e' | 'E') => Action::Take(Step::Callers),
        Char('k') => Action::Take(Step::ZoomKernel),
        Char('T') => Action::Take(Step::Threads),
        Char('I') => Action::Take(Step::Inline),
        Char('i') => Action::Take(Step::Info),
        Char('/') => Action::Ask(Prompt::Search),
        Char('g') => Action::Ask(Prompt::Sort),
        Char('w') => Action::Ask(Prompt::Condition),
        Char('m') => Action::RowMenu,
        Char('v') => Action::ViewMenu,
        Char('l') => Action::Notes,
        Char('h' | '?') | F(1) => Action::Help,
        Esc | Backspace => Action::Back,
        Char('q') => Action::Quit,
        _ => return None,
    })
}

fn table_action(key: KeyCode) -> Option<Action> {
    Some(match key {
        Enter => Action::RowMenu,
        Tab => Action::MoveFocus(1),
        BackTab => Action::MoveFocus(-1),
        Char(digit @ '0'..='9') => Action::SortBy(digit as usize - '0' as usize),
        Char('<') => Action::SortByNeighbour(-1),
        Char('>') => Action::SortByNeighbour(1),
        Char('R') => Action::SortByNeighbour(0),
        Char('L') => Action::Ask(Prompt::PercentLimit),
        Char('V') => Action::WholeRow,
        _ => return None,
    })
}

fn listing_action(key: KeyCode) -> Option<Action> {
    Some(match key {
        Enter => Action::Follow,
        Tab => Action::NextHottest(1),
        BackTab => Action::NextHottest(-1),
        Char('H') => Action::Hottest,
        Char('<') => Action::MoveFocus(-1),
        Char('>') => Action::MoveFocus(1),
        Char('s') => Action::ToggleSource,
        Char('n') => Action::Find { forwards: true },
        Char('N') => Action::Find { forwards: false },
        _ => return None,
    })
}

const TABLE_HELP: &[(&str, &str)] = &[
    ("Enter m", "Menu of what can be done with the row"),
    ("Tab Shift-Tab", "Next or previous table"),
    ("/", "Keep the rows that hold some words"),
    ("0-9 < > R", "Sort by a column, or the one beside it; reverse"),
    ("L", "Hide the rows below a percentage"),
    ("V", "Show the whole row"),
];

const LISTING_HELP: &[(&str, &str)] = &[
    ("Enter", "Follow a branch or a call"),
    ("H Tab Shift-Tab", "The hottest line; the next or the previous"),
    ("/ n N", "Search; find the next or the previous"),
    ("s", "Show or hide the source"),
    ("< >", "Other functions that have this name"),
];

const COMMON_HELP: &[(&str, &str)] = &[
    ("a f", "Annotate the function; draw the type's fields"),
    ("+ e E", "Its callers and callees"),
    ("c", "Its costliest calls"),
    ("t d k", "Zoom in or out: the thread, the binary, the kernel"),
    ("z", "Zoom into the row's call or records"),
    ("g w", "Type a new --sort, or a --where"),
    ("I", "Show or hide inlined functions"),
    ("v T", "Other views, such as mem and c2c; the threads"),
    ("l i", "Losses, totals and notes; the recording"),
    ("↑ ↓ PgUp PgDn", "Move; so do Space, Home and End"),
    ("← →", "Scroll the columns"),
    ("Esc", "Cancel, end the search, zoom out, or go back"),
    ("q Ctrl-C", "Leave this view; quit at once"),
];

/// Each line of the help: some keys, and what they do.
pub fn help(in_listing: bool) -> impl Iterator<Item = (String, String)> {
    let own = if in_listing { LISTING_HELP } else { TABLE_HELP };
    own.iter().chain(COMMON_HELP).map(|&(keys, text)| (keys.to_owned(), text.to_owned()))
}
