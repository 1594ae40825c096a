//! Puts text on the screen. All text goes through here, so none of it can act as a control code.

use hwtrace_api::text::printable;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dim();
pub const SELECTED: Style = Style::new().reversed();

/// The spaces between two columns.
pub const GAP: usize = 2;

/// How many columns of the screen `text` takes.
pub fn width(text: &str) -> usize {
    Span::raw(printable(text)).width()
}

/// The colour of a share from 0 to 1, with perf's thresholds.
pub fn heat(share: f64) -> Style {
    match share {
        0.05.. => PLAIN.red(),
        0.005.. => PLAIN.green(),
        _ => PLAIN,
    }
}

/// A part of the screen that is filled from the top.
pub struct Canvas<'b> {
    pub buffer: &'b mut Buffer,
    /// What is still free.
    pub area: Rect,
}

/// One line of the screen that is filled from the left.
pub struct Line<'b> {
    buffer: &'b mut Buffer,
    /// What is still free. It is empty for a line that the screen has no room for.
    area: Rect,
}

impl Canvas<'_> {
    pub fn width(&self) -> usize {
        self.area.width.into()
    }

    pub fn height(&self) -> usize {
        self.area.height.into()
    }

    /// Takes the next `height` lines.
    pub fn part(&mut self, height: usize) -> Canvas<'_> {
        let area = Rect { height: height.min(self.height()) as u16, ..self.area };
        (self.area.y, self.area.height) = (area.bottom(), self.area.height - area.height);
        Canvas { buffer: self.buffer, area }
    }

    /// Takes the next line, and gives all of it a `style`.
    pub fn line(&mut self, style: Style) -> Line<'_> {
        let Canvas { buffer, area } = self.part(1);
        buffer.set_style(area, style);
        Line { buffer, area }
    }
}

impl Line<'_> {
    fn room(&self) -> usize {
        if self.area.is_empty() { 0 } else { self.area.width.into() }
    }

    pub fn skip(&mut self, columns: usize) -> &mut Self {
        let columns = columns.min(self.room()) as u16;
        (self.area.x, self.area.width) = (self.area.x + columns, self.area.width - columns);
        self
    }

    /// Writes `text` in the next `columns`. Where it does not fit, an ellipsis says so.
    pub fn cell(&mut self, text: &str, columns: usize, style: Style) -> &mut Self {
        let (Rect { x, y, .. }, columns) = (self.area, columns.min(self.room()));
        if columns > 0 {
            let is_cut = width(text) > columns;
            let room = columns - usize::from(is_cut);
            let (end, _) = self.buffer.set_stringn(x, y, printable(text), room, style);
            self.buffer.set_stringn(end, y, "…", is_cut.into(), style);
        }
        self.skip(columns)
    }

    pub fn text(&mut self, text: &str, style: Style) -> &mut Self {
        self.cell(text, width(text), style)
    }

    /// Writes `text` at the right end, and leaves what is before it free.
    pub fn at_end(&mut self, text: &str, style: Style) -> &mut Self {
        let before = self.room().saturating_sub(width(text));
        Line { buffer: self.buffer, area: self.area }.skip(before).text(text, style);
        self.area.width = before.saturating_sub(GAP) as u16;
        self
    }

    /// The column and the row at which the next text would go.
    pub fn position(&self) -> (u16, u16) {
        (self.area.x, self.area.y)
    }
}
