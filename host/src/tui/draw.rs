//! Lays the browser out: a title, the view's totals and notes, its panes, and a line for hints.

use ratatui::Frame;

use super::browser::Browser;
use super::canvas::{BOLD, Canvas, DIM, GAP, Line, PLAIN, SELECTED, width};
use super::keys::Prompt;
use super::navigate::{Origin, Step};
use super::view::{Pane, View};

/// For each so many lines of the screen, a view gets one for totals and one for notes. `l` shows all.
const LINES_PER_NOTE: usize = 10;
/// A pane that gets fewer lines would show no row.
const LEAST_PANE_HEIGHT: usize = 3;
const BAR_WIDTH: usize = 20;

pub fn draw(browser: &mut Browser, frame: &mut Frame<'_>) {
    let area = frame.area();
    let mut canvas = Canvas { buffer: frame.buffer_mut(), area };
    let mut body = canvas.part(canvas.height().saturating_sub(1));
    let whole_body = body.area;
    draw_title(browser, &mut body.line(SELECTED));
    if let Some(view) = browser.history.last_mut() {
        draw_view(view, &mut body);
    }
    if let Some(popup) = &mut browser.popup {
        popup.draw(Canvas { area: whole_body, ..body });
    }
    let room = canvas.width();
    let mut status = canvas.line(PLAIN);
    draw_status(browser, &mut status, room);
    if browser.prompt.is_some() {
        let end = status.position();
        frame.set_cursor_position(end);
    }
}

fn draw_title(browser: &Browser, line: &mut Line<'_>) {
    let Some(view) = browser.history.last() else {
        line.text(&browser.name, BOLD);
        return;
    };
    match view.loss() {
        Some(loss) => line.at_end(&format!(" {loss} (l) "), BOLD.red()),
        None => line.at_end("100% decoded", PLAIN),
    };
    line.text(&format!("{}: {}", browser.name, view.request), BOLD);
}

fn draw_view(view: &mut View, canvas: &mut Canvas<'_>) {
    let most = canvas.height() / LINES_PER_NOTE;
    for line in lines_of_totals(view, canvas.width()).iter().take(most.max(1)) {
        canvas.line(PLAIN).text(line, PLAIN);
    }
    let notes = Vec::from_iter(view.remarks());
    for (number, note) in (1..=most).zip(&notes) {
        let mut line = canvas.line(DIM);
        if number == most && most < notes.len() {
            line.at_end(&format!("{} more (l)", notes.len() - most), PLAIN);
        }
        line.text(note, PLAIN);
    }

    let wanted = Vec::from_iter(view.panes.iter().map(Pane::height));
    let heights = share_out(&wanted, view.focus, canvas.height());
    for (place, (pane, height)) in view.panes.iter_mut().zip(heights).enumerate() {
        let (has_focus, mut canvas) = (place == view.focus, canvas.part(height));
        let number = match wanted.len() {
            1 => String::new(),
            count => format!("{} {}/{count} ", if has_focus { "▶" } else { " " }, place + 1),
        };
        let title = (&*number, if has_focus { BOLD.underlined() } else { PLAIN.underlined() });
        match pane {
            _ if height == 0 => {}
            Pane::Table(table) => table.draw(&mut canvas, title, has_focus),
            Pane::Listing(listing) => listing.draw(&mut canvas, title, has_focus),
        }
    }
}

/// Lines break between totals, since a number that is cut would read as another.
fn lines_of_totals(view: &View, room: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for total in view.known_totals().map(|(name, value)| format!("{name} {value}")) {
        match lines.last_mut().filter(|line| width(line) + GAP + width(&total) <= room) {
            Some(line) => *line += &format!("{:GAP$}{total}", ""),
            None => lines.push(total),
        }
    }
    lines
}

/// How many lines each pane gets. The one with the focus gets what it wants, up to two thirds if
/// others want the rest. Its neighbours follow, first those above that fit whole.
fn share_out(wanted: &[usize], focus: usize, room: usize) -> Vec<usize> {
    let mut heights = vec![0; wanted.len()];
    heights[focus] = wanted[focus].min(room - room / 3);
    let mut left = room - heights[focus];
    let mut give = |place: usize, least: usize| {
        let height = wanted[place].min(left);
        let fits = height >= least.min(wanted[place]);
        if fits {
            (heights[place], left) = (height, left - height);
        }
        fits
    };
    let top = (0..focus).rev().find(|&above| !give(above, usize::MAX));
    (focus + 1..wanted.len()).all(|below| give(below, LEAST_PANE_HEIGHT));
    top.map(|above| give(above, LEAST_PANE_HEIGHT));
    heights[focus] = wanted[focus].min(heights[focus] + left);
    heights
}

fn draw_status(browser: &Browser, line: &mut Line<'_>, room: usize) {
    if let Some((prompt, text)) = &browser.prompt {
        let label = match prompt {
            Prompt::Search => "/",
            Prompt::PercentLimit => "--percent-limit ",
            Prompt::Sort => "--sort ",
            Prompt::Condition => "--where ",
        };
        // The end of a long text stays in sight, since that is where the user types.
        let mut tails = text.char_indices().map(|(start, _)| &text[start..]);
        let tail = tails.find(|tail| width(label) + width(tail) < room).unwrap_or_default();
        line.text(label, BOLD).text(tail, PLAIN);
    } else if let Some((request, percent)) = &browser.pending {
        let bar = "█".repeat(*percent as usize * BAR_WIDTH / 100);
        line.at_end("Esc cancels", DIM)
            .text(&format!("Decoding {bar:░<BAR_WIDTH$} {percent:3}% "), BOLD);
        line.text(&browser.message.clone().unwrap_or_else(|| request.to_string()), PLAIN);
    } else if let Some(message) = &browser.message {
        line.text(message, BOLD);
    } else {
        line.text(&hint(&browser.history).unwrap_or_default(), DIM);
    }
}

/// The main keys that would do something in the current view.
fn hint(history: &[View]) -> Option<String> {
    let (view, origin) = (history.last()?, Origin::new(history)?);
    let if_possible = |step, text| origin.take(step).is_ok().then_some(text);
    let callers = if_possible(Step::Callers, "+ callers");
    let own = match view.pane() {
        Pane::Table(_) => vec![
            Some("Enter menu"),
            if_possible(Step::Annotate, "a annotate").or(if_possible(Step::Fields, "f fields")),
            callers,
            (view.panes.len() > 1).then_some("Tab next"),
            Some("/ search"),
            Some("v views"),
        ],
        // A narrow screen cuts the name of a branch's target off its line.
        Pane::Listing(listing) => match listing.selected_target() {
            Some(target) => return Some(format!("? keys  Enter follows to {target}")),
            None => vec![Some("Tab next hottest"), Some("s source"), Some("/ search"), callers],
        },
    };
    let leave = if history.len() > 1 { "Esc back" } else { "q quit" };
    Some(
        Vec::from_iter(["? keys"].into_iter().chain(own.into_iter().flatten()).chain([leave]))
            .join("  "),
    )
}
