//! A table in a plugin's format.

use std::io::{self, Write};

use hwtrace_analysis::table::{Field, RowBatch, RowSink};
use hwtrace_analysis::{Section, Summary};
use hwtrace_capture::{Error, Result};
use hwtrace_engine::plugin::{PluginFormat, PluginObject, PluginTask, in_host};
use hwtrace_engine::{Input, Monitor, Value};
use hwtrace_plugin_api::{
    Column, ColumnType, FormatRequest, FormatterHandle, OutputFile, OutputFileTarget, Rows,
    Setting, Slice, Values,
};
use rustc_hash::FxHashMap;

use crate::destination::Destination;

/// A plugin that writes more than this many bytes, and so many more for each that it was given, is
/// taken to be in an endless loop.
const SPARE_BYTES: u64 = 64 << 20;
const MAX_GROWTH: u64 = 1024;

/// One column of some rows, laid out as [`Values`].
#[derive(Default)]
pub struct PackedColumn {
    values: Vec<u64>,
    present: Vec<u8>,
}

impl PackedColumn {
    fn push(&mut self, number: Option<u64>) {
        self.values.push(number.unwrap_or(0));
        self.present.push(number.is_some().into());
    }

    fn push_text(&mut self, text: &str) {
        self.values.push(text.len() as u64);
        self.present.extend_from_slice(text.as_bytes());
    }
}

/// Passes a table to a plugin, and what that makes of it to a destination.
pub struct PluginRows<'a> {
    plugin: String,
    kinds: Vec<ColumnType>,
    formatter: PluginObject<FormatterHandle<'static>>,
    out: PluginOutput<'a>,
}

struct PluginOutput<'a> {
    destination: Destination,
    status: io::Result<()>,
    bytes_left: u64,
    task: PluginTask,
    monitor: &'a dyn Monitor,
}

impl OutputFileTarget<'_> for PluginOutput<'_> {
    fn append(&mut self, bytes: Slice<'_, u8>) {
        let Some(left) = self.bytes_left.checked_sub(bytes.len().max(1) as u64) else {
            let reason = "it keeps writing output and makes no progress";
            self.status = Err(io::Error::other(reason));
            return self.monitor.plugin_is_stuck(&self.task, reason);
        };
        self.bytes_left = left;
        if self.status.is_ok() {
            self.status = in_host(|| self.destination.write_all(&bytes));
        }
    }
}

impl<'a> PluginRows<'a> {
    pub fn new(
        input: &Input<'a>,
        (format, options): (&PluginFormat, &[Setting<'_>]),
        fields: &[Field],
        destination: Destination,
    ) -> Result<Self> {
        use ColumnType as Type;
        let kind = |field: &Field| match field.kind {
            Type::UNSIGNED | Type::SIGNED | Type::HEX | Type::BOOL | Type::REAL => field.kind,
            _ => Type::TEXT,
        };
        let columns = Vec::from_iter(fields.iter().map(|it| Column::new(&it.name, kind(it), "")));
        let request = FormatRequest { columns: Slice::new(&columns), options: options.into() };
        let (plugin, monitor) = (format.plugin.clone(), input.monitor);
        let task = PluginTask::new(&plugin, &input.capture.path);
        let formatter = PluginObject::new(&task, || format.table.open(&request))
            .map_err(|reason| Error::plugin(&plugin, reason))?;
        let out =
            PluginOutput { destination, status: Ok(()), bytes_left: SPARE_BYTES, task, monitor };
        Ok(Self { plugin, kinds: fields.iter().map(kind).collect(), formatter, out })
    }

    fn call(
        &mut self,
        work: impl FnOnce(&mut FormatterHandle<'_>, &mut OutputFile<'_>) -> Result<(), String>,
    ) -> Result<()> {
        let done = self.formatter.call_mut(|it| work(it, &mut OutputFile::new(&mut self.out)));
        std::mem::replace(&mut self.out.status, Ok(()))?;
        done.map_err(|reason| Error::plugin(&self.plugin, reason))
    }

    pub fn finish(mut self) -> Result<()> {
        self.call(|formatter, out| formatter.finish(out))?;
        drop(self.formatter);
        self.out.destination.commit()
    }

    /// Writes the table of a summary that CSV would hold.
    pub fn write_summary(
        input: &Input<'a>,
        format: (&PluginFormat, &[Setting<'_>]),
        summary: &Summary,
        destination: Destination,
    ) -> Result<()> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for name in summary.main_columns() {
            let values = Section::column(summary.sections.iter().filter(|it| it.primary), name);
            let kind = Value::common_type(values.clone()).unwrap_or(ColumnType::TEXT);
            let mut column = PackedColumn::default();
            values.for_each(|value| match kind {
                ColumnType::TEXT => column.push_text(&value.to_string()),
                _ => column.push(value.as_cell(kind)),
            });
            fields.push(Field { name: name.to_owned(), kind, unit: None, help: String::new() });
            columns.push(column);
        }
        let mut rows = Self::new(input, format, &fields, destination)?;
        rows.write(&columns)?;
        rows.finish()
    }
}

impl RowSink for PluginRows<'_> {
    type Encoder = Vec<ColumnType>;
    type Encoded = Vec<PackedColumn>;

    fn encoder(&self) -> Self::Encoder {
        self.kinds.clone()
    }

    fn encode(kinds: &mut Self::Encoder, batch: &RowBatch<'_>) -> Self::Encoded {
        let pack = |(field, &kind): (usize, &ColumnType)| {
            let (mut column, mut texts) = (PackedColumn::default(), FxHashMap::default());
            for cell in (0..batch.len).map(|row| batch.columns[field].get(row)) {
                let text =
                    || cell.map(|raw| batch.name(field, raw).to_string()).unwrap_or_default();
                match kind {
                    ColumnType::TEXT => column.push_text(texts.entry(cell).or_insert_with(text)),
                    _ => column.push(cell),
                }
            }
            column
        };
        kinds.iter().enumerate().map(pack).collect()
    }

    fn bytes_of(columns: &Self::Encoded) -> usize {
        columns.iter().map(|it| size_of_val(&it.values[..]) + it.present.len()).sum()
    }

    fn write(&mut self, columns: &Self::Encoded) -> Result<()> {
        let Some(len @ 1..) = columns.first().map(|it| it.values.len() as u64) else {
            return Ok(());
        };
        self.out.bytes_left += MAX_GROWTH * Self::bytes_of(columns) as u64;
        let lent = columns
            .iter()
            .map(|it| Values { values: Slice::new(&it.values), present: Slice::new(&it.present) });
        let lent = Vec::from_iter(lent);
        let rows = Rows { chunk: 0, len, columns: Slice::new(&lent) };
        self.call(|formatter, out| formatter.rows(&rows, out))
    }
}
