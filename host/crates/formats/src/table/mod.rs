//! A whole table, for other tools to query.

mod delimited;
mod parquet;
mod plugin;

use hwtrace_analysis::table::{TableOptions, table};
use hwtrace_capture::Result;
use hwtrace_engine::{Input, Query};

use self::delimited::TextRows;
use self::parquet::Parquet;
use crate::destination::Destination;

pub use plugin::PluginRows;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableFormat {
    Csv,
    JsonLines,
    Parquet,
}

pub fn export<'a>(
    input: &'a Input<'a>,
    options: &TableOptions,
    format: TableFormat,
    out: Destination,
) -> Result<Query<'a, ()>> {
    Ok(match format {
        TableFormat::Csv => {
            table(input, options, |fields| Ok(TextRows::<false>::new(fields, out)))?
                .then(|lines, _| lines.finish())
        }
        TableFormat::JsonLines => {
            table(input, options, |fields| Ok(TextRows::<true>::new(fields, out)))?
                .then(|lines, _| lines.finish())
        }
        TableFormat::Parquet => {
            table(input, options, |fields| Parquet::new(fields, out, input.tuning))?
                .then(|parquet, _| parquet.finish())
        }
    })
}
