//! Annotated code, or a type's fields, on the screen.

use hwtrace_api::{BranchTarget, LineKind, TextLine, TextListing};
use ratatui::style::Style;

use super::canvas::{BOLD, Canvas, GAP, PLAIN, SELECTED, heat, width};
use super::cursor::Cursor;

/// Measures are hidden to give the code this many columns.
const CODE_WIDTH: usize = 48;
/// Once the measures have scrolled away, the code scrolls by this many characters.
const CODE_STEP: usize = 16;

pub struct Listing {
    pub text: TextListing,
    /// The indexes of the lines that are not hidden.
    shown: Vec<usize>,
    shows_source: bool,
    search: String,
    /// How many steps it is scrolled to the right: one for each measure, and then along the code.
    scrolled: usize,
    /// Whether it was last drawn with a measure hidden or a line cut.
    overflows: bool,
    pub cursor: Cursor,
}

impl Listing {
    /// It starts on its hottest line.
    pub fn new(text: TextListing) -> Self {
        let mut listing = Self {
            shown: (0..text.lines.len()).collect(),
            cursor: Cursor::new(text.lines.len()),
            text,
            shows_source: true,
            search: String::new(),
            scrolled: 0,
            overflows: false,
        };
        listing.go_to_hottest();
        listing
    }

    fn line(&self, place: usize) -> &TextLine {
        &self.text.lines[self.shown[place]]
    }

    /// The places of the lines that have a share, the hottest first.
    fn ranked(&self) -> Vec<usize> {
        let mut places =
            Vec::from_iter((0..self.shown.len()).filter(|&it| self.line(it).share > 0.0));
        places.sort_by(|&a, &b| self.line(b).share.total_cmp(&self.line(a).share));
        places
    }

    pub fn go_to_hottest(&mut self) {
        self.cursor.go_to(self.ranked().first().copied().unwrap_or(0));
    }

    /// Goes so many places down the ranking, and round at its ends.
    pub fn go_to_next_hottest(&mut self, by: isize) {
        let ranked = self.ranked();
        match ranked.iter().position(|&place| place == self.cursor.line()) {
            Some(rank) => {
                self.cursor
                    .go_to(ranked[(rank as isize + by).rem_euclid(ranked.len() as isize) as usize]);
            }
            None => self.go_to_hottest(),
        }
    }

    /// Where the selected line goes, if it is a direct branch.
    pub fn selected_target(&self) -> Option<&BranchTarget> {
        match &self.text.lines[*self.shown.get(self.cursor.line())?].kind {
            LineKind::Instruction { target, .. } => target.as_ref(),
            _ => None,
        }
    }

    /// Goes to the instruction at `wanted`, or to the line that stands for it if it is left out.
    pub fn go_to_offset(&mut self, wanted: u64) {
        let offset = |place| match self.line(place).kind {
            LineKind::Instruction { offset, .. } => Some((place, offset)),
            _ => None,
        };
        let before =
            (0..self.shown.len()).filter_map(offset).take_while(|it| it.1 <= wanted).last();
        self.cursor.go_to(before.map_or(0, |(place, offset)| place + usize::from(offset < wanted)));
    }

    pub fn toggle_source(&mut self) {
        let selected = self.shown.get(self.cursor.line()).copied().unwrap_or(0);
        self.shows_source ^= true;
        let is_shown = |&it: &usize| {
            self.shows_source || !matches!(self.text.lines[it].kind, LineKind::Source)
        };
        self.shown = (0..self.text.lines.len()).filter(is_shown).collect();
        self.cursor.reset(self.shown.len(), self.shown.partition_point(|&it| it < selected));
    }

    pub fn set_search(&mut self, text: &str) {
        self.search = text.to_lowercase();
    }

    /// Goes to the next line that holds the search, round the ends. Returns whether there is one.
    pub fn find(&mut self, forwards: bool) -> bool {
        let (start, len) = (self.cursor.line(), self.shown.len());
        let mut places =
            (1..=len).map(|by| (if forwards { start + by } else { start + len - by }) % len);
        let found = places.find(|&it| self.line(it).code.to_lowercase().contains(&self.search));
        found.filter(|_| !self.search.is_empty()).map(|place| self.cursor.go_to(place)).is_some()
    }

    /// Scrolls by one step, and returns whether there was anything to scroll to.
    pub fn scroll(&mut self, to_the_right: bool) -> bool {
        let next = match to_the_right {
            true => self.overflows.then_some(self.scrolled + 1),
            false => self.scrolled.checked_sub(1),
        };
        next.map(|next| self.scrolled = next).is_some()
    }

    pub fn height(&self) -> usize {
        1 + self.text.column_names.len() + self.text.lines.len()
    }

    /// The share always, and then the next measure and as many more as leave room for the code.
    fn fitting_columns(&self, room: usize) -> Vec<usize> {
        let widths = &self.text.widths;
        let mut columns = Vec::from_iter([0].into_iter().chain(1 + self.scrolled..widths.len()));
        let needed = |columns: &[usize]| columns.iter().map(|&it| widths[it] + GAP).sum::<usize>();
        while columns.len() > 2 && needed(&columns) + CODE_WIDTH > room {
            columns.pop();
        }
        columns
    }

    pub fn draw(
        &mut self,
        canvas: &mut Canvas<'_>,
        (number, style): (&str, Style),
        has_focus: bool,
    ) {
        let (columns, all) = (self.fitting_columns(canvas.width()), self.text.widths.len());
        let skipped = CODE_STEP * (1 + self.scrolled).saturating_sub(all);
        let marker = if columns.len() < all { " ←→" } else { "" };
        // The counts follow the last colon. Where the heading does not fit, the long path gives way.
        let heading = &self.text.heading[0];
        let (name, counts) = heading.split_at(heading.rfind(": ").map_or(0, |colon| colon + 1));
        let counts = format!("{}{marker}", counts.trim_start());
        canvas.line(style).at_end(&counts, PLAIN).text(number, PLAIN).text(name, PLAIN);
        for names in &self.text.column_names {
            let names = self.text.measures(names, &columns);
            if !names.trim().is_empty() {
                canvas.line(BOLD).text(&names, PLAIN);
            }
        }
        self.overflows = self.scrolled + columns.len() < all;
        for place in self.cursor.window(canvas.height()) {
            let line = self.line(place);
            let style = match line.kind {
                _ if has_focus && place == self.cursor.line() => SELECTED,
                LineKind::Source => PLAIN.cyan(),
                _ => heat(line.share),
            };
            let text = self.text.measures(line, &columns)
                + &String::from_iter(line.code.chars().skip(skipped));
            self.overflows |= width(text.trim_end()) > canvas.width();
            canvas.line(style).text(text.trim_end(), PLAIN);
        }
    }
}
