//! A box over the view: text to read, or a menu to choose from.

use hwtrace_api::text::printable;
use ratatui::layout::{Margin, Rect};
use ratatui::widgets::{Block, Clear, Widget};

use super::canvas::{BOLD, Canvas, GAP, PLAIN, SELECTED, width};
use super::cursor::{Cursor, Motion};
use super::navigate::Offer;

/// Longer lines are hard to read.
const MAX_WIDTH: usize = 110;
/// The border, and a space inside it at each side.
const MARGIN: Margin = Margin::new(2, 1);

pub struct Popup {
    title: String,
    /// A label and its text. Text with no label starts at the left edge.
    entries: Vec<(String, String)>,
    /// For a menu, where each entry leads.
    offers: Vec<Offer>,
    /// Text has no selected line, so there the cursor counts the places that it can scroll to.
    cursor: Cursor,
}

impl Popup {
    pub fn text(title: &str, entries: impl IntoIterator<Item = (String, String)>) -> Self {
        let entries = Vec::from_iter(entries);
        Self { title: title.to_owned(), entries, offers: Vec::new(), cursor: Cursor::default() }
    }

    /// Each offer comes after the key that chooses it.
    pub fn menu(title: &str, offers: impl IntoIterator<Item = (String, Offer)>) -> Self {
        let (entries, offers): (Vec<_>, Vec<_>) =
            offers.into_iter().map(|(key, offer)| ((key, offer.label.clone()), offer)).unzip();
        Self { title: title.to_owned(), cursor: Cursor::new(offers.len()), entries, offers }
    }

    /// The offer of the entry that has this key, or else of the selected one.
    pub fn offer(&self, key: Option<char>) -> Option<&Offer> {
        let has_key = |key: char| self.entries.iter().position(|it| it.0.chars().eq([key]));
        self.offers.get(key.map_or(Some(self.cursor.line()), has_key)?)
    }

    pub fn make(&mut self, motion: Motion) {
        self.cursor.make(motion);
    }

    /// The entries as lines of at most `room` columns. A menu keeps each on one line.
    fn lines(&self, indent: usize, room: usize) -> Vec<(&str, usize, String)> {
        let mut lines = Vec::new();
        for (label, text) in &self.entries {
            let (indent, text) = (if label.is_empty() { 0 } else { indent }, printable(text));
            let room =
                if self.offers.is_empty() { room.saturating_sub(indent) } else { usize::MAX };
            let labels = [label.as_str()].into_iter().chain(std::iter::repeat(""));
            let parts = labels.zip(textwrap::wrap(&text, room.max(1)));
            lines.extend(parts.map(|(label, part)| (label, indent, part.into_owned())));
        }
        lines
    }

    pub fn draw(&mut self, Canvas { buffer, area }: Canvas<'_>) {
        let (room, is_menu) = (area.inner(MARGIN), !self.offers.is_empty());
        let indent = self.entries.iter().map(|(label, _)| width(label) + GAP).max().unwrap_or(0);
        let mut cursor = std::mem::take(&mut self.cursor);
        let lines = self.lines(indent, MAX_WIDTH.min(room.width.into()));
        let widest = lines.iter().map(|(_, indent, text)| indent + width(text)).max().unwrap_or(0);
        let columns = widest.max(width(&self.title) + GAP).min(room.width.into()) as u16;
        let height = lines.len().min(room.height.into());
        let (outer_width, outer_height) = (columns + 2 * MARGIN.horizontal, height as u16 + 2);
        let outer = Rect {
            x: area.x + area.width.saturating_sub(outer_width) / 2,
            y: area.y + area.height.saturating_sub(outer_height) / 2,
            width: outer_width,
            height: outer_height,
        };
        let outer = outer.intersection(area);
        let window = if is_menu {
            cursor.window(height)
        } else {
            cursor.reset(lines.len() - height + 1, cursor.line());
            cursor.window(height);
            cursor.line()..cursor.line() + height
        };

        Clear.render(outer, buffer);
        Block::bordered().render(outer, buffer);
        let mut canvas = Canvas { buffer, area: outer.inner(Margin { vertical: 0, ..MARGIN }) };
        canvas.line(PLAIN).text(&format!(" {} ", self.title), BOLD);
        for place in window.clone() {
            let (label, indent, text) = &lines[place];
            let style = if is_menu && place == cursor.line() { SELECTED } else { PLAIN };
            canvas.line(style).cell(label, *indent, BOLD).text(text, PLAIN);
        }
        canvas.line(PLAIN).at_end(if window.end < lines.len() { " ↓ more " } else { "" }, BOLD);
        self.cursor = cursor;
    }
}
