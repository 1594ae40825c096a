//! A table on the screen: its order, the rows that a search leaves, and the columns that fit.

use std::borrow::Cow;

use hwtrace_api::text::grouped;
use hwtrace_api::{Section, Value, key_text, measure_text};
use ratatui::style::Style;

use super::canvas::{BOLD, Canvas, GAP, Line, PLAIN, SELECTED, heat, width};
use super::cursor::Cursor;

/// Columns are hidden to give each name this much room.
const READABLE_WIDTH: usize = 12;
/// A measure that is text, such as a list of functions, is cut here.
const MAX_MEASURE_WIDTH: usize = 48;
/// That of `100.00%`.
const SHARE_WIDTH: usize = 7;

struct Column {
    name: String,
    /// The index of its value in a row.
    place: usize,
    is_key: bool,
    is_text: bool,
    /// Whether it is a key that several rows all share, and so tells none of them apart.
    is_common: bool,
    width: usize,
}

#[derive(Clone, Copy, PartialEq)]
struct Order {
    column: usize,
    descends: bool,
}

pub struct Table {
    pub section: Section,
    shares: Option<Vec<f64>>,
    /// Each row's keys in lower case. They are made once, so that a search keeps up with typing.
    searched_texts: Vec<String>,
    /// As in text: the measures, and then the keys.
    columns: Vec<Column>,
    /// `None` while the rows are as they came, in an order that is not that of their first column.
    order: Option<Order>,
    /// The indexes of all rows, in that order.
    ordered: Vec<usize>,
    /// Those of them that pass the search and the limit.
    shown: Vec<usize>,
    search: String,
    percent_limit: f64,
    /// The columns before this one are scrolled away.
    first_column: usize,
    /// As last drawn: the indexes of the columns with their widths, and whether any was cut or hidden.
    fitted: Vec<(usize, usize)>,
    overflows: bool,
    pub cursor: Cursor,
}

impl Column {
    fn new(section: &Section, place: usize, name: &str) -> Self {
        let is_key = place < section.keys.len();
        let is_text = section.rows.iter().any(|row| matches!(row[place], Value::Text(_)));
        let is_common = is_key
            && section.rows.len() > 1
            && section.rows.iter().all(|row| row[place] == section.rows[0][place]);
        // The heading has room for the arrow that shows the order.
        let (name, least) = (name.to_owned(), width(name) + 1);
        let mut column = Self { name, place, is_key, is_text, is_common, width: least };
        let widest = section.rows.iter().map(|row| width(&column.text(row))).max().unwrap_or(0);
        column.width =
            column.width.max(widest.min(if is_key { usize::MAX } else { MAX_MEASURE_WIDTH }));
        column
    }

    fn text<'r>(&self, row: &'r [Value]) -> Cow<'r, str> {
        if self.is_key { key_text(&row[self.place]) } else { measure_text(&row[self.place]).into() }
    }

    fn write(&self, text: &str, columns: usize, line: &mut Line<'_>) {
        let padding =
            if self.is_key || self.is_text { 0 } else { columns.saturating_sub(width(text)) };
        line.skip(padding).cell(text, columns - padding, PLAIN).skip(GAP);
    }
}

impl Table {
    pub fn new(section: Section) -> Self {
        let names = Vec::from_iter(section.names().enumerate());
        let (keys, measures) = names.split_at(section.keys.len());
        let shown = measures.iter().filter(|(_, name)| section.shows(name)).chain(keys);
        let mut columns =
            Vec::from_iter(shown.map(|&(place, name)| Column::new(&section, place, name)));
        // A measure in words, such as a verdict, must not be what a narrow screen leaves out.
        if let Some((_, others)) = columns.split_first_mut() {
            others.sort_by_key(|column| column.is_key || !column.is_text);
        }
        let is_ranked = |it: &Column| section.rows.is_sorted_by(|a, b| a[it.place] >= b[it.place]);
        let is_ranked = columns.first().is_some_and(|first| !first.is_key && is_ranked(first));
        let all = Vec::from_iter(0..section.rows.len());
        let searched_text = |row: &Vec<Value>| {
            Vec::from_iter(row[..keys.len()].iter().map(key_text)).join(" ").to_lowercase()
        };
        Self {
            searched_texts: section.rows.iter().map(searched_text).collect(),
            shares: section.exact_shares().filter(|it| !it.is_empty()),
            section,
            columns,
            order: is_ranked.then_some(Order { column: 0, descends: true }),
            cursor: Cursor::new(all.len()),
            ordered: all.clone(),
            shown: all,
            search: String::new(),
            percent_limit: 0.0,
            first_column: 0,
            fitted: Vec::new(),
            overflows: false,
        }
    }

    fn selected(&self) -> Option<usize> {
        self.shown.get(self.cursor.line()).copied()
    }

    pub fn selected_keys(&self) -> Vec<(&str, Value)> {
        let row = self.selected().map_or(&[][..], |row| &self.section.rows[row]);
        self.section.keys.iter().map(String::as_str).zip(row.iter().cloned()).collect()
    }

    /// Every value of the selected row, with those of the measures that text leaves out.
    pub fn selected_values(&self) -> Vec<(String, String)> {
        let row = self.selected().map_or(&[][..], |row| &self.section.rows[row]);
        let text = |(place, value)| match place < self.section.keys.len() {
            true => key_text(value).into_owned(),
            false => measure_text(value),
        };
        self.section.names().map(String::from).zip(row.iter().enumerate().map(text)).collect()
    }

    pub fn is_searched(&self) -> bool {
        !self.search.is_empty()
    }

    /// Keeps the rows whose keys hold all the words of `text`, in any case. When the search ends,
    /// the selection stays on its row.
    pub fn search(&mut self, text: &str) {
        self.search = text.to_owned();
        self.filter(self.selected().filter(|_| text.is_empty()));
    }

    pub fn set_percent_limit(&mut self, percent: f64) {
        self.percent_limit = percent;
        self.filter(self.selected());
    }

    fn filter(&mut self, selected: Option<usize>) {
        let search = self.search.to_lowercase();
        let words = Vec::from_iter(search.split_whitespace());
        let is_found = |&row: &usize| words.iter().all(|it| self.searched_texts[row].contains(it));
        let is_heavy =
            |&row: &usize| self.share(row).is_none_or(|it| it >= self.percent_limit / 100.0);
        self.shown = self.ordered.iter().copied().filter(is_heavy).filter(is_found).collect();
        let line = self.shown.iter().position(|&row| Some(row) == selected);
        self.cursor.reset(self.shown.len(), line.unwrap_or(0));
    }

    fn share(&self, row: usize) -> Option<f64> {
        Some(self.shares.as_ref()?[row])
    }

    /// Sorts by a column, with measures falling and keys rising. Asked again, it reverses the order.
    pub fn sort_by(&mut self, column: usize) {
        let Some(&Column { place, is_key, .. }) = self.columns.get(column) else { return };
        let descends =
            self.order.filter(|it| it.column == column).map_or(!is_key, |it| !it.descends);
        self.order = Some(Order { column, descends });
        let rows = &self.section.rows;
        self.ordered.sort_unstable_by(|&a, &b| {
            let rising = rows[a][place].cmp(&rows[b][place]);
            if descends { rising.reverse() } else { rising }.then(a.cmp(&b))
        });
        self.filter(None);
        if self.fitted.iter().all(|&(drawn, _)| drawn != column) {
            self.first_column = column;
        }
    }

    /// Sorts by the column that is so many places from the present one.
    pub fn sort_by_neighbour(&mut self, by: isize) {
        let column = self.order.map_or(Some(0), |order| order.column.checked_add_signed(by));
        column.into_iter().for_each(|column| self.sort_by(column));
    }

    /// Scrolls by one column, and returns whether there was one to scroll to.
    pub fn scroll(&mut self, to_the_right: bool) -> bool {
        let has_more = self.overflows && self.first_column + 1 < self.columns.len();
        let next = match to_the_right {
            true => has_more.then_some(self.first_column + 1),
            false => self.first_column.checked_sub(1),
        };
        next.map(|next| self.first_column = next).is_some()
    }

    /// A search does not change it, so the panes stay in place as the user types.
    pub fn height(&self) -> usize {
        2 + self.ordered.len()
    }

    /// Chooses the columns for `room`. The keys that all rows share go first, then the later measures,
    /// and then the later keys. The first column stays, and so does the key that names a row, which
    /// is the function if there is one. That gets twice the room of any other name.
    fn fit(&mut self, room: usize) {
        let all = &self.columns;
        let subject = all.iter().position(|it| it.name == "symbol").or(all.len().checked_sub(1));
        let cut = |index: usize, cap: usize| match &all[index] {
            it if it.is_key && it.is_text => {
                it.width.min(if Some(index) == subject { 2 * cap } else { cap })
            }
            it => it.width,
        };
        let fits = |chosen: &[usize], cap| {
            chosen.iter().map(|&index| cut(index, cap) + GAP).sum::<usize>() <= room + GAP
        };
        let mut chosen = Vec::from_iter(self.first_column..all.len());
        let mut spare =
            Vec::from_iter(chosen.iter().skip(1).copied().filter(|&it| Some(it) != subject));
        spare.sort_by_key(|&index| (all[index].is_common, !all[index].is_key));
        while !fits(&chosen, READABLE_WIDTH)
            && let Some(hidden) = spare.pop()
        {
            chosen.retain(|&index| index != hidden);
        }
        let cap = (1..=room).rev().find(|&cap| fits(&chosen, cap)).unwrap_or(READABLE_WIDTH);
        self.fitted = chosen.into_iter().map(|index| (index, cut(index, cap))).collect();
        let whole = self.fitted.iter().filter(|&&(index, width)| width == all[index].width);
        self.overflows = self.first_column + whole.count() < all.len();
    }

    /// What the title line says of the table: its name, and which of its rows and columns are shown.
    fn captions(&self) -> (String, String) {
        let Section { title, keys, measures, .. } = &self.section;
        let mut name =
            if title.is_empty() { format!("By {}", keys.join(", ")) } else { title.clone() };
        let (shown, all) = (grouped(self.shown.len() as u64), grouped(self.ordered.len() as u64));
        let mut extent = match self.ordered.len() {
            0 => return (name + ": none", String::new()),
            1 if shown == all => "1 row".to_owned(),
            _ if shown == all => format!("{all} rows"),
            _ => format!("{shown} of {all} rows"),
        };
        if self.is_searched() {
            name = format!("/{}  {name}", self.search);
            // Inclusive counts overlap, so their sum means nothing.
            if self.shares.is_some() && measures[0] != "total_instructions" {
                let sum = self.shown.iter().filter_map(|&row| self.share(row)).sum();
                extent += &format!(", {}% in all", Value::percent(sum));
            }
        }
        if self.percent_limit > 0.0 && self.shares.is_some() {
            extent += &format!(", limit {}%", self.percent_limit);
        }
        match self.columns.len() - self.fitted.len() {
            0 => {}
            1 => extent += ", 1 more column ←→",
            hidden => extent += &format!(", {hidden} more columns ←→"),
        }
        (name, extent)
    }

    pub fn draw(
        &mut self,
        canvas: &mut Canvas<'_>,
        (number, style): (&str, Style),
        has_focus: bool,
    ) {
        let share_width = if self.shares.is_some() { SHARE_WIDTH + GAP } else { 0 };
        self.fit(canvas.width().saturating_sub(share_width));
        let (name, extent) = self.captions();
        canvas.line(style).at_end(&extent, PLAIN).text(number, PLAIN).text(&name, PLAIN);
        if self.ordered.is_empty() {
            return;
        }
        let mut line = canvas.line(BOLD);
        line.cell(&format!("{:>SHARE_WIDTH$}", "share"), share_width, PLAIN);
        for &(index, width) in &self.fitted {
            let (column, order) =
                (&self.columns[index], self.order.filter(|it| it.column == index));
            let arrow = order.map_or("", |order| if order.descends { "▼" } else { "▲" });
            column.write(&format!("{arrow}{}", column.name), width, &mut line);
        }
        for place in self.cursor.window(canvas.height()) {
            let (row, is_selected) = (self.shown[place], has_focus && place == self.cursor.line());
            let mut line = canvas.line(if is_selected { SELECTED } else { PLAIN });
            if let Some(share) = self.share(row) {
                let text = format!("{:>SHARE_WIDTH$}", measure_text(&Value::percent(share)));
                line.cell(&text, share_width, if is_selected { PLAIN } else { heat(share) });
            }
            for &(index, width) in &self.fitted {
                let column = &self.columns[index];
                column.write(&column.text(&self.section.rows[row]), width, &mut line);
            }
        }
    }
}
