//! Errors that say more than the code that raised them could: the likely cause, or the fix.

use hwtrace_analysis::missing_symbols::why_not_traced;
use hwtrace_capture::{Error, Lack};
use hwtrace_engine::plugin::Table;
use hwtrace_engine::{Health, Input, Needs, Stream};

use crate::remarks::{binaries_without_symbols, plugin_notes};

pub(crate) fn why_nothing_decoded(input: &Input<'_>, health: &Health) -> Error {
    let path = input.capture.path.display();
    let Some(loss) = health.losses().next() else { return input.nothing_selected() };
    let notes =
        input.capture.notes.iter().chain(&input.machine.notes).chain(plugin_notes(input, health));
    let notes: String = notes.flat_map(|note| ["; ", note]).collect();
    Error::Input(format!("nothing in {path} could be decoded: {}{notes}", loss.reason))
}

/// The error for a decode that gave nothing, if that may be only because of the table that it read.
pub(crate) fn empty_table(input: &Input<'_>, needs: &Needs, health: &Health) -> Option<Error> {
    let (Stream::Table(table), trace) = (needs.stream, &input.traces[needs.trace]) else {
        return None;
    };
    let (name, path) = (&trace.schema.tables[table].name, &input.capture.path);
    let has_other_content = table > 0 || trace.has_flow();
    // Losses are the likelier cause only if they take most of the trace.
    let has_decoded = health.losses().filter_map(|loss| loss.percent).sum::<f64>() < 50.0;
    (has_other_content && has_decoded && !input.selection.filters_anything())
        .then(|| Error::Empty(format!("the table `{name}` of {} has no rows", path.display())))
}

/// Adds the likely cause to the error of a filter that wanted code which is missing or misspelt.
pub(crate) fn with_missing_code(mut error: Error, input: &Input<'_>, health: &Health) -> Error {
    let lost = health.losses().find(|loss| loss.file.is_some()).map(|loss| loss.reason.clone());
    let (Error::Input(message) | Error::Empty(message), true) =
        (&mut error, input.selection.filters_code())
    else {
        return error;
    };
    let missing = lost.or_else(|| binaries_without_symbols(input, health).pop_first());
    let misspelt = input.selection.symbols.iter().find_map(|it| why_not_traced(&input.machine, it));
    let causes = [missing.map(|cause| format!("note that {cause}")), misspelt];
    message.extend(causes.into_iter().flatten().map(|cause| format!("; {cause}")));
    error
}

/// Says which other table or trace to choose, if the chosen one lacks what the options name.
pub(crate) fn with_choices(mut error: Error, input: &Input<'_>) -> Error {
    if let Error::Condition(cause) = error {
        return Error::Condition(Box::new(with_choices(*cause, input)));
    }
    let Error::Lacking { fault, lack } = &mut error else { return error };
    match (table_that_has(lack, input), lack) {
        (Some(table), Lack::Records) => *fault += &format!("; add --table {}", table.name),
        (Some(table), _) => *fault += &format!(" (it is in --table {})", table.name),
        (None, _) => {}
    }
    if input.traces.len() > 1 {
        let names = Vec::from_iter(input.traces.iter().map(|trace| trace.name()));
        *fault += &format!(" (--pmu picks one of {})", names.join(", "));
    }
    error
}

/// A table that has what is lacking, and that a command uses only if `--table` names it.
fn table_that_has<'i>(lack: &Lack, input: &'i Input<'_>) -> Option<&'i Table> {
    let has_it = |table: &Table| match lack {
        Lack::Column(name) => {
            table.column(name).is_ok() || table.measures.iter().any(|it| it.name == *name)
        }
        Lack::Records => true,
        Lack::Other => false,
    };
    input.traces.iter().find_map(|trace| {
        let mut tables = trace.schema.tables.iter();
        // Commands use the flow, or without that the first table.
        if !trace.has_flow() && has_it(tables.next()?) {
            return None;
        }
        tables.find(|table| has_it(table))
    })
}
