//! One screen of the browser: the tables or listings that answer a request.

use hwtrace_api::{Answer, Contents, Value, measure_text};

use super::cursor::Cursor;
use super::listing::Listing;
use super::request::Request;
use super::table::Table;

pub struct View {
    pub request: Request,
    pub contents: Contents,
    /// There is at least one.
    pub panes: Vec<Pane>,
    /// The index of the pane that keys act on.
    pub focus: usize,
    pub totals: Vec<(String, Value)>,
    /// The sentences that head the same answer as text.
    pub notes: Vec<String>,
    /// What that would say on stderr, which includes the losses.
    pub warnings: Vec<String>,
    /// For each trace that has losses, a headline and then every cause.
    pub losses: Vec<String>,
    /// Whether the capture is cut short or damaged.
    pub is_incomplete: bool,
    /// `None` if the trace has gaps of unknown size.
    pub decoded_percent: Option<f64>,
}

#[expect(clippy::large_enum_variant, reason = "a view has only a few panes")]
pub enum Pane {
    Table(Table),
    Listing(Listing),
}

impl View {
    /// It has no totals and no notes yet.
    pub fn new<T>(
        request: Request,
        contents: Contents,
        panes: Vec<Pane>,
        answer: &Answer<T>,
    ) -> Self {
        let lossy = answer.health.traces.iter().filter(|trace| !trace.losses.is_empty());
        let losses = lossy.flat_map(|trace| {
            [trace.headline()].into_iter().chain(trace.losses.iter().map(ToString::to_string))
        });
        Self {
            request,
            contents,
            panes,
            focus: 0,
            totals: Vec::new(),
            notes: Vec::new(),
            warnings: answer.outcome.notes.clone(),
            losses: losses.collect(),
            is_incomplete: answer.outcome.incomplete,
            decoded_percent: answer.health.decoded_percent(),
        }
    }

    pub fn pane(&self) -> &Pane {
        &self.panes[self.focus]
    }

    pub fn pane_mut(&mut self) -> &mut Pane {
        &mut self.panes[self.focus]
    }

    /// Moves the focus by so many panes, going round at the ends.
    pub fn move_focus(&mut self, by: isize) {
        self.focus = (self.focus as isize + by).rem_euclid(self.panes.len() as isize) as usize;
    }

    pub fn tables(&mut self) -> impl Iterator<Item = &mut Table> {
        self.panes
            .iter_mut()
            .filter_map(|it| if let Pane::Table(table) = it { Some(table) } else { None })
    }

    /// The name and the text of each total that has a value.
    pub fn known_totals(&self) -> impl Iterator<Item = (&str, String)> {
        let known = self.totals.iter().filter(|(_, value)| *value != Value::Absent);
        known.map(|(name, value)| (name.as_str(), measure_text(value)))
    }

    /// Its notes, and then the warnings that are not about its losses.
    pub fn remarks(&self) -> impl Iterator<Item = &String> {
        let is_of_loss = |line: &str| self.losses.iter().any(|loss| line.contains(loss));
        self.notes.iter().chain(self.warnings.iter().filter(move |line| !is_of_loss(line)))
    }

    /// What is missing from the answer, in a few words, if anything is.
    pub fn loss(&self) -> Option<String> {
        match self.decoded_percent {
            _ if self.is_incomplete => Some("cut short or damaged".to_owned()),
            None => Some("gaps of unknown size".to_owned()),
            Some(percent) => (percent < 100.0).then(|| format!("{percent:.2}% decoded")),
        }
    }
}

impl Pane {
    pub fn cursor(&mut self) -> &mut Cursor {
        match self {
            Self::Table(table) => &mut table.cursor,
            Self::Listing(listing) => &mut listing.cursor,
        }
    }

    /// The names and values that say what the selected row is. In a listing, that is its function.
    pub fn selected_keys(&self) -> Vec<(&str, Value)> {
        match self {
            Self::Table(table) => table.selected_keys(),
            Self::Listing(listing) => {
                let keys = |(dso, symbol): &(String, String)| {
                    [("dso", Value::from(&**dso)), ("symbol", Value::from(&**symbol))]
                };
                listing.text.function.iter().flat_map(keys).collect()
            }
        }
    }

    /// How many lines it would fill, with its title.
    pub fn height(&self) -> usize {
        match self {
            Self::Table(table) => table.height(),
            Self::Listing(listing) => listing.height(),
        }
    }
}
