//! Parquet: addresses and counts as unsigned integers, names as strings, absent values as nulls.

use std::io;
use std::sync::Arc;

use hwtrace_analysis::table::{Field, RowBatch, RowSink};
use hwtrace_capture::{Error, Result};
use hwtrace_engine::Tuning;
use hwtrace_plugin_api::ColumnType;
use parquet::basic::{Compression, ConvertedType, Repetition, Type as Physical, ZstdLevel};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, Type};
use rayon::ThreadPool;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::destination::Destination;

/// A row group waits in memory until it has this many cells.
const GROUP_CELLS: usize = 1 << 21;

pub struct Parquet {
    writer: SerializedFileWriter<Destination>,
    kinds: Vec<ColumnType>,
    group: Vec<ColumnChunk>,
    /// `None` for one thread.
    pool: Option<ThreadPool>,
}

/// Some of a column's cells.
#[derive(Default)]
pub struct ColumnChunk {
    /// Parquet's definition levels: for each row, 1 if it has a value.
    levels: Vec<i16>,
    /// The values that are present: raw, or for a named type an index into `names`.
    values: Vec<i64>,
    names: Vec<ByteArray>,
}

impl ColumnChunk {
    fn append(&mut self, other: &Self, rows: std::ops::Range<usize>) {
        let present = |levels: &[i16]| levels.iter().filter(|&&level| level == 1).count();
        let first = present(&other.levels[..rows.start]);
        let values = &other.values[first..first + present(&other.levels[rows.clone()])];
        let shift = if other.names.is_empty() { 0 } else { self.names.len() as i64 };
        self.levels.extend_from_slice(&other.levels[rows]);
        self.values.extend(values.iter().map(|value| value + shift));
        self.names.extend_from_slice(&other.names);
    }

    fn compress(
        &self,
        column: ColumnDescPtr,
        properties: WriterPropertiesPtr,
    ) -> Result<(Vec<u8>, ColumnCloseResult), ParquetError> {
        let mut bytes = TrackedWrite::new(Vec::new());
        let mut writer =
            get_column_writer(column, properties, Box::new(SerializedPageWriter::new(&mut bytes)));
        let (levels, values) = (Some(self.levels.as_slice()), self.values.iter());
        match &mut writer {
            ColumnWriter::Int64ColumnWriter(writer) => {
                writer.write_batch(&self.values, levels, None)
            }
            ColumnWriter::BoolColumnWriter(writer) => writer.write_batch(
                &values.map(|&value| value != 0).collect::<Vec<_>>(),
                levels,
                None,
            ),
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                let names: Vec<_> = values.map(|&name| self.names[name as usize].clone()).collect();
                writer.write_batch(&names, levels, None)
            }
            _ => unreachable!("`stored_as` gives no other type"),
        }?;
        let closed = writer.close()?;
        Ok((bytes.into_inner()?, closed))
    }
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
        Ok(Self {
            writer: SerializedFileWriter::new(out, schema.into(), properties.into())
                .map_err(write_error)?,
            kinds: fields.iter().map(|field| field.kind).collect(),
            group: fields.iter().map(|_| ColumnChunk::default()).collect(),
            pool: (tuning.threads > 1).then(|| tuning.pool()).transpose()?,
        })
    }

    pub fn finish(mut self) -> Result<()> {
        if self.rows_waiting() > 0 {
            self.write_group().map_err(write_error)?;
        }
        self.writer.into_inner().map_err(write_error)?.commit()
    }

    fn rows_waiting(&self) -> usize {
        self.group.first().map_or(0, |column| column.levels.len())
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        let (schema, properties) = (self.writer.schema_descr(), self.writer.properties());
        let compress = |(index, column): (usize, &mut ColumnChunk)| {
            std::mem::take(column).compress(schema.column(index), Arc::clone(properties))
        };
        let columns: Result<Vec<_>, _> = match &self.pool {
            Some(pool) => {
                pool.install(|| self.group.par_iter_mut().enumerate().map(compress).collect())
            }
            None => self.group.iter_mut().enumerate().map(compress).collect(),
        };
        let mut group = self.writer.next_row_group()?;
        for (bytes, closed) in columns? {
            group.append_column(&bytes::Bytes::from(bytes), closed)?;
        }
        group.close().map(drop)
    }
}

impl RowSink for Parquet {
    type Encoder = Vec<ColumnType>;
    type Encoded = Vec<ColumnChunk>;

    fn encoder(&self) -> Vec<ColumnType> {
        self.kinds.clone()
    }

    fn encode(kinds: &mut Vec<ColumnType>, batch: &RowBatch<'_>) -> Vec<ColumnChunk> {
        let encode = |(field, &kind): (usize, &ColumnType)| {
            let cells = &batch.columns[field];
            let present = cells.values.iter().zip(&cells.present).filter(|(_, present)| **present);
            let (mut names, mut indexes) = (Vec::new(), FxHashMap::default());
            let index = |(&raw, _)| {
                *indexes.entry(raw).or_insert_with(|| {
                    names.push(batch.name(field, raw).to_string().into_bytes().into());
                    names.len() as i64 - 1
                })
            };
            let values = match stored_as(kind).0 {
                Physical::BYTE_ARRAY => present.map(index).collect(),
                _ => present.map(|(raw, _)| raw.cast_signed()).collect(),
            };
            ColumnChunk {
                levels: cells.present.iter().map(|&present| present.into()).collect(),
                values,
                names,
            }
        };
        kinds.iter().enumerate().map(encode).collect()
    }

    fn bytes_of(columns: &Vec<ColumnChunk>) -> usize {
        columns.iter().map(|it| size_of_val(&it.levels[..]) + size_of_val(&it.values[..])).sum()
    }

    /// Groups have a fixed number of rows, so that the file does not depend on the batches.
    fn write(&mut self, columns: &Vec<ColumnChunk>) -> Result<()> {
        let group_rows = GROUP_CELLS.div_ceil(columns.len().max(1));
        let (mut next, len) = (0, columns.first().map_or(0, |column| column.levels.len()));
        while next < len {
            let rows = next..len.min(next + group_rows - self.rows_waiting());
            next = rows.end;
            self.group
                .iter_mut()
                .zip(columns)
                .for_each(|(group, column)| group.append(column, rows.clone()));
            if self.rows_waiting() == group_rows {
                self.write_group().map_err(write_error)?;
            }
        }
        Ok(())
    }
}
