//! Parquet: addresses and counts as unsigned integers, names as strings, absent values as nulls.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use hwtrace_analysis::table::{Field, RowBatch, RowSink};
use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Cells, Tuning};
use hwtrace_plugin_api::ColumnType;
use parquet::basic::{Compression, ConvertedType, Repetition, Type as Physical, ZstdLevel};
use parquet::column::writer::{
    ColumnCloseResult, ColumnWriter, ColumnWriterImpl, get_column_writer,
};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, Type};
use rayon::ThreadPool;
use rustc_hash::FxHashMap;

use crate::destination::Destination;

/// A row group waits in memory until it has this many cells.
const GROUP_CELLS: usize = 1 << 21;
/// The most groups that are compressed while the next is gathered. Each takes about 20 MiB.
const MAX_COMPRESSING: usize = 4;
/// The most threads that compress, each of which keeps some megabytes.
const MAX_THREADS: usize = 32;
/// A column's writer gets this many rows at a time, so that its pages do not depend on the batches.
const SLICE_ROWS: usize = 1 << 12;

pub struct Parquet {
    writer: SerializedFileWriter<Destination>,
    kinds: Vec<ColumnType>,
    /// The group that is being gathered, and how many rows it has.
    group: Vec<GroupPart>,
    rows: usize,
    /// The columns of each group that is not yet written, the oldest first.
    compressing: VecDeque<Vec<Receiver<Result<Compressed, ParquetError>>>>,
    /// `None` for one thread.
    pool: Option<ThreadPool>,
}

/// A batch's columns, and some of its rows.
type GroupPart = (Arc<[BatchColumn]>, Range<usize>);
type Compressed = (Vec<u8>, ColumnCloseResult);

pub struct BatchColumn {
    /// Each value is raw, or for a named type an index into `names`.
    cells: Cells,
    names: Vec<ByteArray>,
}

/// Encodes one column of a group.
fn compress<'p>(
    parts: impl Iterator<Item = (&'p BatchColumn, Range<usize>)>,
    column: ColumnDescPtr,
    properties: WriterPropertiesPtr,
) -> Result<Compressed, ParquetError> {
    let mut bytes = TrackedWrite::new(Vec::new());
    let mut writer =
        get_column_writer(column, properties, Box::new(SerializedPageWriter::new(&mut bytes)));
    match &mut writer {
        ColumnWriter::Int64ColumnWriter(it) => write_cells(it, parts, |_, raw| raw.cast_signed()),
        ColumnWriter::BoolColumnWriter(it) => write_cells(it, parts, |_, raw| raw != 0),
        ColumnWriter::ByteArrayColumnWriter(it) => {
            write_cells(it, parts, |column, name| column.names[name as usize].clone())
        }
        _ => unreachable!("`stored_as` gives no other type"),
    }?;
    let closed = writer.close()?;
    Ok((bytes.into_inner()?, closed))
}

fn write_cells<'p, T: DataType>(
    writer: &mut ColumnWriterImpl<'_, T>,
    parts: impl Iterator<Item = (&'p BatchColumn, Range<usize>)>,
    value: impl Fn(&BatchColumn, u64) -> T::T,
) -> Result<(), ParquetError> {
    // Parquet's definition levels have a 1 for each row that has a value.
    let (mut levels, mut values) = (Vec::<i16>::new(), Vec::new());
    for (column, mut rows) in parts {
        while !rows.is_empty() {
            let slice = rows.start..rows.end.min(rows.start + SLICE_ROWS - levels.len());
            rows.start = slice.end;
            let (raw, present) =
                (&column.cells.values[slice.clone()], &column.cells.present[slice]);
            levels.extend(present.iter().map(|&present| i16::from(present)));
            let cells = raw.iter().zip(present).filter(|(_, present)| **present);
            values.extend(cells.map(|(&raw, _)| value(column, raw)));
            if levels.len() == SLICE_ROWS {
                writer.write_batch(&values, Some(&levels), None)?;
                levels.clear();
                values.clear();
            }
        }
    }
    writer.write_batch(&values, Some(&levels), None).map(drop)
}

fn stored_as(kind: ColumnType) -> (Physical, ConvertedType) {
    match kind {
        ColumnType::UNSIGNED | ColumnType::HEX => (Physical::INT64, ConvertedType::UINT_64),
        ColumnType::SIGNED => (Physical::INT64, ConvertedType::NONE),
        ColumnType::BOOL => (Physical::BOOLEAN, ConvertedType::NONE),
        _ => (Physical::BYTE_ARRAY, ConvertedType::UTF8),
    }
}

/// Keeps the kind of an I/O error, so that a closed pipe is still known as one.
fn write_error(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast().map_or_else(io::Error::other, |cause| *cause)
        }
        other => io::Error::other(other),
    }
    .into()
}

impl Parquet {
    pub fn new(fields: &[Field], out: Destination, tuning: Tuning) -> Result<Self> {
        let column = |field: &Field| {
            let (physical, converted) = stored_as(field.kind);
            let column =
                Type::primitive_type_builder(&field.name, physical).with_converted_type(converted);
            column.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
        };
        let columns = fields.iter().map(column).collect::<Result<_, _>>().map_err(write_error)?;
        let schema = Type::group_type_builder("hwtrace")
            .with_fields(columns)
            .build()
            .map_err(write_error)?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .build();
        let tuning = Tuning { threads: tuning.threads.min(MAX_THREADS), ..tuning };
        Ok(Self {
            writer: SerializedFileWriter::new(out, schema.into(), properties.into())
                .map_err(write_error)?,
            kinds: fields.iter().map(|field| field.kind).collect(),
            group: Vec::new(),
            rows: 0,
            compressing: VecDeque::new(),
            pool: (tuning.threads > 1).then(|| tuning.pool()).transpose()?,
        })
    }

    pub fn finish(mut self) -> Result<()> {
        if self.rows > 0 {
            self.start_group();
        }
        self.write_groups(0).map_err(write_error)?;
        self.writer.into_inner().map_err(write_error)?.commit()
    }

    /// Has the pool compress the group that was gathered, while the decode goes on.
    fn start_group(&mut self) {
        let parts = Arc::new(std::mem::take(&mut self.group));
        let start = |(index, column): (usize, &ColumnDescPtr)| {
            let (parts, column) = (Arc::clone(&parts), Arc::clone(column));
            let (properties, (sender, receiver)) =
                (Arc::clone(self.writer.properties()), channel());
            let job = move || {
                let parts = parts.iter().map(|(columns, rows)| (&columns[index], rows.clone()));
                // Nobody receives it if the decode has failed meanwhile.
                _ = sender.send(compress(parts, column, properties));
            };
            match &self.pool {
                Some(pool) => pool.spawn_fifo(job),
                None => job(),
            }
            receiver
        };
        let columns = self.writer.schema_descr().columns().iter().enumerate().map(start).collect();
        self.compressing.push_back(columns);
        self.rows = 0;
    }

    /// Waits for the oldest groups and writes them, until only `kept` are left.
    fn write_groups(&mut self, kept: usize) -> Result<(), ParquetError> {
        for columns in self.compressing.drain(..self.compressing.len().saturating_sub(kept)) {
            let mut group = self.writer.next_row_group()?;
            for column in columns {
                let (bytes, closed) = column.recv().expect("each job sends its column")?;
                group.append_column(&bytes::Bytes::from(bytes), closed)?;
            }
            group.close()?;
        }
        Ok(())
    }
}

impl RowSink for Parquet {
    type Encoder = Vec<ColumnType>;
    type Encoded = Arc<[BatchColumn]>;

    fn encoder(&self) -> Vec<ColumnType> {
        self.kinds.clone()
    }

    fn encode(kinds: &mut Vec<ColumnType>, batch: &RowBatch<'_>) -> Arc<[BatchColumn]> {
        let encode = |(field, &kind): (usize, &ColumnType)| {
            let (mut cells, mut names) = (Cells::clone(&batch.columns[field]), Vec::new());
            if stored_as(kind).0 == Physical::BYTE_ARRAY {
                let mut indexes = FxHashMap::default();
                for (raw, _) in cells.values.iter_mut().zip(&cells.present).filter(|it| *it.1) {
                    *raw = *indexes.entry(*raw).or_insert_with(|| {
                        names.push(batch.name(field, *raw).to_string().into_bytes().into());
                        names.len() as u64 - 1
                    });
                }
            }
            BatchColumn { cells, names }
        };
        kinds.iter().enumerate().map(encode).collect()
    }

    fn bytes_of(columns: &Arc<[BatchColumn]>) -> usize {
        let bytes = |it: &Cells| size_of_val(&it.values[..]) + size_of_val(&it.present[..]);
        columns.iter().map(|column| bytes(&column.cells)).sum()
    }

    /// Groups have a fixed number of rows, so that the file does not depend on the batches.
    fn write(&mut self, columns: &Arc<[BatchColumn]>) -> Result<()> {
        let group_rows = GROUP_CELLS.div_ceil(columns.len().max(1));
        let mut left = 0..columns.first().map_or(0, |column| column.cells.values.len());
        while !left.is_empty() {
            let rows = left.start..left.end.min(left.start + group_rows - self.rows);
            (left.start, self.rows) = (rows.end, self.rows + rows.len());
            self.group.push((Arc::clone(columns), rows));
            if self.rows == group_rows {
                self.start_group();
                let threads = self.pool.as_ref().map_or(0, ThreadPool::current_num_threads);
                let kept = threads.div_ceil(columns.len()).min(MAX_COMPRESSING);
                self.write_groups(kept).map_err(write_error)?;
            }
        }
        Ok(())
    }
}
