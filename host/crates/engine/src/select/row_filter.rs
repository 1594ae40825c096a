//! Applies all of the user's filters to a table's rows.

use std::sync::Arc;

use hwtrace_capture::{CaptureFile, Result};
use hwtrace_plugin_api::Role;
use hwtrace_program::machine::Machine;

use super::code_filter::CodeFilter;
use super::condition::Condition;
use super::selection::Selection;
use crate::batch::Rows;
use crate::plugin::Table;

/// One thread's filter. Other threads take clones.
#[derive(Clone)]
pub struct RowFilter<'a> {
    selection: &'a Selection,
    capture: &'a CaptureFile,
    machine: &'a Machine,
    /// The user's `--where`.
    pub(crate) condition: Option<Arc<Condition<'a>>>,
    code: CodeFilter<'a>,
    code_column: Option<usize>,
}

impl<'a> RowFilter<'a> {
    /// `None` if there is no filter.
    pub fn new(
        selection: &'a Selection,
        capture: &'a CaptureFile,
        machine: &'a Machine,
        table: &'a Table,
    ) -> Result<Option<Self>> {
        let condition = selection.condition(table)?.map(Arc::new);
        let (code, code_column) =
            (CodeFilter::new(selection, machine), table.role(Role::CODE_ADDRESS));
        let filter = Self { selection, capture, machine, condition, code, code_column };
        Ok(selection.filters_anything().then_some(filter))
    }

    /// Whether each row passes.
    pub fn evaluate(&mut self, rows: &Rows) -> Vec<bool> {
        let Self { selection, capture, machine, .. } = *self;
        let passes = self.condition.as_ref().map(|it| it.evaluate(rows, capture, machine));
        let mut keep = passes.unwrap_or_else(|| vec![true; rows.len]);
        if selection.filters_time() {
            let times = keep.iter_mut().zip(&rows.times);
            times.for_each(|(keep, &time)| *keep &= selection.admits_time(time));
        }
        if selection.filters_context() {
            let mut rest = &mut keep[..];
            for run in rows.contexts.chunk_by(|one, next| one == next) {
                let own = rest.split_off_mut(..run.len()).unwrap_or_default();
                if !machine.context(run[0]).is_some_and(|it| selection.admits_context(it)) {
                    own.fill(false);
                }
            }
        }
        if selection.filters_code() {
            for (row, keep) in keep.iter_mut().enumerate().filter(|(_, keep)| **keep) {
                let address = rows.get(self.code_column, row);
                *keep = address.is_some_and(|at| self.code.admits(rows.contexts[row], at));
            }
        }
        keep
    }
}
