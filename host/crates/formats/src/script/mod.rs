//! One line for each sample, as `perf script` prints it.

mod data_source;
mod fields;
mod flags;
mod heads;
mod layout;
mod lines;
mod options;
mod places;
mod printer;
mod sideband;
mod text_cache;

use hwtrace_analysis::itrace::{Itrace, Plan, Synthesis};
use hwtrace_capture::Result;
use hwtrace_engine::{Input, Query};

use crate::destination::Destination;
use fields::Fields;
use printer::Printer;

pub use fields::FieldList;
pub use options::{ScriptOptions, TimeBase, TraceView};

pub fn script<'a>(
    input: &'a Input<'a>,
    itrace: Option<&Itrace>,
    mut options: ScriptOptions,
    out: Destination,
) -> Result<Query<'a, ()>> {
    let mut itrace = itrace.cloned();
    if let Some((letters, fields)) = options.view.map(TraceView::itrace_and_fields) {
        let implied: Itrace = letters.parse().expect("each view's letters are valid");
        let itrace = itrace.get_or_insert_default();
        itrace.letters += &implied.letters;
        itrace.period = itrace.period.or(implied.period);
        options.fields.insert(0, fields.parse().expect("each view's fields are valid"));
        options.ns = true;
    }
    let mut plan = Plan::new(input, itrace.as_ref(), "ce", options.table.as_deref())?;
    plan.only_calls = options.view == Some(TraceView::Calls);
    let printer = Printer::new(&plan, options, out);
    plan.wants_depth = printer.prints(Fields::CALLINDENT);
    plan.wants_details = printer.prints(Fields::DETAILS);
    plan.wanted_columns = printer.listed_columns();
    Ok(Synthesis::query(&plan, printer)?.then(|printer, _| printer.finish()))
}
