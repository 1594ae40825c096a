//! The browser's state, and what each action does to it.

use std::path::Path;

use hwtrace_api::{Outcome, Result};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::keys::{self, Action, Prompt, ROW_STEPS};
use super::navigate::{Offer, Origin};
use super::popup::Popup;
use super::request::{Function, Request, Subject, Zoom};
use super::view::{Pane, View};
use super::worker::Worker;
use crate::flags::job::percent;

pub struct Browser {
    worker: Worker,
    /// What the title calls the capture.
    pub name: String,
    /// The views that Esc goes back through. The current one is the last.
    pub history: Vec<View>,
    /// The request that the worker has, and the percentage of it that is done.
    pub pending: Option<(Request, u64)>,
    pub popup: Option<Popup>,
    /// What the user is being asked, and has typed so far.
    pub prompt: Option<(Prompt, String)>,
    /// It is shown until the next key.
    pub message: Option<String>,
    percent_limit: f64,
    is_done: bool,
}

impl Browser {
    pub fn new(worker: Worker, capture: &Path, first: Request, percent_limit: f64) -> Self {
        let name =
            capture.file_name().unwrap_or(capture.as_os_str()).to_string_lossy().into_owned();
        let (history, pending, popup, prompt, message, is_done) = Default::default();
        let mut browser =
            Self { worker, name, history, pending, popup, prompt, message, percent_limit, is_done };
        browser.go(first);
        browser
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    fn is_in_listing(&self) -> bool {
        self.history.last().is_some_and(|view| matches!(view.pane(), Pane::Listing(_)))
    }

    pub fn say(&mut self, message: impl Into<String>) {
        self.message = Some(message.into());
    }

    /// Stops the worker, and gives the outcome of the first view.
    pub fn finish(self) -> Outcome {
        self.worker.cancel();
        self.history.into_iter().next().map_or_else(Outcome::default, |first| Outcome {
            notes: first.warnings,
            incomplete: first.is_incomplete,
            ..Outcome::default()
        })
    }

    /// Takes the worker's progress or its reply, and returns whether the screen has changed. Without
    /// the first view there is nothing to browse, so that one's error is returned.
    pub fn hear_from_worker(&mut self) -> Result<bool> {
        let Some((request, percent_done)) = &mut self.pending else { return Ok(false) };
        // A new view must not take the keys that were meant for a menu or a prompt of the old one.
        let is_engaged =
            !self.history.is_empty() && (self.popup.is_some() || self.prompt.is_some());
        match (!is_engaged).then(|| self.worker.reply()).flatten() {
            None => {
                let now = self.worker.percent_done();
                return Ok(std::mem::replace(percent_done, now) != now);
            }
            Some(Ok(view)) => self.show(view),
            Some(Err(error)) if self.history.is_empty() => return Err(error),
            Some(Err(error)) => {
                self.popup =
                    Some(Popup::text(&request.to_string(), [(String::new(), error.to_string())]));
            }
        }
        (self.pending, self.message) = (None, None);
        Ok(true)
    }

    fn show(&mut self, mut view: View) {
        if view.request.subject.is_overview() {
            view.tables().for_each(|table| table.set_percent_limit(self.percent_limit));
        }
        // After a zoom, the user is still looking at the same table.
        if let Some(old) = self.history.last()
            && (&old.request.subject, old.panes.len()) == (&view.request.subject, view.panes.len())
        {
            view.focus = old.focus;
        }
        self.history.push(view);
    }

    /// Asks for a view, unless it is the current one or the one before.
    fn go(&mut self, request: Request) {
        if self.pending.as_ref().is_some_and(|(pending, _)| *pending == request) {
            return;
        }
        self.cancel();
        match self.history.iter().rev().take(2).position(|view| view.request == request) {
            Some(steps) => self.history.truncate(self.history.len() - steps),
            None => {
                self.worker.ask(request.clone());
                self.pending = Some((request, 0));
            }
        }
    }

    /// Returns whether there was a request to cancel.
    fn cancel(&mut self) -> bool {
        self.worker.cancel();
        self.pending.take().is_some()
    }

    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) {
        self.message = None;
        match (code, modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('c'), true) => self.is_done = true,
            (KeyCode::Char('h'), true) => self.press(KeyCode::Backspace.into()),
            (KeyCode::Char('u'), true) if self.prompt.is_some() => self.edit(String::clear),
            (KeyCode::Char(_), true) => {}
            // Esc and a letter that arrive together look like Alt and that letter.
            (KeyCode::Char(_), _) if modifiers.contains(KeyModifiers::ALT) => {
                [KeyCode::Esc, code].into_iter().for_each(|code| self.press(code.into()));
            }
            _ if self.prompt.is_some() => self.press_in_prompt(code),
            _ if self.popup.is_some() => self.press_in_popup(code),
            _ => match keys::action(code, self.is_in_listing()) {
                Some(action) => self.act(action),
                None => self.say(format!("{code} does nothing here. ? lists the keys.")),
            },
        }
    }

    fn press_in_popup(&mut self, key: KeyCode) {
        let Some(mut popup) = self.popup.take() else { return };
        let offer = match (keys::motion(key), key) {
            (Some(motion), _) => {
                popup.make(motion);
                self.popup = Some(popup);
                return;
            }
            (_, KeyCode::Enter | KeyCode::Right) => popup.offer(None),
            (_, KeyCode::Char(letter)) => popup.offer(Some(letter)),
            _ => None,
        };
        offer.into_iter().for_each(|offer| self.go(offer.request.clone()));
    }

    fn press_in_prompt(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(letter) => self.edit(|text| text.push(letter)),
            KeyCode::Backspace => self.edit(|text| _ = text.pop()),
            KeyCode::Esc => {
                self.edit(String::clear);
                self.prompt = None;
            }
            KeyCode::Enter => {
                if let Some((prompt, text)) = self.prompt.take() {
                    self.accept(prompt, text.trim());
                }
            }
            _ => {}
        }
    }

    /// A table is searched as the user types.
    fn edit(&mut self, edit: impl FnOnce(&mut String)) {
        let Some((prompt, text)) = &mut self.prompt else { return };
        edit(text);
        if let (Prompt::Search, Some(Pane::Table(table))) =
            (prompt, self.history.last_mut().map(View::pane_mut))
        {
            table.search(text);
        }
    }

    fn ask(&mut self, prompt: Prompt, request: &Request) {
        let text = match (prompt, &request.subject) {
            (Prompt::Sort, Subject::Info | Subject::Callers(_) | Subject::Type(_)) => {
                return self.say("This view has no --sort.");
            }
            (Prompt::Sort, _) => request.sort.join(","),
            (Prompt::Condition, _) => request.condition().unwrap_or_default().to_owned(),
            (Prompt::Search | Prompt::PercentLimit, _) => String::new(),
        };
        self.prompt = Some((prompt, text));
        self.edit(|_| {});
    }

    fn accept(&mut self, prompt: Prompt, text: &str) {
        let Some(view) = self.history.last_mut() else { return };
        let request = view.request.clone();
        match prompt {
            Prompt::Search => {
                if let Pane::Listing(listing) = view.pane_mut() {
                    listing.set_search(text);
                    self.act(Action::Find { forwards: true });
                }
            }
            Prompt::PercentLimit => match if text.is_empty() { Ok(0.0) } else { percent(text) } {
                Ok(limit) => {
                    self.percent_limit = limit;
                    view.tables().for_each(|table| table.set_percent_limit(limit));
                }
                Err(fault) => self.say(format!("Bad limit: {fault}.")),
            },
            Prompt::Sort => {
                let sort = text.split([',', ' ']).filter(|key| !key.is_empty()).map(String::from);
                self.go(Request { sort: sort.collect(), ..request });
            }
            Prompt::Condition if text.is_empty() => {
                self.go(request.without(|zoom| matches!(zoom, Zoom::Where(_))));
            }
            Prompt::Condition => self.go(request.zoomed(Zoom::Where(text.to_owned()))),
        }
    }

    fn act(&mut self, action: Action) {
        let in_listing = self.is_in_listing();
        let Some(view) = self.history.last_mut() else {
            match action {
                Action::Help => self.popup = Some(Popup::text("Keys", keys::help(false))),
                Action::Back | Action::Quit => self.is_done = true,
                _ => {}
            }
            return;
        };
        match (action, view.pane_mut()) {
            (Action::Move(motion), pane) => pane.cursor().make(motion),
            (Action::Scroll { to_the_right }, pane) => {
                let has_scrolled = match pane {
                    Pane::Table(table) => table.scroll(to_the_right),
                    Pane::Listing(listing) => listing.scroll(to_the_right),
                };
                // As in perf, Left goes back once there is nothing to scroll.
                if !has_scrolled && !to_the_right {
                    self.act(Action::Back);
                }
            }
            (Action::MoveFocus(by), _) => view.move_focus(by),
            (Action::Ask(prompt), _) => {
                let request = view.request.clone();
                self.ask(prompt, &request);
            }
            (Action::SortBy(column), Pane::Table(table)) => table.sort_by(column),
            (Action::SortByNeighbour(by), Pane::Table(table)) => table.sort_by_neighbour(by),
            (Action::WholeRow, Pane::Table(table)) => {
                self.popup = Some(Popup::text("The row", table.selected_values()));
            }
            (Action::Hottest, Pane::Listing(listing)) => listing.go_to_hottest(),
            (Action::NextHottest(by), Pane::Listing(listing)) => listing.go_to_next_hottest(by),
            (Action::ToggleSource, Pane::Listing(listing)) => listing.toggle_source(),
            (Action::Find { forwards }, Pane::Listing(listing)) => match listing.find(forwards) {
                true => {}
                false => self.say("No line holds that text. / starts a search."),
            },
            (Action::Follow, Pane::Listing(listing)) => {
                match listing.selected_target().cloned().zip(listing.text.function.clone()) {
                    Some((target, (_, own))) if target.symbol == own => {
                        listing.go_to_offset(target.offset)
                    }
                    Some((target, (dso, _))) => {
                        let callee = Function { dso: Some(dso), symbol: target.symbol };
                        let request =
                            Request { subject: Subject::Code(callee), ..view.request.clone() };
                        self.go(request);
                    }
                    None => self.say("This line is not a direct branch."),
                }
            }
            (Action::Take(step), _) => match self.origin().take(step) {
                Ok(offer) => self.go(offer.request),
                Err(reason) => self.say(reason),
            },
            (Action::RowMenu, _) => self.open_row_menu(),
            (Action::ViewMenu, _) => {
                let numbers = (1..).map(|number: u32| number.to_string());
                self.popup = Some(Popup::menu("Views", numbers.zip(self.origin().overviews())));
            }
            (Action::Notes, _) => self.popup = Some(notes(view)),
            (Action::Help, _) => self.popup = Some(Popup::text("Keys", keys::help(in_listing))),
            (Action::Back | Action::Quit, _) if self.pending.is_some() => {
                self.cancel();
                self.say("Cancelled.");
            }
            (Action::Back, Pane::Table(table)) if table.is_searched() => table.search(""),
            (Action::Back, _) => match self.history.len() {
                1 => self.say("This is the first view. q quits."),
                len => self.history.truncate(len - 1),
            },
            // As in perf, a view is left with all its zooms.
            (Action::Quit, _) => {
                let subject = view.request.subject.clone();
                match self.history.iter().rposition(|view| view.request.subject != subject) {
                    Some(other) => self.history.truncate(other + 1),
                    None => self.is_done = true,
                }
            }
            // The keys of the other kind of pane.
            _ => {}
        }
    }

    fn origin(&self) -> Origin<'_> {
        Origin::new(&self.history).expect("actions wait for the first view")
    }

    /// A row that leads nowhere, such as one of the losses, is shown whole instead.
    fn open_row_menu(&mut self) {
        let origin = self.origin();
        let offer = |(key, step): (char, _)| Some((key.to_string(), origin.take(step).ok()?));
        let mut offers: Vec<(String, Offer)> = ROW_STEPS.into_iter().filter_map(offer).collect();
        offers.retain(|(_, offer)| {
            self.history.last().is_some_and(|view| view.request != offer.request)
        });
        match offers.is_empty() {
            true => self.act(Action::WholeRow),
            false => self.popup = Some(Popup::menu("This row", offers)),
        }
    }
}

/// All that the view's answer says besides its tables, with the losses first.
fn notes(view: &View) -> Popup {
    let totals = view.known_totals().map(|(name, value)| format!("{name}: {value}"));
    let verdict = view.loss().is_none().then(|| "All of the trace decoded.".to_owned());
    let said = view.losses.iter().chain(view.remarks());
    let all = verdict.into_iter().chain(said.cloned()).chain(totals);
    Popup::text("Losses, notes and totals", all.map(|text| ("•".to_owned(), text)))
}
