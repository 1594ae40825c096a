//! What a report is asked for.

use hwtrace_capture::Result;
use hwtrace_engine::DerivedColumn;

#[derive(Clone, Debug, Default)]
pub struct ReportOptions {
    /// The keys to group by. A measure among them ranks the rows, and a leading `+` adds to the usual keys.
    pub sort: Vec<String>,
    /// Whether each function also gets the instructions of all that it calls.
    pub children: bool,
    /// The table of records to report on, instead of the plugin's main one.
    pub table: Option<String>,
    /// How many rows of each table text and HTML show.
    pub limit: Option<usize>,
    pub detail: ReportDetail,
}

/// How much of a report its reader needs. The rest is not worked out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReportDetail {
    #[default]
    Everything,
    RowsWithinLimits,
    MainTable,
}

impl ReportOptions {
    /// The keys of a report on code.
    pub(crate) fn place_keys(&self) -> Result<Vec<DerivedColumn>> {
        let mut keys = Vec::new();
        if self.sort.first().is_none_or(|first| first.starts_with('+')) {
            keys.extend([DerivedColumn::COMM, DerivedColumn::DSO, DerivedColumn::SYMBOL]);
        }
        for name in &self.sort {
            let key = DerivedColumn::of_flow(name.trim().trim_start_matches('+'))?;
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        Ok(keys)
    }
}
